import { badOption, checkName, checkNames } from './checks.ts'
import { UnstaleError } from './errors.ts'
import { isPlainObject } from './kinds.ts'
import { quoteName } from './postgres.ts'

/** An id, with a column's name in place of each part. */
export type Columns = string | readonly Columns[] | { readonly [part: string]: Columns }

/** No row can name an id that has optional parts or a varying length; such a collection needs a tag. */
export type IdColumns<I> = unknown extends I
  ? Columns
  : [I] extends [string | number | bigint | boolean | Date | null]
    ? string
    : I extends { readonly length: infer Length } & readonly unknown[]
      ? number extends Length
        ? never
        : PartColumns<I>
      : I extends object
        ? PartColumns<I>
        : never

type PartColumns<I> = { readonly [Part in keyof I]-?: undefined extends I[Part] ? never : IdColumns<I[Part]> }

/**
 * With neither `id` nor `tag`, any change to the table clears the collection. A rule covers the table's partitions and
 * children, and protects only the collection that declares it, so each collection that shares a tag needs it.
 *
 * A feed invalidates each usual spelling of a value, after passing it through the collection's `key`. A date or time
 * has 50 to 100. A date before 1980, an id of two dates, and a tag or scope from a column such as `citext` clear the
 * collection.
 */
export type Dependency<I> = {
  /** `'users'`, `'billing.invoices'` or `'"Order Lines"'`. */
  readonly table: string
  /** In a scoped collection, the column that holds the scope. Without it, a change clears the collection. */
  readonly scope?: string | undefined
  /**
   * Every column that the loader reads or filters on, such as `['name', 'role']`. An update that changes none of them,
   * nor the rule's other columns, invalidates nothing. Default: all.
   */
  readonly columns?: readonly string[] | undefined
} & (
  | { readonly id?: IdColumns<I> | undefined; readonly tag?: undefined }
  /** A tag with columns in braces, such as `'org:{id}'`. */
  | { readonly tag: string; readonly id?: undefined }
)

export interface Rule {
  /** Equal for equal rules, in every process. */
  readonly name: string
  readonly table: TableName
  readonly id: Columns | undefined
  /** Text and column names by turns, starting and ending with text. */
  readonly tag: readonly string[] | undefined
  readonly scope: string | undefined
  /** Sorted. Undefined if every column matters. */
  readonly columns: readonly string[] | undefined
}

/** The table comes last, after its schema or database if those were given. */
export type TableName = readonly { readonly text: string; readonly isQuoted: boolean }[]

const MAX_RULES = 1_000
const MAX_COLUMNS = 4_096
const MAX_ID_DEPTH = 8
const MAX_TEXT_LENGTH = 1_000
const NAME_PART = /\s*(?:"((?:[^"]|"")+)"|`([^`]+)`|\[([^\]]+)\]|([^."`[\]\s](?:[^."`[\]]*[^."`[\]\s])?))\s*(\.|$)/gy

export function parseDependencies(value: unknown, owner: string): Rule[] {
  if (!Array.isArray(value) || value.length > MAX_RULES) {
    throw badOption(`dependsOn of ${owner}`, `an array of up to ${MAX_RULES} rules such as { table, id }`, value)
  }
  return Array.from(value, (rule, index) => parseRule(rule, `dependsOn[${index}] of ${owner}`))
}

export function parseTableName(value: unknown, what: string): TableName {
  const isText = typeof value === 'string' && value.length <= MAX_TEXT_LENGTH && !value.includes('\0')
  const parts = isText ? [...value.matchAll(NAME_PART)] : []
  if (parts.length > 3 || parts.at(-1)?.[5] !== '') {
    throw badOption(what, `a table's name, such as 'users', 'billing.invoices' or '"Order Lines"'`, value)
  }
  return parts.map(([, quoted, ticked, bracketed, bare]) => ({
    text: bare ?? ticked ?? bracketed ?? quoted.replaceAll('""', '"'),
    isQuoted: bare === undefined,
  }))
}

export function tableText(table: TableName): string {
  return table.map(({ text, isQuoted }) => (isQuoted ? quoteName(text) : text)).join('.')
}

function parseRule(given: Dependency<unknown>, what: string): Rule {
  checkNames(given, ['table', 'id', 'tag', 'scope', 'columns'], what)
  if (given.id !== undefined && given.tag !== undefined) {
    throw new UnstaleError('BAD_OPTION', `${what} has both id and tag.`, 'Write one rule for each.')
  }
  const table = parseTableName(given.table, `table in ${what}`)
  const id = given.id === undefined ? undefined : parseColumns(given.id, `id in ${what}`, 0)
  const tag = given.tag === undefined ? undefined : parseTag(given.tag, `tag in ${what}`)
  const scope = given.scope === undefined ? undefined : parseColumn(given.scope, `scope in ${what}`)
  const columns = given.columns === undefined ? undefined : parseColumnList(given.columns, `columns in ${what}`)
  const name = JSON.stringify({ table: tableText(table), id, tag: given.tag, scope, columns })
  return { name, table, id, tag, scope, columns }
}

function parseColumnList(value: unknown, what: string): string[] {
  if (!Array.isArray(value) || value.length > MAX_COLUMNS) {
    throw badOption(what, `an array of up to ${MAX_COLUMNS} column names, such as ['name', 'role']`, value)
  }
  return [...new Set(Array.from(value, (column) => parseColumn(column, `An item of ${what}`)))].sort()
}

function parseColumn(value: unknown, what: string): string {
  return checkName(typeof value === 'string' ? value.trim().replace(/^(["`])(.+)\1$/, '$2') : value, what)
}

function parseColumns(value: unknown, what: string, depth: number): Columns {
  if (typeof value === 'string') return parseColumn(value, what)
  const isComposite = typeof value === 'object' && value !== null && (Array.isArray(value) || isPlainObject(value))
  if (!isComposite || depth >= MAX_ID_DEPTH || Object.keys(value).length === 0) {
    throw badOption(what, "a column's name, or an array or object of them that mirrors the id", value)
  }
  if (Array.isArray(value)) return Array.from(value, (part) => parseColumns(part, what, depth + 1))
  const parts = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))
  return Object.fromEntries(parts.map(([name, part]) => [name, parseColumns(part, what, depth + 1)]))
}

function parseTag(value: unknown, what: string): string[] {
  const pieces = checkName(value, what).split(/\{([^{}]+)\}/)
  if (pieces.some((piece) => /[{}]/.test(piece))) {
    throw new UnstaleError('BAD_OPTION', `${what} has a stray brace.`, "Put each column in braces, as in 'org:{id}'.")
  }
  return pieces.map((piece, index) => (index % 2 ? parseColumn(piece, what) : piece))
}
