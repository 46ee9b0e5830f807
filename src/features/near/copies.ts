import type { Feed, Names } from '../../codec/entry.ts'
import { heapBytesOf } from '../../codec/heap.ts'
import { Copy, LocalCopies } from '../../local/copies.ts'
import type { DependencyIndex } from '../../local/dependency-index.ts'
import { type Name, nameOf } from '../../local/named.ts'
import type { KeptCopy, NearCopies, NearEntry, NearValue } from '../../read/near-copies.ts'
import type { Dependencies } from '../../tags/dependencies.ts'
import type { Watermarks } from '../../tags/watermarks.ts'
import type { StoreClient } from '../../transport/client.ts'
import type { Interest } from './interests.ts'
import type { NearLease } from './lease.ts'

/** Of a copy's interest and its own fields. */
const OVERHEAD_BYTES = 120
/** With more holders or a slower loader, a reload goes through the lease, so that a write causes one load. */
const MAX_RELOADING_HOLDERS = 4
const QUICK_LOAD_MS = 10
/** Each slow load adds one and each quick load takes one off. Below half of this, the loader counts as quick. */
const MAX_SLOWNESS = 32

export class NearCopy extends Copy implements KeptCopy {
  /** The earlier of its expiry and the time to which its feeds were last found to cover it. */
  checkedUntil = 0
  readonly copy: KeptCopy['copy']
  readonly source: unknown
  /** Those that it depends on, with a bit each. */
  readonly partitions: number
  readonly key: string
  readonly token: string
  readonly names: Names
  readonly loadedAt: number

  constructor({ key, policy }: NearEntry, given: NearValue, dependencies: string[], partitions: number) {
    // Decoded strings can be slices that keep the whole encoded text alive.
    const bytes = OVERHEAD_BYTES + heapBytesOf(given.value, policy.frozen) + given.encodedBytes
    super(dependencies, /* @copy-expiry */ given.expiresAt, bytes)
    const { give } = given
    this.copy = give.direct ? give.direct.copy : give
    this.source = give.direct?.source
    this.partitions = partitions
    this.key = key
    this.token = given.token
    this.names = given.names
    this.loadedAt = given.loadedAt
  }
}

/** What copies need of the near cache. */
export interface Tier {
  readonly client: StoreClient
  readonly watermarks: Watermarks
  readonly index: DependencyIndex<NearCopy>
  readonly leases: readonly NearLease[]
  /** The earliest end of any lease. */
  readonly servesUntil: number
  isUsed: boolean
  /** For when some lease has ended: whether those of the partitions, which have a bit each, have not. */
  mayServe(now: number, partitions: number): boolean
}

export interface Owner {
  readonly feeds: readonly Feed[]
  generation(partition: number): string
}

/** One collection's near copies: which values may be kept, which served, and which reloaded without the store. */
export class Copies implements NearCopies {
  readonly #tier: Tier
  readonly #owner: Owner
  readonly #copies: LocalCopies<NearCopy>
  #isClosed = false
  #slowness = MAX_SLOWNESS / 2

  constructor(tier: Tier, owner: Owner, maxBytes: number) {
    this.#tier = tier
    this.#owner = owner
    this.#copies = new LocalCopies(maxBytes, tier.index)
  }

  mark(): number {
    return this.#tier.index.fence()
  }

