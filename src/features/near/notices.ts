/** What a holder does on a notice: it ends the copies that depend on its tags, and answers the writer. */
import type { Acknowledgement, Notice } from '../../contract/near.ts'
import type { GuardChange } from '../../contract/tags.ts'
import type { StoreClient } from '../../transport/client.ts'
import type { Keeper, Kept } from './kept.ts'
import type { NearLease } from './lease.ts'
import { type Heard, Rounds } from './rounds.ts'

/** A copy that was served this often has paid for its notice. */
const WORTHWHILE_HITS = 2

/** What notices need of the near cache. */
export interface Recipient {
  readonly id: string
  readonly client: StoreClient
  readonly leases: readonly NearLease<Kept>[]
  tick(): number
  /** Those of the collection that the tag belongs to. */
  copiesOf(tag: string): Keeper | undefined
  noteAcknowledgement(ack: Acknowledgement): void
  /** How long another process's write has waited for this one, at least. */
  noteLateness(ms: number): void
}

export class Notices {
  readonly #holder: Recipient
  readonly #client: StoreClient
  readonly #rounds: Rounds
  /** By partition and writer. The latest acknowledgement covers the earlier ones. */
  readonly #owed = new Map<string, Acknowledgement & { readonly writer: string }>()

  constructor(holder: Recipient) {
    this.#holder = holder
    this.#client = holder.client
    this.#rounds = new Rounds(
      holder.client,
      ({ partition, tags }) => this.#hotCopies(partition, tags),
      this.#applyNotice,
    )
  }

  readonly hear = (notice: Notice): void => this.#rounds.take({ notice, mark: this.#holder.tick() })

  /** Spares a writer the wait for its own notice. False if that is to be held back. */
  applyOwn(partition: number, changes: readonly GuardChange[]): boolean {
    const tags = changes.map(({ key }) => key)
    if (this.#hotCopies(partition, tags).length > 0) return false
    for (const tag of tags) this.#apply(partition, tag, this.#holder.tick(), false)
    return true
  }

  /** Applies those that are being held back. */
  finish(): void {
    this.#rounds.finish()
  }

  #hotCopies(partition: number, tags: readonly string[]): Kept[] {
    // A notice that waited for a fake timer would hang its write.
    if (this.#client.runtime.followsFakeClock) return []
    const now = this.#client.runtime.now()
    const hot: Kept[] = []
    for (const tag of tags) {
      const interest = this.#holder.leases[partition]?.interests.find(tag)
      const kept = interest?.copies().find((kept) => kept.key === tag && kept.mayReload(now))
      kept?.reportHits()
      if (kept && interest?.isHot(now)) hot.push(kept)
    }
    return hot
  }

  readonly #applyNotice = ({ notice, mark }: Heard): void => {
    const { partition, epoch, sequence, writer } = notice
    const lateMs = this.#holder.leases[partition]?.hear(notice) ?? 0
    if (!notice.awaited.includes(this.#holder.id)) return
    for (const tag of notice.tags) this.#apply(partition, tag, mark, writer !== this.#holder.id)
    const ack = { partition, holder: this.#holder.id, epoch, sequence, writer }
    if (writer === this.#holder.id) this.#holder.noteAcknowledgement(ack)
    else {
      this.#owe(ack)
      this.#holder.noteLateness(lateMs)
    }
  }

  #apply(partition: number, tag: string, mark: number, hasCostWriter: boolean): void {
    const { interests } = this.#holder.leases[partition]
    const interest = interests.find(tag)
    if (!interest) return
    interest.clearFrom = Math.max(interest.clearFrom, mark)
    const ended = interest.isUnused ? [] : interest.copies().filter((kept) => kept.dependsOn(tag))
    for (const kept of ended) if (kept.mark < mark) kept.copies.invalidate(kept)
    if (ended.some(({ credit }) => credit >= WORTHWHILE_HITS)) interest.strikes = 0
    else if (hasCostWriter) interests.noteWaste(interest, this.#client.runtime.now())
    if (hasCostWriter) (ended[0]?.copies ?? this.#holder.copiesOf(tag))?.noteNotice()
  }

  /** Notices that arrive together get one answer, and in a busy process it goes out with the turn's other calls. */
  #owe(ack: Acknowledgement & { readonly writer: string }): void {
    const isScheduled = this.#owed.size > 0
    this.#owed.set(ack.writer + ack.partition, ack)
    if (isScheduled) return
    if (this.#client.isIdle) void Promise.resolve().then(this.#acknowledge)
    else this.#client.defer(this.#acknowledge)
  }

  readonly #acknowledge = (): void => {
    for (const ack of this.#owed.values()) this.#client.session.acknowledge(ack.writer, ack)
    this.#owed.clear()
  }
}
