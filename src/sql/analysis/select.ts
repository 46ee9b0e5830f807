/** Walks a SELECT with its subqueries and views, and notes each table that it reads and what bounds that table. */
import { addBound, addJoinBound, equalitiesOf, haveOneKeyType } from './bounds.ts'
import { ExpressionCheck } from './expressions.ts'
import type { RelationFacts } from './facts.ts'
import type { Findings } from './findings.ts'
import {
  bothItems,
  type Column,
  findColumn,
  findItem,
  type Items,
  markRead,
  NO_ITEMS,
  onlyNamed,
  owns,
  renamed,
  type Scope,
  UNKNOWN_COLUMNS,
  within,
} from './scope.ts'
import { parse } from './statement.ts'
import { conjunctsOf, type Node, namesOf, typeOf } from './tree.ts'

/** Views and WITH queries are expanded at each mention, so a short text can stand for very many. */
const MAX_SELECTS = 500

const EXPRESSION_CLAUSES = `targetList whereClause groupClause havingClause windowClause valuesLists distinctClause
  sortClause limitCount limitOffset`.split(/\s+/)

/** An outer join, which acts as an inner one if a later condition drops the rows that it pads with nulls. */
interface OuterJoin {
  readonly padded: Items
  boundPreservedSide(): void
}

export class SelectWalk {
  readonly #findings: Findings
  readonly #expressions: ExpressionCheck
  readonly #subqueryColumns = new Map<Node, readonly Column[]>()
  /** The tables whose policies are being walked. */
  readonly #secured = new Set<string>()

