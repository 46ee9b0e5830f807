import { ignore } from '../../base/waits.ts'
import { type Holding, NEAR_LEASE_MS, type Notice, type Position } from '../../contract/near.ts'
import type { DependencyIndex, Dependent } from '../../local/dependency-index.ts'
import type { StoreClient } from '../../transport/client.ts'
import { type Interest, Interests } from './interests.ts'
import type { Subscription } from './subscription.ts'

export const RENEW_EVERY_MS = NEAR_LEASE_MS / 4
/**
 * Serving stops well before the store ends the lease. That absorbs clock drift, and sends a loop of awaited near hits,
 * which starves timers, to the store in time for a renewal.
 */
const SERVE_MS = NEAR_LEASE_MS * 0.75
/** Notices that a renewal counted, and that have not come by then, are lost. */
const NOTICE_WAIT_MS = 200
/** A large bitmap is sent at most this often. */
const REGISTER_PAUSE_MS = 5
const FEW_INTERESTS = 64
/** How much faster the store's clock may run than this one. */
const DRIFT = 0.001
const NEVER = Number.NEGATIVE_INFINITY

/** What the notices say of a tag since some mark. `unknown` means that only the store can tell. */
export type Standing = 'unchanged' | 'changed' | 'guarded' | 'unknown'

/** What a lease needs of the near cache. */
export interface Holder {
  readonly id: string
  readonly index: Pick<DependencyIndex<Dependent>, 'fence' | 'tick' | 'hasChanged' | 'isUsed' | 'dropDependents'>
  subscriptionFor(partition: number): Subscription
  onLeaseChange(): void
}

/** This process's near lease on one partition, and how far it has followed that partition's notices. */
export class NearLease {
  interests: Interests
  servesUntil = NEVER
  /** Every notice up to here has been applied. */
  position: Position | undefined
  readonly #client: StoreClient
  readonly #partition: number
  readonly #holder: Holder
  readonly #heard = { epoch: Number.NaN, sequence: 0 }
  /** Before this mark, a notice may have gone unheard. */
  #unbrokenFrom = Number.POSITIVE_INFINITY
  #noticesHeard = 0
  #leaseId: number | undefined
  #serial = 0
  /** Calls up to this serial number were made before the lease was last handed back. */
  #leftAt = 0
  /** A renewal that counts once the notices up to its number have arrived. */
  #unconfirmed: { readonly holding: Holding; readonly sentAt: number; readonly answeredAt: number } | undefined
  /** This clock less the store's, erring high. */
  #clockOffset = Number.POSITIVE_INFINITY
  #heldAt = NEVER
  #renewal: Promise<void> | undefined
  #holding: Promise<unknown> | undefined
  #isRegistering = false

  constructor(client: StoreClient, partition: number, holder: Holder) {
    this.#client = client
    this.#partition = partition
    this.#holder = holder
    this.interests = this.#noInterests()
  }

  /** Undefined while this process has no lease. */
  want(tag: string): Interest | undefined {
    if (!this.position) return undefined
    const interest = this.interests.want(tag)
    if (this.interests.hasUnsent) this.#register()
    return interest
  }

  /** Whether every notice for the tag since the mark would have reached this process, and none has. */
  isQuietSince(tag: string, mark: number): boolean {
    const interest = this.want(tag)
    const isHeard =
      interest !== undefined && /* @registered */ mark >= interest.registeredAt && mark >= this.#unbrokenFrom
    return isHeard && /* @quiet-read */ !this.#holder.index.hasChanged(tag, mark) && !this.#client.isBehindOn(tag)
  }

