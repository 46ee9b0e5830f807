// When a hit needs a check, and what processes owe each other. Each driver stands for a process.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { cachedPg, installTriggers } from '../../../src/sql/index.ts'
import { schemaOf } from '../../../src/sql/names.ts'
import { startProxy } from '../../support/proxy.ts'
import { until } from '../../support/wait.ts'
import { BLOG, startStages, total } from './stage.ts'

const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id = 1'
const rename = (name) => `UPDATE users SET name = '${name}' WHERE id = 1`

/** A database whose only users are the processes that `start` makes. */
async function database(t) {
  const staged = await stage(t, BLOG)
  await staged.client.end()
  function start({ redis = false, url = staged.url, ...options } = {}) {
    const driver = redis ? staged.instance(options).driver : cachedPg({ prefix: staged.name, maxLag: '1s', ...options })
    const pool = new driver.Pool({ connectionString: url }).on('error', () => {})
    staged.cleanUp(() => pool.ending || pool.end())
    const read = async () => (await pool.query(NAME)).rows[0].name
    /** A hit that needs no round trip is counted before any I/O. */
    async function hitsAtOnce() {
      const before = total(driver, 'hits')
      const reading = read()
      await new Promise((resolve) => process.nextTick(resolve))
      const isAtOnce = total(driver, 'hits') > before
      await reading
      return isAtOnce
    }
    const warm = () => until(async (before = total(driver, 'hits')) => (await read()) && total(driver, 'hits') > before)
    return { driver, pool, read, hitsAtOnce, warm }
  }
  return { ...staged, start }
}

test('one process alone needs no cache, no Redis and no round trip', async (t) => {
  const { url, cleanUp } = await stage(t, BLOG, { install: false })
  await installTriggers({ connection: url })
  const driver = cachedPg()
  const pool = new driver.Pool({ connectionString: url })
  cleanUp(() => pool.end())
  await until(async (before = total(driver, 'hits')) => {
    const reading = pool.query(NAME)
    return (await Promise.all([total(driver, 'hits') > before, reading]))[0]
  })
  await pool.query(rename('Ada'))
  assert.deepEqual((await pool.query(NAME)).rows, [{ name: 'Ada' }])
})

test('processes without Redis check each hit, from the first write of a new one until it leaves', async (t) => {
  const { start } = await database(t)
  const first = start()
  await until(first.hitsAtOnce)
  const second = start()
  for (const name of ['one', 'two', 'three']) {
    await second.pool.query(rename(name))
    assert.equal(await first.read(), name)
    await first.warm()
    assert.equal(await first.hitsAtOnce(), false)
  }
  await second.pool.end()
  await until(first.hitsAtOnce)
})

test('processes on one Redis need no checks, until one without it comes', async (t) => {
  const { start } = await database(t)
  const all = [start({ redis: true }), start({ redis: true }), start({ redis: true })]
  for (const [round, writer] of all.entries()) {
    await Promise.all(all.map(({ hitsAtOnce }) => until(hitsAtOnce)))
    await writer.pool.query(rename(round))
    for (const { read } of all) assert.equal(await read(), `${round}`)
  }
  await start().pool.query(rename('last'))
  for (const { read, hitsAtOnce } of all) assert.deepEqual([await read(), await hitsAtOnce()], ['last', false])
})

test('two ways to one database in a process tell each other, and a notification on one counts for both', async (t) => {
  const { start, url, plain, connect, cleanUp } = await database(t)
  const proxy = await startProxy(stage.postgres.port)
  cleanUp(proxy.stop)
  const { driver, read, hitsAtOnce } = start()
  const direct = await connect(driver.Client, url.replace(`${stage.postgres.port}`, proxy.port))
  await direct.query('LISTEN jobs')
  await direct.query(rename('first'))
  await until(hitsAtOnce)
  await direct.query(rename('second'))
  assert.equal(await read(), 'second')
  await until(hitsAtOnce)
  const heard = new Promise((resolve) => direct.once('notification', () => resolve(read())))
  await plain.query(`${rename('with the job')}; NOTIFY jobs`)
  assert.equal(await heard, 'with the job')
})

