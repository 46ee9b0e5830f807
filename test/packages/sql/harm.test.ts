// What works on plain pg works through the cache. Most tests run on both, and compare.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createRequire } from 'node:module'
import { createServer, connect as dial } from 'node:net'
import { test } from 'node:test'
import { cachedPg } from '../../../src/sql/index.ts'
import { BLOG, pg, startStages, total } from '../../servers/sql/stage.ts'
import { HOST } from '../../support/ports.ts'
import { until } from '../../support/wait.ts'

const fromOrms = createRequire(new URL('../orms/', import.meta.url))
const [Cursor, copy] = ['pg-cursor', 'pg-copy-streams'].map((name) => fromOrms(name))
const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id = 1'
const JOINED = 'SELECT name FROM posts p JOIN users u ON u.id = author_id WHERE p.id = $1'
const outcome = (promise) =>
  promise.then(
    ({ command }) => command,
    ({ code, message }) => code ?? message,
  )

test('a write reaches the server as it was sent, in no transaction but its own', async (t) => {
  const { client, warm, plain } = await stage(t, `${BLOG}; CREATE TABLE seen (query text, is_first boolean)`)
  await warm(NAME)
  const text = 'INSERT INTO seen VALUES (current_query(), now() = statement_timestamp()) /* a comment */ RETURNING *'
  assert.deepEqual((await client.query(text)).rows, [{ query: text, is_first: true }])
  assert.equal(await outcome(client.query('INSERT INTO seen DEFAULT VALUES; SAVEPOINT s')), '25P01')
  assert.equal((await plain.query('TABLE seen')).rowCount, 1)
})

test('a refused write rejects its own promise, on a pool that has no error listener', async (t) => {
  const { driver, url, cleanUp } = await stage(t, BLOG)
  const pool = new driver.Pool({ connectionString: url })
  cleanUp(() => pool.end())
  for (let round = 0; round < 3; round++) {
    assert.equal(await outcome(pool.query("INSERT INTO users (id, email, name) VALUES (1, 'x', 'x')")), '23505')
    assert.deepEqual((await pool.query(NAME)).rows, [{ name: 'U1' }])
  }
})

/** Each ends a stream or a client early, and gives what it saw. `n` is a post of its own to write to. */
const EARLY_ENDS = {
  async 'a write that is not awaited'(client, n) {
    const written = outcome(client.query('UPDATE posts SET views = 1 WHERE id = $1', [n]))
    await client.end()
    return written
  },
  async 'a read that is not awaited, with a write behind it'(client, n) {
    const calls = [client.query(JOINED, [n]), client.query(`UPDATE posts SET views = 1 WHERE id = ${n}`)].map(outcome)
    await client.end()
    return Promise.all(calls)
  },
  async 'a transaction that is never committed'(client, n) {
    await client.query('BEGIN')
    await client.query('UPDATE posts SET views = 1 WHERE id = $1', [n])
    return client.end()
  },
  async 'a transaction whose statements are all sent at once'(client, n) {
    const calls = ['BEGIN', NAME, `UPDATE posts SET views = 1 WHERE id = ${n}`, 'COMMIT'].map((text) =>
      outcome(client.query(text)),
    )
    await once(client, 'drain')
    await client.end()
    return Promise.all(calls)
  },
  async 'a cursor that is closed at once, in a transaction'(client, n) {
    await client.query('BEGIN')
    await client.query(new Cursor('TABLE users')).close()
    await client.query('UPDATE posts SET views = 1 WHERE id = $1', [n])
    await client.query('COMMIT')
    return client.end()
  },
  async 'a cursor that writes, closed after one row'(client, n) {
    const cursor = client.query(new Cursor('UPDATE posts SET views = 1 WHERE id = $1 RETURNING views', [n]))
    const rows = await cursor.read(1)
    await cursor.close()
    await client.end()
    return rows
  },
  async 'a COPY that writes, and a client that ends with its stream'(client, n) {
    const chunks = await client
      .query(copy.to(`COPY (UPDATE posts SET views = 1 WHERE id = ${n} RETURNING views) TO STDOUT`))
      .toArray()
    await client.end()
    return chunks.join('')
  },
  async 'a COPY that is destroyed'(client) {
    const stream = client.query(copy.from('COPY posts (author_id, title) FROM STDIN'))
    await new Promise((resolve) => stream.write('1\tlost\n', resolve))
    stream.destroy(new Error('enough'))
    await once(stream, 'error')
    const { rows } = await client.query("SELECT count(*) FROM posts WHERE title = 'lost'")
    await client.end()
    return rows
  },
  async 'calls behind one that loses the connection'(client, n) {
    const texts = ['SELECT pg_terminate_backend(pg_backend_pid())', NAME, `UPDATE posts SET views = 1 WHERE id = ${n}`]
    return Promise.all(texts.map((text) => outcome(client.query(text))))
  },
  async 'a write that times out, and commits later'(client, n) {
    const text = `UPDATE posts SET views = 1 WHERE id = ${n} AND pg_sleep(0.3) IS NOT NULL`
    const read = async () => (await client.query(`SELECT views FROM posts WHERE id = ${n}`)).rows
    const seen = [
      await read(),
      await read(),
      await outcome(client.query({ text, query_timeout: 20 })),
      await read(),
      await read(),
    ]
    await client.end()
    return seen
  },
}

