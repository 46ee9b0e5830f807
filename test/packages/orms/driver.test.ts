// Each script runs on plain pg and through the cache, and must see the same.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Readable } from 'node:stream'
import { text as readAll } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { test } from 'node:test'
import copy from 'pg-copy-streams'
import Cursor from 'pg-cursor'
import { BLOG, pg, startStages } from '../../servers/sql/stage.ts'
import { until } from '../../support/wait.ts'

const stage = await startStages()
const BY_ID = 'SELECT id, name, created_at, ARRAY[id] AS list FROM users WHERE id = $1'
const failure = (promise) => promise.then(assert.fail, ({ code, message, position }) => ({ code, message, position }))

const SCRIPTS = {
  async 'results, which callers cannot change for each other'(client) {
    const first = await client.query(BY_ID, [1])
    first.rows[0].list.push(2)
    first.fields[0].name = 'changed'
    const { _parsers, _types, ...result } = await client.query(BY_ID, [1])
    return [result, Object.getPrototypeOf(first)]
  },

  async 'callbacks, in the order of their calls'(client) {
    const seen = []
    const note = (error, result) => seen.push(error?.code ?? result.rows)
    const values = [1]
    client.query(BY_ID, values, note)
    values[0] = 2
    client.query("UPDATE users SET email = 'u2@x.io' WHERE id = 1", note)
    client.query({ text: 'SELECT 1 AS one', callback: note })
    assert.equal(client.query({ text: BY_ID, values: [1], rowMode: 'array' }, note), undefined)
    seen.push('called')
    await once(client, 'drain')
    return seen
  },

  async 'named statements'(client) {
    const rows = async (config) => (await client.query({ name: 'by id', values: [1], ...config })).rows
    const seen = [await rows({ text: BY_ID }), await rows({ text: BY_ID }), await rows({})]
    const write = { name: 'write', text: 'UPDATE users SET name = name WHERE id = $1 RETURNING id' }
    seen.push(await failure(rows({ text: write.text })), await rows(write), await rows({ name: 'write' }))
    return [
      ...seen,
      await failure(rows({ name: 'bad', text: 'UPDATE nothing SET a = $1' })),
      await rows({ ...write, name: 'bad' }),
    ]
  },

  async 'errors, after which the connection goes on'(client) {
    const circular = {}
    circular.self = circular
    const throwing = { getTypeParser: () => () => assert.fail('parser') }
    const seen = []
    for (const args of [
      ['SELEC 1'],
      ['SELECT 1 / (id - 1) FROM users WHERE id = 1'],
      ['SELECT * FROM nothing'],
      [BY_ID, ['x']],
      [BY_ID, []],
      [BY_ID, 'x'],
      [BY_ID, [circular]],
      [{ text: BY_ID, values: [1], types: throwing }],
      ['UPDATE users SET name = $1', [circular]],
      ['UPDATE users SET name = $1 WHERE id = 1; SELECT 1', ['x']],
      ['INSERT INTO deferred VALUES (0)'],
      ['COPY deferred FROM STDIN'],
      ['LOCK users'],
      [{}],
    ]) {
      seen.push(
        await failure(client.query(...args)),
        (await client.query('SELECT 1 AS one')).rows,
        client.getTransactionStatus(),
      )
    }
    assert.throws(() => client.query(null), TypeError)
    return seen
  },

  async 'transactions that fail'(client) {
    const seen = []
    for (const text of 'BEGIN; INSERT INTO deferred VALUES (0); COMMIT; BEGIN; SELECT 1/0; TABLE users; COMMIT'.split(
      ';',
    )) {
      seen.push(
        await client.query(text).then(
          ({ command }) => command,
          ({ code }) => code,
        ),
      )
    }
    return seen
  },

  async 'notices, several statements, pages, binary results and lastval'(client) {
    const seen = []
    client.on('notice', ({ message }) => seen.push(message))
    const long = `SELECT id AS ${'a'.repeat(70)} FROM users WHERE id = 1`
    for (const query of [
      ...[long, long, long, 'COMMIT', '', '-- nothing', "DO $$ BEGIN RAISE NOTICE 'hello'; END $$"],
      "SELECT setval('posts_id_seq', 5000); INSERT INTO posts (author_id, title) VALUES (1, 't'); DELETE FROM posts WHERE id = 5001",
      'SELECT lastval()',
      { text: 'UPDATE users SET name = name WHERE id < 6 RETURNING 1', rows: 2 },
      { text: 'SELECT id FROM users WHERE id = $1', values: [1], binary: true },
    ]) {
      seen.push([await client.query(query)].flat().map(({ rows, command, rowCount }) => ({ rows, command, rowCount })))
    }
    return seen
  },

  async 'cursors and row events'(client, driver) {
    await client.query(new Cursor(BY_ID, [1])).close()
    const cursor = client.query(new Cursor('SELECT id FROM users WHERE id < $1 ORDER BY id', [4]))
    const seen = [await cursor.read(2), await cursor.read(2)]
    await cursor.close()
    seen.push(await failure(client.query(new Cursor('SELECT 1/0')).read(1)))
    const query = client.query(new driver.Query('UPDATE users SET name = name WHERE id = $1 RETURNING id', [1]))
    await once(
      query.on('row', (row) => seen.push(row)),
      'end',
    )
    return [...seen, await readAll(client.query(copy.to('COPY (SELECT id FROM users WHERE id = 1) TO STDOUT')))]
  },

  async LISTEN(client) {
    await client.query('LISTEN news')
    const heard = once(client, 'notification')
    await client.query("SELECT pg_notify('news', name) FROM users WHERE id = 1")
    return (await heard)[0].payload
  },

  async 'a timeout, a lost connection and an ended one'(client) {
    const seen = [
      await failure(
        client.query({
          text: 'UPDATE users SET name = name WHERE id = 1 AND (SELECT pg_sleep(1)) IS NULL',
          query_timeout: 20,
        }),
      ),
    ]
    seen.push((await client.query(BY_ID, [1])).rows)
    const ended = new Promise((resolve) => client.once('end', resolve))
    seen.push(await failure(client.query('UPDATE users SET name = name WHERE pg_terminate_backend(pg_backend_pid())')))
    await ended
    return [...seen, await failure(client.query(BY_ID, [1]))]
  },
}

