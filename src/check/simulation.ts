/**
 * One run of a scenario. Simulated code runs until it waits for something, and each thing that could happen next is a
 * move: a caller begins, a call takes effect, a reply or message arrives, timers fire, time passes, or a fault strikes.
 *
 * Time passes by itself only while a caller waits and nothing is in flight. Anything slower is the fault `pause`.
 */
import { assembleCache } from '../assemble.ts'
import { parseDuration } from '../core/duration.ts'
import { UnstaleError } from '../core/errors.ts'
import { detached, newContext, settled } from './context.ts'
import { SimulatedDatabase } from './database.ts'
import { possibleFaults, type Stray } from './faults.ts'
import { type Call, Judge, type Oracle } from './judge.ts'
import type { Past } from './past.ts'
import { type Exchange, type Message, SimulatedProcess } from './process.ts'
import { type App, badScenario, type Plan, type Sequence, type Tools } from './scenario.ts'
import type { Problem, Run } from './search.ts'
import { type ServerEvent, SimulatedServer } from './server.ts'
import { show, textOf } from './text.ts'
import type { Step } from './timeline.ts'

/** What the runs of one search share. */
export interface Setting {
  readonly plan: Plan
  /** Without one, reads are not judged. */
  readonly oracle: Oracle | undefined
  readonly root: Past
  /** A short stand-in for a long text. */
  intern(text: string): number
  /** Told of each process that has made all its calls. */
  onDone?(process: SimulatedProcess): void
  onServerEvent?(event: ServerEvent): void
}

interface Caller {
  readonly process: SimulatedProcess
  readonly names: readonly string[]
  begun: number
  call: Call | undefined
}

interface Ending {
  readonly call: Call
  readonly isFailure: boolean
  readonly value: unknown
}

type Order = readonly (readonly [process: SimulatedProcess, calls: readonly string[]])[]

/** Returns a promise if there is more to do before the processes may react. */
type Move = () => unknown

export const KINDS = ['reads', 'writes', 'tasks'] as const
const CALL_DEADLINE_MS = 3_600_000
const MAX_EVENTS = 20_000

class ConnectionLost extends Error {}

export class Simulation implements Run {
  faults = 0
  safeMove: number | undefined
  length = 0
  problem: Problem | undefined
  readonly isVoid = false
  readonly processes: SimulatedProcess[]
  readonly apps = new Map<SimulatedProcess, App>()
  readonly database: SimulatedDatabase
  /** What the last read to end returned. */
  lastRead: unknown
  readonly #setting: Setting
  readonly #plan: Plan
  readonly #clock = { now: 0 }
  readonly #server: SimulatedServer
  readonly #judge: Judge
  readonly #calling = newContext<Call>()
  readonly #strays: Stray[] = []
  readonly #endings: Ending[] = []
  readonly #told = new Set<SimulatedProcess>()
  #callers: Caller[] = []
  #after: Order = []
  #moves: Move[] = []
  /** For each of the processes' moves, what it advances. */
  #actors: unknown[] = []
  #justBegun: SimulatedProcess | undefined
  #faultsLeft = 0
  #hasHadFault = false
  #hasFinished = false
  #steps: Step[] | undefined
  #unshown: { readonly lane: string; readonly text: string }[] = []