test('a stream or a client that ends early has the effects and the errors that it has on pg', async (t) => {
  const { driver, connect, plain, warm } = await stage(t, `${BLOG}; UPDATE posts SET views = 0`)
  await warm(NAME)
  let n = 0
  for (const [name, script] of Object.entries(EARLY_ENDS)) {
    const seen = []
    for (const { Client } of [pg, driver]) {
      const client = await connect(Client)
      for (const text of ['BEGIN', 'COMMIT']) await client.query(text)
      const result = await script(client, ++n)
      await until(
        async () =>
          (await plain.query('SELECT FROM pg_stat_activity WHERE pid = $1', [client.processID])).rowCount === 0,
      )
      seen.push([result, (await plain.query('SELECT views FROM posts WHERE id = $1', [n])).rows])
    }
    assert.deepEqual(seen[1], seen[0], name)
  }
})

test('statements that write unexpectedly invalidate before they return', async (t) => {
  const { ends, client } = await stage(
    t,
    `CREATE TABLE visits (id serial PRIMARY KEY); CREATE TABLE source (id int);
    CREATE FUNCTION visit() RETURNS int LANGUAGE sql AS 'INSERT INTO public.visits DEFAULT VALUES RETURNING id';
    CREATE MATERIALIZED VIEW visiting AS SELECT visit() WITH NO DATA;
    CREATE FUNCTION empty() RETURNS void LANGUAGE plpgsql AS 'BEGIN TRUNCATE visits; END';
    CREATE RULE also AS ON DELETE TO source DO ALSO INSERT INTO visits DEFAULT VALUES`,
  )
  const inTurn =
    (...texts) =>
    async () => {
      for (const text of texts) await client.query(text)
    }
  for (const write of [
    'DECLARE held CURSOR WITH HOLD FOR SELECT visit()',
    inTurn('BEGIN', 'DECLARE plain CURSOR FOR SELECT visit()', 'MOVE plain', 'COMMIT'),
    'VALUES (visit())',
    'COPY (SELECT visit()) TO STDOUT',
    'REFRESH MATERIALIZED VIEW visiting',
    'CREATE TABLE made AS SELECT visit()',
    'DELETE FROM source',
    "SELECT query_to_xml('SELECT visit()', false, false, '')",
    () => client.query({ name: 'visit', text: 'SELECT visit()' }),
    () => client.query({ name: 'visit' }),
    'SELECT empty()',
  ])
    await ends('SELECT count(*) FROM visits', write)
})

