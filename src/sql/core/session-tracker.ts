/** What is known of one connection's session, and how far that can be relied on. */
import type { Assignment } from '../analysis/settings.ts'
import type { Wire } from './call.ts'
import type { Database } from './database.ts'
import type { Certainty } from './decide.ts'
import { Session } from './session.ts'

/** Reloading the server's configuration changes settings without a word. */
const SESSION_MS = 60_000

export class SessionTracker {
  last: Session | undefined
  /** Each statement may run in another server session. */
  isPooled = false
  /** How many changes the catalog had counted when it was last read. */
  catalogChanges = 0
  /** Until the answer is there, `last` is the session from before. */
  isBeingRead = false
  readonly #database: Database
  readonly #wire: Wire
  #readAt = Number.NEGATIVE_INFINITY
  #certainty: Certainty = 'doubted'

  constructor(database: Database, wire: Wire) {
    this.#database = database
    this.#wire = wire
  }

  /** The one whose log covers what this connection reads. */
  get database(): Database {
    return (this.last?.state.wal && this.#database.findPrimary?.()) || this.#database
  }

  get validUntil(): number {
    return this.#readAt + SESSION_MS
  }

  /** Whether it has been read since the cache's own connection found the server that it is on. */
  get knowsServer(): boolean {
    const { identity, identifiedAt } = this.#database
    return this.last?.state.identity === identity || this.#readAt >= identifiedAt
  }

  /** A replica's connection has written nothing. */
  get isElsewhere(): boolean {
    const { identity } = this.#database
    const state = this.last?.state
    return identity !== undefined && state !== undefined && !state.isReplica && state.identity !== identity
  }

  certaintyAt(now: number): Certainty {
    return now < this.validUntil && this.knowsServer ? this.#certainty : 'doubted'
  }

  doubt(): void {
    this.#certainty = 'doubted'
  }

  noteWrite(): void {
    if (this.#certainty === 'exact') this.#certainty = 'written'
  }

  /** A setting that has never been set is null, and after any transaction has set it, it is empty. */
  isUnchangedBy(assignments: readonly Assignment[]): boolean {
    return assignments.every(([name]) => !name.includes('.') || typeof this.last?.state.settings.get(name) === 'string')
  }

  /** Only outside a transaction. */
  async read(): Promise<void> {
    const database = this.#database
    const sentAt = database.host.runtime.now()
    // A message from the server meanwhile may raise a new doubt.
    this.#certainty = 'exact'
    this.isBeingRead = true
    try {
      const names = [...database.settingNames]
      const first = await this.#wire.readSession(names)
      const { state, isPooled } =
        first.state.isReplica && database.findPrimary ? await this.#wire.readSession(names, true) : first
      this.last = new Session(state)
      this.database.replicas.note(state)
      this.isPooled = isPooled
      this.#readAt = sentAt
      this.catalogChanges = this.database.catalog.changes
    } catch (error) {
      this.doubt()
      throw error
    } finally {
      this.isBeingRead = false
    }
    if (this.isElsewhere) database.noteOtherServer()
  }
}
