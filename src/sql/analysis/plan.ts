/** The verdict on one SELECT: why it passes through, or which rows of which tables its result depends on. */
import type { LookUp, RelationFacts } from './facts.ts'
import {
  type Asker,
  type Bound,
  type Constant,
  Findings,
  type Occurrence,
  type Rules,
  type TableColumn,
} from './findings.ts'
import type { KeyType } from './keys.ts'
import { SelectWalk } from './select.ts'
import { ANY_COLUMN, COLUMN_BITS, ROWS_EXIST } from './tags.ts'
import type { Node } from './tree.ts'

/** The values that a bounded column can have. */
export type Keys =
  | { readonly constants: readonly Constant[] }
  /** They are in the data: the values of `column` in the rows that another read covers. */
  | { readonly from: NarrowRead; readonly column: string }

export interface Condition {
  readonly column: string
  readonly keyType: KeyType
  readonly keys: Keys
}

export interface TableRead {
  readonly table: RelationFacts
  readonly column?: string
  /** Conditions that an index answers, and that every row which matters meets. Absent if there is no such index. */
  readonly indexed?: readonly Condition[] | undefined
  /** Columns that would narrow a read of the whole table if the triggers reported them. */
  readonly candidates?: readonly string[]
}

export interface NarrowRead extends TableRead, Condition {
  readonly column: string
}

/** A timestamp column that is compared with a parameter or, without one, with the present time less `offsetMs`. */
export interface TimeLine {
  readonly read: TableRead
  readonly column: string
  readonly hasZone: boolean
  readonly parameter: number | undefined
  readonly offsetMs: number
}

export interface Plan {
  readonly refusal: string | undefined
  readonly mayWrite: boolean
  readonly locks: boolean
  readonly changesSession: boolean
  /** Tables that lack only their triggers. */
  readonly unwatched: readonly string[]
  /** A read comes after the one that its keys are from. */
  readonly reads: readonly TableRead[]
  /** For each family, the bits of the columns that it reads. */
  readonly columns: ReadonlyMap<string, number>
  /** The same for only the columns that lead from its rows to those of other tables. */
  readonly joinColumns: ReadonlyMap<string, number>
  readonly timeLines: readonly TimeLine[]
  /** The settings with a dot in their names that belong in its key: these, or all that the session has. */
  readonly settings: readonly string[] | 'all'
  /** Which rows it shows depends on who asks. */
  readonly isPersonal: boolean
  /** It holds only while these roles are subject to policies. Each comes with the id of a table that shows it. */
  readonly boundRoles: ReadonlyMap<string, number>
}

/** The refusal of a statement whose result never changes. */
export const READS_NO_TABLE = 'it reads no table'

export function planOf(query: Node, lookUp: LookUp, asker: Asker, rules: Rules): Plan {
  const findings = new Findings(lookUp, asker, rules)
  try {
    new SelectWalk(findings).select(query, undefined)
  } catch {
    // The server prints some views in a form that no parser reads, and a deep expression can exhaust the stack.
    findings.distrust('it, or a view or policy that it uses, could not be analysed')
  }
  const { occurrences, operators, settings } = findings
  if (occurrences.some(({ table }) => table.searchOperators.some((name) => operators.has(name)))) {
    findings.refuse("an extension's index may answer it, with rows that depend on settings")
  }
  if (findings.callsExtension && settings.size > 0) findings.refuse("it reads settings and calls an extension's code")
  if (occurrences.length === 0) findings.refuse(settings.size > 0 ? 'it reads only settings' : READS_NO_TABLE)
  const parameterTypes = typesOfParameters(findings)
  const reads = findings.refusal ? new Map<Occurrence, TableRead>() : narrow(findings, parameterTypes)
  const timeLines = findings.refusal ? [] : timeLinesOf(findings, reads, parameterTypes)
  const { refusal, mayWrite, locks, changesSession, unwatched } = findings
  return {
    refusal,
    mayWrite,
    locks,
    changesSession,
    unwatched: [...unwatched],
    reads: refusal ? [] : [...reads.values()],
    columns: refusal ? new Map() : columnBitsOf(occurrences),
    joinColumns: columnBitsOf(refusal ? [] : [...reads.values()].flatMap(sourceOf)),
    timeLines,
    settings: findings.callsExtension ? 'all' : [...settings],
    isPersonal: findings.hasPolicies || settings.size > 0,
    boundRoles: findings.boundRoles,
  }
}

type ParameterTypes = ReadonlyMap<number, string | undefined>

/** A parameter has one type, which another use may make one with a looser equality. */
function typesOfParameters({ parameterUses }: Findings): ParameterTypes {
  const types = new Map<number, string | undefined>()
  for (const { parameter, type } of parameterUses.values())
    types.set(parameter, types.has(parameter) && types.get(parameter) !== type ? undefined : type)
  return types
}

