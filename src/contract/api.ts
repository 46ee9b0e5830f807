import type { Duration } from '../base/duration.ts'
import type { Dependency } from '../base/rules.ts'
import type { RowVersion } from '../base/versions.ts'
import type { DeepReadonly, ValueTypes } from '../codec/index.ts'
import type { EntryRecord } from './entries.ts'
import type { Store } from './store.ts'

/**
 * What a collection does with its reads and writes. `docs/operating.md` describes each mode. In `'shadow'`, every read
 * counts as a miss and every would-be hit as `sampled`. A process also clears a collection when it closes after writing
 * to it in `'off'`, and a feed does not advance the watermark of a collection that is `'off'` in its process.
 */
export type Mode = 'on' | 'shadow' | 'bypass' | 'off'

type Eventually<T> = T | PromiseLike<T>

/** The options of `createCache`. */
export interface CacheOptions {
  /** `redisStore(client)`, or `memoryStore()` for a single process. */
  readonly store: Store
  /** Starts every key. Caches with one store and prefix share entries. Default: `'unstale'`. */
  readonly prefix?: string | undefined
  /** Takes faults that no caller sees. Default: a rate-limited process warning. */
  readonly onError?: ((error: Error) => void) | undefined
  /**
   * Deadline of one call to the store, at most doubled if the event loop was blocked when it came. After a failure,
   * reads go straight to their loaders until a probe succeeds. With 1,000 calls unanswered, no more are sent. Default:
   * `'1s'`.
   */
  readonly storeTimeout?: Duration | undefined
  /**
   * Calls to `load` or `loadMany` running at once in each collection, over all scopes. A loader that reads the cache
   * lends its place to the load that it waits for. Default: 100.
   */
  readonly maxConcurrentLoads?: number | undefined
  /** What `write` does when it cannot place its guard. Default: `'reject'`, before the callback runs. */
  readonly whenDown?: 'reject' | 'proceed' | undefined
  /** Classes that values may hold. */
  readonly types?: ValueTypes | undefined
  /**
   * The caller's tenant, say. Part of every id and tag, and so of the keys in Redis; an empty one is an error. A
   * loader's own reads and background refreshes stay in the scope of the load. `clear`, `setMode` and `stats` cover
   * every scope, and `invalidateTags` also reaches the collections that all share.
   */
  readonly scope?: (() => string | number | bigint | null | undefined) | undefined
  /** The default `shape` of every collection, such as the release id. */
  readonly shape?: string | number | undefined
  /** The default `ttl` of every collection and `getOrLoad`. Without it, each must give its own. */
  readonly ttl?: Duration | undefined
}

/** The second argument of a loader. */
export interface LoadContext {
  /** Aborts at `loadTimeout`, and when nobody waits for the load any more. */
  readonly signal: AbortSignal
  /** The scope that the load is for.  */
  readonly scope: string | undefined
  /**
   * False only if a replica that is `ms` behind is known to be good enough. Needs `trackWrites`. A process dates a
   * write from when it learned of it, and knows nothing of the time before its first read.
   */
  readonly writtenWithin: (ms: number) => boolean
}

/** The options of `get` and `getMany`. */
export interface ReadOptions {
  /** Ends this caller's wait; others who share the load keep theirs. */
  readonly signal?: AbortSignal | undefined
}

export type Load<I, V> = (id: I, context: LoadContext) => Eventually<V>
/**
 * An id that is left out reads as `undefined`, and one that was not asked for is an error. If a call for several
 * callers fails, its halves are tried, so that one bad id fails only its own caller. Each result depends on all that
 * the call read.
 */
export type LoadMany<I, V> = (ids: I[], context: LoadContext) => Eventually<ReadonlyMap<unknown, V>>

interface Lifetime<V> {
  /**
   * How long a value may be served, from when its load began, less up to 10% of jitter. A function may return 0 for "do
   * not keep". It also applies on hits, so a lowered `ttl` holds for older entries.
   */
  readonly ttl: Duration | ((value: NonNullable<V>) => Duration)
}

