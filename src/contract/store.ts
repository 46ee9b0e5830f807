/**
 * The contract between the protocol and a store. A store may lose any key at any time, but must never show one that has
 * been rolled back. Every call must be safe when it runs twice or arbitrarily late. Calls may hang or reject; deadlines
 * are the caller's. Durations in replies count from a moment between the request and the reply.
 */
import type { CounterStore } from './counters.ts'
import type { EntryRef, EntryStore, Reply, Stored } from './entries.ts'
import type { JournalStore } from './journals.ts'
import type { Layout } from './layout.ts'
import type { NearBus } from './near.ts'
import type { TagStore } from './tags.ts'

/** Where a cache keeps its entries. `redisStore` and `memoryStore` make one, and `storeContract` tests your own. */
export interface Store {
  /** The store lives in this process and answers through promises alone, so nothing waits for the event loop. */
  readonly embedded: boolean
  /** For tests: until a feed starts, `dependsOn` is served as if one were keeping up. */
  readonly assumesFeeds?: boolean | undefined
  /** Each cache opens its own session. `report` takes faults that belong to no call. */
  open(prefix: string, report: (error: Error) => void): StoreSession
  /** What `read` of the prefix's session would answer, from a store that can say so at once. */
  readAtOnce?(prefix: string, wanted: readonly EntryRef[], tags: readonly string[]): Reply<Stored | null>
}

/** A store has each of these whole or not at all. A feature that needs one calls `requirePart` when it is set up. */
export interface OptionalParts extends NearBus, JournalStore, CounterStore, ReportStore {}

/** A session of a store that has every part, or whose user has required the parts that it calls. */
export type WholeSession = StoreSession & OptionalParts

/** The calls that one cache makes on a store, all under its prefix. Only entries and tags are mandatory. */
export interface StoreSession extends EntryStore, TagStore, Partial<OptionalParts> {
  /** Undefined until `prepare` has resolved. It never changes afterwards. */
  layout(): Layout | undefined
  /** While there is no layout, it comes before any other call but `openBroadcast` and `close`. */
  prepare(): Promise<void>
  /** Only where several processes share the store. `receive` gets what any sends to all, and what is sent to `self`. */
  openBroadcast?(self: string, receive: (text: string) => void): Broadcast
  /** Closes the connections that the session opened. A later call may open them again. */
  close(): void
}

/** Messages between processes. Any may be lost, and delivery may stop without warning. */
export interface Broadcast {
  /** To one process, or to all, the sender included. Never throws. */
  send(to: string | undefined, text: string): void
  close(): void
}

/** Carries each process's statistics to the command line. */
export interface ReportStore {
  /** Leaves a process's report for `REPORT_MS`, in place of its last. */
  post(author: string, report: Buffer): Promise<void>
  collect(): Promise<Buffer[]>
}

export const REPORT_MS = 5_000
