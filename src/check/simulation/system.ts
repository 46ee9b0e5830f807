import { assembleCache } from '../../assemble.ts'
import { parseDuration } from '../../base/duration.ts'
import { UnstaleError } from '../../base/errors.ts'
import { type Call, Judge, type Oracle } from '../judge.ts'
import { type App, badScenario, type Plan, type Tools, uncontrolled } from '../scenario.ts'
import type { Problem } from '../search.ts'
import { show, textOf } from '../text.ts'
import type { Step } from '../timeline.ts'
import { detached, newContext, settled } from './context.ts'
import { SimulatedDatabase } from './database.ts'
import type { Stray } from './faults.ts'
import type { Past } from './past.ts'
import { type Exchange, type Message, SimulatedProcess } from './process.ts'
import { type ServerEvent, SimulatedServer } from './server.ts'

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

export interface Caller {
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

export const KINDS = ['reads', 'writes', 'tasks'] as const
const CALL_DEADLINE_MS = 3_600_000
const MAX_EVENTS = 20_000

/** For a scenario that judges its own reads. */
export class BrokenPromise extends Error {
  readonly promise: string

  constructor(promise: string, message: string) {
    super(message)
    this.promise = promise
  }
}

export class ConnectionLost extends Error {}

/** Where a process's tools come from, for the scenarios of the query cache. */
export const homes = new WeakMap<Tools, { readonly system: SimulatedSystem; readonly process: SimulatedProcess }>()

/** The processes, server and database of one run, and what each move does to them. `Simulation` offers the moves. */
export class SimulatedSystem {
  /** Events so far. */
  length = 0
  problem: Problem | undefined
  /** What the last read to end returned. */
  lastRead: unknown
  hasHadFault = false
  /** Takes the events, if it is set. */
  steps: Step[] | undefined
  /** Takes the place of `database` in the scenarios of the query cache. */
  postgres: { fingerprint(): string; show(): string } | undefined
  readonly clock = { now: 0 }
  readonly processes: SimulatedProcess[]
  readonly apps = new Map<SimulatedProcess, App>()
  readonly database: SimulatedDatabase
  readonly server: SimulatedServer
  readonly judge: Judge
  readonly strays: Stray[] = []
  readonly #setting: Setting
  readonly #calling = newContext<Call>()
  readonly #endings: Ending[] = []
  readonly #told = new Set<SimulatedProcess>()
  readonly #unshown: { readonly lane: string; readonly text: string }[] = []

  constructor(setting: Setting) {
    const { plan, root, onServerEvent } = setting
    this.#setting = setting
    this.server = new SimulatedServer(plan.shards, this.clock, onServerEvent)
    this.database = new SimulatedDatabase(plan.rows, this.clock)
    this.judge = new Judge(plan, this.clock, this.database)
    this.processes = Object.keys(plan.processes).map((name, at) => new SimulatedProcess(name, at, this.clock, root))
  }

  startApp(process: SimulatedProcess): void {
    const { runtime } = process
    const tools: Tools = {
      process: process.name,
      db: this.database.connect(process, () => {
        const call = this.#calling.current()
        return (version) => this.judge.committed(call, version)
      }),
      plainCache: this.server.plainCacheFor(process),
      createCache: (options) => {
        const cache = assembleCache({ ...options, store: this.server.storeFor(process) }, runtime)
        process.caches.push(cache)
        return cache
      },
      sleep: (duration) => new Promise((resolve) => runtime.timer(parseDuration(duration, 'A sleep'), resolve, true)),
      now: runtime.now,
    }
    homes.set(tools, { system: this, process })
    this.#told.add(process)
    const call = { process, name: 'app' } as Call
    detached(async () => this.#setting.plan.app(tools)).then(
      (app) => this.apps.set(process, app),
      (value) => this.#endings.push({ call, isFailure: true, value }),
    )
  }

