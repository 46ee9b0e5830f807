/** What a driver gives the core: its connections, and the calls that are made on them. */
import type { Drops } from '../analysis/statement.ts'
import type { Read } from './decide.ts'
import type { Result } from './host.ts'
import type { SessionState } from './session.ts'
import type { Statement } from './statements.ts'

/** The server's last word: idle, in a transaction, or in one that has failed. */
export type Status = 'I' | 'T' | 'E'

export interface Wire {
  readonly status: Status
  /** A statement would be sent at once. */
  readonly isReady: boolean
  /** The driver writes a call without waiting for the one before. */
  readonly isPipelined: boolean
  /** Rejects only if the connection has failed or timed out. `isPooled`: each statement may get another server session. */
  readSession(settingNames: readonly string[], asReplica?: boolean): Promise<{ state: SessionState; isPooled: boolean }>
  /** Takes what the install has made out of the way of these drops. It rejects as `readSession` does. */
  prepareDrop(drops: Drops): Promise<void>
  /** No call is waiting or unanswered any more. */
  onIdle(): void
}

export interface Recording {
  /** The session in which the statement runs must come back with its result, with these settings. */
  readonly settingNames: readonly string[] | undefined
  /** And with how far the server has replayed. */
  readonly isReplica?: boolean
  /** And with whether its role is exempt from this table's policies. */
  readonly securedTable?: number | undefined
}

export interface Outcome {
  readonly error: Error | undefined
  /** The server has finished with it, so that the wire's status is the one after it. */
  readonly isFinished: boolean
  /** If it was recorded, and can be replayed. */
  readonly result?: Result | undefined
  readonly session?: SessionState | undefined
}

/** All that is needed to answer a read without a connection. */
export type ReadCall = Read & Pick<Call, 'timeoutMs' | 'delay' | 'serve'>

export interface Call extends Omit<Read, 'statement'> {
  /** Undefined if its text is not known. */
  readonly statement: Statement | undefined
  /** It answers its caller bit by bit, as a cursor does. */
  readonly isStream: boolean
  /** The shortest of the caller's own timeouts. */
  readonly timeoutMs: number | undefined
  /** It is not sent in the turn in which it was made, so it must keep what its caller may change. */
  delay(): void
  send(recording: Recording | undefined, ended: (outcome: Outcome) => void): void
  /** Gives the caller the outcome of `send`. Only the first of these three calls counts. */
  answer(): void
  serve(result: Result): void
  fail(error: Error): void
}
