/** Follows one connection's transactions by the server's replies, and settles what they may have committed. */
import { within } from '../../base/waits.ts'
import { type Effects, OPAQUE } from '../analysis/statement.ts'
import type { Outcome, Wire } from './call.ts'
import type { CallQueue } from './call-queue.ts'
import type { Database } from './database.ts'
import type { SessionTracker } from './session-tracker.ts'
import { Transaction } from './transaction.ts'

/** A SELECT that has no plan yet, and whose text shows nothing that could write. */
export const UNPLANNED: Effects = { ...OPAQUE }

/** What the statements since the last commit may have done. */
interface Unsettled {
  /** False if they were all `UNPLANNED`. */
  isCertain: boolean
  changesSchema: boolean
  mayOrphan: boolean
}

export class Commits {
  transaction: Transaction | undefined
  readonly #database: Database
  readonly #wire: Wire
  readonly #sessions: SessionTracker
  readonly #queue: CallQueue
  #unsettled: Unsettled | undefined
  /** A call has failed before the server had finished with it, so it may have committed all the same. */
  #isUnfinished = false

  constructor(database: Database, wire: Wire, sessions: SessionTracker, queue: CallQueue) {
    this.#database = database
    this.#wire = wire
    this.#sessions = sessions
    this.#queue = queue
  }

  open(): Transaction {
    this.transaction ??= new Transaction(this.#database.host.enclose())
    return this.transaction
  }

  sending({ kind, mayCommit }: Effects): void {
    if (this.#unsettled && (kind === 'commit' || mayCommit)) this.transaction?.enclosure?.guard()
  }

  /** Gives what the call's answer must wait for. Nothing waits inside a transaction, unless it has just committed. */
  ended(effects: Effects, { error, isFinished }: Outcome, hasReaders: boolean): Promise<unknown> | undefined {
    const { kind, mayWrite, mayCommit, changesSchema = false, mayOrphan = false } = effects
    const isOpen = this.#wire.status !== 'I'
    if (mayWrite) {
      this.#unsettled ??= { isCertain: false, changesSchema, mayOrphan }
      this.#unsettled.isCertain ||= effects !== UNPLANNED
      this.#unsettled.changesSchema ||= changesSchema
      this.#unsettled.mayOrphan ||= mayOrphan
    }
    if (this.transaction) this.transaction.isReading &&= !error && kind !== 'other' && kind !== 'begin'
    else if (isOpen && isFinished) this.open().isReading = kind === 'begin' && !this.#isUnfinished
    if (this.transaction && (kind === 'read' || kind === 'other')) this.transaction.holdsLocks = true
    if (kind === 'rollback' && !this.#isUnfinished) this.#unsettled = undefined
    this.#isUnfinished = !isFinished

    const hasEnded = isFinished && !isOpen
    // Whatever it has shown its caller, no later hit may be older.
    if (kind === 'other' && !(hasEnded && this.#unsettled)) /* @doubt-after-lock */ this.#database.doubt()
    // What was moved away for a drop that has failed must be put back before its caller exits.
    return hasEnded || mayCommit || (mayOrphan && !isOpen) ? this.#settle(hasReaders, hasEnded) : undefined
  }

  /** The server has finished with a statement, or will say nothing more. */
  noteFinished(isLost: boolean): void {
    if (this.#queue.running > 0 || !(isLost || this.#isUnfinished)) return
    if (!this.#isUnfinished) this.#unsettled = undefined
    this.#isUnfinished = false
    if (isLost || this.#wire.status === 'I') this.endTransaction()
    else this.open().isReading = false
  }

  /** The server may have finished while the answer was held back, and a call that the driver refuses never reaches it. */
  catchUp(): void {
    const { isReady } = this.#wire
    if (this.#isUnfinished && (isReady || this.#queue.isEnding)) this.noteFinished(!isReady)
  }

  /** For an end that no caller's answer waits for. */
  endTransaction(): void {
    void this.#settle(false, true)
  }

  #settle(hasReaders: boolean, endsTransaction: boolean): Promise<unknown> | undefined {
    const database = this.#database
    const sessions = this.#sessions
    const unsettled = this.#unsettled
    const enclosed = this.transaction?.enclosure?.end(unsettled !== undefined, endsTransaction)
    if (endsTransaction) {
      if (this.transaction?.changesSession) sessions.doubt()
      this.transaction = undefined
      this.#unsettled = undefined
    }
    if (!unsettled) return undefined

    const { isCertain, changesSchema, mayOrphan } = unsettled
    // A second mend, which no caller waits for, could put back what the next statement has moved away.
    if (!this.transaction) unsettled.mayOrphan = false
    const afterCommit = (): Promise<unknown> | undefined =>
      database.afterCommit({
        isCertain,
        changesSchema,
        mayOrphan,
        hasReaders,
        isElsewhere: /* @write-elsewhere */ sessions.isElsewhere,
      })
    const queue = this.#queue
    const mayAsk = endsTransaction && queue.running === 1 && !queue.isEnding && this.#wire.isReady
    const settled =
      mayAsk && isCertain && !sessions.knowsServer ? sessions.read().then(afterCommit, afterCommit) : afterCommit()
    if (!enclosed) return settled
    const landed = within(database.host.runtime, database.registration.guessedLagMs, enclosed, undefined, true)
    return Promise.all([settled, landed.catch(() => {})])
  }
}
