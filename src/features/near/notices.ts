/** What a holder does on a notice: it drops the copies that depend on its tags, follows their guards, and answers. */
import { isGeneration } from '../../contract/layout.ts'
import { type Acknowledgement, type Effect, LIFTED, type Notice, REPLACED } from '../../contract/near.ts'
import type { Tier } from './copies.ts'

/** What notices need of the near cache. */
export interface Recipient extends Pick<Tier, 'client' | 'index' | 'leases'> {
  readonly id: string
  noteAcknowledgement(ack: Acknowledgement): void
  /** How long another process's write has waited for this one, at least. */
  noteLateness(ms: number): void
}

/** Its writer waits for nobody or, if it has lost its guard, asks again. */
export const isLift = (effect: Effect | undefined): boolean => effect?.[0] === LIFTED

export class Notices {
  readonly #holder: Recipient
  /** By partition and writer. The latest acknowledgement covers the earlier ones. */
  readonly #owed = new Map<string, Acknowledgement & { readonly writer: string }>()

  constructor(holder: Recipient) {
    this.#holder = holder
  }

  readonly hear = (notice: Notice): void => {
    const { partition, epoch, sequence, writer, tags, effects } = notice
    const holder = this.#holder
    const lateMs = holder.leases[partition]?.hear(notice) ?? 0
    if (!notice.awaited.includes(holder.id)) return
    for (let index = 0; index < tags.length; index++) this.#apply(notice, tags[index], effects?.[index])
    const ack = { partition, holder: holder.id, epoch, sequence, writer }
    if (writer === holder.id) holder.noteAcknowledgement(ack)
    else if (tags.length === 0 || !effects?.every(isLift)) {
      this.#owe(ack)
      holder.noteLateness(lateMs)
    }
  }

  #apply({ partition, awaited }: Notice, tag: string, effect: Effect | undefined): void {
    const { client, index, leases } = this.#holder
    const { interests } = leases[partition]
    const interest = interests.find(tag)
    if (!interest) return
    interest.follow(effect, client.runtime.now())
    // After a clear, every holder reloading all of a collection would be too much for the database.
    const needsStore = !effect || effect[0] === REPLACED || isGeneration(tag)
    const holders = needsStore ? Number.POSITIVE_INFINITY : awaited.length
    interest.invalidated = { token: interest.invalidated?.token ?? '', holders }
    index.invalidate(tag, ({ key, token }) => {
      const ofCopy = leases[client.partitionOf(key)].interests.find(key)
      if (ofCopy) ofCopy.invalidated = { token, holders }
      return true
    })
    if (!isLift(effect)) interests.noteWrite(tag, interest)
  }

  /** Notices that arrive together get one answer, and in a busy process it goes out with the turn's other calls. */
  #owe(ack: Acknowledgement & { readonly writer: string }): void {
    const { client } = this.#holder
    const isScheduled = this.#owed.size > 0
    this.#owed.set(ack.writer + ack.partition, ack)
    if (isScheduled) return
    if (client.isIdle) void Promise.resolve().then(this.#acknowledge)
    else client.defer(this.#acknowledge)
  }

  readonly #acknowledge = (): void => {
    for (const ack of this.#owed.values()) this.#holder.client.session.acknowledge(ack.writer, ack)
    this.#owed.clear()
  }
}
