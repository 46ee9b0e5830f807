/** What the driver uses of postgres.js. It is the same in 3.4 and 4, unless a comment says otherwise. */
import type { Socket } from 'node:net'
import type { ConnectionOptions } from 'node:tls'

/** As postgres.js has parsed them. Given these, it makes another pool without parsing again. */
export interface Options {
  readonly host: readonly string[]
  readonly port: readonly number[]
  readonly path: string | false
  readonly database: string
  readonly user: unknown
  readonly ssl: boolean | string | ConnectionOptions
  readonly sslnegotiation?: string | null
  readonly connection: Readonly<Record<string, unknown>>
  /** Only 4 names the host that it wants. */
  readonly socket: ((options: Options, host?: string | null, port?: number) => Socket | Promise<Socket>) | undefined
  /** In seconds, and only in 4. */
  readonly query_timeout?: number
  readonly max: unknown
  readonly debug: unknown
  readonly serializers: Readonly<Record<number, ((value: unknown) => unknown) | undefined>>
  readonly parsers: Readonly<Record<number, unknown>>
  readonly transform: {
    readonly column: { readonly from?: unknown }
    readonly value: { readonly from?: (value: unknown, column: Column) => unknown }
    readonly row: { readonly from?: (row: object) => unknown }
  }
}

export const isVersion4 = (options: Options): boolean => 'channel_binding' in options

export const timeoutOf = (options: Options): number | undefined => 1000 * (options.query_timeout ?? 0) || undefined

export interface Column {
  readonly name: string
  readonly type: number
  /** In 3.4, that of an array takes its text without the first brace. */
  readonly parser?: (((text: string) => unknown) & { readonly array?: boolean }) | null
  /** Only in 4. */
  readonly decode?: ((bytes: Buffer, start: number, end: number) => unknown) | null
}

export interface Rows extends Array<unknown> {
  count: number
  command: string
  state: object
  columns: Column[]
  statement: { name: string; string: string; types: number[]; columns: Column[] }
}

/** A query's text, with the values of its parameters and the types that they were given. */
export interface Built {
  readonly text: string
  readonly values: readonly unknown[]
  readonly oids: readonly number[]
}

export interface Query {
  handler: (query: Query) => void
  resolve(rows: Rows): void
  reject(error: unknown): void
  raw(): { forEach(take: (row: (Buffer | null)[]) => void): Promise<unknown> }
  /** Set when it is given to a connection. */
  state: { readonly pid: number; readonly secret: number } | null
  readonly tagged: boolean
  readonly strings: readonly string[]
  readonly args: readonly unknown[]
  readonly options: { readonly simple?: boolean; readonly prepare?: boolean }
  readonly isRaw?: true | 'values'
  readonly cancelled?: unknown
  readonly cursorFn?: unknown
  readonly forEachFn?: unknown
  readonly streaming?: boolean
  readonly onlyDescribe?: boolean
  /** Its text in 3.4, once it has a connection. */
  readonly string?: string
  /** The rest is only in 4. `parts` are the queries of a batch. */
  build?(): Built
  readonly parts?: readonly Query[]
  readonly ownParsers?: unknown
  readonly untransformed?: boolean
}

/** 3.4 builds a query only on its connection, but gives the same code to the helper for a list of values. */
export function build(query: Query, sql: Sql, options: Options): Built {
  if (query.build) return query.build()
  const built = { text: query.strings[0], values: [], oids: [] }
  const helper = sql([query.tagged ? [query] : query.args]) as { build(...args: unknown[]): string }
  const list = helper.build('values ', built.values, built.oids, options)
  if (query.tagged) built.text = list.slice(1, -1)
  return built
}

/** Calls `listener` once, just before the query is settled, with its rows unless it fails. */
export function beforeSettled(query: Query, listener: (rows?: Rows) => void): void {
  const { resolve, reject } = query
  function onRows(rows: Rows): void {
    settling(rows)
    query.resolve(rows)
  }
  function onError(error: unknown): void {
    settling()
    query.reject(error)
  }
  function settling(rows?: Rows): void {
    query.resolve = resolve
    query.reject = reject
    listener(rows)
  }
  // V8 puts a function literal that is assigned to a property in its old space, which would keep each query alive.
  query.resolve = onRows
  query.reject = onError
}

/**
 * The classes of queries and of results each have a computed static member, so V8 keeps them as dictionaries. It then
 * compiles the code that constructs them again and again, and discards it each time. Listing an heir's keys ends that.
 */
export function optimizable<Class>(given: unknown): Class {
  for (const _ in Object.create(given as object));
  return given as Class
}

export interface Sql {
  (...args: unknown[]): unknown
  options: Options
  unsafe(text: string, parameters?: readonly unknown[]): Query
  close(): Promise<void>
  end(options?: { timeout: number }): Promise<void>
}

export type Postgres = (urlOrOptions?: unknown, options?: unknown) => Sql

/** A caching `postgres` function has the plain one under this, so that none is wrapped twice by any copy of this library. */
export const PLAIN = Symbol.for('unstale.plain')

export const plainOf = (given: object): Postgres => Reflect.get(given, PLAIN) ?? given
