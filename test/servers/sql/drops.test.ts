// A schema or role can be dropped wherever it could without the trigger functions and the grants on the log.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { installTriggers } from '../../../src/sql/index.ts'
import { DRIVERS } from './drivers.ts'
import { startStages } from './stage.ts'

const stage = await startStages()
const FUNCTIONS = "SELECT oid::regprocedure::text FROM pg_proc WHERE proname ~ '^pgunstale' ORDER BY 1"
let count = 0

for (const through of Object.keys(DRIVERS)) {
  /** A role that is no superuser installs and migrates. `reader` may read every table, and so the log. */
  async function setUp(t, options = {}) {
    const [admin, owner, reader, named] = ['admin', 'owner', 'reader', 'named'].map((role) => `${role}${++count}`)
    const made = await stage(t, `CREATE ROLE ${admin} LOGIN CREATEROLE`, { through, install: false })
    await made.plain.query(`GRANT CREATE ON DATABASE ${made.name} TO PUBLIC; GRANT CREATE ON SCHEMA public TO PUBLIC`)
    const url = made.url.replace('postgres@', `${admin}@`)
    const plain = await made.connect(DRIVERS.pg.plain.Client, url)
    await plain.query(`CREATE ROLE ${owner} ROLE ${admin}; CREATE ROLE ${reader}; CREATE ROLE ${named};
      CREATE SCHEMA a; CREATE SCHEMA "B b"; CREATE SCHEMA c; GRANT ALL ON SCHEMA a, "B b", c TO PUBLIC;
      CREATE TABLE a.t (id int PRIMARY KEY); CREATE TABLE "B b".t (id int PRIMARY KEY); CREATE TABLE c.u (id int);
      ALTER TABLE c.u OWNER TO ${owner}; GRANT SELECT ON a.t, "B b".t, c.u TO ${reader}`)
    await installTriggers(made.cache, { connection: url, roles: [named], ...options })
    const client = await made.instance().client(url)
    const run = async (...texts) => {
      for (const text of texts) await client.query(text)
    }
    const functions = async () => (await plain.query(FUNCTIONS)).rows
    return { ...made, plain, client, run, functions, owner, reader, named }
  }

  describe(through, () => {
    test('in the transaction that has dropped, moved or given away its tables, or revoked its rights', async (t) => {
      const { run, functions, owner, reader, named, ends } = await setUp(t)
      await run('BEGIN', `REVOKE ALL ON a.t, "B b".t, c.u FROM ${reader}`, `DROP ROLE ${reader}`, `DROP USER ${named}`)
      await run('DROP TABLE a.t', 'DROP SCHEMA a', 'ALTER TABLE "B b".t SET SCHEMA public', 'DROP SCHEMA "B b"')
      await run('ALTER TABLE c.u OWNER TO CURRENT_USER', `DROP ROLE IF EXISTS ${owner}`, 'COMMIT')
      assert.equal((await functions()).length, 2)
      await ends('TABLE t', 'INSERT INTO t VALUES (1)')
      await ends('TABLE c.u', 'INSERT INTO c.u VALUES (1)')
    })

    test('when the statements are sent without waiting for each other', async (t) => {
      const { client, plain, owner } = await setUp(t)
      const texts = ['BEGIN', 'DROP TABLE c.u', 'DROP SCHEMA c', `DROP ROLE ${owner}`, 'COMMIT']
      await Promise.all(texts.map((text) => client.query(text)))
      assert.equal((await plain.query('SELECT FROM pg_roles WHERE rolname = $1', [owner])).rowCount, 0)
    })

    test('in one text or block with those statements, in a transaction or not', async (t) => {
      const { run, functions, reader } = await setUp(t)
      const text = `REVOKE ALL ON c.u FROM ${reader}; DROP TABLE a.t, "B b".t; -- and then
        drop schema if exists A , "B b"; DROP ROLE ${reader};`
      await run('BEGIN', text, 'ROLLBACK', text, 'DO $$ BEGIN DROP TABLE c.u; DROP SCHEMA c; END $$')
      assert.deepEqual(await functions(), [])
    })

    test('DROP OWNED leaves a table that has a new owner, and clears the way within one text', async (t) => {
      const { run, owner, ends } = await setUp(t)
      await run('BEGIN', `DROP TABLE c.u; DROP SCHEMA c; DROP OWNED BY ${owner}; DROP ROLE ${owner}`, 'ROLLBACK')
      await run('BEGIN', 'ALTER TABLE c.u OWNER TO CURRENT_USER', `DROP OWNED BY ${owner}`, 'COMMIT')
      await ends('TABLE c.u', 'INSERT INTO c.u VALUES (1)')
    })

    test('by a role that owns the tables and not the log', async (t) => {
      const { plain, instance, url, owner } = await setUp(t)
      await plain.query(`ALTER ROLE ${owner} LOGIN; ALTER SCHEMA c OWNER TO ${owner}`)
      const client = await instance().client(url.replace('postgres@', `${owner}@`))
      for (const text of ['BEGIN', 'DROP TABLE c.u', 'DROP SCHEMA c', 'COMMIT']) await client.query(text)
    })

    test('a drop that is refused has the usual error, and leaves the functions and grants as they were', async (t) => {
      const { client, plain, functions, reader, owner, schema } = await setUp(t, { tables: ['a.t', 'B b.t', 'c.u'] })
      const before = await functions()
      await assert.rejects(client.query('DROP SCHEMA a, "B b"'), ({ detail }) => !detail.includes('pgunstale'))
      await assert.rejects(client.query(`DROP ROLE ${reader}, ${owner}`), { code: '2BP01' })
      assert.deepEqual(await functions(), before)
      const { rows } = await plain.query(`SELECT has_table_privilege($1, '${schema}.log', 'SELECT') AS may`, [reader])
      assert.ok(rows[0].may)
    })

    test('straight after a drop that was refused', async (t) => {
      const { run } = await setUp(t)
      for (let round = 0; round < 20; round++) {
        await assert.rejects(run(round % 2 ? 'DROP SCHEMA a' : 'DROP TABLE missing'))
        await run('SELECT pg_sleep(0.03); DROP TABLE a.t; DROP SCHEMA a; ROLLBACK')
      }
    })

    test('the transaction goes on as it would have, whatever becomes of the attempt', async (t) => {
      const { client, plain, run, schema } = await setUp(t)
      const drop = 'DROP SCHEMA IF EXISTS missing'
      await run('BEGIN', `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; ${drop}`, 'COMMIT')
      await run('BEGIN READ ONLY')
      await assert.rejects(client.query('DROP SCHEMA a'), { message: /DROP SCHEMA in a read-only/ })
      await assert.rejects(client.query(drop), { code: '25P02' })
      await run('ROLLBACK')
      for (const change of [
        `REVOKE ALL ON SCHEMA ${schema} FROM PUBLIC, CURRENT_USER`,
        `DROP SCHEMA ${schema} CASCADE`,
      ]) {
        await plain.query(change)
        await run('BEGIN', 'INSERT INTO c.u VALUES (1)', drop, 'COMMIT', drop)
      }
      assert.equal((await plain.query('TABLE c.u')).rowCount, 2)
    })
  })
}