test('what a block has committed before it loses its connection shows once it has failed', async (t) => {
  const { driver, connect, ends } = await stage(t, BLOG)
  const lost = await connect(driver.Client)
  const block = `DO $$ BEGIN UPDATE users SET name = 'new' WHERE id = 1; COMMIT; PERFORM pg_terminate_backend(pg_backend_pid()); END $$`
  await ends(NAME, () => assert.rejects(lost.query(block), { code: '57P01' }))
})

test("a pool's Client and a client's Promise are the application's own", async (t) => {
  const { driver, pool: open, connect, url, hits } = await stage(t, BLOG)
  for (const Base of [pg.Client, driver.Client]) {
    class Own extends Base {}
    const pool = open({ Client: Own, max: 1 })
    await until(() => hits(() => pool.query(NAME)))
    const client = await pool.connect()
    client.release()
    assert.ok(client instanceof Own)
  }
  class OwnPromise extends Promise {}
  const client = await connect(driver.Client, { connectionString: url, Promise: OwnPromise })
  await until(() => hits(() => client.query(NAME)))
  for (const text of [NAME, 'SELECT now()']) assert.ok(client.query(text) instanceof OwnPromise)
  await client.query(NAME)
})

test('nothing is sent past a reply of "idle", after which a pooler may give the connection away', async (t) => {
  const { url, pool: open, hits, cleanUp, client } = await stage(t, BLOG)
  await client.end()
  let mostOwed = 0
  const each = (socket, skipsFirstType, take) => {
    let rest = Buffer.alloc(0)
    socket
      .on('error', () => {})
      .on('data', (chunk) => {
        rest = Buffer.concat([rest, chunk])
        for (
          let at = skipsFirstType ? 0 : 1;
          rest.length >= at + 4 && rest.length >= at + rest.readInt32BE(at);
          at = 1
        ) {
          const message = rest.subarray(0, at + rest.readInt32BE(at))
          rest = rest.subarray(message.length)
          skipsFirstType = false
          take(at ? String.fromCharCode(message[0]) : 'Q', message)
        }
      })
  }
  const relay = createServer((front) => {
    const back = dial(stage.postgres.port, HOST)
    let owed = 0
    each(front, true, (type, message) => {
      if (type === 'Q' || type === 'S') mostOwed = Math.max(mostOwed, ++owed)
      back.write(message)
    })
    each(back, false, (type, message) => {
      if (type === 'Z') owed--
      // As a pooler does, it gives a process id of its own.
      if (type === 'K') message.writeInt32BE(1, 5)
      front.write(message)
    })
    front.on('close', () => back.destroy())
  }).listen(0, HOST)
  await once(relay, 'listening')
  cleanUp(() => relay.close())
  const pool = open({ connectionString: url.replace(`${stage.postgres.port}`, relay.address().port) })
  for (const name of ['one', 'two']) {
    for (const args of [[NAME], [JOINED, [1]]]) await until(() => hits(() => pool.query(...args)))
    await pool.query('UPDATE users SET name = $1 WHERE id < 3', [name])
    assert.deepEqual([(await pool.query(NAME)).rows, (await pool.query(JOINED, [1])).rows], [[{ name }], [{ name }]])
  }
  assert.equal(mostOwed, 1)
})

