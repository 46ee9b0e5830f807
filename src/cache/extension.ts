/** All that feeds, the query cache, counters and framework integrations may use of a cache. */

import { badOption } from '../base/checks.ts'
import type { Duration } from '../base/duration.ts'
import type { Rule } from '../base/rules.ts'
import type { Runtime } from '../base/runtime.ts'
import type { ValueType } from '../codec/custom.ts'
import type { Feed } from '../codec/entry.ts'
import type { Cache, CollectionStats, InvalidationEvent, KeyOptions, LoadContext, Mode } from '../contract/api.ts'
import type { CounterStore } from '../contract/counters.ts'
import type { Part } from '../contract/parts.ts'
import type { Broadcast } from '../contract/store.ts'
import { LOCAL_FEED, type LocalFeed } from '../tags/watermarks.ts'

export { type Feed, LOCAL_FEED, type LocalFeed }

export interface Extension {
  readonly cache: Cache
  readonly prefix: string
  readonly runtime: Runtime
  readonly defaultTtl: Duration | undefined
  /** The store lives in this process. */
  readonly isEmbedded: boolean
  /** False while the store is known not to answer, or the whole cache is off. */
  readonly isStoreUp: boolean
  readonly isClosed: boolean
  /** Throws CLOSED once the cache is closed. */
  checkOpen(): void
  /** Hands a fault that no caller sees to `onError`. */
  report(error: Error): void
  /** Adds a step that `close` runs first. Returns the way to take it back. */
  beforeClose(step: () => Promise<void>): () => void
  /** Runs `task` when this turn's calls have been made, outside their contexts. */
  defer(task: () => void): void
  /** The caller's scope. Undefined if the cache has no scopes; throws if the caller has none. */
  scope(): string | undefined
  /** As an entry of the option `types`, after the user's own. Its name is in brackets. */
  addType(name: string, type: ValueType): void

  /** The user's collections. Defining one gives a new array. */
  collections(): readonly DefinedCollection[]
  /** Where `getOrLoad` keeps its entries. */
  readonly keys: Entries
  /** A collection of the extension's own, which `stats` lists. Its name is in brackets, such as `(sql)`. */
  entries(name: string, options?: EntriesOptions): Entries
  /** Adds to what `stats` says of such a collection. A later call replaces an earlier one. */
  addStats(name: string, read: () => Partial<CollectionStats>): void
  /** The innermost load that the caller is part of. */
  currentLoad(): RunningLoad | undefined
  /** Outside the cache's own loads, `currentLoad` gives what `find` does. It replaces any earlier `find`. */
  encloseLoads(find: () => RunningLoad | undefined): void

  /** Pass the scope for the tags of scoped entries, and none for the others'. */
  tags(tags: Iterable<string>, scope: string | undefined): Target[]
  /** For changes that have committed. Inside a `write` it joins that write. A failure is retried in the background. */
  invalidate(targets: readonly Target[]): Promise<void>
  /** A write whose start and end are separate calls. It belongs to no async context, and joins no other write. */
  openWrite(): ExplicitWrite
  /** Like `invalidate`, but it joins no write, and `onTargets` does not hear of it. */
  invalidateCommitted(targets: readonly Target[]): Promise<void>
  /** `listener` is given whatever the application writes or invalidates. Returns the way to take it back. */
  onTargets(listener: (targets: readonly Target[]) => void): () => void
  /** The target's whole collection, or all tags. */
  widen(target: Target): Target
  /** Undefined if the store has no way to other processes. */
  openBroadcast(self: string, receive: (text: string) => void): Broadcast | undefined

  /** As `checkEveryHit` of `unstale/testing`. */
  checkEveryHit(): () => Promise<void>
  readonly checksEveryHit: boolean
  /** A comparison of the extension's own, for `checkEveryHit`. It resolves with what it has found. */
  addCheck(check: Promise<Error | undefined>): void

  readonly watermarks: Watermarks
  /** Answers for the feeds whose names start with `LOCAL_FEED`, `source` and a space. Returns the way to stop. */
  provideFeed(source: string, feed: LocalFeed): () => void
  /** A few bytes that the store keeps for a week, and may lose at any time. */
  note(name: string): Note
  /** Throws if the store lacks the part, which `user` needs. */
  requirePart(part: Part, user: string): void
  /** A call on the counter store, under `storeTimeout`. It leaves the breaker alone. */
  counters<T>(operation: (store: CounterStore) => Promise<T>): Promise<T>
  /** What starts the keys of a collection or counter with this name. */
  keyPrefix(name: string): string
}

/** What is invalidated: an id, a tag or a collection. */
export interface Target {
  /** Equal for targets that need only one invalidation. */
  readonly name: string
  readonly event?: InvalidationEvent | undefined
}

export interface DefinedCollection {
  readonly name: string
  readonly isScoped: boolean
  /** It has a `key` function. */
  readonly normalizesIds: boolean
  readonly declaresTags: boolean
  /** Infinite for `maxLag: false`. */
  readonly maxLagMs: number
  readonly rules: readonly Rule[]
  /** One for each rule, in their order. */
  readonly watermarks: readonly string[]
  target(id: unknown, scope: string | undefined): Target
  whole(): Target
  /** What entries depend on while none has had a tag that fits the rule with this watermark. */
  unmatched(watermark: string): Target
}

