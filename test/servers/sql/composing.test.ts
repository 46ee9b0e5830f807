import assert from 'node:assert/strict'
import { test } from 'node:test'
import { memoryStore } from '../../../src/index.ts'
import { cachedPg } from '../../../src/sql/index.ts'
import { startProxy } from '../../support/proxy.ts'
import { until } from '../../support/wait.ts'
import { BLOG, ONLY_PG, pg, startStages } from './stage.ts'

const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id = $1'

/** A `getOrLoad` entry, and whether a read of it was served from the cache. */
function entry(cache, key, load) {
  let loads = 0
  const counted = () => {
    loads++
    return load()
  }
  const get = () => cache.getOrLoad(key, counted, { ttl: '1h' })
  async function isServed() {
    const before = loads
    await get()
    return loads === before
  }
  return { get, isServed }
}

test("a loader inherits its queries' dependencies, whether they hit, miss or are not stored", async (t) => {
  const { cache, driver, pool: open, client, warm } = await stage(t, BLOG)
  const pool = open({ max: 2 })
  const name = async (text, id) => (await pool.query(text, [id])).rows[0].name
  const loaders = {
    miss: (id) => name(NAME, id),
    hit: (id) => name(NAME, id),
    uncached: (id) => driver.uncached(() => name(NAME, id)),
    oversize: (id) => name("SELECT name, repeat('x', 2000000) FROM users WHERE id = $1", id),
    transaction: async (id) => {
      const held = await pool.connect()
      await held.query('BEGIN')
      const { rows } = await held.query(NAME, [id])
      await held.query('COMMIT')
      held.release()
      return rows[0].name
    },
    callbacks: (id) =>
      new Promise((resolve) =>
        pool.connect((_, held, release) =>
          held.query(NAME, [100], () => held.query(NAME, [id], (_, { rows }) => resolve(release() ?? rows[0].name))),
        ),
      ),
  }
  for (const [index, [kind, load]] of Object.entries(loaders).entries()) {
    if (kind === 'callbacks' && ONLY_PG.skip) continue
    const id = index + 1
    if (kind === 'hit') await warm(NAME, [id])
    const { get, isServed } = entry(cache, kind, () => load(id))
    await until(isServed)
    await client.query("UPDATE users SET name = 'other' WHERE id = 50")
    assert.ok(await isServed(), kind)
    await client.query('UPDATE users SET name = $1 WHERE id = $2', [kind, id])
    assert.equal(await get(), kind)
  }
})

test('a loader whose query has unknown dependencies is not stored', async (t) => {
  const { cache, client } = await stage(t, BLOG)
  const scripts = [
    ['SELECT name, now() FROM users'],
    ['BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT name FROM users', 'COMMIT'],
    ['SELECT name FROM users WHERE created_at < now()'],
    ['UPDATE users SET name = name WHERE id = 1 RETURNING name'],
    ['SELECT 1; SELECT name FROM users'],
  ]
  for (const script of scripts) {
    const { isServed } = entry(cache, script, async () => {
      for (const text of script) await client.query(text)
      return 'value'
    })
    for (let read = 0; read < 3; read++) assert.equal(await isServed(), false, `${script}`)
  }
})

test("a loader's fallback for a query that timed out, or got no connection, is not stored", ONLY_PG, async (t) => {
  const { cache, plain, pool: open, warm } = await stage(t, BLOG)
  await warm(NAME, [2])
  const [pool, full] = [open(), open({ max: 1 })]
  const held = await full.connect()
  full.options.connectionTimeoutMillis = 1
  await plain.query('BEGIN; LOCK users')
  const failing = {
    timeout: () => pool.query({ text: NAME, values: [1], query_timeout: 1 }),
    query: () => full.query(NAME, [1]),
    connect: () => full.connect(),
  }
  const served = []
  for (const [kind, fail] of Object.entries(failing)) {
    const { get, isServed } = entry(cache, kind, () => fail().catch(() => 'fallback'))
    assert.equal(await get(), 'fallback')
    if (await isServed()) served.push(kind)
  }
  await plain.query('COMMIT')
  held.release()
  assert.deepEqual(served, [])
})

