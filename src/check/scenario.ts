import { badOption, checkName, checkNames, listOf, oneOf, requiredFunction, wholeNumber } from '../base/checks.ts'
import { type Duration, parseDuration } from '../base/duration.ts'
import { UnstaleError } from '../base/errors.ts'
import type { Cache, CacheOptions } from '../contract/api.ts'

// biome-ignore lint/suspicious/noExplicitAny: a row has whatever type the scenario gives it
export type Row = any
export type Rows = Readonly<Record<string, Row>>

export interface Queries {
  /** A copy of the row, or null. */
  get<T = Row>(key: string): Promise<T>
  /** The rows whose keys start with `prefix`, by key, in one query. */
  scan<T = Row>(prefix: string): Promise<Record<string, T>>
}

/** A transaction on a scenario's simulated database. */
export interface Transaction extends Queries {
  set(key: string, row: Row): Promise<void>
  delete(key: string): Promise<void>
}

/** Outside a transaction, each change is a commit of its own. */
export interface Database extends Transaction {
  /** Reads, changes and commits a row in one step, and returns the new row. */
  update<T = Row>(key: string, change: (row: T) => T): Promise<T>
  /** The changes become visible together, after `body` has resolved. It takes no locks. */
  transaction<R>(body: (transaction: Transaction) => R | PromiseLike<R>): Promise<R>
  /** A replica that is always as far behind as `lag` allows. */
  replica(lag: Duration): Queries
}

/** Stands for any cache that processes share, such as Redis. */
export interface PlainCache {
  /** Undefined on a miss. */
  get<T = Row>(key: string): Promise<T | undefined>
  set(key: string, value: Row, ttl?: Duration): Promise<void>
  delete(key: string): Promise<void>
}

/** All that a simulated process may use of the world outside it. */
export interface Tools {
  /** This process's name in `processes`. */
  readonly process: string
  readonly db: Database
  readonly plainCache: PlainCache
  /** The real library, on the simulated store. */
  createCache(options?: Omit<CacheOptions, 'store'>): Cache
  sleep(duration: Duration): Promise<void>
  /** Simulated milliseconds. */
  now(): number
}

type Calls = Readonly<Record<string, () => unknown>>

/** The calls that one process of a scenario offers. */
export interface App {
  /** What each returns is judged. */
  readonly reads?: Calls | undefined
  /** Once one has resolved, no read may begin that misses its commits. */
  readonly writes?: Calls | undefined
  /** Anything else. Like the others, a task may use `node:assert`. */
  readonly tasks?: Calls | undefined
}

export const FAULTS = [
  /** A call to the cache takes effect, and its caller gets an error. */
  'lost-reply',
  /** The caller gets an error, and the call takes effect at any later time, or never. */
  'late-request',
  /** A call takes effect a second time, at any later time. */
  'duplicate',
  /** A near cache's notice or acknowledgement does not arrive. */
  'lost-message',
  /** Nor does any later one, until the process subscribes again. */
  'lost-subscription',
  /** The store loses one key, or the records of its log. */
  'eviction',
  /** The store loses everything but write-behind counters. */
  'flush',
  /** A process stops. Requests that it has sent still take effect. */
  'death',
  /** The clock jumps with calls in flight. */
  'pause',
] as const
/**
 * A kind of failure that a scenario may allow. A call that fails because of one is not judged, and No gap is waived for
 * a write whose guard one may have removed.
 */
export type Fault = (typeof FAULTS)[number]

export type CallsByProcess = Readonly<Record<string, readonly string[]>>

/** Calls to make one after another: in every process, or in the named ones, which may take several turns. */
export type Sequence = readonly string[] | CallsByProcess | readonly CallsByProcess[]

/** Undefined if the calls are for every process. */
export function turnsOf(sequence: Sequence): readonly CallsByProcess[] | undefined {
  const turns = [sequence].flat()
  return turns.some((turn) => typeof turn === 'object') ? (turns as CallsByProcess[]) : undefined
}

/**
 * An application and its starting data, whose schedules `explore` tries. Keep state inside `app`. Rows must suit
 * `structuredClone`.
 *
 * Each call to the database or the cache is two events, its effect and its reply, and calls in flight take effect in
 * any order. Time passes by itself only while a caller waits and nothing is in flight, so only the fault `pause` lets a
 * deadline overtake a call. A process exits when it has nothing left but background timers. Jitter is 0, and the
 * database never fails. A read that makes several queries while a write is under way may mix two states, and is not
 * judged.
 */