  /** Checked against the clock on every hit: no timer runs in a process that is paused or busy. */
  find(idText: Name): KeptCopy | undefined {
    const tier = this.#tier
    const now = tier.client.runtime.now()
    const copy = this.#copies.getEvenIfExpired(nameOf(idText))
    tier.isUsed = true
    if (now >= tier.servesUntil && !tier.mayServe(now, copy?.partitions ?? 0)) return undefined
    return copy && (now < copy.checkedUntil || this.#check(nameOf(idText), copy, now)) ? copy : undefined
  }

  want({ key, generation }: NearEntry, { tags }: Names): void {
    for (const tag of [key, generation, ...tags]) this.#leaseOf(tag)?.want(tag)
  }

  /** So that the first fill can be kept. */
  wantGenerations(): void {
    if (this.#isClosed) return
    for (const [partition, lease] of this.#tier.leases.entries())
      lease.interests.want(this.#owner.generation(partition))
  }

  keep(entry: NearEntry, value: NearValue, mark: number, generationMark: number): KeptCopy | undefined {
    const tags = [
      /* @copy-id */ entry.key,
      /* @copy-generation */ entry.generation,
      .../* @copy-tags */ value.names.tags,
    ]
    const heard = tags.filter((tag) =>
      this.#leaseOf(tag)?.isQuietSince(tag, tag === entry.generation ? generationMark : mark),
    )
    const copy = heard.length === tags.length ? this.#put(entry, value, tags) : undefined
    if (copy) for (const tag of tags) this.#leaseOf(tag)?.noteUnguarded(tag)
    return copy
  }

  /** A notice may be on its way, so the load is checked from the last one that this process has applied. */
  passOn(copy: KeptCopy, dependencies: Dependencies): void {
    for (const tag of (copy as NearCopy).dependencies) {
      const position = this.#leaseOf(tag)?.position
      if (position) dependencies.add(tag, /* @copy-position */ position)
      else dependencies.doNotStore()
    }
    for (const feed of [...this.#owner.feeds, ...copy.names.feeds]) dependencies.dependOnFeed(feed)
    dependencies.endBy(/* @inner-copy-expiry */ copy.expiresAt)
  }

  takeInvalidated({ key }: NearEntry): string | undefined {
    const interest = this.#interestIn(key)
    const token = interest?.invalidated?.token
    if (interest) interest.invalidated = undefined
    return token
  }

  reloadsLocally({ key, generation }: NearEntry): boolean {
    const lease = this.#leaseOf(key)
    const standing = lease?.standing(key, this.mark())
    // Of a guard, the store would only say the same.
    if (standing !== 'unchanged') return standing === 'guarded'
    const { invalidated, isSlow } = this.#interestIn(key) as Interest
    if (!invalidated || invalidated.holders > MAX_RELOADING_HOLDERS) return false
    return !isSlow && this.#slowness < MAX_SLOWNESS / 2 && lease?.standing(generation, this.mark()) === 'unchanged'
  }

  isUnchanged({ key, generation }: NearEntry, mark: number): boolean {
    const lease = this.#leaseOf(key)
    return lease?.standing(key, mark) === 'unchanged' && lease.standing(generation, mark) === 'unchanged'
  }

  keepReloaded(entry: NearEntry, value: NearValue | undefined, dependencies: Dependencies): KeptCopy | undefined {
    const tags = [entry.key, entry.generation, .../* @reload-tags */ (dependencies.tags?.keys() ?? [])]
    const standings = tags.map((tag) => this.#leaseOf(tag)?.standing(tag, dependencies.mark) ?? 'unknown')
    const isUnchanged = standings.every((standing) => standing === 'unchanged')
    const copy = isUnchanged && value ? this.#put(entry, value, tags) : undefined
    // Unless a write came between, another local reload would fare no better.
    if (isUnchanged || standings.includes('unknown')) this.takeInvalidated(entry)
    return copy
  }

  noteLoad({ key }: NearEntry, tookMs: number): void {
    const isSlow = tookMs > QUICK_LOAD_MS
    this.#slowness = Math.max(0, Math.min(this.#slowness + (isSlow ? 1 : -1), MAX_SLOWNESS))
    // One collection's ids can differ widely, as the keys of `getOrLoad` do.
    const interest = this.#interestIn(key)
    if (interest) interest.isSlow = isSlow
  }

  close(): void {
    this.#isClosed = true
    this.#copies.clear()
    for (const lease of this.#tier.leases) lease.interests.forgetUnused(this.#tier.client.runtime.now())
  }

  #leaseOf(tag: string): NearLease | undefined {
    return this.#tier.leases[this.#tier.client.partitionOf(tag)]
  }

  #interestIn(tag: string): Interest | undefined {
    return this.#leaseOf(tag)?.interests.find(tag)
  }

  #put(entry: NearEntry, value: NearValue, dependencies: string[]): NearCopy | undefined {
    const partitions = dependencies.reduce((bits, tag) => bits | (1 << this.#tier.client.partitionOf(tag)), 0)
    const copy = new NearCopy(entry, value, dependencies, partitions)
    if (!this.#copies.put(nameOf(entry.idText), copy, this.mark())) return undefined
    const interest = this.#interestIn(entry.key)
    if (interest) interest.invalidated = undefined
    return copy
  }

  #check(name: Name, copy: NearCopy, now: number): boolean {
    const { watermarks } = this.#tier
    if (now >= copy.expiresAt) {
      this.#copies.delete(name)
      return false
    }
    const coveredUntil = Math.min(watermarks.coveredUntil(this.#owner.feeds), watermarks.coveredUntil(copy.names.feeds))
    // A whole number is kept inside the object, which saves a hit one trip to memory.
    copy.checkedUntil = Math.floor(Math.min(copy.expiresAt, coveredUntil))
    return now <= coveredUntil
  }
}
