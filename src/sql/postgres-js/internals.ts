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
}

export const isVersion4 = (options: Options): boolean => 'channel_binding' in options

export interface Query {
  handler: (query: Query) => void
  resolve(result: unknown): void
  reject(error: unknown): void
  raw(): { forEach(take: (row: (Buffer | null)[]) => void): Promise<unknown> }
  /** Set when it is given to a connection. */
  state: { readonly pid: number | null } | null
  /** Its text in 3.4, which is `text` in 4. */
  readonly string?: string
  readonly text?: string
  readonly parameters: readonly unknown[]
  readonly cursorFn?: unknown
  /** The queries of a batch, in 4. */
  readonly parts?: readonly Query[]
}

export interface Sql {
  (...args: unknown[]): unknown
  options: Options
  unsafe(text: string, parameters?: readonly unknown[]): Query
  end(options?: { timeout: number }): Promise<void>
}

export type Postgres = (urlOrOptions?: unknown, options?: unknown) => Sql

/** A caching `postgres` function has the plain one under this, so that none is wrapped twice by any copy of this library. */
export const PLAIN = Symbol.for('unstale.plain')

export const plainOf = (given: object): Postgres => Reflect.get(given, PLAIN) ?? given
