import { type Effect, LIFTED, PLACED, type Position, type Receipt, UNGUARDED } from './near.ts'

/**
 * A tag in use has a version, which invalidating it removes. Each partition also logs its latest invalidations, so that
 * a load can find out whether one overtook it. Every call is atomic.
 */
export interface TagStore {
  /**
   * Removes the version of each tag, and places or removes guards on it, in order. Logs the tags, and notifies the
   * holders that are interested. With no tags it only asks every holder to acknowledge again.
   */
  announce(partition: number, changes: readonly GuardChange[], writer: string): Promise<AnnounceReply>
  /**
   * Gives each tag a version unless it has one or is guarded, and reads the log after `since`. A tag whose guard has
   * lapsed is logged first, since its writer may have committed at any time until then.
   */
  pin(partition: number, pins: readonly Pin[], since: Position | undefined): Promise<PinReply>
  /** Raises some watermarks, unless their epoch has ended, and reads all. They are kept with partition 0. */
  watermarks(advance: Advance | undefined): Promise<WatermarkReply>
}

/** Never issued twice for a tag. 0 and NaN stand for none. */
export type Version = number

export const GUARD_MS = 10_000
/** Guards beyond this many on one entry or tag merge into one that has no owner and ends only by expiry. */
export const MAX_GUARDS = 256
/** A log keeps about this much, counting `RECORD_BYTES` for each record beside its tags. */
export const MAX_LOG_BYTES = 2 ** 20
export const RECORD_BYTES = 100

/** Invalidates a tag or an entry, and may place or remove its guard. */
export interface GuardChange {
  /** A tag, or the key of an entry. */
  readonly key: string
  /** A guard to place for `GUARD_MS`, or to extend. Twelve ASCII characters. */
  readonly guard?: string | undefined
  /** With `guard`: its writer will not come back to remove it. */
  readonly lapses?: boolean | undefined
  /** A guard to remove. */
  readonly release?: string | undefined
  /** What holders are told, if not what `guard` and `release` say. */
  readonly effect?: Effect | undefined
}

export const effectOf = ({ effect, guard, release }: GuardChange): Effect =>
  effect ?? (guard ? PLACED + guard : release ? LIFTED + release : UNGUARDED)

/** A store's answer to a list of `GuardChange`. */
export interface AnnounceReply {
  /** For each change, whether its guard (or a merged one) was standing when the call arrived. */
  readonly held: readonly boolean[]
  /**
   * For each change, a name for the placement of its guard: the one that it made, or the one that it removed. A guard
   * that was lost and came back has another. Without these, every lift waits for the holders.
   */
  readonly placements?: readonly (string | undefined)[]
  readonly receipt: Receipt
}

/** Asks a store to keep a tag's version. */
export interface Pin {
  readonly tag: string
  /** The version is kept at least this long. Infinite for a generation. */
  readonly keepMs: number
}

/** A store's answer to a list of `Pin`. */
export interface PinReply {
  readonly versions: readonly Version[]
  readonly page: LogPage
}

/** The records after `from`, which is later than the position asked for if some have been lost. */
export interface LogPage {
  readonly epoch: number
  readonly from: number
  readonly records: readonly (readonly string[])[]
  /** The end of the log, which may lie beyond this page. */
  readonly end: number
}

/** Moves the named watermarks of a feed forward. */
export interface Advance extends Position {
  readonly names: readonly string[]
}

/** How far the feeds have got, by the store's clock. */
export interface WatermarkReply {
  readonly epoch: number
  /** The store's clock, in milliseconds, which watermarks are on. */
  readonly now: number
  readonly watermarks: readonly (readonly [name: string, at: number])[]
}