test("a loader does not build on a copy that another program's write has replaced within maxLag", async (t) => {
  const { cache, plain, client, warm } = await stage(t, BLOG)
  for (const id of [1, 2, 3]) {
    await warm(NAME, [id])
    await plain.query("UPDATE users SET name = 'Ada' WHERE id = $1", [id])
    assert.equal(
      await entry(cache, `name ${id}`, async () => (await client.query(NAME, [id])).rows[0].name).get(),
      'Ada',
    )
  }
})

test('an entry is as fresh as its queries in every tier and process, whoever wrote', async (t) => {
  const { url, plain, instance, connect, client, name, cleanUp } = await stage(t, BLOG)
  await client.end()
  async function reader(options) {
    const app = instance(options)
    const pool = app.pool()
    const users = app.cache.define('user', {
      ttl: '1h',
      near: true,
      load: async (id) => (await pool.query(NAME, [id])).rows[0]?.name,
    })
    const count = (kind) => app.cache.stats().user[kind]
    const becomes = (kind) => until(async (before = count(kind)) => (await users.get(1)) && count(kind) > before)
    return { pool, users, count, becomes }
  }
  const [one, other] = [await reader({}), await reader({})]
  for (const writer of [one, other]) {
    await Promise.all([one.becomes('nearHits'), other.becomes('nearHits')])
    const value = `by ${writer === one}`
    await writer.pool.query('UPDATE users SET name = $1 WHERE id = 1', [value])
    assert.deepEqual([await one.users.get(1), await other.users.get(1)], [value, value])
  }

  const withoutRedis = await connect(cachedPg({ prefix: name, maxLag: '1s' }).Client, url)
  cleanUp(() => withoutRedis.end())
  await withoutRedis.query("UPDATE users SET name = 'no Redis' WHERE id = 1")
  assert.deepEqual([await one.users.get(1), await other.users.get(1)], ['no Redis', 'no Redis'])

  const exact = await reader({ maxLag: 0 })
  await exact.pool.query(NAME, [2])
  await exact.becomes('hits')
  await plain.query("UPDATE users SET name = 'outside' WHERE id = 1")
  assert.equal(await exact.users.get(1), 'outside')
  await exact.becomes('hits')
  await plain.query('TRUNCATE users CASCADE')
  assert.equal(await exact.users.get(1), undefined)
})

test('with Redis hung, a write invalidates what its own process has built on the old rows', async (t) => {
  const { instance, client: first, cleanUp } = await stage(t, BLOG)
  await first.end()
  const proxy = await startProxy(stage.redis.port)
  cleanUp(proxy.stop)
  const { cache, client: connect } = instance({ redisUrl: proxy.url, storeTimeout: '300ms' })
  const client = await connect()
  const load = async (id) => (await client.query(NAME, [id])).rows[0].name
  const users = cache.define('user', { load, ttl: '1h', near: true })
  await until(async () => (await users.get(1)) && cache.stats().user.nearHits > 0)
  proxy.blackHole()
  await client.query("UPDATE users SET name = 'Ada' WHERE id = 1")
  assert.equal(await users.get(1), 'Ada')
})

test('an open transaction keeps no entry uncached, and remembers only so many invalidations', async (t) => {
  const { cache, plain, client } = await stage(t, BLOG, { store: memoryStore() })
  const users = cache.define('user', { ttl: '1h', load: async (id) => (await plain.query(NAME, [id])).rows[0].name })
  await client.query('BEGIN')
  await client.query("UPDATE users SET name = 'Ada' WHERE id = 1")
  await users.invalidateMany(Array.from({ length: 10_500 }, (_, index) => index + 100))
  await users.invalidate(1)
  assert.deepEqual([await users.get(1), await users.get(1), await users.get(2)], ['U1', 'U1', 'U2'])
  assert.equal(cache.stats().user.loads, 2)
  await client.query('COMMIT')
  // Past its limit the transaction has remembered the whole collection.
  assert.deepEqual([await users.get(1), await users.get(2), cache.stats().user.loads], ['Ada', 'U2', 4])

  await client.query('BEGIN')
  await users.invalidate(1)
  await users.get(1)
  await client.query('COMMIT')
  assert.deepEqual([await users.get(1), cache.stats().user.loads], ['Ada', 5])
})