  constructor(setting: Setting) {
    const { plan, root, onServerEvent } = setting
    this.#setting = setting
    this.#plan = plan
    this.#server = new SimulatedServer(plan.layout, this.#clock, onServerEvent)
    this.database = new SimulatedDatabase(plan.rows, this.#clock)
    this.#judge = new Judge(plan, this.#clock, this.database)
    this.processes = Object.keys(plan.processes).map((name, at) => new SimulatedProcess(name, at, this.#clock, root))
  }

  async start(steps?: Step[]): Promise<this> {
    const { processes, before = [], after } = this.#plan
    const isNeededLater = ({ name }: SimulatedProcess): boolean =>
      after !== undefined && Object.hasOwn(after, name) && processes[name].length === 0
    await this.#startApps(this.processes.filter((process) => !isNeededLater(process)))
    this.#after = after ? this.#orderOf(after) : this.#readsOfReaders()
    this.#steps = steps
    await this.#runInOrder(this.#orderOf(before))
    if (!this.problem) steps?.splice(0)
    this.length = 0
    this.#justBegun = undefined
    this.#faultsLeft = this.#plan.faults
    this.#callers = this.processes.flatMap((process) =>
      processes[process.name].map((names) => ({ process, names, begun: 0, call: undefined })),
    )
    this.#offerMoves()
    return this
  }

  get moves(): number {
    return this.#moves.length
  }

  actorOf(move: number): unknown {
    return this.#actors[move]
  }

  async take(move: number): Promise<void> {
    this.#justBegun = undefined
    const pending = this.#moves[move]()
    if (pending instanceof Promise) await pending
    await this.#settle()
    this.#offerMoves()
  }

  fingerprint(): string {
    const { intern } = this.#setting
    let text = `${this.#clock.now} ${this.#faultsLeft} ${intern(this.#server.fingerprint())} ${intern(this.#judge.fingerprint())}`
    for (const process of this.processes) text += ` ${intern(process.fingerprint())}`
    let calls = this.#strays.map(({ id }) => id).join()
    for (const { call, process } of this.#callers)
      calls += call && !process.isDead ? `|${call.start} ${call.isGuarded}` : '|'
    return `${text} ${intern(calls)}`
  }

  #orderOf(sequence: Sequence): Order {
    if (Array.isArray(sequence)) return this.processes.map((process) => [process, sequence])
    return Object.entries(sequence).map(([name, calls]) => [
      this.processes.find((one) => one.name === name) as SimulatedProcess,
      calls,
    ])
  }

  /** Every read, in the processes that make one; in all, if none does. */
  #readsOfReaders(): Order {
    const all = [...this.apps].map(([process, { reads = {} }]) => [process, Object.keys(reads)] as const)
    const readers = all.filter(([{ name }, reads]) =>
      this.#plan.processes[name].flat().some((call) => reads.includes(call)),
    )
    return readers.length > 0 ? readers : all
  }

  async #startApps(processes: readonly SimulatedProcess[]): Promise<void> {
    this.#callers = []
    for (const process of processes) this.#startApp(process)
    await this.#settle()
    await this.#runAlone()
    if (!this.problem && !processes.every((process) => this.apps.has(process))) throw uncontrolled('app')
  }

  #startApp(process: SimulatedProcess): void {
    const { runtime } = process
    const tools: Tools = {
      process: process.name,
      db: this.database.connect(process, () => {
        const call = this.#calling.current()
        return (version) => this.#judge.committed(call, version)
      }),
      plainCache: this.#server.plainCacheFor(process),
      createCache: (options) => {
        const cache = assembleCache({ ...options, store: this.#server.storeFor(process) }, runtime)
        process.caches.push(cache)
        return cache
      },
      sleep: (duration) => new Promise((resolve) => runtime.timer(parseDuration(duration, 'A sleep'), resolve, true)),
      now: runtime.now,
    }
    this.#told.add(process)
    const call = { process, name: 'app' } as Call
    detached(async () => this.#plan.app(tools)).then(
      (app) => this.apps.set(process, app),
      (value) => this.#endings.push({ call, isFailure: true, value }),
    )
  }

  /** Makes the calls one at a time, in one fixed order of events. */
  async #runInOrder(order: Order): Promise<void> {
    for (const [process, names] of order) {
      if (!this.apps.has(process)) await this.#startApps([process])
      this.#callers = [{ process, names, begun: 0, call: undefined }]
      await this.#runAlone()
    }
  }

