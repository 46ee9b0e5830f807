import assert from 'node:assert/strict'
import { after, afterEach, test } from 'node:test'
import pg from 'pg'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { startPostgres } from '../../support/postgres.ts'
import { until } from '../../support/wait.ts'
import { track } from '../../support/world.ts'
import { BY_ID, change, connectorSettings, POSTGRES } from '../../unit/feeds/debezium-events.ts'

// Only sessions that ask for it wait for the standby, which never comes.
const server = await startPostgres({ settings: { synchronous_standby_names: 'absent', synchronous_commit: 'local' } })
const pool = new pg.Pool({ connectionString: server.url }).on('error', () => {})
const caches = []
afterEach(() => Promise.all(caches.splice(0).map((cache) => cache.close())))
after(() => pool.end().then(server.stop))
await pool.query("CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'old')")
await pool.query("SELECT pg_create_logical_replication_slot('connector', 'test_decoding')")

function setUp(options) {
  const cache = createCache({ store: memoryStore() })
  caches.push(cache)
  const load = async (id) => (await pool.query('SELECT name FROM users WHERE id = $1', [id])).rows[0].name
  const users = cache.define('user', { load, ttl: '1h', dependsOn: BY_ID, maxLag: false })
  return { users, feed: debeziumFeed(cache, options) }
}

/** Commits an update that logical decoding has already sent, while no other connection sees it before `reveal`. */
async function hiddenCommit(name) {
  const commit = server.query(`SET synchronous_commit = on; UPDATE users SET name = '${name}'`)
  const decoded = "SELECT xid FROM pg_logical_slot_get_changes('connector', NULL, NULL) WHERE data LIKE $1"
  const { xid } = await until(async () => (await server.query(decoded, [`%'${name}'%`]))[0])
  const waiting = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
  return {
    event: change('u', null, { id: 1, name }, { ...POSTGRES, txId: Number(xid) }),
    reveal: () => until(async () => (await server.query(waiting)).length).then(() => commit),
  }
}

test('with a connection, the invalidation waits for exactly as long as the commit is hidden', async () => {
  let asked = 0
  const postgres = {
    query: (text, values) => pool.query(text, values).finally(() => (asked += Number(/snapshot/.test(text)))),
  }
  const { users, feed } = setUp({ postgres, repeatAfter: '1h' })
  const { event, reveal } = await hiddenCommit('first')
  const handled = feed.handle(JSON.stringify(event))
  const tracked = track(handled)
  await until(() => asked > 5)
  assert.equal(await users.get(1), 'old')
  assert.equal(tracked.done, false)
  await reveal()
  await handled
  assert.equal(await users.get(1), 'first')
})

test('without one, a commit that stays hidden past repeatAfter leaves the old row cached', async () => {
  const { users, feed } = setUp({ repeatAfter: 10 })
  const { event, reveal } = await hiddenCommit('second')
  await feed.handle(event)
  const old = await users.get(1)
  await reveal()
  assert.notEqual(old, 'second')
  assert.equal(await users.get(1), old)
})

test('a commit that stays hidden rejects the call, and its redelivery succeeds', async () => {
  const { users, feed } = setUp({ postgres: pool, timeout: '5s' })
  const { event, reveal } = await hiddenCommit('third')
  await assert.rejects(feed.handle(event), { code: 'FEED_FAILED', message: /could not see an event's commit/ })
  await users.get(1)
  await reveal()
  await feed.handle(event)
  assert.equal(await users.get(1), 'third')
})

test('transaction ids may carry an epoch, or come as text or signed', async () => {
  const { feed } = setUp({ postgres: pool, repeatAfter: '1h' })
  const { event, reveal } = await hiddenCommit('fourth')
  const { txId } = event.source
  const calls = [txId + 2 ** 32, txId - 2 ** 32, `${txId}`].map((id) =>
    feed.handle({ ...event, source: { ...event.source, txId: id } }),
  )
  const first = track(Promise.race(calls))
  await server.query('SELECT pg_sleep(0.1)')
  assert.equal(first.done, false)
  await reveal()
  await Promise.all(calls)
})

/** A feed whose own heartbeats come back through logical decoding, as a connector would bring them. */
async function withHeartbeats(table, settings = {}) {
  const errors = []
  const cache = createCache({ store: memoryStore(), onError: (error) => errors.push(error.message) })
  caches.push(cache)
  let loads = 0
  const rows = cache.define('rows', { load: () => ++loads, ttl: '1h', maxLag: '1m', dependsOn: [{ table, id: 'id' }] })
  const connector = () => connectorSettings('postgresql.PostgresConnector', { 'plugin.name': 'pgoutput', ...settings })
  const feed = debeziumFeed(cache, { postgres: pool, connector, repeatAfter: false })
  async function relay() {
    for (const { data } of await server.query(
      "SELECT data FROM pg_logical_slot_get_changes('connector', NULL, NULL)",
    )) {
      const [, prefix, token] = /^message:.* prefix: (.*), sz: \d+ content:(.*)/.exec(data) ?? []
      if (prefix) await feed.handle({ op: 'm', message: { prefix, content: btoa(token) } })
    }
  }
  const eventually = (isDone) => until(() => relay().then(isDone))
  return { rows, errors, eventually, isCaching: async () => new Set([await rows.get(1), await rows.get(1)]).size === 1 }
}

test('a quiet table is cached, and a truncate or a migration that sends no event clears it', async () => {
  await pool.query(`CREATE TYPE plan AS ENUM ('free');
    CREATE TABLE "Org Plans" (id int PRIMARY KEY, plan plan) PARTITION BY HASH (id);
    CREATE TABLE plans_0 PARTITION OF "Org Plans" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE PUBLICATION dbz_publication FOR TABLE "Org Plans"`)
  const { rows, eventually, isCaching } = await withHeartbeats('"Org Plans"', { 'skipped.operations': 't' })
  await eventually(isCaching)
  for (const migration of ['TRUNCATE plans_0', "ALTER TYPE plan RENAME VALUE 'free' TO 'basic'"]) {
    const before = await rows.get(1)
    await pool.query(migration)
    await eventually(async () => (await rows.get(1)) !== before)
  }
})

test('a partition that is not listed, and a table that is not published, are named', async () => {
  await pool.query('CREATE TABLE keyless (id int)')
  for (const [table, settings, remedy] of [
    ['keyless', {}, /Give it a primary key/],
    ['"Org Plans"', { 'table.include.list': 'public.Org Plans' }, /Add public.plans_0 to table.include.list/],
    ['users', {}, /ALTER PUBLICATION "dbz_publication" ADD TABLE "public"."users"/],
  ]) {
    const { errors, eventually, isCaching } = await withHeartbeats(table, settings)
    await eventually(() => remedy.test(errors.join()))
    assert.equal(await isCaching(), false)
  }
})