export interface Scenario {
  readonly name: string
  /** The database at the start. */
  readonly rows?: Rows | undefined
  /** Starts one process. It runs anew for every process of every schedule. */
  app(tools: Tools): App | PromiseLike<App>
  /**
   * Each process's concurrent callers. A caller makes one call, or a list of them in order.
   * Default: a process for each read, write and task.
   */
  readonly processes?: Readonly<Record<string, readonly (string | readonly string[])[]>> | undefined
  /** Made before the callers start, without faults. */
  readonly before?: Sequence | undefined
  /** Made once the callers have ended, without faults. Default: every read, in each process that has made one. */
  readonly after?: Sequence | undefined
  /** `'No gap'` holds reads to a write from its commit on. Default: `'Fresh'`, from when it has resolved. */
  readonly promise?: 'Fresh' | 'No gap' | undefined
  /** For writes that leave invalidation to a feed: they may stay hidden for this long. */
  readonly maxLag?: Duration | undefined
  /** No value may be served later than this after it was last queried. */
  readonly maxAge?: Duration | undefined
  /** What a read should return, given the rows. Default: what it returns with an empty cache. */
  readonly expected?: ((read: string, rows: Rows, process: string) => unknown) | undefined
  /** The most faults in one schedule. Default: 0. */
  readonly faults?: number | undefined
  /** Default: all. */
  readonly faultKinds?: readonly Fault[] | undefined
  /** The lengths of the fault `pause`. Default: `['4s']`, which outlasts leases and the store's deadline. */
  readonly pauses?: readonly Duration[] | undefined
  /** `'sharded'` keeps entries and their log apart, as Redis Cluster does. Default: `'single'`. */
  readonly layout?: 'single' | 'sharded' | undefined
  /** Of a sharded store, each with a log and near leases of its own. Default: 1. */
  readonly shards?: number | undefined
}

/** A scenario that has been checked, with its defaults filled in. */
export interface Plan extends Pick<Scenario, 'name' | 'app' | 'before' | 'after' | 'expected'> {
  readonly rows: Rows
  readonly processes: Readonly<Record<string, readonly (readonly string[])[]>>
  readonly promise: 'Fresh' | 'No gap'
  readonly maxLagMs: number | undefined
  readonly maxAgeMs: number | undefined
  readonly faults: number
  readonly faultKinds: ReadonlySet<Fault>
  readonly pausesMs: readonly number[]
  /** Undefined for one server. */
  readonly shards: number | undefined
}

const MAX_SHARDS = 30
const MEMBERS: readonly (keyof Scenario)[] = [
  ...(['name', 'rows', 'app', 'processes', 'before', 'after', 'promise', 'maxLag', 'maxAge', 'expected'] as const),
  ...(['faults', 'faultKinds', 'pauses', 'layout', 'shards'] as const),
]

export function badScenario(problem: string, remedy: string, cause?: unknown): UnstaleError {
  return new UnstaleError('BAD_OPTION', problem, remedy, cause)
}

/** `processes` is empty if the scenario leaves it to the default. */
export function planOf(scenario: Scenario): Plan {
  checkNames(scenario, MEMBERS, 'a scenario')
  const { rows = {}, processes = {}, before, after, expected, maxLag, maxAge } = scenario
  const list = <T>(items: Iterable<T>, what: string): T[] => listOf(items, what, 'BAD_OPTION')
  for (const [what, value] of Object.entries({ rows, processes })) {
    if (Object.prototype.toString.call(value) !== '[object Object]') throw badOption(what, 'an object, by name', value)
  }
  for (const [what, sequence = []] of Object.entries({ before, after })) {
    if (typeof sequence !== 'object' || sequence === null) throw badOption(what, 'a list of calls', sequence)
    for (const turn of turnsOf(sequence) ?? []) {
      checkNames(turn, Object.keys(processes), what)
      for (const calls of Object.values(turn)) list(calls, `The calls in ${what}`)
    }
  }
  const callersOf = (name: string): string[][] =>
    list(processes[name], `The callers of process ${name}`).map((caller) => [caller].flat())
  return {
    name: checkName(scenario.name, 'The name of a scenario'),
    app: requiredFunction(scenario.app, 'app of a scenario'),
    rows,
    processes: Object.fromEntries(Object.keys(processes).map((name) => [name, callersOf(name)])),
    before,
    after,
    expected: expected === undefined ? undefined : requiredFunction(expected, 'expected'),
    promise: oneOf(scenario.promise, ['Fresh', 'No gap'], 'promise'),
    maxLagMs: maxLag === undefined ? undefined : parseDuration(maxLag, 'maxLag'),
    maxAgeMs: maxAge === undefined ? undefined : parseDuration(maxAge, 'maxAge'),
    faults: wholeNumber(scenario.faults ?? 0, 'faults', 0),
    faultKinds: new Set(
      list(scenario.faultKinds ?? FAULTS, 'faultKinds').map((kind) => oneOf(kind, FAULTS, 'A fault')),
    ),
    pausesMs: list(scenario.pauses ?? ['4s' as const], 'pauses').map((pause) => parseDuration(pause, 'A pause')),
    shards: shardsOf(scenario),
  }
}

function shardsOf({ layout, shards }: Scenario): number | undefined {
  if (oneOf(layout, ['single', 'sharded'], 'layout') === 'single') {
    if (shards === undefined) return undefined
    throw badScenario('The scenario has shards, but its layout is one server.', "Set layout to 'sharded'.")
  }
  if (wholeNumber(shards ?? 1, 'shards', 1) > MAX_SHARDS) throw badOption('shards', `at most ${MAX_SHARDS}`, shards)
  return shards ?? 1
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
