// The promises of the query cache, under each driver.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { until } from '../../support/wait.ts'
import { DRIVERS } from './drivers.ts'
import { probed } from './probed.ts'
import { BLOG, startStages, total } from './stage.ts'

const stage = await startStages({ log_statement: 'all' })
const NAME = 'SELECT name FROM users WHERE id = $1'
const SECRETS = `CREATE TABLE secrets (id int PRIMARY KEY, tenant text); INSERT INTO secrets VALUES (1, 'a'), (2, 'b');
  ALTER TABLE secrets ENABLE ROW LEVEL SECURITY; GRANT SELECT ON secrets TO pg_monitor;
  CREATE POLICY own ON secrets USING (tenant = current_setting('app.tenant', true))`

for (const through of Object.keys(DRIVERS)) {
  describe(through, () => {
    test('a write invalidates the rows that it changed, in every process, before it resolves', async (t) => {
      const blog = await stage(t, BLOG, { through })
      const { client, warm, isHit, same, ends, instance } = blog
      const writer = instance().pool()
      for (const id of [1, 2]) await warm(NAME, [id])
      await probed(blog)
      for (const [index, pool] of [client, writer, client, writer].entries()) {
        await pool.query('UPDATE users SET name = $1 WHERE id = $2', [`v${index}`, 1])
        assert.deepEqual(await same(NAME, [1]), [{ name: `v${index}` }])
        assert.ok(await isHit(NAME, [2]))
      }
      await ends('SELECT count(*) FROM posts', 'BEGIN; DELETE FROM posts WHERE id = 3; COMMIT')
      await warm('SELECT * FROM users WHERE id = $1', [1])
      await writer.query('ALTER TABLE users ADD age int DEFAULT 7')
      assert.equal((await same('SELECT * FROM users WHERE id = $1', [1]))[0].age, 7)
    })

    test("with maxLag 0, another program's write and change of schema show at once", async (t) => {
      const { plain, warm, same } = await stage(t, BLOG, { through, maxLag: 0 })
      const ALL = 'SELECT * FROM users WHERE id = $1'
      for (const write of ["UPDATE users SET name = 'x'", 'ALTER TABLE users DROP email CASCADE']) {
        await warm(ALL, [1])
        await plain.query(write)
        await same(ALL, [1])
      }
    })

    test('the session is in the key, and a transaction of hits sends nothing', async (t) => {
      const { client, plain, warm, both, same, name } = await stage(t, `${BLOG}; ${SECRETS}`, { through })
      await warm('SELECT created_at::text FROM users WHERE id = $1', [1])
      await both("SET TIME ZONE 'Asia/Tokyo'")
      await same('SELECT created_at::text FROM users WHERE id = $1', [1])

      async function secretsOf(tenant) {
        await client.query('BEGIN')
        await client.query("SELECT set_config('app.tenant', $1, true)", [tenant])
        await client.query('SET LOCAL ROLE pg_monitor')
        const { rows } = await client.query(`SELECT id AS ${name} FROM secrets WHERE id > $1`, [0])
        await client.query('COMMIT')
        return rows.map((row) => row[name])
      }
      const sent = () => stage.postgres.log().match(/SET LOCAL ROLE/g)?.length
      await until(async () => {
        const before = sent()
        assert.deepEqual([await secretsOf('a'), await secretsOf('b')], [[1], [2]])
        return sent() === before
      }, 20_000)

      await client.query('BEGIN')
      await client.query("UPDATE users SET name = 'mine' WHERE id = $1", [1])
      assert.deepEqual((await client.query(NAME, [1])).rows, [{ name: 'mine' }])
      assert.deepEqual((await plain.query(NAME, [1])).rows, [{ name: 'U1' }])
      await client.query('ROLLBACK')
      await same(NAME, [1])
    })

    test('after a hit it is too late to change the modes of a transaction, as after any query', async (t) => {
      const { warm, both, isHit } = await stage(t, BLOG, { through })
      await warm(NAME, [1])
      for (const [begin, change] of [
        ['BEGIN', 'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE'],
        ['BEGIN', 'BEGIN ISOLATION LEVEL REPEATABLE READ'],
        ['BEGIN READ ONLY', 'SET TRANSACTION READ WRITE'],
        ['BEGIN', "SET work_mem = '1MB'; SET transaction_deferrable = on"],
        ['BEGIN', 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED'],
      ]) {
        // What has succeeded before may be held back.
        for (const text of [begin, change, 'ROLLBACK', begin, change, 'ROLLBACK']) await both(text)
        await warm(NAME, [1])
        await both(begin)
        assert.ok(await isHit(NAME, [1]))
        for (const text of [change, 'SHOW transaction_isolation', 'ROLLBACK']) await both(text)
      }
    })

    test('each loader inherits from its own queries, and uncached reaches the database', async (t) => {
      const { cache, driver, pool: open, hits, errors } = await stage(t, BLOG, { through })
      const pool = open({ max: 2 })
      const loaded = []
      const load = async (id) => loaded.push(id) && (await pool.query(NAME, [id])).rows[0].name
      const ids = [1, 2, 3, 4, 5, 6, 7, 8]
      const readAll = () => Promise.all(ids.map((id) => cache.getOrLoad(id, () => load(id), { ttl: '1h' })))
      await until(() => readAll().then(() => loaded.splice(0).length === 0), 20_000)
      for (const id of [8, 3]) {
        await pool.query("UPDATE users SET name = 'new' WHERE id = $1", [id])
        assert.equal((await readAll())[id - 1], 'new')
        assert.deepEqual(loaded.splice(0), [id])
      }

      const fallback = () => pool.query('SELECT * FROM missing').then(assert.fail, () => loaded.push(0))
      for (const count of [1, 2]) assert.equal(await cache.getOrLoad('none', fallback, { ttl: '1h' }), count)

      await until(() => hits(() => pool.query(NAME, [1])))
      assert.equal(await hits(() => driver.uncached(() => Promise.all(ids.map((id) => pool.query(NAME, [id]))))), false)
      assert.deepEqual(errors, [])
    })

    test('a pool serves nothing of the session before while the new one is being read', async (t) => {
      const { pool: open, hits } = await stage(t, BLOG, { through })
      const pool = open({ max: 2 })
      const read = async () => (await pool.query('SELECT created_at::text FROM users WHERE id = $1', [1])).rows[0]
      await until(() => hits(read))
      const clients = [await pool.connect(), await pool.connect()]
      for (const client of clients) await client.query("SET TIME ZONE 'Asia/Tokyo'")
      for (const client of clients) client.release()
      const reads = []
      let isAnswered = false
      while (!isAnswered) {
        reads.push(read().finally(() => (isAnswered = true)))
        await new Promise(setImmediate)
      }
      for (const row of await Promise.all(reads)) assert.match(row.created_at, /\+09$/)
    })

    test('callers of one query share a load', async (t) => {
      const { driver, pool: open, hits } = await stage(t, BLOG, { through })
      const pool = open({ max: 4 })
      const readMany = (id) => Promise.all(Array.from({ length: 12 }, () => pool.query(NAME, [id])))
      const asked = () => total(driver, 'misses') + total(driver, 'passes')
      await until(() => hits(() => pool.query(NAME, [1])))
      await until(async () => {
        const before = asked()
        return readMany(1).then(() => asked() === before)
      })
      const before = total(driver, 'misses')
      for (const { rows } of await readMany(2)) assert.deepEqual(rows, [{ name: 'U2' }])
      assert.ok(total(driver, 'misses') - before < 4)
    })
  })
}
