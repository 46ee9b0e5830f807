/** Results are kept as the server sent them, so that each caller's own `types` and `rowMode` apply. */
import type { Field, FieldClass, Query } from './internals.ts'
import type { Row } from './wire.ts'

const MAX_RESULT_CHARACTERS = 1_000_000
/** What a value costs beside its characters. */
const VALUE_OVERHEAD = 4

/** Part of each key. It must change with `StoredResult`. */
export const RESULT_FORMAT = '1'

export interface StoredResult {
  readonly fields: readonly Field[]
  readonly rows: readonly Row[]
  readonly tags: readonly string[]
}

/** Returns a function that gives what the query has received, or nothing if that was too much. */
export function record(query: Query): () => Omit<StoredResult, 'tags'> | undefined {
  const { handleRowDescription, handleDataRow } = query
  let fields: Field[] = []
  let rows: Row[] | undefined = []
  let size = 0
  query.handleRowDescription = (message) => {
    fields = message.fields.map((field) => Object.values(field) as Field)
    handleRowDescription.call(query, message)
  }
  query.handleDataRow = (message) => {
    size += VALUE_OVERHEAD
    for (const value of message.fields) size += VALUE_OVERHEAD + (value?.length ?? 0)
    if (size > MAX_RESULT_CHARACTERS) rows = undefined
    rows?.push(message.fields)
    handleDataRow.call(query, message)
  }
  return () => rows && { fields, rows }
}

/** Feeds a stored result to the query, as its connection would. */
export function replay(query: Query, { fields, rows }: StoredResult, types: unknown, FieldDef: FieldClass): void {
  query._result._types ??= types
  query.handleRowDescription({ fields: fields.map((field) => new FieldDef(...field)) })
  for (const row of rows) query.handleDataRow({ fields: row })
  query.handleCommandComplete({ text: `SELECT ${rows.length}` })
  query.handleReadyForQuery()
}

export const rowsOf = ({ fields, rows }: StoredResult): object[] =>
  rows.map((row) => Object.fromEntries(fields.map(([name], index) => [name, row[index]])))
