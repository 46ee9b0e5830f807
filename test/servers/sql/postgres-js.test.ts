// Each script runs on plain postgres.js and through the cache, and must see the same.
import assert from 'node:assert/strict'
import { Readable } from 'node:stream'
import { text as readAll } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { describe, test } from 'node:test'
import { setFlagsFromString } from 'node:v8'
import { cachedPostgres, installTriggers, uninstallTriggers } from '../../../src/sql/postgres-js/index.ts'
import { until } from '../../support/wait.ts'
import { POSTGRES_JS } from './drivers.ts'
import { BLOG, startStages, total } from './stage.ts'

const stage = await startStages()
const SCHEMA = `${BLOG}; CREATE TABLE deferred (id int REFERENCES users INITIALLY DEFERRED);
  CREATE TABLE kinds AS SELECT 1 AS id, '\\x00ff'::bytea AS raw_bytes, '{1,2}'::int[] AS list, '{"a_b": "é"}'::jsonb AS doc,
    9007199254740993 AS big, NULL::text AS nothing, repeat('é', 70000) AS long_text`

const failure = (query) => query.then(assert.fail, ({ code, message, position }) => ({ code, message, position }))
const shown = (result) => [
  [...result],
  result.count,
  result.command,
  result.columns?.map(({ name, type, table, number }) => [name, type, table, number]),
  result.statement?.string,
  result.statement?.types,
  Boolean(result.statement?.name),
  typeof result.state?.pid,
]
const nameOf = async (sql, id) => (await sql`SELECT name FROM users WHERE id = ${id}`)[0].name

