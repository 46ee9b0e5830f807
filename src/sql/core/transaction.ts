/** An open transaction of the application's, which the server may not know of yet. */
import type { Assignment } from '../analysis/settings.ts'
import type { Call } from './call.ts'
import type { Enclosure } from './host.ts'
import type { Session } from './session.ts'

/** Each way to set a transaction's modes or snapshot has one of these words. */
const MODES = /\b(isolation|deferrable|write|snapshot|transaction_(isolation|deferrable|read_only))\b/i

export class Transaction {
  /** Its first statements, which have been answered and not sent. */
  readonly held: Call[] = []
  readonly enclosure: Enclosure | undefined
  /** What it has set until its end, with the last value of each setting. */
  assignments: readonly Assignment[] = []
  /** It has made only statements that were understood and that write nothing. */
  isReading = true
  /** It has sent a statement that may hold a lock, so it must not wait for the cache. */
  holdsLocks = false
  /** The session will not be what it was before. */
  changesSession = false
  /** A query has been answered without the server, where it would have taken the first snapshot. */
  owesSnapshot = false
  #session: { readonly base: Session; readonly own: Session } | undefined

  constructor(enclosure: Enclosure | undefined) {
    this.enclosure = enclosure
  }

  assign(assignments: readonly Assignment[]): void {
    if (assignments.length === 0) return
    this.assignments = [...new Map([...this.assignments, ...assignments])]
    this.#session = undefined
  }

  /** The server refuses to change the modes after a transaction's first query, and must do so after a hit too. */
  needsSnapshotFor({ statement, isStream }: Call): boolean {
    if (!this.owesSnapshot || isStream || !statement || !MODES.test(statement.text)) return false
    return statement.effects.kind !== 'read'
  }

  sessionFrom(base: Session): Session {
    if (this.#session?.base !== base) this.#session = { base, own: base.with(this.assignments) }
    return this.#session.own
  }

  /** Sends the statements that were held back, each when the one before has succeeded. */
  flush(done: (error: Error | undefined) => void): void {
    const first = this.held.shift()
    if (!first) {
      done(undefined)
      return
    }
    first.send(undefined, ({ error }) => {
      if (!error) return this.flush(done)
      // After a timeout the transaction goes on, and later statements must not run without these.
      this.held.unshift(first)
      this.isReading = false
      done(error)
    })
  }
}