test('a commit shows at once even if a text of several statements has opened its transaction', async (t) => {
  const { instance, ends } = await stage(t, BLOG)
  const writer = await instance().client()
  await ends('SELECT name FROM users WHERE id = 1', async () => {
    await writer.query("BEGIN; SET LOCAL lock_timeout = '1min'")
    await writer.query("UPDATE users SET name = 'Ada' WHERE id = 1")
    await writer.query('COMMIT')
  })
})

test("a collection needs no dependsOn to hear of another program's write", async (t) => {
  const { cache, plain, client } = await stage(t, BLOG, { maxLag: '1s' })
  const users = cache.define('user', { ttl: '1h', load: async (id) => (await client.query(NAME, [id])).rows[0].name })
  await until(async () => (await users.get(1)) && cache.stats().user.hits > 0)
  await plain.query("UPDATE users SET name = 'Ada' WHERE id = 1")
  await until(async () => (await users.get(1)) === 'Ada')
})

test('a write or invalidation inside a transaction lasts until that commits', async (t) => {
  const { cache, plain, client } = await stage(t, BLOG)
  const users = cache.define('user', { ttl: '1h', load: async (id) => (await plain.query(NAME, [id])).rows[0].name })
  const rename = (id) => client.query("UPDATE users SET name = 'Ada' WHERE id = $1", [id])
  await client.query('BEGIN')
  await users.write(1, () => rename(1))
  await rename(2)
  await users.invalidate(2)
  await client.query("CREATE TYPE mood AS ENUM ('sad'); SELECT 1")
  for (let read = 0; read < 2; read++) assert.deepEqual(await users.getMany([1, 2]), ['U1', 'U2'])
  await client.query('COMMIT')
  assert.deepEqual(await users.getMany([1, 2]), ['Ada', 'Ada'])
  await until(async () => (await users.get(1)) && cache.stats().user.hits > 0)
})

test('a query, a block or a table can be left out, and a function let in', async (t) => {
  const { driver, client, hits, warm, neverHits, errors } = await stage(
    t,
    `${BLOG}; CREATE FUNCTION shout(text) RETURNS text LANGUAGE sql AS 'SELECT upper($1)'`,
    { exclude: ['public.posts'], pureFunctions: ['shout'] },
  )
  await warm(NAME, [1])
  assert.equal(await hits(() => driver.uncached(() => client.query(NAME, [1]))), false)
  await neverHits(`/* uncached */ ${NAME}`, [1])
  await neverHits('SELECT * FROM posts WHERE id = 1')
  await warm('SELECT shout(name) FROM users WHERE id = 1')
  assert.deepEqual(errors, [])
})

test('a shape that never hits stops being stored, and is taken up again once it does', async (t) => {
  const { driver, client, isHit } = await stage(t, BLOG, { store: memoryStore() })
  for (let id = 0; id < 800; id++) await client.query(`SELECT name FROM users WHERE email = 'secret ${id}'`)
  const [stats] = driver.stats()
  assert.equal(stats.shape, 'SELECT name FROM users WHERE email = ?')
  assert.ok(stats.misses < 520 && stats.passes > 280, JSON.stringify(stats))

  const read = "SELECT name FROM users WHERE email = 'u1@x.io'"
  for (let count = 0; count < 1_030; count++) await client.query(read)
  assert.ok(await isHit(read))
})

