/** The drivers that the query cache serves, each behind the part of pg's interface that the tests use. */
import { EventEmitter } from 'node:events'
import pg from 'pg'
import postgres4 from 'postgres'
import postgres3 from 'postgres3'
import { cachedPg } from '../../../src/sql/index.ts'
import { cachedPostgres } from '../../../src/sql/postgres-js/index.ts'

export const POSTGRES_JS = { 'postgres.js 3': postgres3, 'postgres.js 4': postgres4 }

/** pg takes a string for JSON that has been serialized already. */
const json = {
  to: 114,
  from: [114, 3802],
  parse: JSON.parse,
  serialize: (value) => (typeof value === 'string' ? value : JSON.stringify(value)),
}

/** The statements are unnamed, as Drizzle's and Kysely's are. */
function likePg(postgres) {
  class Pool extends EventEmitter {
    ending = false

    constructor(config, max = config.max ?? 10) {
      super()
      const connection = config.options ? { options: config.options } : {}
      const onnotice = (notice) => this.emit('notice', notice)
      const idle_timeout = config.idleTimeoutMillis && config.idleTimeoutMillis / 1000
      this.sql = postgres(config.connectionString ?? config, {
        max,
        connection,
        onnotice,
        idle_timeout,
        types: { json },
      })
    }

    query(config, values = config.values) {
      return send(this.sql, config, values)
    }

    async connect() {
      const reserved = await this.sql.reserve()
      return { query: (config, values = config.values) => send(reserved, config, values), release: reserved.release }
    }

    end() {
      this.ending = true
      return this.sql.end({ timeout: 1 })
    }
  }

  class Client extends Pool {
    constructor(config) {
      super(config, 1)
    }

    async connect() {
      await this.sql.unsafe('')
    }
  }
  return { Pool, Client, postgres, uncached: postgres.uncached, stats: postgres.stats }
}

async function send(sql, config, values) {
  const result = await sql.unsafe(config.text ?? config, values ?? [])
  const fields = result.columns?.map(({ name, type }) => ({ name, dataTypeID: type })) ?? []
  return { rows: [...result], fields, rowCount: result.count, command: result.command }
}

export const DRIVERS = {
  pg: { plain: pg, cached: cachedPg },
  ...Object.fromEntries(
    Object.entries(POSTGRES_JS).map(([name, driver]) => [
      name,
      { plain: likePg(driver), cached: (cache, options) => likePg(cachedPostgres(cache, { ...options, driver })) },
    ]),
  ),
}
