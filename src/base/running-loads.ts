/**
 * Knows which load the running code belongs to, and notices when a load is handed what somebody else read.
 *
 * A DataLoader, Prisma's batching and a memoised promise all make one read, in one caller's async context, and give its
 * rows to several callers. So while any load runs, promise hooks follow each read of a cache from promise to promise.
 * A promise's source is the load whose reads its value may rest on, or else a read that belongs to no load. A load that
 * continues from a promise with another source inherits from that load, or is not stored.
 *
 * A reply from a socket has no source, so a pool or a client that calls back in a stranger's context costs nothing.
 */
import { EventEmitter } from 'node:events'
import { promiseHooks } from 'node:v8'
import { nextTick } from './real-timers.ts'
import type { AsyncContext, RunningLoads, WatchedLoad } from './runtime.ts'

/** A promise that loads have been awaiting for this long is part of the program's set-up, such as its configuration. */
const SET_UP_AFTER_MS = 10_000
const RESOLVED = Promise.resolve()

/** A number counts the reads outside every load, up to the one that is meant. */
type Source = WatchedLoad | number | undefined

interface Trace {
  /** The load whose code made the promise. */
  readonly load: WatchedLoad | undefined
  /** When it was made. */
  readonly turn: number
  readonly outsideReads: number
  /** What it continues from, until it has. */
  awaited: Promise<unknown> | undefined
  source: Source
  /** The hooks have seen all of its life. */
  isKnown: boolean
  readonly kind: 'made' | 'derived' | 'hand-over'
}

/** Lets a subclass put a private field on any object. */
class Host {
  constructor(target: object) {
    // biome-ignore lint/correctness/noConstructorReturn: that is its whole purpose
    return target
  }
}

/** A private field is quicker than a WeakMap, and as invisible. */
class Traced extends Host {
  readonly #trace: Trace | 'untraced'

  constructor(promise: object, trace: Trace | 'untraced') {
    super(promise)
    this.#trace = trace
  }

  static traceOf(promise: object): Trace | 'untraced' | undefined {
    return #trace in promise ? promise.#trace : undefined
  }
}

const itself = <T>(value: T): T => value

export class LoadWatch implements RunningLoads {
  isWatching = false
  readonly #context: AsyncContext<WatchedLoad>
  readonly #now: () => number
  #running = 0
  readonly #firstTakenAt = new WeakMap<object, number>()
  #stopHooks: (() => void) | undefined
  /** Rises when no promise job is left. */
  #turn = 0
  #firstWatchedTurn = 0
  #awaitsEndOfTurn = false
  #outsideReads = 0
  /** The source of the running code, where that is no load's. */
  #carried: Source
  #isUntraced = false
  /** The running job resolves a promise of an earlier turn with another promise. */
  #isHandingOver = false

  constructor(context: AsyncContext<WatchedLoad>, now: () => number) {
    this.#context = context
    this.#now = now
  }

  current(): WatchedLoad | undefined {
    return this.#context.current()
  }

  run<R>(load: WatchedLoad, task: () => R): Promise<Awaited<R>> {
    this.#running++
    if (!this.isWatching) {
      this.isWatching = true
      this.#firstWatchedTurn = ++this.#turn
      const hooks = { init: this.#made, settled: this.#settled, before: this.#beforeJob, after: this.#afterJob }
      this.#stopHooks = promiseHooks.createHook(hooks) as () => void
    }
    // A loader may return a stranger's promise as it is, so the load itself must continue from it once.
    const call = (): Promise<Awaited<R>> => Promise.resolve(task()).then(itself)
    return this.untraced(() => this.#context.run(load, () => this.#runWith(false, call)))
  }

  ended(): void {
    // The job that is running still needs its hook, and another load may follow.
    if (--this.#running === 0) this.#afterThisJob(this.#stopIfIdle)
  }

  noteRead(): WatchedLoad | undefined {
    if (!this.isWatching) return undefined
    const load = this.#runningLoad()
    if (load) load.hasRead = /* @load-has-read */ true
    else if (!this.#isUntraced) {
      this.#carried = /* @outside-read */ ++this.#outsideReads
      this.#watchForEndOfTurn()
    }
    return load
  }

  untraced<T>(task: () => T): T {
    return this.#runWith(true, task)
  }

  #runWith<T>(isUntraced: boolean, task: () => T): T {
    const before = this.#isUntraced
    this.#isUntraced = isUntraced
    try {
      return task()
    } finally {
      this.#isUntraced = before
    }
  }

  #afterThisJob(task: () => void): void {
    this.untraced(() => RESOLVED.then(task))
  }

  readonly #stopIfIdle = (): void => {
    if (this.#running > 0) return
    this.#stopHooks?.()
    this.#stopHooks = undefined
    this.isWatching = false
    this.#afterJob()
  }

  #watchForEndOfTurn(): void {
    if (this.#awaitsEndOfTurn) return
    this.#awaitsEndOfTurn = true
    this.#afterThisJob(() => nextTick(this.#endTurn))
  }

  readonly #endTurn = (): void => {
    this.#awaitsEndOfTurn = false
    this.#turn++
    this.#afterJob()
  }

