import assert from 'node:assert/strict'
import { test } from 'node:test'
import { memoryStore } from '../../src/index.ts'
import { cachedPg } from '../../src/sql/index.ts'
import { until } from '../support/wait.ts'
import { settle, world } from '../support/world.ts'
import { BLOG, pg, startStages } from './stage.ts'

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
    callbacks: (id) =>
      new Promise((resolve) =>
        pool.connect((_, held, release) =>
          held.query(NAME, [100], () => held.query(NAME, [id], (_, { rows }) => resolve(release() ?? rows[0].name))),
        ),
      ),
  }
  for (const [index, [kind, load]] of Object.entries(loaders).entries()) {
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
    ['BEGIN', 'SELECT name FROM users', 'COMMIT'],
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

test("a loader's fallback for a query that timed out, or got no connection, is not stored", async (t) => {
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

test('a loader does not build on a near copy whose notice is still on its way', async (t) => {
  const { name, plain, connect } = await stage(t, BLOG)
  const w = world()
  const [reader, outboxReader] = [w.start({ prefix: name }), w.start({ prefix: name })]
  const client = await connect(cachedPg(reader.cache, { maxLag: '1h' }).Client)
  const read = async () => (await client.query(NAME, [1])).rows[0].name
  await w.advance(100)
  await until(async () => (await read()) && reader.cache.stats()['(sql)'].nearHits > 0)

  const deliver = reader.block()
  await plain.query("UPDATE users SET name = 'Ada' WHERE id = 1")
  const { rows } = await plain.query('SELECT oid FROM pg_database WHERE datname = $1', [name])
  const invalidated = outboxReader.cache.invalidateTags([`sql:${rows[0].oid}:all`])
  await settle()
  const { get } = entry(reader.cache, 'name', read)
  await get()
  deliver()
  await w.finish(invalidated)
  assert.equal(await get(), 'Ada')
})

test('with the store down, a write ends what its own process has built on the old rows at once', async (t) => {
  const { name, connect } = await stage(t, BLOG)
  const w = world()
  const process = w.start({ prefix: name })
  const { cache } = process
  const client = await connect(cachedPg(cache, { maxLag: '1h' }).Client)
  const load = async (id) => (await client.query(NAME, [id])).rows[0].name
  const users = cache.define('user', { load, ttl: '1h', near: true })
  await w.advance(100)
  await until(async () => (await users.get(1)) && cache.stats().user.nearHits > 0)

  process.cutOff()
  await until(async () => (await cache.getOrLoad('other', () => 1, { ttl: '1h' })) && cache.health().breaker === 'open')
  process.hang()
  await client.query("UPDATE users SET name = 'Ada' WHERE id = 1")
  assert.equal(await users.get(1), 'Ada')
})

test('a transaction is guarded even if a text of several statements opens it on a new connection', async (t) => {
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

test('a statement that passes through keeps its place among the calls, and drain comes after the last', async (t) => {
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
})

test('a statement that passed through, or seldom hit, is guarded once its view has come to write', async (t) => {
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
