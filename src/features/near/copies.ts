import type { Feed, Names } from '../../codec/entry.ts'
import type { KeptCopy, NearCopies, NearCopy, NearEntry } from '../../read/near-copies.ts'
import type { Dependencies } from '../../tags/dependencies.ts'
import type { Watermarks } from '../../tags/watermarks.ts'
import type { StoreClient } from '../../transport/client.ts'
import { type Keeper, Kept, Queue } from './kept.ts'
import type { NearLease } from './lease.ts'
import { type Name, Named, nameOf } from './named.ts'
import { ReloadRecord } from './reload-record.ts'

const TRIAL_SHARE = 0.2
const MAX_CREDIT = 3
/** Each notice makes a writer wait, so a collection is held only while it has this many hits to show for one. */
const HITS_PER_NOTICE = 3
const NOTICES_PER_REVIEW = 200
const FIRST_PAUSE_MS = 2_000
const LONGEST_PAUSE_MS = 60_000
const MAX_INVALIDATED = 1_000

/** What copies need of the near cache. */
export interface Tier {
  readonly client: StoreClient
  readonly watermarks: Watermarks
  readonly leases: readonly NearLease<Kept>[]
  /** The earliest end of any lease. */
  readonly servesUntil: number
  isUsed: boolean
  /** For when some lease has ended: whether those of the partitions, which have a bit each, have not. */
  mayServe(now: number, partitions: number): boolean
  forgetUnused(): void
}

export interface Owner {
  readonly feeds: readonly Feed[]
  readonly stats: { readonly nearHits: number }
  generation(partition: number): string
}

/**
 * One collection's near copies. A new copy is on trial, and room is made among those on trial, so a scan over cold ids
 * cannot push out the hot ones. A hit only earns credit; the queues are put in order when room is needed.
 */
export class Copies implements NearCopies, Keeper {
  readonly reloads = new ReloadRecord()
  readonly #tier: Tier
  readonly #owner: Owner
  readonly #maxBytes: number
  readonly #byName = new Named<Kept>()
  readonly #onTrial = new Queue()
  readonly #proven = new Queue()
  readonly #invalidated = new Map<Name, string>()
  #notices = 0
  #hitsAtReview: number
  #pauseMs = FIRST_PAUSE_MS
  #pausedUntil = Number.NEGATIVE_INFINITY

  constructor(tier: Tier, owner: Owner, maxBytes: number) {
    this.#tier = tier
    this.#owner = owner
    this.#maxBytes = maxBytes
    this.#hitsAtReview = owner.stats.nearHits
  }