test('OpenTelemetry, with each of its options, changes no answer', async (t) => {
  const { context, trace } = await import('@opentelemetry/api')
  const { AsyncLocalStorageContextManager } = await import('@opentelemetry/context-async-hooks')
  const { PgInstrumentation } = await import('@opentelemetry/instrumentation-pg')
  const { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } = await import(
    '@opentelemetry/sdk-trace-base'
  )
  const { url, name, cleanUp, client } = await stage(
    t,
    `${BLOG}; CREATE TABLE own (id int PRIMARY KEY, who text); INSERT INTO own VALUES (1, 'a'), (2, 'b')`,
  )
  await client.end()
  const spans = new InMemorySpanExporter()
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable())
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }))
  const tracing = new PgInstrumentation()
  cleanUp(() => tracing.disable())
  for (const module of ['pg', 'pg-pool']) createRequire(import.meta.url)(module)
  const inRequest = (task) =>
    trace.getTracer('test').startActiveSpan('request', (span) => task().finally(() => span.end()))

  for (const [round, options] of [
    { enableTraceContextPropagation: true },
    { addSqlCommenterCommentToQueries: true },
    { enhancedDatabaseReporting: true, requireParentSpan: true, responseHook() {}, requestHook() {} },
  ].entries()) {
    tracing.setConfig(options)
    spans.reset()
    const driver = cachedPg({ prefix: name })
    const pool = new driver.Pool({ connectionString: url })
    const rows = (...args) => inRequest(async () => (await pool.query(...args)).rows)
    const own = (who) =>
      inRequest(async () => {
        const held = await pool.connect()
        await held.query('BEGIN')
        await held.query("SELECT set_config('app.who', $1, true)", [who])
        const result = await held.query("SELECT id FROM own WHERE who = current_setting('app.who')")
        await held.query('COMMIT')
        held.release()
        return result.rows
      })
    const warm = (read) =>
      until(async (before = total(driver, 'hits')) => (await read()) && total(driver, 'hits') > before)
    for (const read of [() => rows(NAME), () => rows({ text: JOINED, values: [1] }), () => own('a')]) await warm(read)
    const renamed = [{ name: `${round}` }]
    assert.deepEqual(await rows('UPDATE users SET name = $1 WHERE id < 3 RETURNING name', [round]), [
      ...renamed,
      ...renamed,
    ])
    for (let again = 0; again < 2; again++) {
      const seen = [await rows(NAME), await rows(JOINED, [1]), await own('a'), await own('b')]
      assert.deepEqual(seen, [renamed, renamed, [{ id: 1 }], [{ id: 2 }]])
    }
    assert.ok(spans.getFinishedSpans().some((span) => span.name.includes('UPDATE')))
    await pool.end()
  }
})

test('a schema or role can be dropped as soon as its tables or grants are gone', async (t) => {
  const owned = (name) => `CREATE ROLE ${name}; CREATE SCHEMA ${name}; GRANT ALL ON SCHEMA ${name} TO PUBLIC;
    CREATE TABLE ${name}.notes (id int); ALTER TABLE ${name}.notes OWNER TO ${name}; GRANT SELECT ON ${name}.notes TO auditor`
  const { client } = await stage(t, `CREATE ROLE auditor; ${['dropped', 'in_block', 'moved'].map(owned).join(';')}`)
  const left = "SELECT FROM pg_shdepend WHERE refobjid = 'auditor'::regrole AND objid::regclass::text LIKE '%.log'"
  assert.equal((await client.query(left)).rowCount, 1)
  for (const [name, ...steps] of [
    ['dropped', 'DROP TABLE dropped.notes'],
    ['in_block', 'DO $$ BEGIN DROP TABLE in_block.notes; END $$'],
    ['moved', 'ALTER TABLE moved.notes OWNER TO postgres', 'ALTER TABLE moved.notes SET SCHEMA public'],
  ])
    for (const text of [...steps, `DROP SCHEMA ${name}`, `DROP ROLE ${name}`]) await client.query(text)
  for (const text of ['REVOKE ALL ON notes FROM auditor', 'DROP ROLE auditor']) await client.query(text)
})

test('what a role read while another program had briefly given it a right is not kept', async (t) => {
  const { url, client, hits, plain } = await stage(
    t,
    `${BLOG}; CREATE ROLE visitor; CREATE ROLE staff; GRANT SELECT ON users TO staff; GRANT SELECT ON posts TO visitor`,
  )
  await client.query('SET ROLE visitor')
  await until(() => hits(() => client.query('SELECT title FROM posts WHERE id = 1')))
  await assert.rejects(client.query(NAME), { code: '42501' })
  await plain.query('GRANT staff TO visitor')
  await until(() => hits(() => client.query(NAME)))
  // A connection reports its counts when it ends, if not sooner.
  const other = new pg.Client(url)
  await other.connect()
  await other.query('REVOKE staff FROM visitor').finally(() => other.end())
  await until(async () => (await outcome(client.query(NAME))) === '42501')
})