/** These must also get hits. */
const READS = {
  async 'templates, unsafe, values, raw and forEach'(open) {
    const seen = []
    for (const options of [{}, { prepare: false }, { max: 2 }, { max: 2, prepare: false }]) {
      const sql = open(options)
      for (let round = 0; round < 4; round++) {
        const byId = () => sql`SELECT * FROM kinds WHERE id = ${1}`
        const text = 'SELECT * FROM kinds'
        for (const query of [byId(), byId().values(), byId().raw(), sql`TABLE kinds`, sql.unsafe(text)])
          seen.push(shown(await query))
        for (const prepare of [false, true])
          seen.push(shown(await sql.unsafe(`${text} WHERE id = $1`, ['2'], { prepare })))
        seen.push(shown(await sql`SELECT FROM kinds`))
        await byId().forEach((row) => void seen.push(row))
      }
    }
    return seen
  },

  async 'transforms and custom types, of which each pool has its own'(open, postgres) {
    const pools = [1, 2].flatMap((max) => [
      open({ max }),
      open({ max, transform: postgres.camel, types: { bigint: postgres.BigInt } }),
      open({ max, transform: { row: Object.entries, value: (value, { name }) => [name, value] } }),
    ])
    const seen = []
    for (let round = 0; round < 4; round++)
      for (const sql of pools) seen.push(shown(await sql`TABLE kinds`), shown(await sql`TABLE kinds`.values()))
    return seen
  },

  async 'fragments, helpers, and parameters of each type'(open) {
    const sql = open({ max: 2 })
    const seen = []
    const values = [1, '1', 1n, true, null, 'é', new Date(0), [1], Buffer.from('1'), sql.json(1), sql.typed(1, 701)]
    for (let round = 0; round < 4; round++) {
      for (const value of values)
        seen.push(await sql`SELECT ${value} AS value FROM kinds`.then(shown, ({ code }) => code))
      for (const ids of [[1], [2], [1, 2]]) {
        const filter = ids.length > 1 ? sql`AND id > ${1}` : sql``
        seen.push(shown(await sql`SELECT ${sql(['id', 'name'])} FROM users WHERE id IN ${sql(ids)} ${filter}`))
      }
      seen.push(await failure(sql`SELECT ${undefined} AS value FROM kinds`))
    }
    return seen
  },

  async 'a caller that changes its result, a parser that throws, and one that is replaced'(open) {
    let isBroken = false
    const types = { bigint: { to: 20, from: [20], parse: (text) => (isBroken ? assert.fail('broken') : text) } }
    const sql = open({ max: 2, prepare: false, types })
    const read = () => sql`SELECT id, raw_bytes, list, doc, big FROM kinds WHERE id = ${1}`
    const seen = []
    for (let round = 0; round < 4; round++) {
      const result = await read()
      seen.push(structuredClone(shown(result)))
      result[0].raw_bytes[0] = result[0].list[0] = result[0].doc.a_b = result.statement.types[0] = 7
      result.columns[0].name = 'changed'
    }
    isBroken = true
    seen.push(await read().catch(({ message, query }) => [message, query]))
    sql.options.parsers[20] = () => 'replaced'
    return [...seen, shown(await read()), shown(await read())]
  },

  async 'options that are changed after the first hits'(open) {
    const seen = []
    for (const prepare of [false, true]) {
      const sql = open({ max: 2, prepare })
      const { options } = sql
      const { parsers, serializers, transform } = options
      const changes = [
        () => {},
        () => (parsers[23] = (text) => `#${text}`),
        () => (serializers[23] = (value) => `${value + 1}`),
        () => (transform.column.from = (name) => name.toUpperCase()),
        () => (options.transform = { ...transform, row: { from: Object.values } }),
        () => (options.debug = (_, text) => seen.push(text)),
      ]
      for (const change of changes) {
        change()
        for (let round = 0; round < 3; round++) seen.push(shown(await sql`SELECT id FROM users WHERE id = ${1}`))
      }
    }
    return seen
  },

  async "a pool's query that is cancelled while a reserved connection is answered"(open) {
    const sql = open({ max: 2 })
    const read = (db) => db`SELECT created_at::text FROM users WHERE id = ${1}`
    for (let round = 0; round < 3; round++) await read(sql)
    const [other, reserved] = [await sql.reserve(), await sql.reserve()]
    await reserved`SET TIME ZONE 'Asia/Tokyo'`
    for (let round = 0; round < 3; round++) await read(reserved)
    const queued = sql`SELECT 1`
    const cancelled = failure(queued)
    await read(reserved).forEach(() => void queued.cancel())
    other.release()
    return [await cancelled, shown(await read(sql))]
  },

  async "a setting that is made through the pool, and one that is a reserved connection's own"(open) {
    const sql = open({ max: 2 })
    const read = async (db) => (await db`SELECT created_at::text FROM users WHERE id = ${1}`)[0].created_at
    const seen = []
    for (const zone of ['UTC', 'Asia/Tokyo']) {
      await sql.unsafe(`SET TIME ZONE '${zone}'`)
      for (let round = 0; round < 4; round++) seen.push(await read(sql))
    }
    const reserved = await sql.reserve()
    await reserved`SET TIME ZONE 'America/Lima'`
    for (let round = 0; round < 4; round++) seen.push(await read(reserved))
    return [...seen, await read(sql)]
  },

  async 'transactions, savepoints and reserved connections'(open) {
    const sql = open({ max: 2 })
    const seen = []
    for (let round = 0; round < 4; round++) seen.push(await sql.begin((tx) => [nameOf(tx, 1), nameOf(tx, 2)]))
    const undone = sql.begin(async (tx) => {
      await tx`UPDATE users SET name = 'outer' WHERE id = 1`
      seen.push(await failure(tx.savepoint((inner) => [inner`UPDATE users SET name = 'inner'`, inner`SELECT 1/0`])))
      seen.push(await nameOf(tx, 1), shown(await tx.savepoint`SELECT 1 AS one`))
      await tx`INSERT INTO deferred VALUES (0)`
    })
    seen.push(await failure(undone), await failure(sql.begin('read only', (tx) => tx`DELETE FROM deferred`)))
    const reserved = await sql.reserve()
    await reserved`SET ROLE pg_monitor`
    seen.push(await failure(nameOf(reserved, 1)), await nameOf(sql, 1))
    await reserved`RESET ROLE`
    reserved.release()
    return seen
  },

  async 'pipelined reads, writes and errors, in their order'(open) {
    const sql = open()
    const rename = (name) => sql`UPDATE users SET name = ${name} WHERE id = 3 RETURNING name`.then(shown)
    const seen = []
    for (const name of ['a', 'b', 'c', 'U3']) {
      const read = (id) => sql`SELECT name FROM users WHERE id = ${id}`.then(shown, ({ code }) => code)
      seen.push(await Promise.all([read(3), read(3), rename(name), read(3), read('x'), read(1), read(3)]))
    }
    return seen
  },
}