/** `ttl` may be left out only if the cache has a default. */
type LifetimeIn<V, HasDefault extends boolean> = HasDefault extends true ? Partial<Lifetime<V>> : Lifetime<V>

interface LoadOptions<V> {
  /** How long `null` or `undefined` is kept. Inserts must then invalidate. Default: not kept. */
  readonly notFoundTtl?: Duration | undefined
  /**
   * Deadline of one load, whose late result is not stored. A reader also waits this long for another process's load, or
   * for four that gave nothing, and then loads for itself. Default: `'30s'`.
   */
  readonly loadTimeout?: Duration | undefined
  /**
   * What a reader does when a write overtook its load. `'retry'` tries up to three times. Default: `'return'` the
   * value, uncached.
   */
  readonly onOvertaken?: 'return' | 'retry' | 'throw' | undefined
  /**
   * For this long after its ttl, a value is still served while one process reloads it. Never once invalidated. A window
   * is at most 30 days, for which the entry takes up memory, and near copies expire at the ttl.
   */
  readonly staleWhileRevalidate?: Duration | undefined
  /**
   * For this long after its ttl, a value is served when its load fails. Never once invalidated. Each read first waits
   * for a load to fail, for up to `loadTimeout`, and the loader's error shows only as a count in `stats()`.
   */
  readonly staleIfError?: Duration | undefined
  /**
   * A hit this close to the end of the ttl, or in its second half if that is less, reloads in the background. Readers
   * wait if no hit came in time. If the refreshing process dies, a hit takes over after 3 seconds. A failure is
   * reported as `REFRESH_FAILED`, and each process tries an entry again at most four times a second.
   */
  readonly refreshAhead?: Duration | undefined
  /** Also keep values in this process. Default size: 64 MiB. */
  readonly near?: boolean | { readonly maxBytes?: number | undefined } | undefined
  /**
   * The share of hits that are compared with the loader in the background: at most 5 at once and 50 a second, which
   * count as loads. A value that differs is stale only if it still stands 2 s later and its feeds have caught up.
   * Default: 0.
   */
  readonly sample?: number | undefined
  /** The comparison for `sample` and the mode `shadow`. Default: deep equality. */
  readonly equals?: ((cached: NonNullable<V>, loaded: NonNullable<V>) => boolean) | undefined
}

/**
 * Sets up the id filter, which answers for ids that do not exist without a load.
 *
 * A row that a `write`, an invalidation or a feed has announced is never called absent, even during a rebuild or by a
 * writer that does not declare the filter. A tag announces only the ids whose "not found" carries it. There is spare
 * room for 10,000 such ids between scans, and past that more absent ids get through.
 *
 * Every process keeps the whole filter, at 1.5 bytes an id. Past ten million ids it stops growing, and lets more
 * through. An absent id costs two round trips to the store. Scans are at least 30 seconds apart, or `rebuildEvery` if
 * that is less, unless the store loses its data. After `clear`, or once a process is about 50,000 announcements behind,
 * the filter is not used until the next scan.
 *
 * `FILTER_FAILED` is reported for a scan that throws, is empty, gives rows in place of ids or gives nothing for five
 * minutes, and for a loader that reads other entries or cached queries, since nobody announces its new ids.
 */
export interface FilterOptions<I, V> {
  /** Every id that exists, in every scope, read from the primary. */
  readonly ids: () => Iterable<I> | AsyncIterable<I> | PromiseLike<Iterable<I>>
  /** What the loader gives for an id that does not exist. */
  readonly notFound: unknown extends V ? null | undefined : Extract<V, null | undefined>
  /** A rebuild forgets deleted ids, and resizes the filter. At least `'10s'`. Default: `'1h'`. */
  readonly rebuildEvery?: Duration | undefined
}

/** The options of `cache.define`. */
export interface CollectionOptions<I, V, Frozen extends boolean = boolean>
  extends Lifetime<V>,
    Settings<I, V, Frozen> {}

