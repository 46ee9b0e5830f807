import type { Position } from './near.ts'
import type { LogPage } from './tags.ts'

/**
 * A journal is a log of one collection alone, which a filter reads to learn of new ids. By the time that a call which
 * announces a tag has resolved, the tag is in the partition's journals that take it.
 */
export interface JournalStore {
  /** Reads a journal. Starts it if need be, and keeps it going for at least half of `keepMs`. */
  journal(partition: number, journal: Journal, since: Position | undefined): Promise<LogPage>
}

export const MAX_JOURNAL_BYTES = 6 * 2 ** 20

/** Says which invalidations a store must remember, and for how long. */
export interface Journal {
  readonly keyPrefix: string
  /** It also takes users' tags. */
  readonly hasTags: boolean
  readonly keepMs: number
}