test('a cached client behaves as a plain one', async (t) => {
  const { driver, connect, warm } = await stage(
    t,
    `${BLOG}; CREATE TABLE deferred (id int REFERENCES users INITIALLY DEFERRED)`,
  )
  process.noDeprecation = true
  for (const [name, script] of Object.entries(SCRIPTS)) {
    await t.test(name, async () => {
      const expected = await script(await connect(pg.Client), pg)
      await warm(BY_ID, [1])
      assert.deepEqual(await script(await connect(driver.Client), driver), expected)
    })
  }
})

test('COPY, and cursors that write, invalidate before they end', async (t) => {
  const { ends, client } = await stage(
    t,
    `${BLOG}; CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE posts SET views = views + 1 WHERE id = 1 RETURNING 1'`,
  )
  await ends('SELECT count(*) FROM posts WHERE author_id = 1', () =>
    pipeline(
      Readable.from(['1\tone\n', '1\ttwo\n']),
      client.query(copy.from('COPY posts (author_id, title) FROM STDIN')),
    ),
  )
  await assert.rejects(
    pipeline(Readable.from(['x\n']), client.query(copy.from('COPY posts (id) FROM STDIN'))),
    /integer/,
  )
  for (const write of ['UPDATE posts SET views = views + 1 WHERE id = 1 RETURNING id', 'SELECT bump()']) {
    await ends('SELECT views FROM posts WHERE id = 1', () => client.query(new Cursor(write)).read(10))
  }
})

test("a pool's hit needs no connection, and a full pool does not deadlock", async (t) => {
  const { pool: open, hits } = await stage(t, BLOG)
  const pool = open({ max: 1 })
  assert.ok(pool instanceof pg.Pool)
  await until(() => hits(() => pool.query(BY_ID, [1])))
  const held = await pool.connect()
  await held.query('SET ROLE pg_monitor')
  assert.equal((await pool.query(BY_ID, [1])).rows[0].name, 'U1')
  await held.query('RESET ROLE')
  const waiting = pool.query(BY_ID, [2])
  assert.equal((await held.query(BY_ID, [2])).rows[0].name, 'U2')
  held.release()
  assert.equal((await waiting).rows[0].name, 'U2')

  await pool.query('SET ROLE pg_monitor')
  await assert.rejects(pool.query(BY_ID, [1]), /permission denied/)
  await pool.end()
  await assert.rejects(pool.query(BY_ID, [1]), /after calling end/)
})

test('in pipeline mode, end waits for the queries under way', async (t) => {
  const { connect, driver, url, same } = await stage(t, BLOG)
  const client = await connect(driver.Client, { connectionString: url, pipeline: true })
  const results = [client.query("UPDATE users SET name = 'x' WHERE id = 1"), client.query(BY_ID, [1])]
  await client.end()
  assert.deepEqual((await results[1]).rows, await same(BY_ID, [1]))
})
