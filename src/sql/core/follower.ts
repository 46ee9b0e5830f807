/**
 * Follows one database's log. A check asks what has become visible since the last one, and checks are numbered as they
 * are sent. A copy may be served to a read if
 *
 * - a check that was sent after the read began has finished, or
 * - the last check is younger than `maxLag`, it showed that every other writer will tell this process, and nothing has
 *   been written or told since it was sent.
 *
 * A load needs no check. It is fenced when it begins, so whatever a later check reports refuses its result or drops it.
 */
import type { Runtime, Timer } from '../../base/runtime.ts'
import type { Registration } from './registration.ts'
import { type Check, NoLog, type Position, type Server } from './server.ts'

/** The longest that anything waits for the cache's own connection. */
export const PATIENCE_MS = 1_000
const FIRST_PAUSE_MS = 50
/** A dormant log takes this many renewals to wake: one to empty it, one to wake the triggers, and one to mark that. */
const WAKING_STEPS = 3
/** The share of `maxLag` after which a hit sends the next check, so that later hits need not wait for it. */
const AHEAD = 0.75
const NEVER = Number.NEGATIVE_INFINITY

/** What a finished check allows. */
export interface Standing {
  readonly serial: number
  readonly sentAt: number
  /** Until then a hit needs no other check, unless there is doubt. */
  readonly trustedUntil: number
  readonly check: Check
  readonly position: Position
}

export interface Listener {
  /** The number of finished transactions when the tables in use were all known to exist. */
  readonly knownAt: number
  renew(): Promise<void>
  /** `loss` says why the changes are not known. The check counts once this has resolved. */
  apply(check: Check, loss: string | undefined): Promise<void> | undefined
  failed(error: Error): void
}

/** It is given whether the check that it waited for has succeeded. */
type Waiter = (hasSucceeded: boolean) => void

export class Follower {
  /** Undefined if there is no check that a load could be fenced at. */
  standing: Standing | undefined
  /** Why the last check failed, or that the running one is overdue. */
  fault: Error | undefined
  readonly #runtime: Runtime
  readonly #server: Server
  readonly #registration: Registration
  readonly #listener: Listener
  #position: Position | undefined
  #sent = 0
  /** Checks before this one were sent before the last doubt. */
  #required = 0
  #aheadAt = NEVER
  #isRunning = false
  #isDue = false
  #waiters: Waiter[] = []
  #resumesAt = NEVER
  #pauseMs = FIRST_PAUSE_MS

  constructor(runtime: Runtime, server: Server, registration: Registration, listener: Listener) {
    this.#runtime = runtime
    this.#server = server
    this.#registration = registration
    this.#listener = listener
  }

  /** The number of the first check that is sent from now on. */
  get ticket(): number {
    return this.#sent + 1
  }

  get isAwaited(): boolean {
    return this.#waiters.length > 0
  }

  /** No check before the one with this number is trusted any more. */
  doubt(ticket = this.ticket): void {
    this.#required = Math.max(this.#required, ticket)
  }

  /** After a rest, a failure from before it is no reason to pause. */
  resume(): void {
    if (this.fault instanceof Dormant) this.fault = undefined
    this.#resumesAt = NEVER
  }

  isTrusted(standing: Standing | undefined, now: number): boolean {
    return standing !== undefined && standing.serial >= this.#required && /* @trust-ends */ now < standing.trustedUntil
  }

  /** To be called on each hit. An idle process sends nothing. */
  checkAhead(now: number): void {
    if (now >= this.#aheadAt && !this.#isRunning && this.isTrusted(this.standing, now)) this.#start()
  }

  /** Waits for the running check, or else for the next, which serves all that ask in this turn. */
  wait(waiter: Waiter): void {
    if (this.fault && (this.#isRunning || this.#runtime.now() < this.#resumesAt)) {
      waiter(false)
      return
    }
    this.#waiters.push(waiter)
    if (this.#isRunning || this.#isDue) return
    this.#isDue = true
    this.#runtime.endOfTurn(() => {
      this.#isDue = false
      if (!this.#isRunning && this.#waiters.length > 0) this.#start()
    })
  }

  /** Resolves with whether a check that was sent after this call has succeeded. */
  check(): Promise<boolean> {
    const { ticket } = this
    return new Promise((resolve) => {
      const waiter: Waiter = (hasSucceeded) =>
        hasSucceeded && /* @check-after-call */ (this.standing as Standing).serial < ticket
          ? this.wait(waiter)
          : resolve(hasSucceeded)
      this.wait(waiter)
    })
  }

  #start(): void {
    this.#isRunning = true
    const overdue: Timer = this.#runtime.timer(PATIENCE_MS, () => this.#end(new Error('a check is overdue')), true)
    const end = (fault?: Error): void => {
      overdue.cancel()
      this.#isRunning = false
      this.#resumesAt = this.#runtime.now() + this.#pauseMs
      this.#pauseMs = fault ? Math.min(2 * this.#pauseMs, PATIENCE_MS) : FIRST_PAUSE_MS
      if (fault) this.#listener.failed(fault)
      this.#end(fault)
    }
    this.#runtime.detached(() => this.#run()).then(() => end(), end)
  }

  #end(fault: Error | undefined): void {
    this.fault = fault
    const waiters = this.#waiters
    this.#waiters = []
    for (const waiter of waiters) waiter(!fault)
  }

  async #run(): Promise<void> {
    const runtime = this.#runtime
    const listener = this.#listener
    for (let step = 0; step <= WAKING_STEPS; step++) {
      if (step > 0 || !this.#registration.lifeAt(runtime.now())) await listener.renew()
      const serial = ++this.#sent
      const sentAt = /* @check-sent */ runtime.now()
      const life = this.#registration.lifeAt(sentAt)
      const since = /* @old-position */ this.#position
      const check = await this.#server.check(since, listener.knownAt)
      const { position } = check
      const trustMs = this.#registration.judge(check, life, sentAt)
      const loss = /* @loss */ lossOf(since, check)
      this.#position = /* @new-position */ position
      if (loss) this.standing = undefined
      const applying = listener.apply(check, loss)
      if (applying) await applying
      if (!position) continue
      this.standing = { serial, sentAt, trustedUntil: /* @trust-from-sending */ sentAt + trustMs, check, position }
      this.#aheadAt = sentAt + Math.min(AHEAD * trustMs, Math.max(trustMs / 4, trustMs - 2 * (runtime.now() - sentAt)))
      return
    }
    throw new Dormant('the triggers are dormant')
  }
}

/** The triggers log nothing, or this process has stopped following. */
export class Dormant extends Error {}

export const isExpected = (fault: Error): boolean => fault instanceof NoLog || fault instanceof Dormant

function lossOf(since: Position | undefined, { position, changes }: Check): string | undefined {
  if (!position) return 'the triggers went dormant'
  if (position.epoch !== since?.epoch)
    return /* @new-epoch */ 'the log began anew, as after a restart, a failover or an install'
  return changes ? undefined : /* @fell-behind */ 'this process fell behind the log'
}
