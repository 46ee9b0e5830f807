/** The members of pg's classes that its typings leave out. pg-cursor and pg-copy-streams rely on the same ones. */
import type pg from 'pg'

export type Callback = (error: Error | null | undefined, result?: pg.QueryResult) => void

/** The members of a field's description, in the order that its constructor takes them. */
export type Field = [name: string, ...rest: (number | string)[]]
export type FieldClass = new (...field: Field) => object

export interface Submittable {
  text?: string | undefined
  /** pg-query-stream's. */
  cursor?: { text?: string }
  query_timeout?: number
  submit(connection: pg.Connection): Error | null | undefined
  handleError(error: Error, connection: pg.Connection): void
  handleReadyForQuery(connection?: pg.Connection): void
}

export interface Query extends Submittable {
  values: unknown
  name: string | undefined
  rows: number | undefined
  binary: boolean | undefined
  types: unknown
  callback: Callback | undefined
  _result: pg.QueryResult & { _types: unknown }
  handleRowDescription(message: { fields: object[] }): void
  handleDataRow(message: { fields: readonly (string | null)[] }): void
  handleCommandComplete(message: { text: string }): void
}

export interface ClientInternals {
  readonly connection: pg.Connection & { parsedStatements: Record<string, string | undefined> }
  readonly connectionParameters: { query_timeout?: number | false }
  readonly readyForQuery: boolean | undefined
  readonly processID: number | null
  readonly binary: boolean
  readonly pipeline: boolean | undefined
  readonly replication: unknown
  readonly _types: unknown
  readonly _txStatus: string | null | undefined
  readonly _queryable: boolean
  readonly _ending: boolean
}
