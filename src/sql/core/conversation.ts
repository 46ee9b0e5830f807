/**
 * Takes one connection's calls in their order. A call goes to the driver at once and as it is, unless it is a read that
 * the cache may answer, or begins a transaction that may never need the server. A write's answer is held back until no
 * process can serve what it replaced.
 */
import { within } from '../../base/waits.ts'
import { type Assignment, settingsNamedIn } from '../analysis/settings.ts'
import { ANYTHING, type Effects, OPAQUE, READ, SETTING } from '../analysis/statement.ts'
import type { Call, Outcome, ReadCall, Recording, Wire } from './call.ts'
import { CallQueue } from './call-queue.ts'
import { Commits } from './commits.ts'
import type { Database } from './database.ts'
import { type Circumstances, type Decision, decide } from './decide.ts'
import { type Result, Stored } from './host.ts'
import { bytesOf, Load } from './load.ts'
import { notePass, obtain, patienceOf, serve } from './reads.ts'
import { Session } from './session.ts'
import { SessionTracker } from './session-tracker.ts'
import { isRead, type Statement } from './statements.ts'
import type { Transaction } from './transaction.ts'

const MAX_HELD = 20

const tagged = (command: string): Result => ({ fields: [], values: [], rowCount: 0, command })
const ENDINGS = { commit: tagged('COMMIT'), rollback: tagged('ROLLBACK') }

/** Gives what the call's answer must wait for. */
type Sequel = (outcome: Outcome) => Promise<unknown> | undefined

/** Each private step says whether its call has been answered or sent. */
export class Conversation {
  readonly database: Database
  readonly sessions: SessionTracker
  readonly #wire: Wire
  readonly #queue: CallQueue
  readonly #commits: Commits
  /** The statements that have opened a transaction on this connection, with the server's answers. */
  readonly #openings = new WeakMap<Statement, Result>()
  #preparedFor: Call | undefined