interface Settings<I, V, Frozen extends boolean> extends LoadOptions<V> {
  /** Normalises an id, for loaders, reads and writes alike. */
  readonly key?: ((id: I) => I) | undefined
  /**
   * Also runs for "not found" and on hits from the store, so it must be pure. An entry that lacks a tag which its
   * reader declares is a miss. A tag has up to 65,536 characters.
   */
  readonly tags?: ((id: I, value: V) => readonly string[]) | undefined
  /**
   * Share one deeply read-only value between callers, instead of copying. Freezing cannot protect a `Date`, `Map`,
   * `Set`, binary value or class instance, so each caller gets its own copy of those and of the objects that contain
   * them.
   */
  readonly frozen?: Frozen | undefined
  /** Version of the value's shape. Releases share invalidations, never values. */
  readonly shape?: string | number | undefined
  /** `false` shares the collection between all scopes. */
  readonly scope?: boolean | undefined
  /** The table rows that this collection is built from, for change feeds. */
  readonly dependsOn?: readonly Dependency<NoInfer<I>>[] | undefined
  /**
   * With `dependsOn`, how far behind a feed may be before reads go to the loader. With `false`, only `ttl` bounds how
   * long a write stays hidden. Default: `'5s'`.
   */
  readonly maxLag?: Duration | false | undefined
  /** Note when ids are invalidated, for loaders that read replicas. Every writer of the collection needs it. */
  readonly trackWrites?: boolean | undefined
  /**
   * Keep nothing that began to load this soon after an invalidation, or after the process's start. Unlike a delayed
   * second delete, it survives the writer's death. Implies `trackWrites`.
   */
  readonly holdOff?: Duration | undefined
  /**
   * Rises with each change to the value, joined data included: a whole number from 0, a bigint, up to 40 digits, or a
   * `Date`. A versioned `writeThrough` or `invalidate` leaves a tombstone for 30 seconds, which refuses older rows and
   * "not found". Meanwhile a deleted row is loaded on every read, and each such load counts as overtaken.
   */
  readonly rowVersion?: ((value: NonNullable<V>) => RowVersion) | undefined
  /** A Bloom filter of the ids that exist, which answers for the others. Inserts must then invalidate. */
  readonly filter?: FilterOptions<NoInfer<I>, NoInfer<V>> | undefined
}

/** The options of `cache.getOrLoad`. */
export interface KeyOptions<V> extends Lifetime<V>, KeySettings<V> {}

interface KeySettings<V> extends LoadOptions<V>, ReadOptions {
  readonly tags?: readonly string[] | ((value: V) => readonly string[]) | undefined
}

/** The options of a collection's `invalidate`. */
export interface InvalidateOptions {
  /** The version that the write gave the row. For 30 seconds, older values are not cached. */
  readonly rowVersion?: RowVersion | undefined
}

/** What `warm` reports to `onProgress`. */
export interface WarmProgress {
  /** Ids read so far, whether or not they had to be loaded. */
  readonly done: number
}

/** The options of a collection's `warm`. */
export interface WarmOptions extends ReadOptions {
  /** Default: 1,000 ids. */
  readonly perSecond?: number | undefined
  readonly onProgress?: ((progress: WarmProgress) => void) | undefined
}

/** Something whose invalidation also invalidates an entry, as `inspect` lists it. */
export interface EntryDependency {
  readonly kind: 'tag' | 'id' | 'collection' | 'feed'
  /** A tag, after its scope if it has one; `collection#id`; a collection's name; or a feed's rule. */
  readonly name: string
  /** False once it has been invalidated, guarded or evicted, or while the feed is behind. */
  readonly holds: boolean
}

/** The options of a collection's `inspect`. */
export interface InspectOptions {
  /** Also run the loader, past every cached entry that it reads, and compare. Nothing is stored or invalidated. */
  readonly compare?: boolean | undefined
}