  /** `place` tells the caller from the others of its process. */
  begin(caller: Caller, place: number): void {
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
    const call = this.judge.begin(process, name, kind)
    caller.call = call
    process.thread = caller
    this.#tell(process, `begin ${place} ${name}`)
    this.note(process.name, `${name} begins`)
    const ended = (isFailure: boolean) => (value: unknown) => {
      caller.call = undefined
      this.#endings.push({ call, isFailure, value })
    }
    detached(() => this.#calling.run(call, () => app[kind]?.[name]())).then(ended(false), ended(true))
  }

  async takeEffect(process: SimulatedProcess, exchange: Exchange): Promise<void> {
    const result = await exchange.remote.apply()
    exchange.reply = { result, text: textOf(result) }
    if (process.isDead) remove(process.exchanges, exchange)
    this.note(process.name, this.steps ? exchange.remote.describe(result) : '')
  }

  async landStray(stray: Stray): Promise<void> {
    remove(this.strays, stray)
    const result = await stray.remote.apply()
    this.note(stray.process.name, this.steps ? `(late) ${stray.remote.describe(result)}` : '')
  }

  reply(process: SimulatedProcess, exchange: Exchange): void {
    remove(process.exchanges, exchange)
    process.thread = exchange.thread
    this.#tell(process, `${exchange.serial}=${exchange.reply?.text}`)
    // A reply that directly follows its call would only lengthen the timeline.
    const isPrompt = process.exchanges.length === 0 && this.steps?.at(-1)?.lane === process.name
    if (isPrompt) this.length++
    else this.note(process.name, `gets the reply to its ${exchange.remote.name}`)
    exchange.resolve(exchange.reply?.result)
  }

  cutOff(process: SimulatedProcess, exchange: Exchange): void {
    remove(process.exchanges, exchange)
    this.#tell(process, `${exchange.serial} failed`)
    exchange.reject(new ConnectionLost('The connection was lost'))
  }

  deliver(process: SimulatedProcess, queue: Message[], message: Message): void {
    remove(queue, message)
    this.#tell(process, message.signature)
    this.note(process.name, message.text)
    detached(message.deliver)
  }

  fireTimers(process: SimulatedProcess): void {
    this.#tell(process, 'timers')
    this.note(process.name, 'runs its timers')
    process.fireTimers()
  }

  waitUntil(at: number, { name, beganAt }: Pick<Call, 'name' | 'beganAt'>): void {
    this.note('clock', `${at - this.clock.now} ms pass`)
    this.clock.now = at
    if (at > beganAt + CALL_DEADLINE_MS)
      this.problem = { promise: 'Bounded', message: `${name} has not settled after an hour.` }
  }

  #tell(process: SimulatedProcess, input: string): void {
    process.told(input)
    this.#told.add(process)
  }

  note(lane: string, text: string): void {
    if (++this.length > MAX_EVENTS) {
      throw badScenario(`A schedule has not ended after ${MAX_EVENTS} events.`, 'Bound its loops, or sleep in them.')
    }
    if (this.steps) this.#unshown.push({ lane, text })
  }

  /** Lets the processes react to the last move, and judges the calls that end. */
  async settle(): Promise<void> {
    for (let isBusy = true; isBusy; ) {
      await settled()
      isBusy = false
      for (const process of this.#told) isBusy = process.endTurn() || isBusy
    }
    if (this.#endings.length > 0)
      for (const ending of this.#endings.splice(0)) if (!this.problem) await this.#end(ending)
    if (!this.problem) for (const process of this.#told) process.checkReaction()
    this.#told.clear()
    if (!this.steps) return
    const state = { database: (this.postgres ?? this.database).show(), cache: this.server.show() }
    for (const { lane, text } of this.#unshown.splice(0)) this.steps.push({ lane, text, state, isStale: false })
  }

  async #end({ call, isFailure, value }: Ending): Promise<void> {
    const { process, name, kind } = call
    if (isFailure) return this.#failed(call, value)
    // `write` resolves even if its cleanup has failed, and *Fresh* then holds only once that has landed.
    this.judge.end(call, kind === 'writes' && process.hasPendingInvalidations ? 'unknown' : 'ok')
    if (kind !== 'reads') {
      process.did(`${name} ends`)
      return this.note(process.name, `${name} ends`)
    }
    const text = textOf(value)
    process.did(`${name} returns ${text}`)
    this.lastRead = value
    this.note(process.name, this.steps ? `${name} returns ${show(value)}` : '')
    const { oracle } = this.#setting
    if (oracle) this.problem = await this.judge.judgeRead(call, value, text, oracle)
  }

  #failed(call: Call, error: unknown): void {
    const { name, process } = call
    const { code, message = String(error), matcherResult } = Object(error)
    if (error instanceof BrokenPromise) this.problem = { promise: error.promise, message }
    else if (code === 'ERR_ASSERTION' || matcherResult || Object(error).name === 'AssertionError') {
      this.problem = { promise: 'Assertion', message: `${name}: ${message}` }
    } else if (!this.hasHadFault || !(error instanceof ConnectionLost || error instanceof UnstaleError)) {
      if (code === 'LOAD_TIMEOUT') throw uncontrolled(`The loader of ${name}`)
      throw badScenario(
        `${name} threw: ${message.replace(/\.?$/, '.')}`,
        'Catch the errors that the scenario expects.',
        error,
      )
    }
    this.judge.end(call, 'failed')
    process.did(`${name} fails`)
    this.note(process.name, `${name} fails`)
  }
}

function remove<T>(items: T[], item: T): void {
  items.splice(items.indexOf(item), 1)
}
