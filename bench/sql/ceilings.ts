/** Set-ups of postgres.js that each do less than a correct cache must, and so show how fast one could be. */
import postgres from 'postgres'
import { schemaOf } from '../../dist/sql/names.js'
import { PostgresServer } from '../../dist/sql/postgres/server.js'
import { optimizable } from '../../dist/sql/postgres-js/internals.js'
import { openConnection } from '../../dist/sql/postgres-js/own-connection.js'
import { Transport, throughTransport } from '../../dist/sql/postgres-js/transport.js'
import { READS, READS_CHANGED, WRITES } from './work.ts'

/** The plain driver, which V8 can optimize as it can under the cache. */
export function optimized(urlOrOptions) {
  const sql = postgres(urlOrOptions)
  const query = sql`SELECT 1`
  optimizable(query.constructor)
  query.then((rows) => optimizable(rows.constructor))
  return sql
}

/** On the cache's socket, which reads nothing of what passes. */
export function onBareSocket(url: string) {
  const { options } = postgres(url)
  return optimized(throughTransport(options, (_, host, port) => new Transport(options, host, port)))
}

/**
 * Keeps the parsed rows of the mix in maps, and is told which of them a write changes. All that it has of the query
 * cache is that a write waits for a check, or with `isExact` a hit.
 */
export function byHand(url: string, prefix: string, isExact: boolean) {
  const sql = optimized(url)
  const check = sharedChecks(sql.options, prefix)
  const kept = new Map(READS.map((read) => [read(0)[0], new Map()]))
  const changed = new Map(WRITES.map((write, index) => [write(0, 0)[0], READS_CHANGED[index]]))
  async function unsafe(text, values, options) {
    const results = kept.get(text)
    if (results?.has(values[0]) && isExact) await check()
    const known = results?.get(values[0])
    if (known) return known
    const rows = sql.unsafe(text, values, options).execute()
    if (results) return results.set(values[0], rows).get(values[0])
    await rows
    for (const [read, [key]] of changed.get(text).map((each) => each(values[0]))) kept.get(read).delete(key)
    if (!isExact) await check()
    return rows
  }
  return { unsafe }
}

/** Each call waits for a check that is sent after it, and one check runs at a time. */
function sharedChecks(options, prefix: string): () => Promise<void> {
  const server = new PostgresServer(performance, schemaOf(prefix), () => openConnection(postgres, options))
  let position: unknown
  let running: Promise<void> | undefined
  let next: Promise<void> | undefined
  async function run(): Promise<void> {
    await running
    await new Promise(setImmediate)
    running = next
    next = undefined
    position = (await server.check(position, 0)).position
  }
  return () => (next ??= run())
}
