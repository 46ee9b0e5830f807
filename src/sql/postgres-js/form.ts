/** How one pool writes a read's parameters and parses its rows, as learned from an answer that it has parsed itself. */
import type { Parameter } from '../analysis/keys.ts'
import type { Result } from '../core/host.ts'
import type { Statement } from '../core/statements.ts'
import { descriptionOf, type Exchange } from './exchange.ts'
import { type Built, type Column, type Options, optimizable, type Query, type Rows } from './internals.ts'
import { integerAt, restored } from './messages.ts'

/** Where the first value's length is in a row's message. */
const VALUES = 7
const BEYOND_ASCII = /[\x80-\xff]/

const copyOf = (columns: readonly Column[]): Column[] => columns.map((column) => ({ ...column }))

export class Form {
  /** That of the exchanges whose results it can read. */
  readonly format: string
  readonly #statement: Statement
  readonly #mode: Query['options']
  readonly #oids: readonly number[]
  readonly #description: string
  readonly #options: Options
  readonly #ofColumn: unknown
  /** Each of its columns' types once, with the parser that it had. */
  readonly #parsers: readonly (readonly [number, unknown])[]
  readonly #Rows: new () => Rows
  readonly #name: string
  readonly #types: readonly number[]
  readonly #columns: Column[]
  readonly #areBinary: readonly boolean[]

  constructor(options: Options, query: Query, { oids }: Built, exchange: Exchange, rows: Rows) {
    const { format, request, result } = exchange
    const { statement, columns } = rows
    this.format = format
    this.#statement = exchange.statement as Statement
    this.#mode = { ...query.options }
    this.#oids = oids
    this.#description = descriptionOf(result as Result)
    this.#options = options
    this.#Rows = optimizable(rows.constructor)
    this.#name = statement.name
    this.#types = [...statement.types]
    this.#columns = copyOf(columns)
    this.#areBinary = request.binding.columnFormats.split(',').map((code) => code === '1')
    this.#ofColumn = options.transform.column.from
    this.#parsers = [...new Map(columns.map(({ type }) => [type, options.parsers[type]]))]
  }

  /**
   * An application may replace a parser or a transform at any time, as Drizzle does when it is given the pool. In
   * postgres.js, a prepared statement keeps those that it had.
   */
  isCurrent(): boolean {
    if (this.#name) return true
    const { parsers, transform } = this.#options
    return transform.column.from === this.#ofColumn && this.#parsers.every(([type, parser]) => parsers[type] === parser)
  }

  isFor(statement: Statement, query: Query, { oids }: Built): boolean {
    const { simple, prepare } = query.options
    if (statement !== this.#statement || simple !== this.#mode.simple || prepare !== this.#mode.prepare) return false
    return oids.length === this.#oids.length && oids.every((oid, index) => oid === this.#oids[index])
  }

  /** Undefined if one of them is not sent as a text. */
  parametersOf({ values }: Built): Parameter[] | undefined {
    const parameters: Parameter[] = []
    for (let index = 0; index < values.length; index++) {
      const value = values[index]
      const serialize = this.#options.serializers[this.#oids[index] || this.#types[index]]
      // biome-ignore lint/style/useTemplate: as in postgres.js, valueOf comes before toString.
      const text = value === null ? null : serialize ? serialize(value) : '' + value
      if (text !== null && typeof text !== 'string') return undefined
      parameters.push(text)
    }
    return parameters
  }

  describes(result: Result): boolean {
    return descriptionOf(result) === this.#description
  }

  /** Undefined if the result has other columns than it has learned. */
  rowsOf({ isRaw }: Query, text: string, result: Result, state: object): Rows | undefined {
    if (!this.describes(result)) return undefined
    const [ofValue, ofRow] = [this.#options.transform.value.from, this.#options.transform.row.from]
    // As in postgres.js, the results of a prepared statement share its columns.
    const columns = this.#name ? this.#columns : copyOf(this.#columns)
    const rows = new this.#Rows()
    for (const message of result.values as string[]) {
      const row = (isRaw ? [] : {}) as Record<string | number, unknown>
      for (let index = 0, at = VALUES; index < columns.length; index++) {
        const column = columns[index]
        const length = integerAt(message, at)
        at += 4 + Math.max(length, 0)
        const value = length < 0 ? null : parse(column, message.slice(at - length, at), this.#areBinary[index])
        row[isRaw ? index : column.name] = ofValue ? ofValue(value, column) : value
      }
      rows[rows.length] = ofRow ? ofRow(row) : row
    }
    rows.command = 'SELECT'
    rows.count = result.rowCount
    rows.state = state
    rows.columns = columns
    rows.statement = { name: this.#name, string: text, types: [...this.#types], columns }
    return rows
  }
}

function parse({ parser, decode }: Column, bytes: string, isBinary: boolean): unknown {
  if (isBinary) return decode?.(restored(bytes), 0, bytes.length)
  const text = BEYOND_ASCII.test(bytes) ? restored(bytes).toString() : bytes
  return parser ? parser(parser.array ? text.slice(1) : text) : text
}
