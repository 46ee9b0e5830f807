/**
 * One run of a scenario. Simulated code runs until it waits for something, and each thing that could happen next is a
 * move: a caller begins, a call takes effect, a reply or message arrives, timers fire, time passes, or a fault happens.
 *
 * Time passes by itself only while a caller waits and nothing is in flight. Anything slower is the fault `pause`,
 * or a stall.
 */

import type { Call } from '../judge.ts'
import { type Plan, type Sequence, turnsOf, uncontrolled } from '../scenario.ts'
import type { Problem, Run } from '../search.ts'
import type { Step } from '../timeline.ts'
import { possibleFaults } from './faults.ts'
import type { SimulatedProcess } from './process.ts'
import { type Caller, type Setting, SimulatedSystem } from './system.ts'

type Order = readonly (readonly [process: SimulatedProcess, calls: readonly string[]])[]

/** Returns a promise if there is more to do before the processes may react. */
type Move = () => unknown

const isUnfinished = ({ call, begun, names }: Caller): boolean => call !== undefined || begun < names.length

export class Simulation implements Run {
  faults = 0
  safeMove: number | undefined
  readonly isVoid = false
  readonly system: SimulatedSystem
  readonly #setting: Setting
  readonly #plan: Plan
  #callers: Caller[] = []
  #after: Order = []
  #moves: Move[] = []
  /** For each of the processes' moves, what it advances. */
  #actors: unknown[] = []
  readonly #databaseMoves = new Set<number>()
  #justBegun: SimulatedProcess | undefined
  #faultsLeft = 0
  #hasFinished = false

  constructor(setting: Setting) {
    this.#setting = setting
    this.#plan = setting.plan
    this.system = new SimulatedSystem(setting)
  }

