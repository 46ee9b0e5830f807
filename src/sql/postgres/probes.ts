/** The SQL that looks up what a result depends on. It reads only rows that an index leads to, and only so many. */
import { quoteName, quoteText } from '../../base/postgres.ts'
import { type Found, MAX_KEYS, type Step, type TimeStep } from '../analysis/dependencies.ts'
import type { Probe, Span } from '../core/server.ts'

/** A timestamp without an index is looked for in at most this many rows. */
const MAX_DATED_ROWS = 1_000

/** Its settings last for the transaction. Checks wait behind probes, so those give up soon. */
export const probingFunction = (schema: string): string => `
CREATE OR REPLACE FUNCTION ${schema}.begin_probes() RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
  SET LOCAL search_path = pg_catalog; SET LOCAL jit = off; SET LOCAL lock_timeout = 100; SET LOCAL statement_timeout = 250;
  SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL row_security = off;
END $body$;`

const conditionsOf = (where: Step['where']): string[] =>
  where.map(({ column, keyType, keys }) => {
    if (typeof keys === 'number') return `${quoteName(column)} = ANY (ARRAY(SELECT key FROM keys${keys}))`
    return `${quoteName(column)} IN (${(keyType === 'integer' ? keys : keys.map(quoteText)).join(', ') || 'NULL'})`
  })

function rowsOf({ table, column, where }: Step, limit: number): string {
  const conditions = conditionsOf(where)
  const filter = conditions.length > 0 ? ` WHERE ${conditions.join(' AND ')}` : ''
  return `SELECT ${quoteName(column)} FROM ${quoteName(table.schema, table.name)}${filter} LIMIT ${limit + 1}`
}

function spanOf(step: TimeStep): string {
  const { table, column, where, time, line } = step
  const isPruned = table.partitionKey.every((name) => where.some(({ column }) => column === name))
  if (time === undefined || !isPruned) return 'NULL'
  const zone = line.hasZone ? 'timestamptz' : 'timestamp'
  const at = `${quoteText(new Date(Math.floor(time)).toISOString())}::${zone}`
  const ms = (value: string): string => `extract(epoch FROM ${value}) * 1000`
  const pair = (below: string, above: string): string => `json_build_array(ceil(${ms(below)}), floor(${ms(above)}))`
  const leading = [...where.map(({ column }) => column), column]
  const isOrdered =
    where.every(({ keys }) => typeof keys !== 'number' && keys.length === 1) &&
    table.indexes.some((index) => leading.every((name, place) => index[place] === name))
  if (isOrdered) {
    const name = quoteName(column)
    const nearest = (aggregate: string, operator: string): string =>
      `(SELECT ${aggregate}(${name}) FROM ${quoteName(table.schema, table.name)}
        WHERE ${[...conditionsOf(where), `${name} ${operator} ${at}`].join(' AND ')})`
    return pair(nearest('max', '<='), nearest('min', '>='))
  }
  const isFew =
    where.length > 0
      ? 'true'
      : `(SELECT reltuples FROM pg_class WHERE oid = ${quoteText(quoteName(table.schema, table.name))}::regclass) <= ${MAX_DATED_ROWS}`
  return `CASE WHEN ${isFew} THEN (SELECT ${pair(`max(at) FILTER (WHERE at <= ${at})`, `min(at) FILTER (WHERE at >= ${at})`)}
    FROM (${rowsOf(step, MAX_DATED_ROWS)}) dated(at) HAVING count(*) <= ${MAX_DATED_ROWS}) END`
}

/** Its one value is for `readProbe`. */
export function probeQuery({ steps, timeSteps }: Probe): string {
  const tables = steps.map((step, index) => `keys${index}(key) AS MATERIALIZED (${rowsOf(step, MAX_KEYS)})`)
  const values = [...steps.map((_, index) => `ARRAY(SELECT key FROM keys${index})::text[]`), ...timeSteps.map(spanOf)]
  return `${tables.length > 0 ? `WITH ${tables.join(', ')} ` : ''}SELECT json_build_array(${values.join(', ')})`
}

export function readProbe({ steps }: Probe, answer: string): { found: Found; spans: Span[] } {
  const values = JSON.parse(answer)
  const spans = values
    .slice(steps.length)
    .map((span: unknown[] | null) => span && [Number(span[0] ?? -Infinity), Number(span[1] ?? Infinity)])
  return { found: values.slice(0, steps.length), spans }
}