export interface EntriesOptions {
  /** Default: false. */
  readonly near?: boolean | { readonly maxBytes?: number | undefined } | undefined
  /** Callers share one deeply read-only value. Default: false. */
  readonly frozen?: boolean | undefined
  /** Default: the cache's. */
  readonly shape?: string | undefined
  /** Keys and tags lie within the caller's scope. Default: false. */
  readonly scope?: boolean | undefined
  /** Nothing is served or stored while the watermark is older than `maxLagMs`. */
  readonly feed?: Feed | undefined
}

/** Entries whose loader comes with each call. Keys are ids, as for `getOrLoad`. */
export interface Entries {
  readonly mode: Mode
  /** The value of a near copy that may be served now. It counts as a hit. */
  findNear(key: unknown): unknown
  /** As `getOrLoad`: one process loads and the others wait. `load` runs in this caller's context. */
  get<V>(key: unknown, load: (context: LoadContext) => V | PromiseLike<V>, options: KeyOptions<V>): Promise<V>
  /** Invalidates the entry and gives it this value, unless a write overtakes it. Other processes then find the value. */
  replace<V>(key: unknown, value: V, options: KeyOptions<V>): Promise<void>
  /** The entry that a read would be served, without loading. An entry that lacks one of `tags` does not count. */
  find(key: unknown, tags?: readonly string[]): Promise<Found | undefined>
  /** As `find`, but past any near copy. A split load's fill leaves those in place, and this replaces them. */
  findStored(key: unknown): Promise<Found | undefined>
  /** For loads whose key is not known when they begin. Never rejects. */
  snapshot(): Promise<Snapshot>
  /** Call before reading the source. It takes no lease, so a load that never ends holds nobody up. Never rejects. */
  begin(key: unknown): Promise<SplitLoad>
  target(key: unknown): Target
  whole(): Target
}

export interface Found {
  readonly value: unknown
  /** Until its ttl ends. */
  readonly leftMs: number
}

export interface Snapshot {
  /** False if the collection or one of these unscoped tags may have been invalidated since, or is guarded. */
  holds(tags: readonly string[]): Promise<boolean>
}

/** A load in two calls. One that is dropped needs no cleaning up. */
export interface SplitLoad {
  /** Runs `task` as part of the load, which then depends on all that it reads through the cache. */
  run<R>(task: () => R): Promise<Awaited<R>>
  /** Replaces the entry, unless its key, collection or a tag was invalidated since `begin`. Says whether it did. */
  fill(value: unknown, options: { readonly ttlMs: number; readonly tags: readonly string[] }): Promise<boolean>
}

/** What a load's result will depend on. All of it passes to the loads that read that result. */
export interface RunningLoad {
  /** If it is there, await it before reading what `dependOnTags` will name. */
  readonly ready: Promise<void> | undefined
  /** Unscoped tags. It may be called after the read that they stand for. */
  dependOnTags(tags: Iterable<string>): void
  dependOnFeed(feed: Feed): void
  /** The result goes to its callers, but is not stored. */
  doNotStore(): void
}

export interface ExplicitWrite {
  /** Await it before the commit. Rejects with GUARD_FAILED if the store cannot be reached, whatever `whenDown` says. */
  guard(targets: readonly Target[]): Promise<void>
  /**
   * Invalidates what was guarded, and never rejects. The guards are lifted if the transaction is known to have ended,
   * either way, and otherwise left to lapse. Until this is called they are renewed.
   */
  end(outcome: 'ended' | 'unknown'): Promise<void>
}

/** A watermark says up to when a feed has invalidated every change. */
export interface Watermarks {
  /** Take it before committing a heartbeat, and advance to it once that has come through. It also refreshes. */
  now(): Promise<Moment>
  /** Says that every change committed before `moment` has been invalidated. */
  advance(names: readonly string[], moment: Moment): Promise<void>
  /** Reads them from the store. */
  refresh(): Promise<void>
  /** Refreshes now and then for as long as it is called. That is how a process hears the questions of `top` and `doctor`. */
  poll(): void
  /** As of the last refresh. Infinite for one that has never advanced, or that the store has lost. */
  lagMs(name: string): number
  /** As of the last refresh. False for a moment of an earlier epoch. */
  hasPassed(name: string, moment: Moment): boolean
}

/** A point on the store's clock, in milliseconds. A store that has lost its watermarks starts another epoch. */
export interface Moment {
  readonly epoch: number
  readonly at: number
}

export interface Note {
  read(): Promise<string | undefined>
  /** Best effort: of two processes that write at once, one wins. */
  write(text: string): Promise<void>
}

/** A registered symbol, so that two copies of the library (its ES and CommonJS builds, say) agree. */
export const EXTENSION = Symbol.for('unstale.extension')

export function extensionOf(cache: Cache): Extension {
  const extension = (cache as { [EXTENSION]?: Extension } | undefined)?.[EXTENSION]
  if (!extension) throw badOption('The cache', 'the result of createCache', cache)
  return extension
}
