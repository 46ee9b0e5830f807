/** What the analysis needs to know from the catalog. */
import type { KeyType } from './keys.ts'
import { folded } from './tree.ts'

/** All that decides what a name stands for. */
export interface Resolver {
  readonly role: string
  /** The schemas of the search path, in its order. */
  readonly path: readonly string[]
}

export interface ColumnFacts {
  readonly name: string
  readonly keyType: KeyType | null
  readonly isTemporal: boolean
  /** For a timestamp, whether it has a time zone. */
  readonly hasZone: boolean | null
  /** Its type's text or casts can change without a write. */
  readonly isUnsafe: boolean
  /** Lower for a column whose values are likely to have fewer rows each. */
  readonly rank: number
}

/** What a table's trigger reports. */
export interface Reported {
  readonly family: string
  /** The columns whose values it reports. */
  readonly keys: readonly string[]
  /** The columns of which it reports whether an update has changed them, in the order of their bits. */
  readonly columns: readonly string[]
}

export interface RelationFacts {
  readonly id: number
  readonly schema: string
  readonly name: string
  readonly columns: readonly ColumnFacts[]
  /** The query of a view. */
  readonly definition: string | null
  /** Why it can never be cached, such as "is a materialized view". */
  readonly obstacle: string | null
  /** Null unless the table and all its partitions and children have intact triggers. */
  readonly triggers: Reported | null
  /** Under row-level security, whether the role is subject to it. */
  readonly bindsRole: boolean | null
  /** The conditions of its policies for reading. Null if it has no row-level security. */
  readonly policies: readonly { readonly condition: string; readonly appliesToRole: boolean }[] | null
  /** The cache's own connection can read all its rows. */
  readonly isReadable: boolean
  /** The leading columns of each index that has every row. */
  readonly indexes: readonly (readonly string[])[]
  /** The columns that choose a partition. A look-up without them would visit every partition. */
  readonly partitionKey: readonly string[]
  /** Operators that an extension's index of it may answer, whose rows then depend on how the query is planned. */
  readonly searchOperators: readonly string[]
}

/** One of the functions that a name may stand for. */
export interface Overload {
  readonly minArguments: number
  /** Null for no limit. */
  readonly maxArguments: number | null
  /** It is built in, or an extension's immutable function. */
  readonly isKnown: boolean
  readonly isBuiltIn: boolean
  readonly isImmutable: boolean
  /** Only for a function in the language SQL. */
  readonly body: string | null
  /** The expressions that stand in for missing arguments. */
  readonly defaults: string | null
  /** Its owner, if it runs as that role. */
  readonly definer: string | null
  readonly searchPath: string | null
}

export interface TypeFacts {
  readonly keyType: KeyType | null
  readonly isTemporal: boolean
  readonly isUnsafe: boolean
}

export interface FactsByKind {
  relation: RelationFacts | null
  function: readonly Overload[]
  operator: { readonly isUnsafe: boolean; readonly isBuiltIn: boolean }
  type: TypeFacts | null
}

/** Undefined while the answer has not been fetched. The analysis is then run again once it has. */
export type LookUp = <Kind extends keyof FactsByKind>(
  kind: Kind,
  name: readonly string[],
  resolver: Resolver,
) => FactsByKind[Kind] | undefined

/** The schemas that a value of `search_path` names. The system's own comes first unless it is given a place. */
export function pathOf(searchPath: string, role: string): string[] {
  const names = Array.from(searchPath.matchAll(/"((?:[^"]|"")*)"|[^\s,"]+/g), ([bare, quoted]) =>
    quoted === undefined ? folded(bare) : quoted.replaceAll('""', '"'),
  ).map((name) => (name === '$user' ? role : name))
  return names.includes('pg_catalog') ? names : ['pg_catalog', ...names]
}
