/** What the core asks of a database, all on one connection of the cache's own. The explorer passes in a model. */
import type { Found, Step, TimeStep } from '../analysis/dependencies.ts'
import type { FactsByKind, RelationFacts, Resolver } from '../analysis/facts.ts'

/** How long a registration stands after it was sent. The server counts the same time from when it arrives. */
export const REGISTRATION_MS = 3_000
/** A larger `maxLag` counts as this, so that no write waits longer. */
export const LONGEST_LAG_MS = 1_000
export const DEFAULT_LAG_MS = 100

/** A point in the log. The epoch names one life of the log, and is never reused. */
export interface Position {
  readonly epoch: string
  readonly snapshot: string
  /** The number of transactions that had finished. It orders the positions of one epoch, across processes. */
  readonly finished: number
}

/** One written row, or with no keys any number of them. With no family, a change of schema. */
export type Change = readonly [family: string | null, keys: readonly string[] | null, columns: number]

/** A place in the write-ahead log. `lineage` is equal for a primary and the replicas that follow it. */
export interface WalPosition {
  readonly lineage: string
  readonly position: bigint
}

export interface Check {
  /** Differs between a database and its copies, and after a restart or failover. */
  readonly identity: string
  /** Undefined while the triggers are dormant. */
  readonly position: Position | undefined
  /** What has become visible since the position that was asked about. Null if the log cannot tell. */
  readonly changes: readonly Change[] | null
  readonly epochAgeMs: number
  /** On the server's clock, from before the snapshot. */
  readonly time: number
  /** The number of finished transactions when a table or view last had DDL, or later. */
  readonly alteredAt: number
  /** From after the snapshot. Only if the user has named this database as the primary of replicas. */
  readonly wal?: WalPosition | undefined
  /** The live registrations, the caller's among them. */
  readonly processes: readonly Registered[]
}

export interface Registered {
  readonly id: string
  /** How long it may serve hits after a check. */
  readonly lagMs: number
  /** The processes that it will tell of its writes. */
  readonly tells: readonly string[]
}

/** The database has no log to follow, so no process caches anything of it. */
export class NoLog extends Error {
  readonly kind: 'replica' | 'not installed' | 'outdated'

  constructor(kind: NoLog['kind']) {
    super(kind)
    this.kind = kind
  }
}

/** All objects of one kind and name in some schemas. `database` and `routines` stand for what has no name. */
export type Watched = readonly [
  kind: keyof FactsByKind | 'database' | 'routines',
  name: string,
  path: readonly string[],
]

export interface Question extends Resolver {
  readonly kind: keyof FactsByKind
  readonly name: string
}

export interface Survey {
  readonly finished: number
  /** Changes with all DDL that `alteredAt` does not show. */
  readonly digest: string
  /** A text for each watched name, which changes with what it stands for. Null if the digest is the one that was given. */
  readonly versions: readonly string[] | null
}

/** The nearest values of a timestamp column below and above a time, in milliseconds. Null if too many rows were in the way. */
export type Span = readonly [below: number, above: number] | null

export interface Probe {
  readonly steps: readonly Step[]
  readonly timeSteps: readonly TimeStep[]
}

/** Every call may reject, with `NoLog` too, or hang. */
export interface Server {
  /** `alteredAt` must cover the tables that existed when `knownAt` transactions had finished. */
  check(since: Position | undefined, knownAt: number): Promise<Check>
  /** Registers, unless a call with a later serial number has, and keeps the log awake and trimmed. Gives the identity. */
  renew(registered: Registered, serial: number): Promise<string>
  leave(id: string): Promise<void>
  /** Logs a change of schema. */
  announce(): Promise<void>
  survey(names: readonly Watched[], digest: string | undefined): Promise<Survey>
  /** The facts and the survey are of one instant. */
  facts(questions: readonly Question[], names: readonly Watched[]): Promise<{ facts: unknown[]; survey: Survey }>
  probe(probes: readonly Probe[]): Promise<{ found: Found; spans: readonly Span[] }[]>
  /**
   * Brings the triggers of these tables up to date, if it may, and removes what no table uses. Gives the number that it
   * has changed, or nothing if a lock was in its way.
   */
  mend(tables: readonly Pick<RelationFacts, 'schema' | 'name'>[]): Promise<number | undefined>
  /** The next call opens a new connection. */
  hangUp(): Promise<void>
}
