/**
 * The near cache: this process's copies and its leases on them, and its wait, as a writer, for other holders.
 *
 * A copy is kept only if the store knew of this process's interest in all that it depends on before the value was read,
 * and no notice about any of that has come since. It is served only under the leases of those partitions.
 */
import type { Timer } from '../../base/runtime.ts'
import { prefixOf } from '../../contract/layout.ts'
import type { Acknowledgement, Notice, Receipt } from '../../contract/near.ts'
import type { GuardChange } from '../../contract/tags.ts'
import type { NearCopies } from '../../read/near-copies.ts'
import type { Watermarks } from '../../tags/watermarks.ts'
import type { Shard, StoreClient } from '../../transport/client.ts'
import { Acknowledgements } from './acknowledgements.ts'
import { Copies, type Kept, type Owner, type Tier } from './copies.ts'
import { type Holder, NearLease, RENEW_EVERY_MS } from './lease.ts'
import { type Heard, Rounds } from './rounds.ts'
import { Subscription } from './subscription.ts'

/** A process that neither reads near nor waits for holders for this long gives up its leases and connections. */
const IDLE_MS = 60_000
/** The same, once the process has made a later cache with this prefix, as hot reloading does. */
const SUPERSEDED_IDLE_MS = 1_000
const MAX_REMEMBERED_PREFIXES = 1_000
/** A holder that keeps a writer waiting this long gives up its leases, for a time that doubles if it happens again. */
const LATE_MS = 100
const FIRST_BACK_OFF_MS = 2_000
const LONGEST_BACK_OFF_MS = 60_000
/** One that has then been prompt for this long starts anew, so that an occasional stall costs little. */
const FORGIVEN_MS = 5_000
/** A copy that was served this often has paid for its notice. */
const WORTHWHILE_HITS = 2
const NEVER = Number.NEGATIVE_INFINITY

export class NearTier implements Tier, Holder {
  readonly id: string
  readonly client: StoreClient
  readonly watermarks: Watermarks
  leases: NearLease<Kept>[] = []
  servesUntil = NEVER
  isUsed = false
  readonly #prefix: string
  readonly #newestByPrefix: Map<string, string>
  readonly #copies = new Map<string, Copies>()
  readonly #subscriptions = new Map<Shard, Subscription>()
  readonly #acknowledgements: Acknowledgements[] = []
  /** By partition and writer. The latest acknowledgement covers the earlier ones. */
  readonly #owed = new Map<string, Acknowledgement & { readonly writer: string }>()
  readonly #rounds: Rounds
  #mark = 0
  #isHolding = false
  #isClosed = false
  #timer: Timer | undefined
  #renewedAt = NEVER
  #usedAt = NEVER
  #hasWaited = false
  #waitedAt = NEVER
  #resumesAt = NEVER
  #backOffMs = FIRST_BACK_OFF_MS