  /** Checked against the clock on every hit: no timer runs in a process that is paused or busy. */
  find(idText: Name): KeptCopy | undefined {
    const tier = this.#tier
    const now = tier.client.runtime.now()
    const kept = this.#byName.get(nameOf(idText))
    tier.isUsed = true
    if (now >= tier.servesUntil && !tier.mayServe(now, kept?.partitions ?? 0)) return undefined
    if (!kept || (now >= kept.checkedUntil && !this.#check(kept, now))) return undefined
    if (kept.credit < MAX_CREDIT) kept.credit++
    kept.hits++
    return kept
  }

  expect(entry: NearEntry, names: Names): void {
    const { client, leases } = this.#tier
    this.want(entry, names, 0, 0)
    const interest = leases[client.partitionOf(entry.key)]?.interests.find(entry.key)
    if (interest) interest.reads++
  }

  want({ key }: NearEntry, names: Names, mark: number, generationMark: number): boolean {
    const { client, leases } = this.#tier
    if (leases.length === 0 || client.runtime.now() < this.#pausedUntil) return false
    let isClear = this.#want(key, mark)
    isClear = this.#want(this.#owner.generation(client.partitionOf(key)), generationMark) && isClear
    for (const tag of names.tags) isClear = this.#want(tag, mark) && isClear
    return isClear
  }

  keep(entry: NearEntry, copy: NearCopy): void {
    const { client, leases } = this.#tier
    const kept = new Kept(this, entry, this.#owner.generation(client.partitionOf(entry.key)), copy)
    const replaced = this.#byName.get(kept.name)
    kept.credit = replaced?.credit ?? 0
    replaced?.drop()
    if (kept.bytes > this.#maxBytes) return
    while (this.#onTrial.bytes + this.#proven.bytes + kept.bytes > this.#maxBytes) this.#judgeOldest()
    for (const tag of [kept.key, kept.generation, ...kept.names.tags]) {
      const partition = client.partitionOf(tag)
      const interest = leases[partition].interests.want(tag)
      kept.partitions |= 1 << partition
      kept.interests.push(interest)
      interest.add(kept)
    }
    this.#byName.add(kept)
    this.#onTrial.enter(kept)
  }

  /** A notice may be on its way, so the load is checked from the last one that this process has applied. */
  passOn(copy: KeptCopy, dependencies: Dependencies): void {
    const { client, leases } = this.#tier
    const { key, generation, names, expiresAt } = copy as Kept
    for (const tag of [key, generation, ...names.tags]) {
      const { position } = leases[client.partitionOf(tag)]
      if (position) dependencies.add(tag, position)
      else dependencies.doNotStore()
    }
    for (const feed of [...this.#owner.feeds, ...names.feeds]) dependencies.dependOnFeed(feed)
    dependencies.endBy(expiresAt)
  }

  drop(kept: Kept): void {
    kept.queue?.leave(kept)
    kept.reportHits()
    if (this.#byName.get(kept.name) === kept) this.#byName.delete(kept.name)
    for (const interest of kept.interests) interest.delete(kept)
  }

  invalidate(kept: Kept): void {
    this.drop(kept)
    if (this.#invalidated.size >= MAX_INVALIDATED) this.#invalidated.clear()
    this.#invalidated.set(kept.name, kept.token)
  }

  takeInvalidated(idText: string): string | undefined {
    const name = nameOf(idText)
    const token = this.#invalidated.get(name)
    if (token) this.#invalidated.delete(name)
    return token
  }

  /** So that the first fill can be kept. */
  wantGenerations(now: number): void {
    if (now < this.#pausedUntil) return
    for (const [partition, lease] of this.#tier.leases.entries())
      lease.interests.want(this.#owner.generation(partition))
  }

  /** Counts a notice that some writer waited for on this collection's account. */
  noteNotice(): void {
    if (++this.#notices < NOTICES_PER_REVIEW) return
    const { nearHits } = this.#owner.stats
    const paysOff = nearHits - this.#hitsAtReview >= HITS_PER_NOTICE * this.#notices
    this.#notices = 0
    this.#hitsAtReview = nearHits
    if (paysOff) this.#pauseMs = FIRST_PAUSE_MS
    else if (this.#tier.client.runtime.now() >= this.#pausedUntil) {
      this.#pause(this.#pauseMs)
      this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS)
    }
  }

  close(): void {
    this.#pause(Number.POSITIVE_INFINITY)
  }

  #pause(ms: number): void {
    this.#pausedUntil = this.#tier.client.runtime.now() + ms
    for (const kept of [...this.#onTrial, ...this.#proven]) this.drop(kept)
    this.#tier.forgetUnused()
  }

  #want(tag: string, mark: number): boolean {
    const { client, leases } = this.#tier
    const lease = leases[client.partitionOf(tag)]
    if (lease.position === undefined) return false
    const { clearFrom } = lease.interests.want(tag)
    if (clearFrom === Number.POSITIVE_INFINITY) lease.register()
    return mark >= clearFrom && mark >= lease.clearFrom && !client.isBehindOn(tag)
  }

  #check(kept: Kept, now: number): boolean {
    const { watermarks } = this.#tier
    if (now >= kept.expiresAt) {
      this.drop(kept)
      return false
    }
    const coveredUntil = Math.min(watermarks.coveredUntil(this.#owner.feeds), watermarks.coveredUntil(kept.names.feeds))
    // A whole number is kept inside the object, which saves a hit one trip to memory.
    kept.checkedUntil = Math.floor(Math.min(kept.expiresAt, coveredUntil))
    return now <= coveredUntil
  }

  #judgeOldest(): void {
    const isTrialFull = this.#onTrial.bytes > this.#maxBytes * TRIAL_SHARE || this.#proven.size === 0
    const kept = (isTrialFull ? this.#onTrial : this.#proven).shift()
    if (kept.credit-- > 0) this.#proven.enter(kept)
    else this.drop(kept)
  }
}