/** How a cached value differs from its loader's. */
export interface Mismatch {
  /** Up to 20 paths, such as `value.items[].price`. */
  readonly fields: readonly string[]
  /**
   * The likeliest. `'no-invalidation'`: the entry still stands and its feeds have caught up, so find the write that
   * changes the fields. `'feed-behind'`: a feed had not delivered the change. `'not-repeatable'`: two more loads differ
   * from each other in those fields, so leave them out or pass `equals`.
   */
  readonly cause: 'no-invalidation' | 'feed-behind' | 'not-repeatable'
}

/** What the store holds for one id, and why. */
export interface Inspection<V> {
  readonly key: string
  readonly state: 'filled' | 'empty' | 'leased' | 'guarded' | 'expired' | 'invalidated' | 'unusable'
  readonly reason: string
  /** If it is filled or expired. */
  readonly value?: V
  readonly ageMs?: number
  /** What it depends on beside its own id and collection, declared or inherited. */
  readonly dependencies?: readonly EntryDependency[]
  /** This process has a near copy. */
  readonly near: boolean
  /** The processes that hold a near lease, and so may have a copy. Absent if the store would not say. */
  readonly nearHolders?: number
  /** With `compare`, if there is a value: null if it equals the loader's. */
  readonly mismatch?: Mismatch | null
  readonly records: readonly {
    readonly kind: EntryRecord['kind']
    readonly leftMs: number
    readonly ownShape?: boolean
    readonly bytes?: number
  }[]
}

/** What the listeners of `cache.onInvalidate` receive. */
export type InvalidationEvent =
  | { readonly kind: 'id'; readonly collection: string; readonly id: unknown; readonly scope: string | undefined }
  | { readonly kind: 'tag'; readonly tag: string; readonly scope: string | undefined }
  | { readonly kind: 'clear'; readonly collection: string }

/** One kind of cached read, as `cache.define` returns it. */
export interface Collection<I, V> {
  readonly name: string
  get(id: I, options?: ReadOptions): Promise<V>
  /** Values in the order asked. */
  getMany(ids: Iterable<I>, options?: ReadOptions): Promise<V[]>
  /** Guards the id, runs `commit`, invalidates, and returns what `commit` did. */
  write<R>(id: I, commit: () => Eventually<R>): Promise<R>
  /**
   * Like `write`, and caches what `commit` returns, which must be what the loader would. A result that cannot be cached
   * goes to `onError`, and is still returned.
   *
   * It only invalidates if it is nested in another write; if `commit` throws, returns `null` or `undefined`, or takes over
   * 3 seconds; or if another write or invalidation of the entry overlaps it. The same holds if the collection has
   * `trackWrites` or `holdOff`, or its loader reads other entries. To find that out, each process runs the loader once
   * before it serves a written value.
   */
  writeThrough<R extends V | null | undefined>(id: I, commit: () => Eventually<R>): Promise<R>
  /** For a write that has already committed. */
  invalidate(id: I, options?: InvalidateOptions): Promise<void>
  /** If some ids are bad, the others are invalidated before it rejects. `invalidateTags` does likewise. */
  invalidateMany(ids: Iterable<I>): Promise<void>
  /** Invalidates every entry, in a time that does not depend on their number. */
  clear(): Promise<void>
  /** Reads the ids at a bounded rate, and stops at the first error. */
  warm(ids: Iterable<I> | AsyncIterable<I>, options?: WarmOptions): Promise<WarmProgress>
  /**
   * Asks the processes that are serving, of any release, for their most read ids, up to 1,000 from each. Takes about a
   * second, and a process that reads nothing meanwhile may not answer.
   */
  hotIds(): Promise<I[]>
  /** What the store holds for the id, and why. */
  inspect(id: I, options?: InspectOptions): Promise<Inspection<V>>
  /** Takes effect at once, in this process. Entering or leaving `'off'` clears the collection, which the promise waits for. */
  setMode(mode: Mode): Promise<void>
}

/** Await each guard before the commit. */
export interface Write {
  guard<I, V>(collection: Collection<I, V>, id: NoInfer<I>): Promise<void>
  guardTags(tags: Iterable<string>): Promise<void>
}

