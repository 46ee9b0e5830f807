// One connection's calls around errors, timeouts and ends, and pools that set their connections up for each caller.
import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { test } from 'node:test'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { until } from '../../support/wait.ts'
import { ONLY_PG, pg, startStages } from './stage.ts'

const stage = await startStages()
const SCHEMA = `CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'old');
  CREATE SCHEMA other; CREATE TABLE other.items AS SELECT 1 AS id, 'other' AS name`
const NAME = 'SELECT name FROM items WHERE id = 1'
const RENAME = "UPDATE items SET name = 'new' WHERE id = 1"
const nameOn = async (client) => (await client.query(NAME)).rows[0].name
/** Only pg reports an error before the server is ready again. */
const isReady = (client) => until(() => client.readyForQuery !== false)

/** A transaction is held back only once its statements have succeeded. */
async function rehearse(client, ...statements) {
  for (let round = 0; round < 3; round++)
    for (const statement of ['BEGIN', ...statements, 'ROLLBACK']) await client.query(statement)
}

test('a transaction that begins after an error is a transaction', async (t) => {
  const { client, plain, warm } = await stage(t, SCHEMA)
  await warm(NAME)
  await rehearse(client)
  for (const failing of ['SELEC 1', 'DO $$ BEGIN RAISE division_by_zero; END $$', { text: 'RESET ALL', values: 1 }]) {
    await assert.rejects(client.query(failing))
    await isReady(client)
    for (const statement of ['BEGIN', NAME, RENAME, 'ROLLBACK']) await client.query(statement)
    assert.equal(await nameOn(plain), 'old')
  }
})

test('a text that opens a transaction and then fails leaves it aborted', async (t) => {
  const { client, warm } = await stage(t, SCHEMA)
  for (const end of ['', '; COMMIT']) {
    await warm(NAME)
    await assert.rejects(client.query(`BEGIN; INSERT INTO items VALUES (1)${end}`), { code: '23505' })
    await isReady(client)
    await assert.rejects(client.query(NAME), { code: '25P02' })
    await client.query('ROLLBACK')
  }
})

test('the rows of a transaction that a timed-out text has opened are not stored', ONLY_PG, async (t) => {
  const { client, warm, same } = await stage(t, SCHEMA)
  const read = 'SELECT name FROM items WHERE id = $1'
  await warm(read, [2])
  client.connection.stream.pause()
  await assert.rejects(client.query({ text: `BEGIN; ${RENAME}`, query_timeout: 20 }), /timeout/)
  client.connection.stream.resume()
  await isReady(client)
  assert.deepEqual((await client.query(read, [1])).rows, [{ name: 'new' }])
  await client.query('ROLLBACK')
  assert.deepEqual(await same(read, [1]), [{ name: 'old' }])
})

test('a held-back BEGIN that times out is rolled back, so later writes commit', ONLY_PG, async (t) => {
  const { client, plain, warm } = await stage(t, SCHEMA)
  await warm(NAME)
  await rehearse(client)
  await client.query({ text: 'BEGIN', query_timeout: 20 })
  client.connection.stream.pause()
  await assert.rejects(client.query('DELETE FROM items'), /timeout/)
  client.connection.stream.resume()
  await isReady(client)
  await client.query('ROLLBACK')
  await client.query(RENAME)
  assert.equal(await nameOn(plain), 'new')
})

test('a held-back setting that times out does not take the later ones with it', ONLY_PG, async (t) => {
  const { client, warm } = await stage(t, SCHEMA)
  const [first, second] = ['SET LOCAL lock_timeout = 5000', 'SET LOCAL search_path = other']
  await warm(NAME)
  await rehearse(client, first, second)
  for (const statement of ['BEGIN', first, second]) await client.query(statement)
  client.connection.prependOnceListener('readyForQuery', () => {
    client.connection.stream.pause()
    client.connectionParameters.query_timeout = 20
  })
  await assert.rejects(client.query('SHOW search_path'), /timeout/)
  client.connection.stream.resume()
  await isReady(client)
  client.connectionParameters.query_timeout = false
  assert.deepEqual((await client.query('SHOW search_path')).rows, [{ search_path: 'other' }])
})