  constructor(findings: Findings) {
    this.#findings = findings
    this.#expressions = new ExpressionCheck(findings, (query, scope, link) => {
      const columns = this.select(query, scope)
      if (link) this.#subqueryColumns.set(link, columns)
    })
  }

  /** Returns the query's output columns. */
  select(query: Node | undefined, outer: Scope | undefined): readonly Column[] {
    const findings = this.#findings
    if (!query || ++findings.selects > MAX_SELECTS) {
      findings.distrust(`it has more than ${MAX_SELECTS} subqueries`)
      return UNKNOWN_COLUMNS
    }
    if (query.lockingClause) {
      findings.refuse('it locks rows')
      findings.locks = true
    }
    const unused = new Set<() => unknown>()
    const base = query.withClause ? this.#with(query.withClause, outer, unused) : outer
    const [first] = [query.larg, query.rarg].map((branch) => branch && this.select(branch, base))
    const joins: OuterJoin[] = []
    let items = NO_ITEMS
    for (const item of query.fromClause ?? []) items = bothItems(items, this.#from(item, base, items, joins))
    const scope = within(base, items)

    const windowsBefore = findings.windows
    for (const clause of EXPRESSION_CLAUSES) this.#expressions.check(query[clause], scope)
    this.#filter(query.whereClause, scope, items, joins)
    // The server does not run these, but they can fail, and give a parameter its type.
    for (const expand of unused) expand()
    if (first) return first.map(({ name }: Column) => ({ name }))
    if (query.valuesLists) return UNKNOWN_COLUMNS

    const hasDistinctOn = query.distinctClause?.some((key: Node) => typeOf(key) !== '')
    const rowsInteract = query.limitCount || query.limitOffset || hasDistinctOn || findings.windows > windowsBefore
    const groupKeys = query.groupClause?.some((key: Node) => key.GroupingSet)
      ? []
      : query.groupClause?.map((key: Node) => findColumn(scope, key))
    return (query.targetList ?? []).flatMap(({ ResTarget: target }: Node) =>
      outputsOf(target, scope).map(([name, column]) => ({
        name,
        origin: column?.origin,
        passesFilters:
          column?.passesFilters && !rowsInteract && owns(items, column) && (groupKeys?.includes(column) ?? true),
      })),
    )
  }

  #with({ ctes, recursive }: Node, outer: Scope | undefined, unused: Set<() => unknown>): Scope {
    const queries = new Map<string, () => readonly Column[]>()
    const all: Scope = { ...NO_ITEMS, outer, queries }
    for (const { CommonTableExpr: cte } of ctes) {
      if (cte.search_clause || cte.cycle_clause) this.#findings.refuse('it has a SEARCH or CYCLE clause')
      const scope = recursive ? all : { ...all, queries: new Map(queries) }
      let isExpanding = false
      const expand = (): readonly Column[] => {
        unused.delete(expand)
        if (isExpanding) return renamed(UNKNOWN_COLUMNS, cte.aliascolnames)
        isExpanding = true
        const columns = this.select(cte.ctequery.SelectStmt, scope)
        isExpanding = false
        return renamed(columns, cte.aliascolnames)
      }
      queries.set(cte.ctename, expand)
      unused.add(expand)
    }
    return all
  }

  /** `earlier` are the items that LATERAL makes visible. */
  #from(item: Node, outer: Scope | undefined, earlier: Items, joins: OuterJoin[]): Items {
    const type = typeOf(item)
    const node: Node = item[type]
    if (type === 'JoinExpr') return this.#join(node, outer, earlier, joins)
    if (type === 'RangeVar') return this.#relation(node, outer)
    if (type === 'RangeSubselect') {
      return aliased(this.select(node.subquery.SelectStmt, node.lateral ? within(outer, earlier) : outer), node.alias)
    }
    if (type === 'RangeFunction') this.#expressions.check([node.functions, node.coldeflist], within(outer, earlier))
    else this.#findings.distrust(`it has syntax that is not known to be safe (${type})`)
    return aliased(UNKNOWN_COLUMNS, node.alias)
  }

  #relation({ schemaname, relname, alias }: Node, outer: Scope | undefined): Items {
    for (let level = outer; level && !schemaname; level = level.outer) {
      const expand = level.queries?.get(relname)
      if (expand) return aliased(expand(), alias, relname)
    }
    const relation = this.#findings.lookUp('relation', schemaname ? [schemaname, relname] : [relname])
    if (relation === null) this.#findings.distrust(`${relname} does not exist`)
    return aliased(relation ? this.#columnsOf(relation) : UNKNOWN_COLUMNS, alias, relname, relation?.schema)
  }

  #columnsOf(table: RelationFacts): readonly Column[] {
    const findings = this.#findings
    const shown = `${table.schema}.${table.name}`
    const unsafe = table.columns.find(({ isUnsafe }) => isUnsafe)
    if (findings.rules.exclude.has(shown) || findings.rules.exclude.has(table.name)) {
      findings.refuse(`${shown} is excluded`)
    } else if (table.obstacle) findings.refuse(`${shown} ${table.obstacle}`)
    else if (unsafe) findings.refuse(`the type of ${shown}.${unsafe.name} can change its values without a write`)
    else if (!table.definition && !table.triggers) {
      findings.refuse(`${shown} has missing or altered triggers`)
      findings.unwatched.add(shown)
    }
    if (table.definition) {
      const query = parse(table.definition)[0].SelectStmt
      const columns = findings.at({ isInView: true }, () => this.select(query, undefined))
      const isAligned = columns.length === table.columns.length
      return table.columns.map(({ name }, index) => ({ ...(isAligned && columns[index]), name }))
    }
    const occurrence = { table, readColumns: new Set<string>() }
    findings.occurrences.push(occurrence)
    const columns = table.columns.map((facts) => ({
      name: facts.name,
      origin: { occurrence, facts },
      passesFilters: true,
    }))
    if (table.policies) this.#checkPolicies(table, columns)
    return columns
  }

  /** A policy only hides rows, and another may show them again, so it bounds nothing of its own table. */
  #checkPolicies(table: RelationFacts, columns: readonly Column[]): void {
    const findings = this.#findings
    const { role, isInView } = findings.place
    const visit = JSON.stringify([table.schema, table.name, role, isInView])
    findings.hasPolicies = true
    if (table.bindsRole) findings.boundRoles.set(role, table.id)
    if (this.#secured.has(visit)) {
      findings.distrust(`a policy of ${table.schema}.${table.name} reads that table`)
      return
    }
    this.#secured.add(visit)
    const scope = within(undefined, aliased(columns, undefined, table.name, table.schema))
    for (const { condition, appliesToRole } of table.policies ?? [])
      if (appliesToRole || isInView)
        this.#expressions.check(parse(`SELECT ${condition}`)[0].SelectStmt.targetList, scope)
    this.#secured.delete(visit)
  }

  #join(join: Node, outer: Scope | undefined, earlier: Items, joins: OuterJoin[]): Items {
    const leftJoins: OuterJoin[] = []
    const rightJoins: OuterJoin[] = []
    const left = this.#from(join.larg, outer, earlier, leftJoins)
    const right = this.#from(join.rarg, outer, bothItems(earlier, left), rightJoins)
    joins.push(...leftJoins, ...rightJoins)
    const both = bothItems(left, right)
    const scope = within(outer, both)
    this.#expressions.check(join.quals, scope)
    const shared = join.isNatural
      ? left.columns.flatMap(({ name }) => (name && onlyNamed(right.columns, name) ? name : []))
      : namesOf(join.usingClause)
    const pairs = shared.map((name) => [onlyNamed(left.columns, name), onlyNamed(right.columns, name)])
    markRead(join.isNatural ? both.columns : both.columns.filter(({ name }) => shared.includes(name as string)))

    const bounded = new Set<Items>()
    const bound = (side: Items): void => {
      if (bounded.has(side)) return
      bounded.add(side)
      this.#filter(join.quals, scope, side, side === left ? leftJoins : rightJoins)
      for (const pair of pairs) addJoinBound(this.#findings, pair[side === left ? 0 : 1], pair[side === left ? 1 : 0])
    }
    const [preserved, padded] = join.jointype === 'JOIN_RIGHT' ? [right, left] : [left, right]
    const isFull = join.jointype === 'JOIN_FULL'
    if (!isFull) bound(padded)
    if (join.jointype === 'JOIN_INNER') bound(preserved)
    else if (!isFull) joins.push({ padded, boundPreservedSide: () => bound(preserved) })

    const merged = pairs.map((pair, index) =>
      !isFull && haveOneKeyType(pair[0], pair[1])
        ? { ...pair[preserved === left ? 0 : 1], name: shared[index] }
        : { name: shared[index] },
    )
    const isUnclear = join.isNatural && both.columns.some(({ name }) => name === undefined)
    const columns = isUnclear
      ? UNKNOWN_COLUMNS
      : [...merged, ...both.columns.filter(({ name }) => !shared.includes(name as string))]
    if (join.alias) return aliased(columns, join.alias)
    const usingAlias = join.join_using_alias ? [{ name: join.join_using_alias.aliasname, columns: merged }] : []
    return { named: [...both.named, ...usingAlias], columns }
  }

  #filter(condition: Node | undefined, scope: Scope, filtered: Items, joins: readonly OuterJoin[]): void {
    for (const conjunct of conjunctsOf(condition)) {
      for (const equality of equalitiesOf(conjunct, scope)) {
        addBound(this.#findings, equality, scope, filtered)
        for (const join of joins) if (owns(join.padded, equality.column)) join.boundPreservedSide()
      }
      const link = conjunct.SubLink
      if (link?.subLinkType !== 'ANY_SUBLINK' || (link.operName && namesOf(link.operName).join('.') !== '=')) continue
      const tested = findColumn(scope, link.testexpr)
      const [listed] = this.#subqueryColumns.get(link) ?? []
      if (tested && owns(filtered, tested)) addJoinBound(this.#findings, tested, listed)
      addJoinBound(this.#findings, listed, tested)
    }
  }
}

function aliased(source: readonly Column[], alias: Node | undefined, name?: string, schema?: string): Items {
  const columns = renamed(source, alias?.colnames)
  return { named: [alias ? { name: alias.aliasname, columns } : { name, schema, columns }], columns }
}

/** The name of each column that an item of the select list gives, and the input column that it repeats. */
function outputsOf({ name, val }: Node, scope: Scope): [string | undefined, Column | undefined][] {
  const fields = val.ColumnRef?.fields ?? val.A_Indirection?.indirection
  if (!fields?.at(-1).A_Star) {
    return [[name ?? namesOf(val.ColumnRef?.fields ?? val.FuncCall?.funcname).at(-1), findColumn(scope, val)]]
  }
  const qualifier = namesOf(fields).slice(0, -1)
  const expanded = val.ColumnRef && (qualifier.length > 0 ? findItem(scope, qualifier) : scope)
  return (expanded?.columns ?? UNKNOWN_COLUMNS).map((column: Column) => [column.name, column])
}