const OTHERS = {
  async 'errors, with the line of the query, after which the connection goes on'(open) {
    const sql = open()
    const seen = [await sql`SELEC ${1}`.catch(({ stack }) => stack.includes(import.meta.filename))]
    for (const query of [
      sql`SELECT 1 / (id - 1) FROM users WHERE id = ${1}`,
      sql`SELECT name FROM users WHERE id = ${undefined}`,
      sql`SELECT * FROM users WHERE created_at = ${new Date(Number.NaN)}`,
      sql`INSERT INTO deferred VALUES (${0})`,
      sql.unsafe('SELECT 1; SELECT 1/0'),
    ])
      seen.push(await failure(query), await nameOf(sql, 1))
    return seen
  },

  async 'cursors, descriptions, notices and several statements'(open) {
    const seen = []
    const sql = open({ onnotice: ({ message }) => seen.push(message) })
    const ids = (db) => db`SELECT id FROM users WHERE id < ${6} ORDER BY id`
    for (let round = 0; round < 3; round++) await ids(sql)
    await ids(sql).cursor(2, (rows) => void seen.push([...rows]))
    await sql.begin(async (tx) => {
      for await (const rows of ids(tx).cursor(2)) if (seen.push([...rows]) > 4) break
    })
    const { types, columns } = await ids(sql).describe()
    const several = await sql`SELECT 1 AS a; DO $$ BEGIN RAISE NOTICE 'hello'; END $$; SELECT 2 AS b`.simple()
    return [...seen, types, columns.length, several.map(shown)]
  },

  async 'COPY and LISTEN'(open) {
    const sql = open()
    const heard = []
    const { unlisten } = await sql.listen('news', (payload) => heard.push(payload))
    await sql.notify('news', await readAll(await sql`COPY (SELECT id FROM users WHERE id < 3) TO STDOUT`.readable()))
    await until(() => heard.length > 0)
    await unlisten()
    return heard
  },

  async 'a cancellation, a lost connection and an ended one'(open) {
    const [sql, watcher] = [open(), open()]
    const sleeping = sql`SELECT pg_sleep(${60})`.execute()
    await until(async () => (await watcher`SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'`).count > 0)
    sleeping.cancel()
    const seen = [await failure(sleeping)]
    seen.push(await failure(watcher`UPDATE users SET name = name WHERE pg_terminate_backend(pg_backend_pid())`))
    const last = sql`SELECT name FROM users WHERE id = 2`.execute()
    await sql.end()
    return [...seen, shown(await last), await failure(nameOf(sql, 1))]
  },
}

