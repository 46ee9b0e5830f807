import type { Duration } from '../base/duration.ts'

/** Names one total of a counter. Text has up to 500 characters without NUL, and a scope up to 128. */
export type CounterId = string | number | bigint

/** The increments that one call of `flush` adds to the database. */
export interface CounterBatch {
  /** A batch may arrive again, under the same id, even after later ones. Apply each id once. */
  readonly id: string
  /** Each id once per scope, in an order that all batches share. A UUID is in lower case. */
  readonly increments: readonly { readonly id: string; readonly scope: string | undefined; readonly by: number }[]
}

/** Where a counter's totals live. `postgresCounter` gives one. */
export interface CounterTable {
  /** Adds the increments and notes the batch's id, in one transaction, unless that id is noted already. */
  flush(batch: CounterBatch): unknown
  /** In one statement: the id's total, and which of `batches` it includes. */
  load(
    id: string,
    context: { readonly scope: string | undefined; readonly batches: readonly string[] },
  ): PromiseLike<{ readonly total: number; readonly applied: readonly string[] }>
}

/** The options of `defineCounter`. */
export interface CounterOptions extends CounterTable {
  /** `false` leaves what waits in the store to other processes. Default: `'1s'`. */
  readonly flushEvery?: Duration | false | undefined
  /** Deadline of one call of `flush` or `load`, and of reading a batch from the store. Default: `'30s'`. */
  readonly timeout?: Duration | undefined
  /**
   * Of ids that wait for a flush, split evenly over four shards; past it, increments are refused with `OVERLOADED`.
   * Default: 100,000.
   */
  readonly maxPending?: number | undefined
  /** `false` shares the counter between all scopes. */
  readonly scope?: boolean | undefined
}

/** The increments that wait in the store for a flush. */
export interface Backlog {
  readonly ids: number
  readonly oldestMs: number
}

/** Totals that are added up in the store and written to the database in batches. */
export interface Counter {
  readonly name: string
  /**
   * Resolves once the store has it or, if the store may evict it or is down, once the database has it. After
   * `STORE_UNAVAILABLE` or `FLUSH_FAILED` it counts once or not at all. Those also go to `onError`.
   *
   * `by` is a whole number within ±2^32. On the way to the database, a process gathers its increments into at most 40
   * batches a second. A process that finds that Redis has lost increments which it acknowledged reports
   * `INCREMENTS_LOST`, with an upper bound. In case that process has ended, those that flush report
   * `INCREMENTS_IN_DOUBT`.
   */
  increment(id: CounterId, by?: number): Promise<void>
  /**
   * The flushed total plus what is pending. It asks the store and the database each time; to cache it, call it from a
   * loader.
   */
  get(id: CounterId): Promise<number>
  /** Resolves once all that was acknowledged before this call has been flushed, by any process. */
  flush(): Promise<void>
  backlog(): Promise<Backlog>
}