test("another program's write shows within 100 ms by default, and at once with maxLag 0", async (t) => {
  const { start, plain } = await database(t)
  for (const [maxLag, waitMs] of [
    [undefined, 101],
    [0, 0],
    ['0ms', 0],
  ]) {
    const { read, warm, pool } = start({ maxLag })
    for (let round = 0; round < 3; round++) {
      await warm()
      await plain.query(rename(`${maxLag} ${round}`))
      if (waitMs) await sleep(waitMs)
      assert.equal(await read(), `${maxLag} ${round}`)
    }
    await pool.end()
  }
})

test('a database whose transactions are SERIALIZABLE and READ ONLY by default is cached too', async (t) => {
  const { start, plain, name } = await database(t)
  await plain.query(`ALTER DATABASE ${name} SET default_transaction_isolation = serializable;
    ALTER DATABASE ${name} SET default_transaction_read_only = on`)
  const { read, warm } = start({ maxLag: 0 })
  await warm()
  await plain.query(rename('Ada'))
  assert.equal(await read(), 'Ada')
})

test('after a write, a lock or a statement that is not understood, no hit is older than what that showed', async (t) => {
  const { start, plain } = await database(t)
  const { pool, read, hitsAtOnce } = start()
  await plain.query("CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'")
  const statements = [
    'UPDATE posts SET views = 1 WHERE id = 1',
    'SELECT id FROM posts WHERE id = 1 FOR UPDATE SKIP LOCKED',
    'SELECT pg_advisory_xact_lock(1)',
    'SELECT peek()',
    "INSERT INTO users (id, email, name) VALUES (1, 'x', 'x')",
  ]
  for (const [index, text] of statements.entries()) {
    for (const isInTransaction of [false, true]) {
      const client = await pool.connect()
      await client.query(text).catch(() => {})
      await until(hitsAtOnce)
      if (isInTransaction) await client.query('BEGIN')
      await plain.query(rename(`${index} ${isInTransaction}`))
      await client.query(text).catch(({ code }) => assert.equal(code, '23505'))
      assert.equal(await read(), `${index} ${isInTransaction}`, text)
      if (isInTransaction) await client.query('ROLLBACK')
      client.release()
    }
  }
})

test("callers of one query share a load without taking the pool's connections", async (t) => {
  const { start, plain } = await database(t)
  const { pool, driver, warm } = start()
  const text = 'SELECT name FROM users WHERE id = $1'
  await warm()
  await pool.query(text, [1])
  await plain.query('BEGIN; LOCK users')
  const before = total(driver, 'misses')
  const reads = Array.from({ length: 30 }, () => pool.query(text, [2]))
  assert.equal(pool.totalCount + pool.waitingCount <= 2, true)
  await assert.rejects(pool.query({ text, values: [2], query_timeout: 50 }), /Query read timeout/)
  await plain.query('COMMIT')
  for (const { rows } of await Promise.all(reads)) assert.deepEqual(rows, [{ name: 'U2' }])
  assert.ok(total(driver, 'misses') > before)
})

test('a process whose own connection is refused reads from the database, and others still see its writes', async (t) => {
  const { start, plain, url, name, connect } = await database(t)
  await plain.query(`CREATE ROLE ${name} LOGIN CONNECTION LIMIT 1; GRANT ALL ON users TO ${name}`)
  const errors = []
  const reader = start({ maxLag: '200ms' })
  const limited = cachedPg({ prefix: name, maxLag: '200ms', onError: (error) => errors.push(error.code) })
  const client = await connect(limited.Client, url.replace('postgres@', `${name}@`))
  for (const value of ['one', 'two']) {
    await until(reader.hitsAtOnce)
    await client.query(rename(value))
    assert.deepEqual([await reader.read(), (await client.query(NAME)).rows[0].name], [value, value])
  }
  assert.deepEqual([total(limited, 'hits'), errors], [0, ['FEED_FAILED']])
})

