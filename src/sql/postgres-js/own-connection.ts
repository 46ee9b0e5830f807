/** A connection of the cache's own, or of an install, made with postgres.js. */
import type { OwnConnection, Row } from '../postgres/server.ts'
import type { Options, Postgres } from './internals.ts'
import { Transport, throughTransport } from './transport.ts'

const DEADLINE_MS = 10_000

/** A short connection's transport is that of postgres.js. The cache's own has a deadline, and keeps no process alive. */
export async function openConnection(postgres: Postgres, given: Options, isShort = false): Promise<OwnConnection> {
  let transport: Transport | undefined
  let isLost = false
  const socket = (): Transport => {
    // postgres.js would connect again by itself, perhaps to another server.
    const isAgain = transport !== undefined
    transport = new Transport(given)
    transport.unref()
    if (isAgain) transport.destroy(new Error('The connection was closed'))
    return transport
  }
  const { application_name: name } = given.connection
  const sql = postgres({
    ...(isShort ? given : throughTransport(given, socket)),
    ...{ max: 1, min: 0, idle_timeout: null, max_lifetime: null, query_timeout: 0, queue_timeout: 0, scheduler: false },
    ...{ fetch_types: false, types: {}, transform: { column: {}, value: {}, row: {} }, debug: false },
    ...{ parameters: {}, shared: { retries: 0 }, onnotice() {}, onparameter: undefined },
    connection: { ...given.connection, application_name: name === 'postgres.js' ? 'unstale' : name },
    onclose() {
      isLost = true
    },
  })
  const connection: OwnConnection = {
    get isLost() {
      return isLost || transport?.readyState === 'closed'
    },
    async ask(text, parameters) {
      const rows: Row[] = []
      const giveUp = (): void => transport?.destroy(new Error(`The server did not answer in ${DEADLINE_MS} ms`))
      const deadline = setTimeout(giveUp, DEADLINE_MS).unref()
      const asked = sql.unsafe(text, parameters).raw()
      await asked
        .forEach((row) => void rows.push(row.map((value) => value?.toString() ?? null)))
        .finally(() => clearTimeout(deadline))
      return rows
    },
    close() {
      isLost = true
      // Its caller may be all that keeps the process alive.
      transport?.ref()
      return sql.end({ timeout: 1 }).then(() => transport?.destroy())
    },
  }
  await connection.ask('SELECT 1').catch((error) => connection.close().then(() => Promise.reject(error)))
  return connection
}
