import type { Position, Receipt } from './near.ts'
import type { AnnounceReply, GuardChange, Version } from './tags.ts'

/**
 * One key holds all that is known about an id: a set of guards and, for each shape, at most one value and one lease; at
 * times also a tombstone. Each of these expires by itself, on the store's clock. Every call is
 * atomic for each entry.
 */
export interface EntryStore {
  /** The live values of the wanted shapes, and the versions of `tags`. Changes nothing. A handoff is not a value. */
  read(wanted: readonly EntryRef[], tags: readonly string[]): Promise<Reply<Stored | null>>
  /** Takes a lease on each entry that has no guard, usable value or live lease. Keys are distinct per shape. */
  acquire(wanted: readonly LeaseRequest[], tags: readonly string[], options: LeaseOptions): Promise<Reply<LeaseResult>>
  /** Extends the leases that are still there. */
  renew(leases: readonly Lease[], leaseMs: number): Promise<void>
  /** Ends each lease and stores its data, if the lease is still there; says for each whether it was. */
  fill(fills: readonly Fill[]): Promise<boolean[]>
  /**
   * Removes every value and lease of each key, and places or removes guards, in order; a key may repeat.
   * A store that is not sharded also announces the ids, in the same step.
   */
  invalidate(changes: readonly EntryChange[], writer: string): Promise<InvalidateReply>
  /** All that a key holds and that still counts. */
  inspect(key: string): Promise<EntryRecord[]>
}

export const HANDOFF_MS = 1_000
export const WRITE_LEASE_MS = 3_000
export const TOMBSTONE_MS = 30_000

/** Names one entry in a store. */
export interface EntryRef {
  /** Without the cache's prefix. */
  readonly key: string
  /** An unsigned 32-bit number. Values and leases of different shapes never touch each other. */
  readonly shape: number
}

/** A store's answer to a call on several entries. */
export interface Reply<Result> {
  readonly results: readonly Result[]
  readonly versions: readonly Version[]
  /** From `acquire`, the end of the log, if there is a log and the store is not sharded. */
  readonly position?: Position | undefined
}

/** A value as a store holds it. */
export interface Stored {
  /** Opaque to the store. The reader must not change it. */
  readonly data: Buffer
  /** The time it has left, never overstated. */
  readonly ttlMs: number
  /** The token of the lease that filled it. */
  readonly token: string
}

/** Asks for an entry's value, or else for the right to load it. */
export interface LeaseRequest extends EntryRef {
  /** The token of a value that the caller wants replaced. It stays until then, for those who can still use it. */
  readonly rejected: string | undefined
  /** The token of a lease that the caller has been waiting on. Its handoff counts as a value. */
  readonly awaited: string | undefined
}

/** What all the leases of one call share. */
export interface LeaseOptions {
  /** Twelve ASCII characters, new for each call. */
  readonly nonce: string
  readonly leaseMs: number
}

/** A store's answer to one `LeaseRequest`. */
export type LeaseResult =
  | { readonly kind: 'value'; readonly stored: Stored }
  | { readonly kind: 'handoff'; readonly stored: Stored }
  /** A token is never issued twice, even for one nonce. A repeated call finds its own lease and returns it. */
  | { readonly kind: 'leased'; readonly token: string }
  /** Someone else is loading. An embedded store also says when that ends. */
  | { readonly kind: 'busy'; readonly token: string; readonly ended?: Promise<void> }
  | { readonly kind: 'guarded' }
  /** The store has no room for a lease. */
  | { readonly kind: 'full' }

/** The right to fill an entry. */
export interface Lease extends EntryRef {
  readonly token: string
}

/** Ends a lease, usually with the loaded value. */
export interface Fill extends Lease {
  /** Without data, the lease just ends and an earlier value stays, unless this is a handoff. */
  readonly data: Buffer | undefined
  /** While a tombstone stands, data without a row version, or with an older one, is refused. */
  readonly version?: string | undefined
  /** Counts from when the lease was taken, so that a slow load or a late fill cannot stretch it. */
  readonly ttlMs: number
  /**
   * The result is not to be cached, only passed to those who were told `busy` by this lease: it is kept only if there
   * were any, and for `HANDOFF_MS` at most.
   */
  readonly handoff: boolean
}

/** Invalidates an entry, and may place or remove its guard. */
export interface EntryChange extends GuardChange {
  /** Leaves a tombstone for `TOMBSTONE_MS`. Row versions are ASCII digits of one length, and compare as text. */
  readonly version?: string | undefined
  /** With `guard`: asks for the entry's write lease. */
  readonly takeLease?: { readonly shape: number } | undefined
  /** With `release`: gives up the write lease, offering a value, whose row version is `version`. */
  readonly offer?: Offer | undefined
}

/**
 * A write lease is the right of a write-through to leave its value. Only an entry's sole guard may take one, for
 * `WRITE_LEASE_MS`. Like any lease, it is revoked by the next change to the entry. If that change is its own offer, the
 * offer becomes the value, unless a tombstone is newer.
 */
export interface Offer {
  /** Names the write lease. Like a lease's token, it is never issued twice. */
  readonly ticket: string
  readonly data: Buffer
  /** Counts from when the write lease began. */
  readonly ttlMs: number
}

/** A store's answer to a list of `EntryChange`. */
export interface InvalidateReply extends Omit<AnnounceReply, 'receipt'> {
  /** For each change that got a write lease. */
  readonly tickets?: readonly (string | undefined)[]
  readonly receipt?: Receipt | undefined
}

/** One of the things that an entry holds. */
export interface EntryRecord {
  readonly kind: 'value' | 'handoff' | 'lease' | 'guard' | 'tombstone'
  readonly leftMs: number
  readonly shape?: number
  readonly data?: Buffer
}