  #runningLoad(): WatchedLoad | undefined {
    const load = this.#context.current()
    return load?.isRunning ? load : undefined
  }

  #sourceOfCode(load: WatchedLoad | undefined): Source {
    if (!load) return this.#carried
    return load.hasRead ? load : undefined
  }

  readonly #made = (promise: Promise<unknown>, awaited: Promise<unknown> | undefined): void => {
    if (this.#isUntraced) {
      new Traced(promise, 'untraced')
      return
    }
    const load = this.#runningLoad()
    if (load) this.#watchForEndOfTurn()
    new Traced(promise, {
      load,
      turn: this.#turn,
      outsideReads: this.#outsideReads,
      awaited,
      source: this.#sourceOfCode(load),
      isKnown: false,
      kind: !awaited ? 'made' : this.#isHandingOver ? 'hand-over' : 'derived',
    })
  }

  readonly #settled = (promise: Promise<unknown>): void => {
    const trace = Traced.traceOf(promise)
    if (typeof trace !== 'object') return
    trace.awaited = undefined
    trace.isKnown = trace.turn >= this.#firstWatchedTurn
    if (!this.#isUntraced) trace.source = /* @settler */ this.#sourceOfCode(this.#runningLoad()) ?? trace.source
  }

  readonly #beforeJob = (promise: Promise<unknown>): void => {
    const trace = Traced.traceOf(promise)
    this.#carried = undefined
    this.#isUntraced = trace === 'untraced'
    if (typeof trace !== 'object') return
    const { awaited, load, kind } = trace
    // The only job of a promise that continues from none is to subscribe to the one that it was resolved with.
    this.#isHandingOver = kind === 'made' && load !== undefined && trace.turn !== this.#turn
    const incoming = awaited && this.#sourceOf(awaited, kind === 'hand-over')
    if (!load?.isRunning) this.#carried = /* @carried */ this.#join(load?.hasRead ? load : trace.source, incoming)
    else if (awaited && incoming && incoming !== load) this.#take(load, awaited, incoming, kind === 'hand-over')
  }

  readonly #afterJob = (): void => {
    this.#carried = undefined
    this.#isUntraced = false
    this.#isHandingOver = false
  }

  #join(one: Source, other: Source): Source {
    if (!one || !other || one === other) return one ?? other
    return typeof one === 'number' && typeof other === 'number' ? Math.max(one, other) : ++this.#outsideReads
  }

  /**
   * Nothing is known of a promise from before the watch. A loader that awaits one itself is taken to be waiting for its
   * client. One that somebody hands over later, in answer to a call, is a memo of an earlier read.
   */
  #sourceOf(promise: Promise<unknown>, isHandOver: boolean): Source {
    const trace = Traced.traceOf(promise)
    if (trace === 'untraced') return undefined
    return trace?.source ?? /* @old-memo */ (isHandOver && !trace?.isKnown ? ++this.#outsideReads : undefined)
  }

  /** The promise has settled, so the look at its value comes before anything that this job leads to. */
  #take(load: WatchedLoad, promise: Promise<unknown>, source: NonNullable<Source>, isHandOver: boolean): void {
    const now = this.#now()
    const firstTakenAt = this.#firstTakenAt.get(promise)
    if (firstTakenAt === undefined) this.#firstTakenAt.set(promise, now)
    else if (/* @set-up */ now - firstTakenAt > SET_UP_AFTER_MS) return
    load.hasRead = /* @taker-has-read */ true
    const inherit = (value: unknown): void => {
      // A pool hands a connection from one caller to the next, and no rows with it.
      if (/* @connection */ value instanceof EventEmitter) return
      if (typeof source !== 'number') /* @inherit */ load.inherit(source)
      else if (
        /* @outside-value */ value !== undefined ||
        isHandOver ||
        /* @asked-before */ askedBefore(load, promise, source)
      )
        load.inherit(undefined)
    }
    this.untraced(() => Promise.prototype.then.call(promise, inherit, inherit))
  }
}

/** `undefined` means "not found" in answer to a call that came before the read, and otherwise only "go on". */
function askedBefore(load: WatchedLoad, promise: Promise<unknown>, outsideRead: number): boolean {
  const trace = Traced.traceOf(promise)
  return typeof trace === 'object' && trace.load === load && trace.outsideReads < outsideRead
}
