/** What a walk over one SELECT collects. */
import type { ColumnFacts, FactsByKind, LookUp, RelationFacts, Resolver } from './facts.ts'
import type { KeyType } from './keys.ts'

/** One mention of a table. A table that is joined to itself has two. */
export interface Occurrence {
  readonly table: RelationFacts
  /** The names of the columns whose values can affect the result. */
  readonly readColumns: Set<string>
}

export interface TableColumn {
  readonly occurrence: Occurrence
  readonly facts: ColumnFacts
}

/** A literal, or a parameter by its number. With `isArray` it stands for its elements. */
export type Constant = ({ readonly text: string } | { readonly parameter: number }) & { readonly isArray: boolean }

/** Rows of the target's table cannot affect the result unless the target column holds one of the source's values. */
export interface Bound {
  readonly target: TableColumn
  readonly source: TableColumn | readonly Constant[]
}

/** A timestamp column that is compared with a parameter or, without one, with the present time less `offsetMs`. */
export interface TimeComparison {
  readonly column: TableColumn
  readonly parameter: number | undefined
  readonly offsetMs: number
}

export interface Rules {
  /** Tables that are never cached, with or without their schema. */
  readonly exclude: ReadonlySet<string>
  /** Functions that the user declares to depend on their arguments alone. */
  readonly pureFunctions: ReadonlySet<string>
}

export interface Asker extends Resolver {
  /** Its time zone has no summer time, so that timestamps without a zone keep their order. */
  readonly isUtc: boolean
}

/** Where the walk is. */
export interface Place extends Asker {
  /** In a function's body `$1` is its own argument, and no parameter of the statement. */
  readonly isInFunction: boolean
  /** In a view, the policies of its owner may apply. */
  readonly isInView: boolean
}

export class Findings {
  readonly rules: Rules
  readonly occurrences: Occurrence[] = []
  readonly bounds: Bound[] = []
  readonly timeComparisons: TimeComparison[] = []
  readonly unwatched = new Set<string>()
  readonly operators = new Set<string>()
  /** The settings that it reads by name, of those that have a dot in theirs. */
  readonly settings = new Set<string>()
  place: Place
  /** The first reason why the result cannot be cached. The walk goes on, to learn whether the statement may write. */
  refusal: string | undefined
  mayWrite = false
  locks = false
  changesSession = false
  hasPolicies = false
  /** The roles that it reads a secured table as, and that are not exempt from policies, each with one such table. */
  readonly boundRoles = new Map<string, number>()
  callsExtension = false
  /** Counts the calls of window functions, so that a query can tell whether it has any. */
  windows = 0
  selects = 0
  /** The node of each use of a parameter, with the type of the key or the time that it is compared with there. */
  readonly parameterUses = new Map<object, { parameter: number; type?: KeyType | 'timestamp' | 'timestamptz' }>()
  readonly #lookUp: LookUp

  constructor(lookUp: LookUp, { role, path, isUtc }: Asker, rules: Rules) {
    this.#lookUp = lookUp
    this.place = { role, path, isUtc, isInFunction: false, isInView: false }
    this.rules = rules
  }

  lookUp<Kind extends keyof FactsByKind>(kind: Kind, name: readonly string[]): FactsByKind[Kind] | undefined {
    return this.#lookUp(kind, name, this.place)
  }

  at<T>(changes: Partial<Place>, walk: () => T): T {
    const { place } = this
    this.place = { ...place, ...changes }
    const result = walk()
    this.place = place
    return result
  }

  refuse(reason: string): void {
    this.refusal ??= reason
  }

  /** For code that we cannot see into. */
  distrust(reason: string): void {
    this.refuse(reason)
    this.mayWrite = true
  }
}