  constructor(client: StoreClient, watermarks: Watermarks, prefix: string) {
    this.id = client.runtime.uniqueId()
    this.client = client
    this.watermarks = watermarks
    this.#prefix = prefix
    this.#rounds = new Rounds(client, ({ partition, tags }) => this.#hotCopies(partition, tags), this.#applyNotice)
    this.#newestByPrefix = client.runtime.shared('newest caches', () => new Map())
    if (this.#newestByPrefix.size >= MAX_REMEMBERED_PREFIXES) this.#newestByPrefix.clear()
    this.#newestByPrefix.set(prefix, this.id)
  }

  get holdsLease(): boolean {
    return this.client.runtime.now() < this.servesUntil
  }

  readonly mark = (): number => this.#mark

  tick(): number {
    return ++this.#mark
  }

  copies(owner: Owner & { readonly keyPrefix: string }, maxBytes: number): NearCopies {
    const copies = new Copies(this, owner, maxBytes)
    this.#copies.set(owner.keyPrefix, copies)
    this.#startHolding(this.client.runtime.now())
    return copies
  }

  mayServe(now: number, partitions: number): boolean {
    if (!this.#isHolding) this.#startHolding(now)
    else if (now >= this.#renewedAt + 2 * RENEW_EVERY_MS) this.#everyQuarter()
    return this.leases.every((lease, partition) => !(partitions & (1 << partition)) || now < lease.servesUntil)
  }

  onLeaseChange(): void {
    this.servesUntil = Math.min(...this.leases.map(({ servesUntil }) => servesUntil))
  }

  subscriptionFor(partition: number): Subscription {
    const shard = this.client.shardOfPartition(partition)
    let subscription = this.#subscriptions.get(shard)
    if (!subscription) {
      subscription = new Subscription(this.client, shard, this.id, (ack) =>
        this.#acknowledgementsOf(ack.partition).note(ack),
      )
      this.#subscriptions.set(shard, subscription)
      if (!this.client.isEmbedded) this.#schedule()
    }
    if (this.#isHolding) subscription.takeNotices(this.#hear)
    return subscription
  }

  waitFor(receipt: Receipt, changes: readonly GuardChange[]): Promise<void> | undefined {
    if (receipt.holders.length === 0 && receipt.unknownHoldersMs === 0) return undefined
    const { partition } = receipt
    const own = receipt.holders.some(({ id }) => id === this.id) ? changes.map(({ key }) => key) : []
    // This process need not wait for its own notice, unless that is to be held back.
    const waitsForSelf = this.#hotCopies(partition, own).length > 0
    if (!waitsForSelf) for (const tag of own) this.#apply(partition, tag, this.tick(), false)
    this.#hasWaited = true
    return this.#acknowledgementsOf(partition).waitFor(receipt, waitsForSelf)
  }

  drop(partitions: number): void {
    for (const [partition, lease] of this.leases.entries()) if (partitions & (1 << partition)) lease.empty()
  }

  forgetUnused(): void {
    for (const lease of this.leases) lease.interests.forgetUnused(this.client.runtime.now())
  }

  /** Gives the leases back, until the next near read. */
  async stopHolding(): Promise<void> {
    this.#isHolding = false
    await Promise.all(this.leases.map((lease) => lease.leave()))
  }

  async close(): Promise<void> {
    this.#isClosed = true
    this.#rounds.finish()
    await this.stopHolding()
    this.#hangUp()
  }

  #startHolding(now: number): void {
    if (this.#isHolding || this.#isClosed || now < this.#resumesAt) return
    this.#isHolding = true
    this.#usedAt = now
    this.#everyQuarter()
  }

  #schedule(): void {
    this.#timer ??= this.client.runtime.timer(RENEW_EVERY_MS, this.#everyQuarter)
  }

  readonly #everyQuarter = (): void => {
    const now = this.client.runtime.now()
    this.#timer?.cancel()
    this.#timer = undefined
    this.#renewedAt = now
    if (this.isUsed) this.#usedAt = now
    if (this.#hasWaited || this.#acknowledgements.some(({ isWaiting }) => isWaiting)) this.#waitedAt = now
    const isSuperseded = this.#isClosed || (this.#newestByPrefix.get(this.#prefix) ?? this.id) !== this.id
    const idleSince = now - (isSuperseded ? SUPERSEDED_IDLE_MS : IDLE_MS)
    if (this.#isHolding && this.#usedAt < idleSince) void this.stopHolding()
    else if (this.#isHolding) this.#renew(now)
    else if (this.#waitedAt < idleSince) {
      this.#hangUp()
      return
    }
    this.isUsed = this.#hasWaited = false
    this.#schedule()
  }

  #renew(now: number): void {
    const { client } = this
    if (!client.layout) {
      void client.runtime
        .detached(() => client.tryToPrepare())
        .then((isReady) => isReady && this.#isHolding && this.#renew(now))
      return
    }
    if (this.leases.length === 0)
      this.leases = client.partitions().map((partition) => new NearLease(client, partition, this))
    for (const copies of this.#copies.values()) copies.wantGenerations(now)
    for (const lease of this.leases) lease.renew()
    this.watermarks.poll(now)
  }

  #hangUp(): void {
    if (this.#acknowledgements.some(({ isWaiting }) => isWaiting)) return
    this.#timer?.cancel()
    this.#timer = undefined
    for (const subscription of this.#subscriptions.values()) subscription.close()
    this.#subscriptions.clear()
  }

  #acknowledgementsOf(partition: number): Acknowledgements {
    this.#acknowledgements[partition] ??= new Acknowledgements(
      this.client,
      partition,
      () => this.subscriptionFor(partition),
      this.id,
    )
    return this.#acknowledgements[partition]
  }

  readonly #hear = (notice: Notice): void => this.#rounds.take({ notice, mark: this.tick() })

  #hotCopies(partition: number, tags: readonly string[]): Kept[] {
    // A notice that waited for a fake timer would hang its write.
    if (this.client.runtime.followsFakeClock) return []
    const now = this.client.runtime.now()
    const hot: Kept[] = []
    for (const tag of tags) {
      const interest = this.leases[partition]?.interests.find(tag)
      const kept = interest?.copies().find((kept) => kept.key === tag && kept.mayReload(now))
      kept?.reportHits()
      if (kept && interest?.isHot(now)) hot.push(kept)
    }
    return hot
  }

  readonly #applyNotice = ({ notice, mark }: Heard): void => {
    const { partition, epoch, sequence, writer } = notice
    const lateMs = this.leases[partition]?.hear(notice) ?? 0
    if (!notice.awaited.includes(this.id)) return
    for (const tag of notice.tags) this.#apply(partition, tag, mark, writer !== this.id)
    const ack = { partition, holder: this.id, epoch, sequence, writer }
    if (writer === this.id) this.#acknowledgementsOf(partition).note(ack)
    else this.#owe(ack)
    if (writer !== this.id && lateMs > LATE_MS && this.#isHolding) this.#backOff()
  }

  #apply(partition: number, tag: string, mark: number, hasCostWriter: boolean): void {
    const { interests } = this.leases[partition]
    const interest = interests.find(tag)
    if (!interest) return
    interest.clearFrom = Math.max(interest.clearFrom, mark)
    const ended = interest.isUnused ? [] : interest.copies().filter((kept) => kept.dependsOn(tag))
    for (const kept of ended) if (kept.mark < mark) kept.copies.invalidate(kept)
    if (ended.some(({ credit }) => credit >= WORTHWHILE_HITS)) interest.strikes = 0
    else if (hasCostWriter) interests.noteWaste(interest, this.client.runtime.now())
    if (hasCostWriter) (ended[0]?.copies ?? this.#copies.get(prefixOf(tag)))?.noteNotice()
  }

  #backOff(): void {
    const now = this.client.runtime.now()
    const isAgain = now < this.#resumesAt + FORGIVEN_MS
    this.#backOffMs = isAgain ? Math.min(2 * this.#backOffMs, LONGEST_BACK_OFF_MS) : FIRST_BACK_OFF_MS
    this.#resumesAt = now + this.#backOffMs
    // Notices that were sent before the leases are back still need their answers.
    this.#waitedAt = now
    void this.stopHolding()
  }

  /** Notices that arrive together get one answer, and in a busy process it goes out with the turn's other calls. */
  #owe(ack: Acknowledgement & { readonly writer: string }): void {
    const isScheduled = this.#owed.size > 0
    this.#owed.set(ack.writer + ack.partition, ack)
    if (isScheduled) return
    if (this.client.isIdle) void Promise.resolve().then(this.#acknowledge)
    else this.client.defer(this.#acknowledge)
  }

  readonly #acknowledge = (): void => {
    for (const ack of this.#owed.values()) this.client.session.acknowledge(ack.writer, ack)
    this.#owed.clear()
  }
}