/**
 * Each bound holds whatever the tables contain, so bounds can be applied one after another: a table that has been
 * narrowed can narrow the next.
 */
function narrow({ occurrences, bounds }: Findings, parameterTypes: ParameterTypes): Map<Occurrence, TableRead> {
  const narrowed = new Map<Occurrence, NarrowRead>()

  function keysOf({ source }: Bound): Keys | undefined {
    if (!('occurrence' in source)) {
      const isTyped = source.every((constant) => 'text' in constant || parameterTypes.get(constant.parameter))
      return isTyped ? { constants: source } : undefined
    }
    const from = narrowed.get(source.occurrence)
    if (from?.column === source.facts.name) return from.keys
    return from?.indexed && from.table.isReadable ? { from, column: source.facts.name } : undefined
  }

  const conditionsOn = (occurrence: Occurrence): Condition[] =>
    bounds.flatMap((bound) => {
      const keys = bound.target.occurrence === occurrence && keysOf(bound)
      return keys ? { column: bound.target.facts.name, keyType: bound.target.facts.keyType as KeyType, keys } : []
    })

  for (;;) {
    const choices = bounds.flatMap((bound) => {
      const keys = !narrowed.has(bound.target.occurrence) && isReported(bound.target) && keysOf(bound)
      return keys ? { ...bound.target, keys, cost: bound.target.facts.rank + ('from' in keys ? 1.5 : 0) } : []
    })
    const [best] = choices.sort((one, other) => one.cost - other.cost)
    if (!best) break
    const { occurrence, facts, keys } = best
    const own = { column: facts.name, keyType: facts.keyType as KeyType, keys }
    const others = conditionsOn(occurrence).filter((condition) => 'constants' in condition.keys)
    narrowed.set(occurrence, { table: occurrence.table, ...own, indexed: indexedOf(occurrence.table, own, others) })
  }

  const wide = occurrences
    .filter((occurrence) => !narrowed.has(occurrence))
    .map((occurrence): [Occurrence, TableRead] => {
      const candidates = [...new Set(conditionsOn(occurrence).map(({ column }) => column))]
      return [occurrence, { table: occurrence.table, candidates }]
    })
  return new Map([...narrowed, ...wide])
}

/** Conditions on exactly the first columns of an index, so that a look-up reads no row that it does not return. */
function indexedOf(table: RelationFacts, own: Condition, others: readonly Condition[]): Condition[] | undefined {
  const prefixes = table.indexes.map((columns) => {
    const conditions = columns.map((name) => [own, ...others].find(({ column }) => column === name))
    return conditions.slice(0, [...conditions, undefined].indexOf(undefined)) as Condition[]
  })
  const usable = prefixes.filter(
    (prefix) => prefix.length > 0 && table.partitionKey.every((name) => prefix.some(({ column }) => column === name)),
  )
  const worth = (prefix: readonly Condition[]): number => prefix.length + (prefix.includes(own) ? 100 : 0)
  return usable.sort((one, other) => worth(other) - worth(one))[0]
}

function isReported({ occurrence, facts }: TableColumn): boolean {
  return occurrence.table.triggers?.keys.includes(facts.name) === true
}

/** The columns of another table that decide which keys a read has. */
function sourceOf({ keys }: TableRead & Partial<NarrowRead>): Occurrence[] {
  if (!keys || !('from' in keys)) return []
  const { table, column, indexed = [] } = keys.from
  return [{ table, readColumns: new Set([keys.column, column, ...indexed.map((condition) => condition.column)]) }]
}

function columnBitsOf(occurrences: readonly Occurrence[]): Map<string, number> {
  const bits = new Map<string, number>()
  for (const { table, readColumns } of occurrences) {
    const { family, columns } = table.triggers as NonNullable<RelationFacts['triggers']>
    let own = bits.get(family) ?? ROWS_EXIST
    for (const name of readColumns)
      own |= columns.includes(name) ? 1 << (columns.indexOf(name) % COLUMN_BITS) : ANY_COLUMN
    bits.set(family, own)
  }
  return bits
}

/** A parameter that is used in any other way, or whose rows cannot be looked at, stays part of the key. */
function timeLinesOf(findings: Findings, reads: ReadonlyMap<Occurrence, TableRead>, types: ParameterTypes): TimeLine[] {
  const lines = findings.timeComparisons.map(({ column: { occurrence, facts }, parameter, offsetMs }) => ({
    read: reads.get(occurrence) as TableRead,
    column: facts.name,
    hasZone: facts.hasZone as boolean,
    parameter,
    offsetMs,
  }))
  const unseen = new Set(lines.filter(({ read }) => !read.table.isReadable).map(({ parameter }) => parameter))
  if (unseen.has(undefined)) findings.refuse('it compares the time with rows that the cache may not read')
  return lines.filter(({ parameter }) => !unseen.has(parameter) && (!parameter || types.get(parameter)))
}
