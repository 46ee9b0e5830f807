/** Databases for the tests of the install, which need roles and no cache. */
import { after } from 'node:test'
import pg from 'pg'
import { installTriggers, uninstallTriggers } from '../../../src/sql/index.ts'
import { withConnection } from '../../../src/sql/pg/short-connection.ts'
import { needsInstall, readTables } from '../../../src/sql/postgres/tables.ts'
import { startPostgres } from '../../support/postgres.ts'

/** Starts the server of a test file, with these roles. Each call of the result makes a database. */
export async function startDatabases(roles: string[] = []) {
  const postgres = await startPostgres()
  after(() => postgres.stop())
  for (const role of roles) await postgres.query(`CREATE ROLE ${role} LOGIN`)
  let count = 0

  async function database(t, schema = '', settings = '') {
    const name = `db${++count}`
    await postgres.query(`CREATE DATABASE ${name} ${settings}`)
    const urlOf = (role = 'postgres') => `postgres://${role}@${postgres.host}:${postgres.port}/${name}`
    async function as(role) {
      const client = new pg.Client(urlOf(role))
      await client.connect()
      t.after(() => client.end())
      return client
    }
    const admin = await as('postgres')
    await admin.query(`GRANT CREATE ON SCHEMA public TO PUBLIC; ${schema}`)
    const tables = () => withConnection(urlOf(), (connection) => readTables(connection, 'pgunstale'))
    let serial = 0
    /** The triggers log only while a process follows. */
    async function wake() {
      for (const _ of [1, 2]) await admin.query(`SELECT pgunstale.renew('test', ${++serial}, 0, '{}')`)
    }

    return {
      name,
      urlOf,
      admin,
      as,
      wake,
      install: (options = {}, role?) => installTriggers({ connection: urlOf(role), ...options }),
      uninstall: (options = {}, role?) => uninstallTriggers({ connection: urlOf(role), ...options }),
      /** The tables whose reads can be cached. */
      watched: async () => (await tables()).filter(({ keys }) => keys).map(({ name }) => name),
      /** The tables for which an install has something to do. */
      due: async () => (await tables()).filter(needsInstall).map(({ name }) => name),
      /** The keys of each row that a write adds to the log, or null for a whole table. */
      async logged(client, write) {
        await wake()
        await admin.query("DELETE FROM pgunstale.log WHERE xid <> '0'")
        await client.query(write)
        const { rows } = await admin.query("SELECT keys FROM pgunstale.log WHERE xid <> '0'")
        return rows.map(({ keys }) => keys && [...new Set(keys.filter((key) => key && !key.endsWith('=')))].sort())
      },
    }
  }
  return Object.assign(database, { postgres })
}