  async start(steps?: Step[]): Promise<this> {
    const { processes, before = [], after } = this.#plan
    const isNeededLater = ({ name }: SimulatedProcess): boolean =>
      after !== undefined && Object.hasOwn(after, name) && processes[name].length === 0
    await this.#startApps(this.system.processes.filter((process) => !isNeededLater(process)))
    this.#after = after ? this.#orderOf(after) : this.#readsOfReaders()
    this.system.steps = steps
    await this.#runInOrder(this.#orderOf(before))
    if (!this.problem) steps?.splice(0)
    this.system.length = 0
    this.#justBegun = undefined
    this.#faultsLeft = this.#plan.faults
    this.#callers = this.system.processes.flatMap((process) =>
      processes[process.name].map((names) => ({ process, names, begun: 0, call: undefined })),
    )
    this.#offerMoves()
    return this
  }

  get length(): number {
    return this.system.length
  }

  get problem(): Problem | undefined {
    return this.system.problem
  }

  get moves(): number {
    return this.#moves.length
  }

  actorOf(move: number): unknown {
    return this.#actors[move]
  }

  usesDatabase(move: number): boolean {
    return this.#databaseMoves.has(move)
  }

  async take(move: number): Promise<void> {
    this.#justBegun = undefined
    const pending = this.#moves[move]()
    if (pending instanceof Promise) await pending
    await this.system.settle()
    this.#offerMoves()
  }

  fingerprint(): string {
    const { system } = this
    const { intern } = this.#setting
    let text = `${system.clock.now} ${this.#faultsLeft} ${intern(system.server.fingerprint())} ${intern(system.judge.fingerprint())}`
    if (system.postgres) text += ` ${intern(system.postgres.fingerprint())}`
    for (const process of system.processes) text += ` ${intern(process.fingerprint())}`
    let calls = system.strays.map(({ id }) => id).join()
    for (const { call, process } of this.#callers)
      calls += call && !process.isDead ? `|${call.start} ${call.isGuarded}` : '|'
    return `${text} ${intern(calls)}`
  }

  #orderOf(sequence: Sequence): Order {
    const turns = turnsOf(sequence)
    if (!turns) return this.system.processes.map((process) => [process, sequence as readonly string[]])
    return turns
      .flatMap(Object.entries<readonly string[]>)
      .map(([name, calls]) => [this.system.processes.find((one) => one.name === name) as SimulatedProcess, calls])
  }

  /** Every read, in the processes that make one; in all, if none does. */
  #readsOfReaders(): Order {
    const all = [...this.system.apps].map(([process, { reads = {} }]) => [process, Object.keys(reads)] as const)
    const readers = all.filter(([{ name }, reads]) =>
      this.#plan.processes[name].flat().some((call) => reads.includes(call)),
    )
    return readers.length > 0 ? readers : all
  }

  async #startApps(processes: readonly SimulatedProcess[]): Promise<void> {
    this.#callers = []
    for (const process of processes) this.system.startApp(process)
    await this.system.settle()
    await this.#runAlone()
    if (!this.problem && !processes.every((process) => this.system.apps.has(process))) throw uncontrolled('app')
  }

  /** Makes the calls one at a time, in one fixed order of events. */
  async #runInOrder(order: Order): Promise<void> {
    for (const [process, names] of order) {
      if (!this.system.apps.has(process)) await this.#startApps([process])
      this.#callers = [{ process, names, begun: 0, call: undefined }]
      await this.#runAlone()
    }
  }

  async #runAlone(): Promise<void> {
    for (let move = this.#nextAlone(); move; move = this.#nextAlone()) {
      const pending = move()
      if (pending instanceof Promise) await pending
      await this.system.settle()
    }
  }

  /** What is in flight comes before the next call. */
  #nextAlone(): Move | undefined {
    return this.problem ? undefined : this.#ordinaryMoves()[0]
  }

  async #finish(): Promise<void> {
    this.#hasFinished = true
    await this.#runInOrder(this.#after)
    for (const process of this.system.processes) if (!process.isDead) this.#setting.onDone?.(process)
  }

  #offerMoves(): void {
    const { system } = this
    this.faults = 0
    this.safeMove = undefined
    this.#moves = []
    if (this.problem || this.#hasFinished) return
    // What a process went through no longer matters once it has gone, so many states become one.
    for (const process of system.processes) {
      if (process.isDead || this.#hasCallsLeft(process) || !process.isIdle) continue
      process.isDead = true
      this.#setting.onDone?.(process)
    }
    this.#moves = this.#ordinaryMoves()
    if (this.#moves.length === 0) this.#moves.push(() => this.#finish())
    // Those that have not landed by the finish are lost.
    for (const stray of system.strays) this.#moves.push(() => system.landStray(stray))
    if (this.#faultsLeft === 0) return
    const faults = possibleFaults({
      plan: this.#plan,
      clock: system.clock,
      server: system.server,
      judge: system.judge,
      processes: system.processes,
      strays: system.strays,
      isCalling: (wanted) => this.#callers.some(({ process, call }) => process === wanted && call),
      cutOff: (process, exchange) => system.cutOff(process, exchange),
    })
    this.safeMove = undefined
    this.faults = faults.length
    for (const { lane, text, inject } of faults) {
      this.#moves.push(() => {
        this.#faultsLeft--
        system.hasHadFault = true
        system.note(lane, `FAULT: ${text}`)
        inject()
      })
    }
  }

  #hasCallsLeft(wanted: SimulatedProcess): boolean {
    return (
      this.#callers.some((caller) => caller.process === wanted && isUnfinished(caller)) ||
      this.#after.some(([process]) => process === wanted)
    )
  }

  #ordinaryMoves(): Move[] {
    const { system } = this
    const moves: Move[] = []
    const actors: unknown[] = []
    const offer = (actor: unknown, move: Move): void => {
      actors.push(actor)
      moves.push(move)
    }
    this.#actors = actors
    this.#databaseMoves.clear()
    let isBusy = false
    let waiting: Pick<Call, 'name' | 'beganAt'> | undefined
    let nextTimerAt = Number.POSITIVE_INFINITY
    /** Whether something is held back until then. If so, time may pass up to that moment. */
    const isHeld = (until = 0): boolean => {
      if (until > system.clock.now) nextTimerAt = Math.min(nextTimerAt, until)
      return until > system.clock.now
    }
    for (const process of system.processes) {
      const first = moves.length
      const { stalls } = process
      const isRunning = !process.isDead && !isHeld(stalls.get('process'))
      for (const exchange of process.exchanges) {
        const { reply, remote, thread } = exchange
        if (stalls.size > 0 && isHeld(stalls.get(`${remote.target} ${reply ? 'replies' : 'requests'}`))) continue
        if (reply && isHeld(exchange.dueAt)) continue
        if (!reply && (remote.target === 'database' || remote.target === 'pool')) this.#databaseMoves.add(moves.length)
        if (!reply) offer(thread, () => system.takeEffect(process, exchange))
        else if (isRunning) offer(thread, () => system.reply(process, exchange))
      }
      isBusy ||= moves.length > first
      if (!isRunning) {
        if (!process.isDead && this.#callers.some((caller) => caller.process === process && isUnfinished(caller)))
          waiting ??= { name: process.name, beganAt: system.clock.now }
        continue
      }
      if (process.inbox.length > 0 && !isHeld(stalls.get('messages')))
        offer(process.inbox, () => system.deliver(process, process.inbox, process.inbox[0]))
      for (const wait of process.waits)
        if (wait.isOver()) offer(wait, () => system.deliver(process, process.waits, wait))
      const timerAt = process.nextTimerAt
      if (timerAt <= system.clock.now) offer(process, () => system.fireTimers(process))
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
      moves.push(() => system.waitUntil(nextTimerAt, call))
    }
    return moves
  }

  #begin(caller: Caller): void {
    this.#justBegun = caller.process
    this.system.begin(caller, this.#callers.filter(({ process }) => process === caller.process).indexOf(caller))
  }
}