test('a SELECT that is too long to be planned may write or change the session', async (t) => {
  const { ends, client, both, warm, same } = await stage(
    t,
    `${BLOG}; CREATE SCHEMA tenant; CREATE TABLE tenant.users AS SELECT 1 AS id, 'Tenant' AS name;
    CREATE FUNCTION rename(text) RETURNS void LANGUAGE sql AS 'UPDATE public.users SET name = left($1, 3) WHERE id = 1'`,
  )
  const document = 'Ada &amp; Bob'.repeat(16_000)
  await ends('SELECT name FROM users WHERE id = 1', () => client.query(`SELECT rename('${document}')`))
  await warm(NAME, [1])
  await both(`SELECT set_config('search_path', 'tenant', false), length('${document}')`)
  assert.deepEqual(await same(NAME, [1]), [{ name: 'Tenant' }])
})

test('text past the limits passes through, and still invalidates', async (t) => {
  const { same, neverHits, ends } = await stage(t, BLOG)
  const padding = `/* ${'x'.repeat(200_000)} */`
  await neverHits(`SELECT name FROM users WHERE id = 1 ${padding}`)
  await same(`SELECT ${'('.repeat(20_000)}1${')'.repeat(20_000)}`)
  await same(`SELECT ${'1+'.repeat(20_000)}1 FROM users WHERE id = 1`)
  const doubling = Array.from({ length: 12 }, (_, n) => `q${n + 1} AS (SELECT a.id FROM q${n} a, q${n} b)`)
  await neverHits(`WITH q0 AS (SELECT id FROM users WHERE id = 1), ${doubling} SELECT * FROM q12`)
  await ends('SELECT name FROM users WHERE id = 1', `${padding.repeat(11)} UPDATE users SET name = 'x' WHERE id = 1`)
})

test(
  'a statement that passes through keeps its place among the calls, and drain comes after the last',
  ONLY_PG,
  async (t) => {
    const { driver, connect, warm } = await stage(t, BLOG)
    await warm(NAME, [1])
    const logs = []
    for (const Client of [pg.Client, driver.Client]) {
      const client = await connect(Client)
      const log = []
      const run = (text, values?, then?) =>
        client.query(text, values, (error, result) => {
          log.push(error?.code ?? result.command)
          then?.()
        })
      const DIVIDE = 'SELECT now(), 1 / $1::int'
      await client.query(DIVIDE, [1])
      await client.query(NAME, [1])
      await new Promise(setImmediate)
      const drained = () => new Promise((resolve) => client.once('drain', resolve)).then(() => log.push('drain'))
      run(DIVIDE, [0])
      run(NAME, [1])
      await drained()
      run('UPDATE posts SET title = title', [], () => run(DIVIDE, [1]))
      await drained()
      logs.push(log)
    }
    assert.deepEqual(logs, Array(2).fill(['22012', 'SELECT', 'drain', 'UPDATE', 'SELECT', 'drain']))
  },
)

test('a statement that passed through, or seldom hit, invalidates once its view has come to write', async (t) => {
  const { client, ends } = await stage(
    t,
    `${BLOG}; CREATE VIEW clock AS SELECT now() AS at; CREATE VIEW names AS SELECT id, name FROM users;
    CREATE FUNCTION rename() RETURNS text LANGUAGE sql AS $$ UPDATE users SET name = name || '!' WHERE id = 1 RETURNING name $$`,
    { store: memoryStore() },
  )
  for (let id = 0; id < 600; id++) await client.query('SELECT name FROM names WHERE id = $1', [id])
  for (let count = 0; count < 2; count++) await client.query('SELECT * FROM clock')
  await client.query(`CREATE OR REPLACE VIEW clock AS SELECT now() AS at, rename();
    CREATE OR REPLACE VIEW names AS SELECT 1 AS id, rename() AS name`)
  await ends('SELECT name FROM users WHERE id = 1', 'SELECT * FROM clock')
  await ends('SELECT name FROM users WHERE id = 1', () => client.query('SELECT name FROM names WHERE id = $1', [1]))
})