  /** For a tag that has been quiet since the store showed it to have no guard. */
  noteUnguarded(tag: string): void {
    const { index } = this.#holder
    const interest = this.interests.find(tag)
    if (interest?.guards?.size || !this.#knows(interest, index.fence())) interest?.knowFrom(index.tick())
  }

  standing(tag: string, mark: number): Standing {
    const now = this.#client.runtime.now()
    const interest = this.want(tag)
    interest?.forgetIfLapsed(now)
    if (!this.#knows(interest, mark) || now >= this.servesUntil || this.#client.isBehindOn(tag)) return 'unknown'
    if (interest?.guards?.size) return 'guarded'
    return /* @quiet-reload */ this.#holder.index.hasChanged(tag, mark) ? 'changed' : 'unchanged'
  }

  renew(): void {
    this.#renewal ??= this.#client.runtime.detached(() =>
      this.#hold().then((isHeld) => {
        this.#renewal = undefined
        if (isHeld) this.#register()
      }),
    )
  }

  /** Tells the store of new interests, soon. */
  #register(): void {
    if (this.#isRegistering || this.#renewal || this.#leaseId === undefined || !this.interests.hasUnsent) return
    this.#isRegistering = true
    const { runtime, defer } = this.#client
    const send = (): void => {
      this.#isRegistering = false
      if (this.#leaseId !== undefined) this.renew()
    }
    const pauseMs = this.interests.size > FEW_INTERESTS ? this.#heldAt + REGISTER_PAUSE_MS - runtime.now() : 0
    if (this.#client.isEmbedded) void Promise.resolve().then(send)
    else if (pauseMs > 0) runtime.timer(pauseMs, send)
    else defer(send)
  }

  /** Returns how long the notice took to get this far, at least. */
  hear(notice: Notice): number {
    this.#noticesHeard++
    if (notice.epoch !== this.#heard.epoch) this.#startOver(notice)
    else if (/* @notice-gap */ notice.sequence > this.#heard.sequence + 1) this.empty()
    this.#heard.sequence = Math.max(this.#heard.sequence, notice.sequence)
    if (this.position && notice.at > this.position.at) this.position = { epoch: this.position.epoch, at: notice.at }
    this.#confirm()
    return this.#client.runtime.now() - notice.sentAt - this.#clockOffset
  }

  empty(): void {
    const { index } = this.#holder
    this.#unbrokenFrom = index.tick()
    for (const tag of this.interests.tags()) index.dropDependents(tag)
  }

  /** If this fails, the lease just runs out. */
  async leave(): Promise<void> {
    const client = this.#client
    const hasAsked = this.#serial > this.#leftAt
    /* @stop-on-leaving */ this.#stopServing()
    this.interests = this.#noInterests()
    this.#leftAt = ++this.#serial
    const serial = this.#leftAt
    if (!hasAsked) return
    // A renewal that arrived later would take the lease again.
    await this.#holding
    const shard = client.shardOfPartition(this.#partition)
    if (shard.isUp)
      await client.attempt(shard, (store) => store.leave(this.#partition, this.#holder.id, serial)).catch(ignore)
  }

  #noInterests(): Interests {
    return new Interests((tag) => this.#holder.index.isUsed(tag), this.#client.runtime.now())
  }

  #knows(interest: Interest | undefined, mark: number): boolean {
    return (
      interest !== undefined &&
      /* @unbroken */ this.#unbrokenFrom < interest.knownFrom &&
      /* @guards-known */ interest.knownFrom <= mark
    )
  }

  async #hold(): Promise<boolean> {
    const client = this.#client
    const leftAt = this.#leftAt
    const subscription = this.#holder.subscriptionFor(this.#partition)
    const missedNotices = client.runtime.now() >= (this.#unconfirmed?.answeredAt ?? Number.NaN) + NOTICE_WAIT_MS
    if (missedNotices) subscription.doubt()
    if (!subscription.isLive) await subscription.open()
    if (!subscription.isLive || leftAt !== this.#leftAt) return false

    const noticesBefore = this.#noticesHeard
    const sentAt = client.runtime.now()
    const serial = ++this.#serial
    const { bitmap, settle } = this.interests.take(sentAt)
    const shard = client.shardOfPartition(this.#partition)
    const call = client
      .call(shard, (store) => store.hold(this.#partition, this.#holder.id, serial, bitmap))
      .catch(ignore)
    this.#holding = call
    const holding = await call
    // A notice from another log came meanwhile, and there is no telling which of the two is the newer.
    const isInDoubt = holding?.epoch !== this.#heard.epoch && this.#noticesHeard !== noticesBefore
    const counts = holding && !isInDoubt && leftAt === this.#leftAt
    settle(counts ? this.#holder.index.tick() : undefined)
    if (!counts) return false
    shard.isUp = true
    // Whatever ended the lease may have broken the subscription too, and a new lease hides the missed notices.
    if (holding.leaseId !== this.#leaseId || holding.epoch !== this.#heard.epoch) subscription.doubt()
    this.#count(holding, sentAt, missedNotices)
    return true
  }

  #count(holding: Holding, sentAt: number, missedNotices: boolean): void {
    const answeredAt = this.#client.runtime.now()
    if (/* @new-log */ holding.epoch !== this.#heard.epoch) this.#startOver(holding)
    const isNewLease = holding.leaseId !== this.#leaseId
    if (/* @new-near-lease */ isNewLease || missedNotices /* @ */) {
      this.empty()
      this.#heard.sequence = Math.max(this.#heard.sequence, holding.sequence)
      this.#unconfirmed = undefined
    }
    this.#leaseId = holding.leaseId
    this.#clockOffset = Math.min(this.#clockOffset + (answeredAt - this.#heldAt) * DRIFT, answeredAt - holding.now)
    this.#heldAt = answeredAt
    this.#unconfirmed ??= { holding, sentAt, answeredAt }
    this.#confirm()
  }

  #confirm(): void {
    if (!this.#unconfirmed || /* @notices-awaited */ this.#unconfirmed.holding.sequence > this.#heard.sequence) return
    const { holding, sentAt } = this.#unconfirmed
    const { position } = holding
    this.servesUntil = /* @serve-until */ sentAt + SERVE_MS
    if (position.epoch !== this.position?.epoch || position.at > this.position.at) this.position = position
    this.#unconfirmed = undefined
    this.#holder.onLeaseChange()
  }

  #startOver({ epoch, sequence }: Holding | Notice): void {
    this.#stopServing()
    this.#clockOffset = Number.POSITIVE_INFINITY
    Object.assign(this.#heard, { epoch, sequence })
  }

  #stopServing(): void {
    this.servesUntil = NEVER
    this.position = undefined
    this.#unconfirmed = undefined
    this.#leaseId = undefined
    this.empty()
    this.#holder.onLeaseChange()
  }
}