/** One of the most read ids, as `hotIds` lists it. */
export interface HotId {
  /** Absent if the loader takes none. */
  readonly id?: unknown
  readonly scope?: string | undefined
  /** An estimate, halved every minute. */
  reads: number
}

/** The reads of one shape of SQL statement. */
export interface StatementStats {
  /** The statement without its values. */
  readonly shape: string
  readonly hits: number
  readonly misses: number
  /** Reads that went to the database without asking the cache. */
  readonly passes: number
  /** Why the last of them did. */
  readonly reason?: string | undefined
  /** The tables that it depends on as a whole. */
  readonly wholeTables: readonly string[]
  /** A table and column, as `CREATE INDEX ON` takes them, by which it could depend on fewer rows. */
  readonly missingIndex?: string | undefined
  /** How many of its results have been invalidated, in all and by each cause. */
  readonly invalidated: number
  readonly invalidatedBy: Readonly<Record<string, number>>
  /** What its misses and its passes took in all, from the call to the server's answer. */
  readonly missMs: number
  readonly passMs: number
}

/** Counts since the cache was created, in this process. */
export interface CollectionStats {
  /** Reads answered without waiting for a load, near hits included. */
  hits: number
  nearHits: number
  misses: number
  hitRatio: number
  /** Reads that the filter answered. */
  filtered: number
  /** Ids passed to a loader. */
  loads: number
  /** Of one call of the loader, to within 5%. */
  loadMs: { p50: number; p99: number }
  /** Ids whose load failed. */
  errors: number
  /** Loads that were not stored because a write overtook them. */
  refusedFills: number
  oversizeValues: number
  invalidations: number
  lostGuards: number
  /** Cached values compared with the loader's. */
  sampled: number
  stale: number
  staleRate: number
  /** The ten most read, as JSON can hold them: a bigint is its digits, and a Date is `{ $date }`. */
  hotIds: HotId[]
  /** Only for `(sql)`: the fifty most read shapes. */
  statements?: StatementStats[]
  mode: Mode
  /** With `dependsOn`, as far as this process's reads have shown. A day while some rule has no feed. */
  feedLagMs?: number
  filterReady?: boolean
}

/** The state of the cache in this process, as `cache.health()` returns it. */
export interface Health {
  /** Open from a failed call to the store until one succeeds; meanwhile reads go to their loaders. */
  breaker: 'closed' | 'open'
  /** Failed, and waiting for a retry. */
  pendingInvalidations: number
  lostGuards: number
  holdsNearLease: boolean
  /** The greatest of any collection. */
  feedLagMs: number
}

type Served<V, Frozen extends boolean> = Frozen extends true ? DeepReadonly<V> : V
/** A loader without parameters leaves the id unknown, and its collection is read as `get()`. */
// biome-ignore lint/suspicious/noConfusingVoidType: only `void` makes a parameter optional
type IdOrNone<I> = unknown extends I ? (0 extends 1 & I ? I : void) : I

type WithLoad<I, V, Frozen extends boolean, HasTtl extends boolean> = {
  readonly load: Load<I, V>
  readonly loadMany?: undefined
} & Settings<I, V, Frozen> &
  LifetimeIn<V, HasTtl>

type WithLoadMany<I, V, Frozen extends boolean, HasTtl extends boolean> = {
  readonly load?: Load<I, V>
  readonly loadMany: LoadMany<I, V>
} & Settings<I, V | undefined, Frozen> &
  LifetimeIn<V, HasTtl>

type FieldsOf<I> = I extends unknown ? keyof I : never
/** An object with more fields is another id, so a whole row is refused in place of one. */
type Exactly<I, Given> = Given & { readonly [Field in Exclude<keyof Given, FieldsOf<I>>]: never }

/** A collection whose ids are objects. */
export interface ObjectCollection<I, V> extends Omit<Collection<I, V>, keyof ExactCalls<I, V>>, ExactCalls<I, V> {}