for (const [name, plain] of Object.entries(POSTGRES_JS)) {
  async function start(t) {
    const staged = await stage(t, SCHEMA, { through: name })
    const postgres = cachedPostgres(staged.cache, { driver: plain, maxLag: '1s' })
    const opener = (given) => (options?) => {
      const sql = given(staged.url, { max: 1, ...options })
      staged.cleanUp(() => sql.end({ timeout: 0 }))
      return sql
    }
    const sql = opener(postgres)()
    const isHit = async (read) => {
      const before = total(postgres, 'hits')
      return read().then(() => total(postgres, 'hits') > before)
    }
    await until(() => isHit(() => nameOf(sql, 1)))
    return { ...staged, postgres, opener, sql, isHit }
  }

  describe(name, () => {
    test('a cached pool behaves as a plain one', async (t) => {
      const { postgres, opener, isHit } = await start(t)
      for (const [title, script] of Object.entries({ ...READS, ...OTHERS })) {
        await t.test(title, async () => {
          const expected = await script(opener(plain), plain)
          const hadHits = await isHit(async () => assert.deepEqual(await script(opener(postgres), postgres), expected))
          assert.ok(hadHits || title in OTHERS)
        })
      }
    })

    test('V8 does not keep the classes of queries and results as dictionaries', async (t) => {
      const { opener, postgres, isHit } = await start(t)
      const sql = opener(postgres)({ max: 2 })
      await until(() => isHit(() => nameOf(sql, 1)))
      setFlagsFromString('--allow-natives-syntax')
      const isFast = new Function('object', 'return %HasFastProperties(object)')
      const query = sql`SELECT 1`
      assert.deepEqual([isFast(query.constructor), isFast((await query).constructor)], [true, true])
    })

    test('COPY, cursors and batches that write invalidate before they end', async (t) => {
      const { sql, isHit } = await start(t)
      const count = async () => Number((await sql`SELECT count(*) FROM deferred`)[0].count)
      const writes = [
        async () => pipeline(Readable.from(['1\n']), await sql`COPY deferred FROM STDIN`.writable()),
        () => sql`INSERT INTO deferred VALUES (${1}) RETURNING id`.cursor(5, () => {}),
      ]
      for (const id of sql.batch ? [1, 2, 3] : [])
        writes.push(() =>
          sql.batch([sql`SELECT name FROM users WHERE id = ${id}`, sql`INSERT INTO deferred VALUES (${id})`]),
        )
      for (const [index, write] of writes.entries()) {
        await until(() => isHit(count))
        await write()
        assert.equal(await count(), index + 1)
      }
    })

    test('a statement that was prepared before a migration is never given rows with other columns', async (t) => {
      const { sql, opener, postgres, isHit } = await start(t)
      const other = opener(postgres)()
      const read = async (db) => (await db`SELECT * FROM users WHERE id = ${1}`)[0]
      await until(() => isHit(() => read(sql)))
      await other`ALTER TABLE users DROP email CASCADE`
      await until(() => isHit(() => read(other)))
      assert.deepEqual(await read(sql), await read(other))
    })

    test("a pool's hit takes no connection, and has the columns that its table has now", async (t) => {
      const { sql: other, opener, postgres, isHit } = await start(t)
      const sql = opener(postgres)({ max: 2 })
      const reads = [(db) => db.unsafe('TABLE posts'), (db) => db`SELECT * FROM ${db('posts')} WHERE id = ${1}`]
      for (const read of reads) await until(() => isHit(() => read(sql)))
      const reserved = [await sql.reserve(), await sql.reserve()]
      for (const read of reads) assert.deepEqual(shown(await read(sql)), shown(await read(other)))
      for (const each of reserved) each.release()

      await other`ALTER TABLE posts RENAME title TO heading`
      for (const read of reads) await until(() => isHit(() => read(other)))
      for (const read of reads) assert.deepEqual(shown(await read(sql)), shown(await read(other)))
    })

    test('a read that is waiting for a check can be cancelled, and is answered by a pool that ends', async (t) => {
      const { cache, opener } = await start(t)
      const postgres = cachedPostgres(cache, { driver: plain, maxLag: 0 })
      const sql = opener(postgres)({ max: 2 })
      const read = () => sql`SELECT name FROM users WHERE id = ${1}`.execute()
      await until(() => read().then(() => total(postgres, 'hits') > 1))
      const [cancelled, last] = [read(), read()]
      await Promise.resolve()
      cancelled.cancel()
      const outcomes = Promise.all([failure(cancelled), last])
      await sql.end()
      const [{ code }, [{ name }]] = await outcomes
      assert.deepEqual([code, name], ['57014', 'U1'])
    })

    test('a pool that closes its connections first answers the reads that are waiting for a check', async (t) => {
      const { cache, opener } = await start(t)
      const postgres = cachedPostgres(cache, { driver: plain, maxLag: 0 })
      const sql = opener(postgres)({ max: 2 })
      const read = () => sql`SELECT name FROM users WHERE id = ${1}`
      await until(() => read().then(() => total(postgres, 'hits') > 1))
      const events = []
      read().then(([{ name }]) => events.push(name))
      await Promise.resolve()
      await sql.close()
      assert.deepEqual(events, ['U1'])
      assert.equal((await read())[0].name, 'U1')
    })

    test('a loader over a pool of several hosts is never stale, and postgres.js 3 says that it is not cached', async (t) => {
      const { cache, errors, postgres, opener, url } = await start(t)
      const { hostname, port } = new URL(url)
      const sql = opener(postgres)({ host: [hostname, hostname], port: [Number(port), Number(port)] })
      const read = () => cache.getOrLoad('name', () => nameOf(sql, 1), { ttl: '1h' })
      assert.equal(await read(), 'U1')
      await sql`UPDATE users SET name = 'new' WHERE id = 1`
      assert.equal(await read(), 'new')
      assert.equal(
        errors.filter(({ message }) => /of a pool with .* are not cached/.test(message)).length,
        name === 'postgres.js 3' ? 1 : 0,
      )
    })

    test("a loader's fallback for a query that got no connection is not stored", async (t) => {
      const { cache, opener, postgres } = await start(t)
      const sql = opener(postgres)({ max: 2, database: 'missing' })
      const failing = { query: () => nameOf(sql, 1), begin: () => sql.begin(() => {}), reserve: () => sql.reserve() }
      for (const [id, fail] of Object.entries(failing)) {
        let loads = 0
        const load = () => fail().then(assert.fail, () => ++loads)
        for (const count of [1, 2]) assert.equal(await cache.getOrLoad(id, load, { ttl: '1h' }), count, id)
      }
    })

    test('a loader inherits from the queries of its transactions and reserved connections', async (t) => {
      const { sql, cache } = await start(t)
      const loaders = {
        begin: () => sql.begin((tx) => nameOf(tx, 1)),
        async reserve() {
          const reserved = await sql.reserve()
          return nameOf(reserved, 1).finally(reserved.release)
        },
      }
      for (const [id, loader] of Object.entries(loaders)) {
        const load = t.mock.fn(loader)
        const read = () => cache.getOrLoad(id, load, { ttl: '1h' })
        await until(async () => {
          const before = load.mock.callCount()
          return read().then(() => load.mock.callCount() === before)
        }, 20_000)
        await sql`UPDATE users SET name = ${id} WHERE id = 1`
        assert.equal(await read(), id)
      }
    })
  })
}

test('the triggers are installed and removed with postgres.js', async (t) => {
  const { url, cleanUp } = await stage(t, 'CREATE TABLE one (id int PRIMARY KEY)', { install: false })
  const sql = POSTGRES_JS['postgres.js 4'](url)
  cleanUp(() => sql.end())
  assert.deepEqual((await installTriggers({ connection: url })).changed, ['public.one'])
  assert.deepEqual((await uninstallTriggers({ connection: sql })).changed, ['public.one'])
  for (const connection of ['localhost', POSTGRES_JS['postgres.js 3'](url)])
    await assert.rejects(installTriggers({ connection }), /a postgres:\/\/ URL, or a pool of the installed release/)
  assert.throws(() => cachedPostgres({ driver: {} }), /the default export of postgres/)
})
