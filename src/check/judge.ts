import { checkHistory, type Read, type Write } from './history.ts'
import type { Plan } from './scenario.ts'
import type { Problem } from './search.ts'
import type { SimulatedDatabase, Version } from './simulation/database.ts'
import type { Clock, SimulatedProcess } from './simulation/process.ts'
import { show } from './text.ts'

/** One call of a scenario's read, write or task. */
export interface Call {
  readonly process: SimulatedProcess
  readonly name: string
  readonly kind: 'reads' | 'writes' | 'tasks'
  readonly beganAt: number
  /** For a read: all that its verdict needs to know about when it began. */
  readonly start: string
  endedAt: number
  outcome: Write['outcome']
  isGuarded: boolean
}

/** What a read returns from one version of the database, with no cache in the way. */
export interface Truth {
  readonly value: unknown
  readonly text: string
  /** With more than one, a read that overlaps a commit may mix two versions. */
  readonly queries: number
}

export type Oracle = (read: string, process: string, version: Version) => Truth | Promise<Truth>

/** Orders the events within one simulated millisecond. */
const TICK_MS = 1e-5
const WHOLE_MS = 0.5

/** Keeps a run's history, and has the history checker judge each read as it ends. */
export class Judge {
  readonly #plan: Plan
  readonly #clock: Clock
  readonly #database: SimulatedDatabase
  readonly #commits: { readonly call: Call; readonly version: number; readonly at: number }[] = []
  /** Those of dead processes stay open. */
  readonly #open = new Set<Call>()
  #ticks = 0

  constructor(plan: Plan, clock: Clock, database: SimulatedDatabase) {
    this.#plan = plan
    this.#clock = clock
    this.#database = database
  }

  begin(process: SimulatedProcess, name: string, kind: Call['kind']): Call {
    const call: Call = {
      process,
      name,
      kind,
      beganAt: this.#now(),
      start: kind === 'reads' ? this.#start() : '',
      endedAt: Number.POSITIVE_INFINITY,
      outcome: 'unknown',
      isGuarded: kind === 'writes' && this.#plan.promise === 'No gap',
    }
    this.#open.add(call)
    return call
  }

  committed(call: Call | undefined, version: number): void {
    if (call?.kind === 'writes') this.#commits.push({ call, version, at: this.#now() })
  }

  end(call: Call, outcome: Call['outcome']): void {
    this.#open.delete(call)
    call.endedAt = this.#now()
    call.outcome = outcome
  }

  /** *No gap* needs its guard to survive. A write whose cleanup is still to land may yet depend on it. */
  guardsMayBeLost(): void {
    for (const call of this.#open) call.isGuarded = false
    for (const { call } of this.#commits) if (call.outcome !== 'ok') call.isGuarded = false
  }

  async judgeRead(call: Call, value: unknown, text: string, oracle: Oracle): Promise<Problem | undefined> {
    const { name: key, process, beganAt, endedAt } = call
    const { versions } = this.#database
    const truths: Truth[] = []
    for (const version of versions) truths.push(await oracle(key, process.name, version))
    const matching = versions.filter((_, index) => truths[index].text === text)
    const latest = truths[truths.length - 1]
    const overlapsWrite = this.#commits.some(({ call: write }) => write.endedAt > beganAt || write.outcome !== 'ok')
    if (matching.length === 0 && overlapsWrite && truths.some(({ queries }) => queries > 1)) return undefined

    const { maxAgeMs, maxLagMs } = this.#plan
    const read: Read = {
      ...{ kind: 'read', lane: process.name, key, beganAt, endedAt, outcome: 'ok' },
      version: matching.length > 0 ? versions.indexOf(matching[matching.length - 1]) : undefined,
      expiresAt: maxAgeMs && Math.max(...matching.map(({ queriedAt }) => queriedAt)) + maxAgeMs + WHOLE_MS,
    }
    const writes = this.#commits.map(
      ({ call: { name, beganAt, endedAt, outcome, isGuarded }, version, at }): Write => ({
        ...{ kind: 'write', lane: name, key, beganAt, outcome, isGuarded, version },
        // A commit that its write did not wait for.
        endedAt: Math.max(endedAt, at),
        committedAt: at,
        maxLag: maxLagMs && maxLagMs + WHOLE_MS,
      }),
    )
    const [violation] = checkHistory([...writes, read])
    if (!violation) return undefined
    const { promise, missed } = violation
    const reason = missed
      ? `though ${missed.lane} ${SINCE[promise]} before the read began`
      : promise === 'Bounded'
        ? 'which is older than maxAge'
        : 'which no state of the database gives'
    const truth = latest.text === text ? '' : ` The database gives ${show(latest.value)}.`
    return { promise, message: `${key} returned ${show(value)}, ${reason}.${truth}` }
  }

  fingerprint(): string {
    const { maxAgeMs } = this.#plan
    let text = ''
    for (const { text: rows, committedAt, queriedAt } of this.#database.versions) {
      text += `${rows}${committedAt} ${maxAgeMs ? queriedAt : ''}`
    }
    for (const { call, version } of this.#commits) {
      const isRunning = this.#open.has(call) && !call.process.isDead
      text += `|${version} ${call.outcome} ${call.isGuarded} ${isRunning && call.process.name + call.name}`
    }
    return text
  }

  #start(): string {
    const finished = this.#commits.findLast(({ call }) => call.outcome === 'ok')?.version
    const committed = this.#plan.promise === 'No gap' || this.#plan.maxLagMs ? this.#commits.length : ''
    const mayMixVersions = !this.#plan.expected && this.#commits.some(({ call }) => call.outcome !== 'ok')
    return `${this.#clock.now} ${finished} ${committed} ${mayMixVersions}`
  }

  #now(): number {
    return this.#clock.now + ++this.#ticks * TICK_MS
  }
}

const SINCE: Readonly<Record<string, string>> = {
  Fresh: 'had finished',
  'No gap': 'had committed',
  'Every writer counts': 'had committed more than maxLag',
}
