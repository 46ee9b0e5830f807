/** Finds the equalities in a condition that confine a table to some of its rows. */
import type { Constant, Findings } from './findings.ts'
import type { KeyType } from './keys.ts'
import { type Column, findColumn, type Items, owns, type Scope } from './scope.ts'
import { type Node, namesOf } from './tree.ts'

/** `column` equals one of `values`, or an element of one. It is never true of a null. */
export interface Equality {
  readonly column: Column
  readonly values: readonly Node[]
  readonly isArray: boolean
}

export function equalitiesOf(conjunct: Node, scope: Scope): Equality[] {
  const { kind, name, lexpr, rexpr } = conjunct.A_Expr ?? {}
  if (namesOf(name).join('.') !== '=') return []
  const equality = (side: Node, values: Node[], isArray = false): Equality[] => {
    const column = columnOf(side, scope)
    return column ? [{ column, values, isArray }] : []
  }
  if (kind === 'AEXPR_OP') return [...equality(lexpr, [rexpr]), ...equality(rexpr, [lexpr])]
  if (kind === 'AEXPR_IN') return equality(lexpr, rexpr.List.items)
  if (kind !== 'AEXPR_OP_ANY') return []
  return rexpr.A_ArrayExpr ? equality(lexpr, rexpr.A_ArrayExpr.elements ?? []) : equality(lexpr, [rexpr], true)
}

/** PostgreSQL prints a view's comparisons of varchar columns with a cast to text. */
function columnOf(expression: Node | undefined, scope: Scope): Column | undefined {
  const cast = expression?.TypeCast
  if (!cast) return findColumn(scope, expression)
  const column = findColumn(scope, cast.arg)
  const isToText = namesOf(cast.typeName.names).join('.') === 'text' && !cast.typeName.arrayBounds
  return isToText && column?.origin?.facts.keyType === 'text' ? column : undefined
}

/** Records what an equality says about the `filtered` items: those whose rows are dropped where it is not true. */
export function addBound(findings: Findings, equality: Equality, scope: Scope, filtered: Items): void {
  const { column, values, isArray } = equality
  const keyType = column.origin?.facts.keyType
  if (!column.origin || !keyType) return
  const constants = values.map((value) => constantOf(findings, value, keyType, isArray))
  if (!owns(filtered, column)) return
  if (constants.every((constant) => constant !== undefined)) {
    if (column.passesFilters) findings.bounds.push({ target: column.origin, source: constants })
  } else if (values.length === 1 && !isArray) addJoinBound(findings, column, columnOf(values[0], scope))
}

export function addJoinBound(findings: Findings, target: Column | undefined, source: Column | undefined): void {
  if (target?.origin && target.passesFilters && source?.origin && haveOneKeyType(target, source)) {
    findings.bounds.push({ target: target.origin, source: source.origin })
  }
}

export function haveOneKeyType(one: Column | undefined, other: Column | undefined): boolean {
  const keyType = one?.origin?.facts.keyType
  return Boolean(keyType) && keyType === other?.origin?.facts.keyType
}

function constantOf(findings: Findings, node: Node, keyType: KeyType, isArray: boolean): Constant | undefined {
  const { TypeCast: cast, ParamRef: parameter, A_Const: literal } = node
  if (cast) {
    const { names, typmods, arrayBounds } = cast.typeName
    const castType = findings.lookUp('type', namesOf(names))?.keyType
    // Prisma casts an enum's label to text first.
    const keepsValue = castType === keyType || (castType === 'text' && keyType === 'enum')
    return keepsValue && !typmods && Boolean(arrayBounds) === isArray
      ? constantOf(findings, cast.arg, keyType, isArray)
      : undefined
  }
  if (parameter && !findings.place.isInFunction) {
    findings.parameterUses.set(parameter, { parameter: parameter.number, type: keyType })
    return { parameter: parameter.number, isArray }
  }
  if (literal?.sval) return { text: literal.sval.sval ?? '', isArray }
  if (keyType !== 'integer' || !(literal?.ival || literal?.fval)) return undefined
  return { text: literal.fval?.fval ?? `${literal.ival.ival ?? 0}`, isArray }
}