test("the cache's own connection goes with the application's, so that the database can be copied and dropped", async (t) => {
  const { start, name, plain, url } = await database(t)
  const { pool, warm, driver } = start()
  await warm()
  await plain.end()
  await pool.query(`CREATE DATABASE ${name}_copy TEMPLATE ${name}`)
  await warm()
  await pool.end()
  const client = new driver.Client(url)
  await client.connect()
  await client.query(rename('last'))
  await client.end()
  await stage.postgres.query(`DROP DATABASE ${name}`)
  assert.deepEqual(await stage.postgres.query('SELECT FROM pg_database WHERE datname = $1', [name]), [])
})

test('a check that the cache cuts short by closing its own connection is no fault', async (t) => {
  const { start, plain, schema } = await database(t)
  const errors = []
  const { pool, warm, read } = start({ maxLag: 0, onError: (error) => errors.push(error) })
  await warm()
  await plain.query(rename('unchecked'))
  await plain.query(`BEGIN; LOCK ${schema}.log`)
  await read()
  await pool.end()
  await plain.query('ROLLBACK')
  await plain.query('SELECT')
  assert.deepEqual(errors, [])
})

test('results stay within the near limit on the real heap', async (t) => {
  const { start } = await database(t)
  const { setFlagsFromString } = await import('node:v8')
  setFlagsFromString('--expose-gc')
  const collect = (await import('node:vm')).runInNewContext('gc')
  const heap = () => collect() ?? process.memoryUsage().heapUsed
  const maxBytes = 4 * 2 ** 20
  const kinds = {
    digits: ['SELECT u.id % 10 FROM users u, generate_series(1, 50) WHERE u.id <> $1', 120],
    words: ["SELECT name, email || 'é€' FROM users WHERE id <> $1", 400],
    keys: [
      'SELECT 1 FROM users WHERE id = ANY ($1)',
      400,
      (n) => [Array.from({ length: 90 }, (_, index) => n * 90 + index)],
    ],
  }
  for (const [kind, [text, count, valuesOf = (n) => [n]]] of Object.entries(kinds)) {
    const { pool, driver, warm } = start({ near: { maxBytes } })
    await warm()
    await pool.query(text, valuesOf(0))
    const before = heap()
    for (let n = 1; n <= count; n++) for (let again = 0; again < 2; again++) await pool.query(text, valuesOf(n))
    const held = heap() - before
    assert.ok(
      total(driver, 'hits') > count / 2 && held > maxBytes / 8 && held < 1.25 * maxBytes,
      `${kind}: ${held} bytes`,
    )
    await pool.end()
  }
})

test('processes that both find a new table give it its trigger, and neither asks for an install', async (t) => {
  const { start } = await database(t)
  const errors = []
  const both = [1, 2].map(() => start({ onError: (error) => errors.push(error.message) }))
  await Promise.all(both.map(({ warm }) => warm()))
  await both[0].pool.query('CREATE TABLE later (id int PRIMARY KEY)')
  const hits = async ({ pool, driver }, before = total(driver, 'hits')) =>
    (await pool.query('TABLE later')) && total(driver, 'hits') > before
  await Promise.all(both.map((one) => until(() => hits(one))))
  assert.deepEqual(errors, [])
})

for (const [holder, lock] of [
  ['another process that changes triggers', (name) => `SELECT pg_advisory_xact_lock(hashtext('${schemaOf(name)}'))`],
  ['a migration', () => 'LOCK later IN SHARE UPDATE EXCLUSIVE MODE'],
])
  test(`a new table gets its trigger after a wait for ${holder}, and nobody asks for an install`, async (t) => {
    const { start, name, url, cleanUp } = await database(t)
    const errors = []
    const { pool, driver, warm } = start({ onError: (error) => errors.push(error.message) })
    await warm()
    await pool.query('CREATE TABLE later (id int PRIMARY KEY)')
    const other = new pg.Client(url)
    await other.connect()
    cleanUp(() => other.end())
    await other.query(`BEGIN; ${lock(name)}`)
    const hits = async (before = total(driver, 'hits')) =>
      (await pool.query('TABLE later')) && total(driver, 'hits') > before
    // Two attempts fall into this time.
    for (let read = 0; read < 35; read++) assert.equal(await sleep(100).then(() => hits()), false)
    await other.query('COMMIT')
    await until(() => hits())
    assert.deepEqual(errors, [])
  })