test('a pipelined client ends after a write whose answer waits', ONLY_PG, async (t) => {
  const { instance, url, plain } = await stage(t, SCHEMA)
  const client = new (instance().driver.Client)({ connectionString: url, pipeline: true })
  await client.connect()
  let hasEnded = false
  const written = client.query(`${RENAME}; CREATE TABLE more ()`)
  client.end().then(() => (hasEnded = true))
  t.after(() => client.connection.stream.destroy())
  await written
  await until(() => hasEnded, 5_000)
  assert.equal(await nameOn(plain), 'new')
})

test('a pool that ends answers the reads that were waiting for the cache', async (t) => {
  const { pool: newPool, hits, plain } = await stage(t, SCHEMA, { maxLag: 0 })
  const pool = newPool()
  await until(() => hits(() => pool.query(NAME)))
  await plain.query(RENAME)
  let name
  nameOn(pool).then((found) => (name = found))
  await new Promise((resolve) => process.nextTick(resolve))
  await pool.end()
  await until(() => name, 5_000)
  assert.equal(name, 'new')
})

test('a pool that resets its connections on release serves nothing of the session before', ONLY_PG, async (t) => {
  const { pool: newPool, hits } = await stage(t, SCHEMA)
  const pool = newPool({ max: 1 }).on('release', (_, client) => client.query('RESET search_path', () => {}))
  const client = await pool.connect()
  await client.query('SET search_path = other')
  await until(() => hits(() => client.query(NAME)))
  client.release()
  assert.equal(await nameOn(pool), 'old')
})

test("a pool whose connect or whose clients' query is replaced serves each caller its own rows", ONLY_PG, async (t) => {
  const { driver, url, cleanUp, warm } = await stage(t, SCHEMA)
  const tenant = new AsyncLocalStorage()
  const enter = () => `SET search_path = ${tenant.getStore()}`
  const entering = (Client) =>
    class extends Client {
      query(config, ...rest) {
        if (config === NAME) super.query(enter())
        return super.query(config, ...rest)
      }
    }
  const rewriting = (Client) =>
    class extends Client {
      query(config, ...rest) {
        return super.query(config === NAME ? NAME.replace('items', `${tenant.getStore()}.items`) : config, ...rest)
      }
    }
  class EnteringPool extends driver.Pool {
    connect(callback) {
      const text = enter()
      super.connect((error, client, done) => client.query(text, () => callback(error, client, done)))
    }
  }
  const pools = {
    connect: new EnteringPool({ connectionString: url }),
    'cached Client': new driver.Pool({ connectionString: url, Client: entering(driver.Client) }),
    'plain Client': new driver.Pool({ connectionString: url, Client: rewriting(pg.Client) }),
  }
  await warm(NAME)
  const names = {}
  for (const [way, pool] of Object.entries(pools)) {
    cleanUp(() => pool.end())
    for (let round = 0; round < 4; round++) await tenant.run('public', () => nameOn(pool))
    names[way] = await tenant.run('other', () => nameOn(pool))
  }
  assert.deepEqual(names, { connect: 'other', 'cached Client': 'other', 'plain Client': 'other' })
})

test('a query may be an object whose members are getters', async (t) => {
  const { warm } = await stage(t, SCHEMA)
  class Query {
    parts = ['SELECT name FROM items WHERE id = $1', [1], 'array']
    get text() {
      return this.parts[0]
    }
    get values() {
      return this.parts[1]
    }
    get rowMode() {
      return this.parts[2]
    }
  }
  await warm(new Query())
})

test('a pool that is dropped without being ended is collected once its connections have closed', async (t) => {
  const { driver, url } = await stage(t, SCHEMA)
  setFlagsFromString('--expose-gc')
  const collect = runInNewContext('gc')
  async function drop() {
    const pool = new driver.Pool({ connectionString: url, idleTimeoutMillis: 1 })
    await pool.query(NAME)
    return new WeakRef(pool)
  }
  // The newest connection's configuration is kept for the cache's own.
  const [first] = [await drop(), await drop()]
  await until(() => collect() ?? !first.deref(), 10_000)
})