  constructor(database: Database, wire: Wire) {
    this.database = database
    this.sessions = new SessionTracker(database, wire)
    this.#wire = wire
    this.#queue = new CallQueue(
      (call) => this.#step(call),
      () => {
        this.#commits.catchUp()
        wire.onIdle()
      },
    )
    this.#commits = new Commits(database, wire, this.sessions, this.#queue)
  }

  get isBusy(): boolean {
    return this.#queue.isBusy
  }

  get hasWaitingCalls(): boolean {
    return this.#queue.hasWaitingCalls
  }

  get isEnding(): boolean {
    return this.#queue.isEnding
  }

  get isInTransaction(): boolean {
    return this.#commits.transaction !== undefined || this.#wire.status !== 'I'
  }

  /** A transaction is open that the server does not know of. */
  get isHoldingBack(): boolean {
    return Boolean(this.#commits.transaction?.held.length)
  }

  circumstances(now: number): Circumstances {
    const { sessions } = this
    const open = this.#commits.transaction
    return {
      database: sessions.database,
      session: sessions.last && (open?.sessionFrom(sessions.last) ?? sessions.last),
      certainty: sessions.certaintyAt(now),
      catalogChanges: sessions.catalogChanges,
      transaction: open ? (open.isReading ? 'reading' : 'other') : 'none',
      isAlone: this.#queue.running === 0 && this.#wire.isReady,
    }
  }

  add(call: Call): void {
    this.#queue.add(call)
  }

  /** The application is closing the connection. The driver gets every call now, and does with them what it always does. */
  end(): void {
    this.#queue.end(undefined)
  }

  lose(error: Error | undefined): void {
    this.#commits.transaction?.held.splice(0)
    this.#queue.end(error)
    this.#commits.noteFinished(true)
  }

  /** The server has finished with a statement. */
  noteFinished(): void {
    this.#commits.noteFinished(false)
  }

  /** The server has reported that a setting has changed. */
  noteSetting(name: string): void {
    // Tracers set the name for each query. What a transaction sets for itself is known, and gone when it ends.
    if (name !== 'application_name' && !this.isInTransaction) this.sessions.doubt()
  }

  #step(call: Call): boolean {
    const now = this.database.host.runtime.now()
    this.#commits.catchUp()
    if (isRead(call)) return this.#read(call, now)
    const effects = call.statement?.effects ?? ANYTHING
    const { kind } = effects
    if (kind === 'begin' || kind === 'local') {
      const assignments = call.parameters && effects.assignments?.(call.parameters)
      return assignments ? this.#setUp(call, effects, assignments, now) : this.#send(call, SETTING)
    }
    if (kind !== 'commit' && kind !== 'rollback') return this.#send(call, kind === 'read' ? OPAQUE : effects)
    const open = this.#commits.transaction
    // Sending the held statements has failed, so the server may know of the transaction.
    if (open && !open.isReading) open.held.length = 0
    if (!this.isHoldingBack || !this.#mayHold(call)) return this.#send(call, effects)
    this.#commits.endTransaction()
    call.serve(ENDINGS[kind])
    return true
  }

  #read(call: Call & ReadCall, now: number): boolean {
    const queue = this.#queue
    const open = this.#commits.transaction
    const mayWait = queue.mayWait && !call.isStream
    const circumstances = this.circumstances(now)
    // The driver would queue it anyway, but would count that time against a timeout.
    const mayQueue = queue.running > 0 && mayWait && !this.#wire.isPipelined && !call.timeoutMs
    const ifAlone =
      mayQueue && open?.isReading !== false ? decide(call, { ...circumstances, isAlone: true }, now) : undefined
    if (ifAlone && ifAlone.kind !== 'pass') return false
    const { database } = circumstances
    database.noteRead(now)
    if (call.load && mayWait && !open?.holdsLocks) {
      const preparing = call.load.ready ?? database.composer?.prepare()
      if (preparing) return this.#waitFor(within(database.host.runtime, patienceOf(call), preparing, undefined, true))
    } else if (call.load?.ready) call.load.doNotStore()

    let decision = ifAlone ?? decide(call, circumstances, now)
    if (decision.kind === 'wait') {
      if (this.#obtain(decision, call, circumstances, mayWait && circumstances.isAlone)) return false
      decision = decision.otherwise
    }
    if (decision.kind === 'serve') {
      if (open) open.owesSnapshot = true
      serve(database, call, decision, now)
    } else if (open?.held.length) return this.#flush(open, call)
    else if (decision.kind === 'load') return this.#load(call, decision, circumstances, now)
    else if (decision.kind === 'pass') return this.#pass(call, notePass(database, call, decision), now)
    return true
  }

  #pass(call: Call & ReadCall, effects: Effects, now: number): boolean {
    return this.#send(call, effects, undefined, () => {
      call.statement.shape.passMs += this.database.host.runtime.now() - now
      return undefined
    })
  }

  /** Says whether the call waits for what it needs. Otherwise that is fetched for later calls. */
  #obtain(
    { need, otherwise }: Decision & { kind: 'wait' },
    call: ReadCall,
    circumstances: Circumstances,
    mayWait: boolean,
  ): boolean {
    if (need === 'session') {
      const settings = 'planned' in otherwise && otherwise.planned?.plan.settings
      if (settings && settings !== 'all') this.database.watchSettings(settings)
      return mayWait && this.#wire.status === 'I' && !this.#readSession()
    }
    // A load that was not stored would be repeated, whereas a request should not wait for the cache to start.
    const waits = mayWait && !this.#commits.transaction?.holdsLocks && (need !== 'start' || call.load !== undefined)
    if (waits) obtain(need, circumstances, call, this.#queue.pause())
    else if (need !== 'start') obtain(need, circumstances, call, () => {})
    return waits
  }

  #load(
    call: Call & ReadCall,
    decision: Decision & { kind: 'load' },
    circumstances: Circumstances,
    now: number,
  ): boolean {
    const { sessions } = this
    const { database } = circumstances
    const session = circumstances.session as Session
    const { shape } = call.statement
    const { plan } = decision.planned
    if (decision.reason) shape.pass(decision.reason)
    else shape.miss()
    const load = new Load(database, call, decision, session, now)
    const isVerified = sessions.isPooled || plan.isPersonal || session.state.isReplica
    const recording = {
      settingNames: isVerified ? session.dottedNames : undefined,
      isReplica: session.state.isReplica,
      securedTable: plan.boundRoles.get(session.role),
    }
    return this.#send(call, READ, recording, ({ error, result, session: actual }) => {
      shape[decision.reason ? 'passMs' : 'missMs'] += database.host.runtime.now() - now
      if (error) return undefined
      if (actual) database.replicas.note(actual)
      if (!isVerified || (actual && session.agreesWith(new Session(actual), plan)))
        return load.finish(result, this.#wire.status === 'I')
      sessions.doubt()
      return void call.load?.doNotStore()
    })
  }

  /** For `BEGIN`, and for a statement that only sets settings. Either is held back if it has succeeded before. */
  #setUp(call: Call, effects: Effects, assignments: readonly Assignment[], now: number): boolean {
    const { sessions } = this
    const { host, catalog, follower, name } = sessions.database
    const statement = call.statement as Statement
    const open = this.#commits.transaction
    this.database.watchSettings(assignments.map(([setting]) => setting))
    const mayHold = this.#mayHold(call) && follower.standing !== undefined && !host.obstacle
    let key: string | undefined
    let answer = effects.kind === 'begin' && !open ? this.#openings.get(statement) : undefined
    if (effects.kind === 'local' && open?.isReading) {
      const isUnsent = mayHold && open.held.length > 0 && open.held.length < MAX_HELD
      if (isUnsent && sessions.certaintyAt(now) === 'doubted' && this.#queue.mayWait) return this.#readSession()
      key = JSON.stringify([
        name,
        catalog.changes,
        sessions.last?.key,
        open.assignments,
        statement.id,
        call.format,
        call.parameters,
      ])
      if (isUnsent && sessions.isUnchangedBy(assignments)) answer = host.copies.get(key, now)?.result
    }
    if (answer && mayHold && !open?.needsSnapshotFor(call)) {
      const transaction = this.#commits.open()
      transaction.held.push(call)
      transaction.assign(assignments)
      transaction.owesSnapshot ||= answer.rowCount > 0
      call.delay()
      call.serve(answer)
      return true
    }

    const recording = this.#mayHold(call) ? { settingNames: undefined } : undefined
    return this.#send(call, effects, recording, ({ result }) => {
      const { transaction } = this.#commits
      transaction?.assign(assignments)
      if (!sessions.isUnchangedBy(assignments)) {
        if (transaction) transaction.changesSession = true
        else sessions.doubt()
      }
      if (result && effects.kind === 'begin' && !open) this.#openings.set(statement, result)
      const expiresAt = now + host.settings.ttlMs
      if (result && key)
        host.copies.put(key, new Stored({ result, bytes: bytesOf(result.values), tags: [] }, [], expiresAt), 0)
      return undefined
    })
  }

  #mayHold(call: Call): boolean {
    const queue = this.#queue
    return queue.running === 0 && !queue.isEnding && this.#wire.isReady && !this.#wire.isPipelined && !call.obstacle
  }

  #flush(open: Transaction, call: Call): boolean {
    if (this.#queue.isEnding) {
      for (const held of open.held.splice(0)) held.send(undefined, () => {})
      return this.#step(call)
    }
    const resume = this.#queue.pause()
    open.flush((error) => resume(true, error))
    return false
  }

  #send(call: Call, effects: Effects, recording?: Recording, sequel?: Sequel): boolean {
    const { database, sessions } = this
    const commits = this.#commits
    const open = commits.transaction
    if (open?.held.length) return this.#flush(open, call)
    if (open?.needsSnapshotFor(call) && !this.#queue.isEnding) {
      open.owesSnapshot = false
      // Any query will do.
      return this.#waitFor(this.#wire.readSession([]))
    }
    const { drops } = effects
    if (drops && this.#preparedFor !== call && !call.isStream && !this.#queue.isEnding) {
      // The calls that are ahead of it may drop the tables, or begin a transaction.
      if (this.#queue.running > 0) return false
      this.#preparedFor = call
      if (!(drops.mustBeFirst && this.isInTransaction)) return this.#waitFor(this.#wire.prepareDrop(drops))
    }
    if (effects.changesSession) {
      sessions.doubt()
      database.watchSettings(settingsNamedIn(call.statement?.text ?? '', (index) => call.parameters?.[index]))
    } else if (effects.mayWrite) sessions.noteWrite()
    if (effects.kind === 'other' && effects !== SETTING) call.load?.doNotStore()
    if (effects.runsAlone) void database.rest()
    commits.sending(effects)
    const streams = call.isStream && effects.mayWrite ? 1 : 0
    const { hits } = database
    database.openStreams += streams
    this.#queue.running++
    call.send(recording, (outcome) => {
      database.openStreams -= streams
      if (outcome.error) call.load?.doNotStore()
      const settling = commits.ended(effects, outcome, database.hits > hits)
      const finishing = sequel?.(outcome)
      this.#queue.answer(call, settling && finishing ? Promise.all([settling, finishing]) : (settling ?? finishing))
      if (this.#queue.isEnding && outcome.error) commits.noteFinished(true)
    })
    return true
  }

  /** If this fails, the caller's statement would have failed too. */
  #readSession(): false {
    const resume = this.#queue.pause()
    this.sessions.read().then(
      () => resume(true),
      (error) => resume(true, error),
    )
    return false
  }

  #waitFor(work: Promise<unknown>): false {
    const resume = this.#queue.pause()
    work.then(
      () => resume(true),
      () => resume(false),
    )
    return false
  }
}