  async #runAlone(): Promise<void> {
    for (let move = this.#nextAlone(); move; move = this.#nextAlone()) {
      const pending = move()
      if (pending instanceof Promise) await pending
      await this.#settle()
    }
  }

  /** What is in flight comes before the next call. */
  #nextAlone(): Move | undefined {
    return this.problem ? undefined : this.#ordinaryMoves()[0]
  }

  async #finish(): Promise<void> {
    this.#hasFinished = true
    await this.#runInOrder(this.#after)
    for (const process of this.processes) if (!process.isDead) this.#setting.onDone?.(process)
  }

  #offerMoves(): void {
    this.faults = 0
    this.safeMove = undefined
    this.#moves = []
    if (this.problem || this.#hasFinished) return
    // What a process went through no longer matters once it has gone, so many states become one.
    for (const process of this.processes) {
      if (process.isDead || this.#hasCallsLeft(process) || !process.isIdle) continue
      process.isDead = true
      this.#setting.onDone?.(process)
    }
    this.#moves = this.#ordinaryMoves()
    if (this.#moves.length === 0) this.#moves.push(() => this.#finish())
    // Those that have not landed by the finish are lost.
    for (const stray of this.#strays) this.#moves.push(() => this.#landStray(stray))
    if (this.#faultsLeft === 0) return
    const faults = possibleFaults({
      plan: this.#plan,
      clock: this.#clock,
      server: this.#server,
      judge: this.#judge,
      processes: this.processes,
      strays: this.#strays,
      isCalling: (wanted) => this.#callers.some(({ process, call }) => process === wanted && call),
      cutOff: (process, exchange) => this.#cutOff(process, exchange),
    })
    this.safeMove = undefined
    this.faults = faults.length
    for (const { lane, text, strike } of faults) {
      this.#moves.push(() => {
        this.#faultsLeft--
        this.#hasHadFault = true
        this.#note(lane, `FAULT: ${text}`)
        strike()
      })
    }
  }

  #hasCallsLeft(wanted: SimulatedProcess): boolean {
    return (
      this.#callers.some(({ process, call, begun, names }) => process === wanted && (call || begun < names.length)) ||
      this.#after.some(([process]) => process === wanted)
    )
  }

  #ordinaryMoves(): Move[] {
    const moves: Move[] = []
    const actors: unknown[] = []
    const offer = (actor: unknown, move: Move): void => {
      actors.push(actor)
      moves.push(move)
    }
    this.#actors = actors
    let isBusy = false
    let waiting: Call | undefined
    let nextTimerAt = Number.POSITIVE_INFINITY
    for (const process of this.processes) {
      const first = moves.length
      for (const exchange of process.exchanges) {
        if (!exchange.reply) offer(exchange.thread, () => this.#takeEffect(process, exchange))
        else if (!process.isDead) offer(exchange.thread, () => this.#reply(process, exchange))
      }
      isBusy ||= moves.length > first
      if (process.isDead) continue
      if (process.inbox.length > 0) offer(process.inbox, () => this.#deliver(process, process.inbox, process.inbox[0]))
      for (const wait of process.waits)
        if (wait.isOver()) offer(wait, () => this.#deliver(process, process.waits, wait))
      const timerAt = process.nextTimerAt
      if (timerAt <= this.#clock.now) offer(process, () => this.#fireTimers(process))
      nextTimerAt = Math.min(nextTimerAt, timerAt)
      isBusy ||= moves.length > first
      for (const caller of this.#callers) {
        if (caller.process !== process) continue
        if (caller.call) waiting = caller.call
        else if (caller.begun < caller.names.length) offer(caller, () => this.#begin(caller))
      }
      // If nothing else can reach the process, an earlier reply only ends a write sooner, and a call that begins just
      // before its first effect only begins a read later. Both are stricter.
      const isAlone = moves.length === first + 1 && !process.isSubscribed && process.waits.length === 0
      const [exchange] = process.exchanges
      if (isAlone && exchange && (exchange.reply || process === this.#justBegun)) this.safeMove = first
    }
    if (waiting && !isBusy) {
      if (nextTimerAt === Number.POSITIVE_INFINITY) throw uncontrolled(waiting.name)
      const call = waiting
      moves.push(() => this.#waitUntil(nextTimerAt, call))
    }
    return moves
  }

  #begin(caller: Caller): void {
    const { process } = caller
    const name = caller.names[caller.begun++]
    const app = this.apps.get(process)
    const kind = KINDS.find((candidate) => Object.hasOwn(app?.[candidate] ?? {}, name))
    if (!app || !kind) {
      throw badScenario(
        `Process ${process.name} has no call ${show(name)}.`,
        'Return it from app in reads, writes or tasks.',
      )
    }
    const call = this.#judge.begin(process, name, kind)
    caller.call = call
    this.#justBegun = process
    process.thread = caller
    this.#tell(process, `begin ${this.#callers.filter((other) => other.process === process).indexOf(caller)} ${name}`)
    this.#note(process.name, `${name} begins`)
    const ended = (isFailure: boolean) => (value: unknown) => {
      caller.call = undefined
      this.#endings.push({ call, isFailure, value })
    }
    detached(() => this.#calling.run(call, () => app[kind]?.[name]())).then(ended(false), ended(true))
  }

  async #takeEffect(process: SimulatedProcess, exchange: Exchange): Promise<void> {
    const result = await exchange.remote.apply()
    exchange.reply = { result, text: textOf(result) }
    if (process.isDead) remove(process.exchanges, exchange)
    this.#note(process.name, this.#steps ? exchange.remote.describe(result) : '')
  }

  async #landStray(stray: Stray): Promise<void> {
    remove(this.#strays, stray)
    const result = await stray.remote.apply()
    this.#note(stray.process.name, this.#steps ? `(late) ${stray.remote.describe(result)}` : '')
  }

  #reply(process: SimulatedProcess, exchange: Exchange): void {
    remove(process.exchanges, exchange)
    process.thread = exchange.thread
    this.#tell(process, `${exchange.serial}=${exchange.reply?.text}`)
    // A reply that directly follows its call would only lengthen the timeline.
    const isPrompt = process.exchanges.length === 0 && this.#steps?.at(-1)?.lane === process.name
    if (isPrompt) this.length++
    else this.#note(process.name, `gets the reply to its ${exchange.remote.name}`)
    exchange.resolve(exchange.reply?.result)
  }

  #cutOff(process: SimulatedProcess, exchange: Exchange): void {
    remove(process.exchanges, exchange)
    this.#tell(process, `${exchange.serial} failed`)
    exchange.reject(new ConnectionLost('The connection was lost'))
  }

  #deliver(process: SimulatedProcess, queue: Message[], message: Message): void {
    remove(queue, message)
    this.#tell(process, message.signature)
    this.#note(process.name, message.text)
    detached(message.deliver)
  }

  #fireTimers(process: SimulatedProcess): void {
    this.#tell(process, 'timers')
    this.#note(process.name, 'runs its timers')
    process.fireTimers()
  }

  #waitUntil(at: number, { name, beganAt }: Call): void {
    this.#note('clock', `${at - this.#clock.now} ms pass`)
    this.#clock.now = at
    if (at > beganAt + CALL_DEADLINE_MS)
      this.problem = { promise: 'Bounded', message: `${name} has not settled after an hour.` }
  }

  #tell(process: SimulatedProcess, input: string): void {
    process.told(input)
    this.#told.add(process)
  }

  #note(lane: string, text: string): void {
    if (++this.length > MAX_EVENTS) {
      throw badScenario(`A schedule has not ended after ${MAX_EVENTS} events.`, 'Bound its loops, or sleep in them.')
    }
    if (this.#steps) this.#unshown.push({ lane, text })
  }

  /** Lets the processes react to the last move, and judges the calls that end. */
  async #settle(): Promise<void> {
    for (let isBusy = true; isBusy; ) {
      await settled()
      isBusy = false
      for (const process of this.#told) isBusy = process.endTurn() || isBusy
    }
    if (this.#endings.length > 0)
      for (const ending of this.#endings.splice(0)) if (!this.problem) await this.#end(ending)
    if (!this.problem) for (const process of this.#told) process.checkReaction()
    this.#told.clear()
    if (!this.#steps) return
    const state = { database: this.database.show(), cache: this.#server.show() }
    for (const { lane, text } of this.#unshown.splice(0)) this.#steps.push({ lane, text, state, isStale: false })
  }

  async #end({ call, isFailure, value }: Ending): Promise<void> {
    const { process, name, kind } = call
    if (isFailure) return this.#failed(call, value)
    // `write` resolves even if its cleanup has failed, and *Fresh* then holds only once that has landed.
    this.#judge.end(call, kind === 'writes' && process.hasPendingInvalidations ? 'unknown' : 'ok')
    if (kind !== 'reads') {
      process.did(`${name} ends`)
      return this.#note(process.name, `${name} ends`)
    }
    const text = textOf(value)
    process.did(`${name} returns ${text}`)
    this.lastRead = value
    this.#note(process.name, this.#steps ? `${name} returns ${show(value)}` : '')
    const { oracle } = this.#setting
    if (oracle) this.problem = await this.#judge.judgeRead(call, value, text, oracle)
  }

  #failed(call: Call, error: unknown): void {
    const { name, process } = call
    const { code, message = String(error), matcherResult } = Object(error)
    if (code === 'ERR_ASSERTION' || matcherResult || Object(error).name === 'AssertionError') {
      this.problem = { promise: 'Assertion', message: `${name}: ${message}` }
    } else if (!this.#hasHadFault || !(error instanceof ConnectionLost || error instanceof UnstaleError)) {
      if (code === 'LOAD_TIMEOUT') throw uncontrolled(`The loader of ${name}`)
      throw badScenario(
        `${name} threw: ${message.replace(/\.?$/, '.')}`,
        'Catch the errors that the scenario expects.',
        error,
      )
    }
    this.#judge.end(call, 'failed')
    process.did(`${name} fails`)
    this.#note(process.name, `${name} fails`)
  }
}

export function uncontrolled(
  who: string,
  what = 'waits for something that the explorer does not control',
): UnstaleError {
  return badScenario(
    `${who} ${what}.`,
    'Use only the db, caches and sleep that app is given; real I/O cannot be reordered.',
  )
}

function remove<T>(items: T[], item: T): void {
  items.splice(items.indexOf(item), 1)
}