interface ExactCalls<I, V> {
  get<Given extends I>(id: Exactly<I, Given>, options?: ReadOptions): Promise<V>
  getMany<Given extends I>(ids: Iterable<Exactly<I, Given>>, options?: ReadOptions): Promise<V[]>
  write<R, Given extends I = I>(id: Exactly<I, Given>, commit: () => Eventually<R>): Promise<R>
  writeThrough<R extends V | null | undefined, Given extends I = I>(
    id: Exactly<I, Given>,
    commit: () => Eventually<R>,
  ): Promise<R>
  invalidate<Given extends I>(id: Exactly<I, Given>, options?: InvalidateOptions): Promise<void>
  invalidateMany<Given extends I>(ids: Iterable<Exactly<I, Given>>): Promise<void>
}

type OptionName = keyof WithLoad<never, never, boolean, boolean>
/** Finds out which options were given. */
type Naming<Names extends OptionName> = { readonly [Name in Names]?: unknown }

/** A `key` function may well pick the id out of a row. */
type CollectionOf<I, V, Names> = unknown extends I
  ? Collection<I, V>
  : [I, Names & 'key'] extends [object, never]
    ? [FieldsOf<I>] extends [never]
      ? Collection<I, V>
      : I[] extends (readonly unknown[] | Date)[]
        ? Collection<I, V>
        : ObjectCollection<I, V>
    : Collection<I, V>

/** `HasTtl` says that it has a default `ttl`. */
export interface Cache<HasTtl extends boolean = false> {
  /**
   * Defines a collection. Its name, like a prefix or a shape, has up to 200 characters. A name may be defined again, as
   * hot reloading does: each definition keeps its own values, an invalidation through any reaches all, and only the
   * latest has near copies.
   *
   *     const users = cache.define('user', { load: (id: number) => db.findUser(id), ttl: '10m' })
   */
  define<I, V, Frozen extends boolean = false, Names extends OptionName = OptionName>(
    name: string,
    options: WithLoad<I, V, Frozen, HasTtl> & Naming<Names>,
  ): CollectionOf<IdOrNone<I>, Served<V, Frozen>, Names>
  /** An id that `loadMany` leaves out reads as `undefined`. */
  define<I, V, Frozen extends boolean = false, Names extends OptionName = OptionName>(
    name: string,
    options: WithLoadMany<I, V, Frozen, HasTtl> & Naming<Names>,
  ): CollectionOf<I, Served<V, Frozen> | undefined, Names>
  /** One write over many entries. A `write` or invalidation called inside it joins it. */
  write<R>(commit: (write: Write) => Eventually<R>): Promise<R>
  invalidateTags(tags: Iterable<string>): Promise<void>
  /**
   * Reads without a collection. `load` runs in its caller's async context, and the key says who may share the result.
   * Inside a `write`, the result is neither stored nor shared.
   */
  getOrLoad<V>(
    key: unknown,
    load: (context: LoadContext) => Eventually<V>,
    ...options: HasTtl extends true ? [(KeySettings<V> & Partial<Lifetime<V>>)?] : [KeyOptions<V>]
  ): Promise<V>
  invalidateKey(key: unknown): Promise<void>
  /**
   * Runs `task` in the named scope, for workers and scripts that have no request to take one from. It covers all that
   * `task` starts, awaited or not, and calls fail with `BAD_SCOPE` if `scope()` switches to another tenant inside it.
   * It tells only the cache, so queries in a `write` callback need the application's own tenant.
   */
  withScope<R>(scope: string | number | bigint, task: () => Eventually<R>): Promise<R>
  /** Sets the mode of every collection, those defined later included. */
  setMode(mode: Mode): Promise<void>
  /** Hears of this process's invalidations, its feeds' too, once each has landed. Returns the way to stop. */
  onInvalidate(listener: (event: InvalidationEvent) => unknown): () => void
  health(): Health
  /** By collection name. `getOrLoad` counts under `'(keys)'`. */
  stats(): Record<string, CollectionStats>
  /**
   * Waits for pending fills and invalidations, and rejects if any invalidation remains. Leaves the store's client open.
   * Afterwards reads go to their loaders, and writes and invalidations still land.
   */
  close(): Promise<void>
}
