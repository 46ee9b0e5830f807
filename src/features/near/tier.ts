/**
 * The near cache: this process's copies and its leases on them, and its wait, as a writer, for other holders.
 *
 * A copy is kept only if the store knew of this process's interest in all that it depends on before the value was read,
 * and no notice about any of that has come since. It is served only under the leases of those partitions.
 *
 * Keeping a value from the store also shows that none of that was guarded. Notices tell of every later guard and lift,
 * so from then on this process can reload the value and keep it without asking the store.
 */
import type { Timer } from '../../base/runtime.ts'
import type { Acknowledgement, Receipt } from '../../contract/near.ts'
import { effectOf, type GuardChange } from '../../contract/tags.ts'
import { DependencyIndex } from '../../local/dependency-index.ts'
import type { NearCopies } from '../../read/near-copies.ts'
import type { Watermarks } from '../../tags/watermarks.ts'
import type { Shard, StoreClient } from '../../transport/client.ts'
import { Acknowledgements } from './acknowledgements.ts'
import { Copies, type NearCopy, type Owner, type Tier } from './copies.ts'
import { type Holder, NearLease, RENEW_EVERY_MS } from './lease.ts'
import { isLift, Notices, type Recipient } from './notices.ts'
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
const NEVER = Number.NEGATIVE_INFINITY

export class NearTier implements Tier, Holder, Recipient {
  readonly id: string
  readonly client: StoreClient
  readonly watermarks: Watermarks
  readonly index = new DependencyIndex<NearCopy>()
  leases: NearLease[] = []
  servesUntil = NEVER
  isUsed = false
  readonly #prefix: string
  readonly #newestByPrefix: Map<string, string>
  readonly #copies = new Map<string, Copies>()
  readonly #subscriptions = new Map<Shard, Subscription>()
  readonly #acknowledgements: Acknowledgements[] = []
  readonly #notices: Notices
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
    this.#notices = new Notices(this)
    this.#newestByPrefix = client.runtime.shared('newest caches', () => new Map())
    if (this.#newestByPrefix.size >= MAX_REMEMBERED_PREFIXES) this.#newestByPrefix.clear()
    this.#newestByPrefix.set(prefix, this.id)
  }

  get holdsLease(): boolean {
    return this.client.runtime.now() < this.servesUntil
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
      subscription = new Subscription(this.client, shard, this.id, this.noteAcknowledgement)
      this.#subscriptions.set(shard, subscription)
      if (!this.client.isEmbedded) this.#schedule()
    }
    if (this.#isHolding) subscription.takeNotices(this.#notices.hear)
    return subscription
  }

  waitFor(receipt: Receipt, changes: readonly GuardChange[]): Promise<void> | undefined {
    if (receipt.holders.length === 0 && receipt.unknownHoldersMs === 0) return undefined
    this.#hasWaited = true
    const mustAsk = changes.every((change) => isLift(effectOf(change)))
    return this.#acknowledgementsOf(receipt.partition).waitFor(receipt, mustAsk)
  }

  readonly noteAcknowledgement = (ack: Acknowledgement): void => this.#acknowledgementsOf(ack.partition).note(ack)

  drop(partitions: number): void {
    for (const [partition, lease] of this.leases.entries()) if (partitions & (1 << partition)) lease.empty()
  }

  /** Gives the leases back, until the next near read. */
  async stopHolding(): Promise<void> {
    this.#isHolding = false
    await Promise.all(this.leases.map((lease) => lease.leave()))
  }

  async close(): Promise<void> {
    this.#isClosed = true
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
    for (const copies of this.#copies.values()) copies.wantGenerations()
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

  noteLateness(ms: number): void {
    if (ms <= LATE_MS || !this.#isHolding) return
    const now = this.client.runtime.now()
    const isAgain = now < this.#resumesAt + FORGIVEN_MS
    this.#backOffMs = isAgain ? Math.min(2 * this.#backOffMs, LONGEST_BACK_OFF_MS) : FIRST_BACK_OFF_MS
    this.#resumesAt = now + this.#backOffMs
    // Notices that were sent before the leases are back still need their answers.
    this.#waitedAt = now
    void this.stopHolding()
  }
}
