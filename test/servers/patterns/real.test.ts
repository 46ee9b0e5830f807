import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, test } from 'node:test'
import pg from 'pg'
import { internalsOf } from '../../../src/cache/internals.ts'
import { Reports } from '../../../src/features/fleet.ts'
import { watchPostgres } from '../../../src/feeds/postgres/index.ts'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { startApp, WAYS_TO_CHANGE } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { readPage } from '../../support/pages.ts'
import { stretch } from '../../support/stretch.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { gate, table } from '../../support/world.ts'
import { pool, postgres, servers } from './servers.ts'

// Hot ids are found only while a report stands.
stretch(['report'])

/** Processes with different clients, under a prefix of the test's own. */
const startApps = (t, { address }, db, ...options) =>
  Promise.all(
    options.map((one, index) =>
      startApp(t, CLIENTS.at(-index), address, db, { prefix: t.name, storeTimeout: '1m', ...one }),
    ),
  )

async function untilFiltered({ cache, rows }) {
  const before = cache.stats().rows.filtered
  await until(() => rows.get(404).then(() => cache.stats().rows.filtered > before), 90_000)
}

/** The code block of the page that contains `text`. */
const sample = (text) =>
  readPage('docs/patterns.md')
    .split(/^```\w*$/m)
    .find((block, index) => index % 2 && block.includes(text))
const AsyncFunction = (async () => {}).constructor

describe('on real servers', { concurrency: true }, () => {
  for (const kind of ['single', 'cluster']) {
    test(`${kind}: a filter hears a writer that does not declare it, and a rollback means "maybe"`, async (t) => {
      const redis = await (kind === 'single' ? startSingle() : startCluster())
      t.after(redis.stop)
      const db = table({ 1: 'one' })
      const ids = t.mock.fn(() => [1])
      const declared = { rows: { filter: { ids, notFound: null } }, client: { keyPrefix: 'é:' } }
      const [a, b, writer] = await startApps(t, redis, db, declared, declared, { client: declared.client })
      await writer.rows.invalidate(1)
      await Promise.all([a, b].map(untilFiltered))
      assert.equal(ids.mock.callCount(), 1)
      for (const way of ['invalidate', 'write', 'tag']) {
        const id = `${way} é🙂`
        assert.equal(await a.rows.get(id), null)
        await WAYS_TO_CHANGE[way](writer, id, () => db.set(id, way))
        assert.equal(await a.rows.get(id), way)
      }
      await Promise.all(redis.servers.map((server) => server.command('SAVE')))
      await writer.rows.write(9, () => db.set(9, 'nine'))
      await Promise.all(redis.servers.map((server) => server.restart()))
      await redis.healthy?.()
      await b.cached(1, 'one')
      assert.equal(await b.rows.get(9), 'nine')
    })

    test(`${kind}: racing write-throughs leave the newest row, and a tombstone refuses older ones`, async (t) => {
      const db = table()
      const options = { rows: { rowVersion: (version) => version, near: true } }
      const apps = await startApps(t, servers[kind], db, options, options, options)
      let version = 2n ** 63n
      const commit = () => db.set(1, ++version) ?? version
      const wasCached = async () => {
        const before = db.calls.length
        assert.equal(await apps[0].rows.get(1), version)
        return db.calls.length === before
      }
      await apps[0].rows.get(2)
      // A first write connects and waits out the new log, which would use up much of the write lease.
      await apps[1].rows.write(1, commit)
      await apps[1].rows.writeThrough(1, commit)
      assert.equal(await wasCached(), true)
      for (let round = 0; round < 20; round++) {
        await Promise.all(apps.map(({ rows }) => rows.writeThrough(1, commit)))
        await wasCached()
      }
      await apps[1].rows.invalidate(1, { rowVersion: version + 1n })
      assert.deepEqual([await wasCached(), await wasCached()], [false, false])
      await apps[0].cached(1, commit())
    })

    test(`${kind}: an expired value is served during one refresh or a failure, until it is invalidated`, async (t) => {
      let next = () => 'old'
      const load = t.mock.fn((_id) => next())
      const ttl = (value) => (value === 'old' ? 1 : '1h')
      const revalidating = { rows: { ttl, staleWhileRevalidate: '1h' } }
      const [a, b, c] = await startApps(t, servers[kind], { load }, revalidating, revalidating, {
        rows: { ttl, staleIfError: '1h' },
      })
      await a.rows.getMany([1, 2])
      await until(
        async () => (await a.rows.inspect(1)).state === 'expired' && (await a.rows.inspect(2)).state === 'expired',
      )
      const held = gate()
      next = () => held.promise.then(() => 'new')
      await until(() => a.rows.get(1).then(() => load.mock.callCount() > 2))
      for (let read = 0; read < 5; read++) assert.deepEqual([await a.rows.get(1), await b.rows.get(1)], ['old', 'old'])
      held.open()
      await until(async () => (await b.rows.get(1)) === 'new')
      assert.equal(load.mock.callCount(), 3)

      next = () => assert.fail('The database is down')
      assert.equal(await c.rows.get(2), 'old')
      await b.rows.invalidate(2)
      for (const { rows } of [a, c]) await assert.rejects(rows.get(2), /is down/)
    })

    test(`${kind}: two releases share invalidations and hot ids, and no values`, async (t) => {
      const db = table({ 1: 0 })
      const release = (shape) => ({ shape, rows: { load: async (id) => `${shape} ${await db.load(id)}` } })
      const [old, next] = await startApps(t, servers[kind], db, release('old'), release('new'))
      await old.cached(1, 'old 0')
      // `hotIds` waits only a second for reports, so one is posted first.
      const reports = new Reports(internalsOf(next.cache))
      await until(async () => {
        await reports.ask('(hot ids)')
        await old.rows.get(1)
        return (await reports.collect()).some(({ hotIds }) => hotIds?.rows.length > 0)
      })
      const hot = await next.rows.hotIds()
      db.calls.length = 0
      await next.rows.warm(hot)
      assert.deepEqual([await old.rows.get(1), await next.rows.get(1), db.calls], ['old 0', 'new 0', [1]])
      for (const [index, writer] of [old, next].entries()) {
        await writer.rows.write(1, () => db.set(1, index + 1))
        await Promise.all([old.cached(1, `old ${index + 1}`), next.cached(1, `new ${index + 1}`)])
      }

      const key = `${t.name}:rows#1`
      const entry = await old.client.getBuffer(key)
      await old.client.set(key, entry.fill(255, 0, 1))
      db.set(1, 'reloaded')
      await old.cached(1, 'old reloaded')
    })

    test(`${kind}: tenants get just what row-level security shows them`, async (t) => {
      await pool.query(`
        create role ${kind} login; create schema ${kind} authorization postgres; set local search_path = ${kind};
        create table notes (tenant text, id int, body text);
        insert into notes values ('a', 1, 'a1'), ('b', 1, 'b1'), ('a', 2, 'a2'), ('a/b', 3, 'ab3');
        alter table notes enable row level security;
        create policy own on notes using (tenant = current_setting('app.tenant'));
        grant usage on schema ${kind} to ${kind}; grant select, update on notes to ${kind}`)
      const own = new pg.Pool({ connectionString: postgres.url.replace('postgres@', `${kind}@`), max: 2 }).on(
        'error',
        () => {},
      )
      t.after(() => own.end())
      const asTenant = await new AsyncFunction(
        'pool',
        `${sample('set_config').replace(/: [\w[\]| ]+(?=[,)])/g, '')}; return asTenant`,
      )(own)
      const load = async (id, { scope }) =>
        (await asTenant(scope, 'select body from notes where id = $1', [id]))[0]?.body ?? null
      const tenant = new AsyncLocalStorage()
      const options = (near) => ({ scope: () => tenant.getStore(), rows: { near, notFoundTtl: '1h' } })
      const apps = await startApps(t, servers[kind], { load }, options(true), options(false))
      const expected = { a: ['a1', 'a2', null], b: ['b1', null, null], 'a/b': [null, null, 'ab3'] }
      const check = (app, scope) =>
        tenant.run(scope, async () => assert.deepEqual(await app.rows.getMany([1, 2, 3]), expected[scope]))
      const checkAll = () => Promise.all(apps.flatMap((app) => Object.keys(expected).map((scope) => check(app, scope))))
      for (let round = 0; round < 5; round++) {
        await checkAll()
        const update = () => asTenant('b', 'update notes set body = $1 where id = 1', [`b${round}`])
        await apps[1].cache.withScope('b', () => apps[1].rows.write(1, update))
        expected.b[0] = `b${round}`
      }
      await tenant.run('a', () => apps[0].cached(1, 'a1'))
      await checkAll()
    })
  }

  test('a row that only a feed announces passes the filter', async (t) => {
    await pool.query('create table items (id bigint primary key); insert into items values (1)')
    const load = async (id) => (await pool.query('select id from items where id = $1', [id])).rows[0]?.id ?? null
    const ids = async () => (await pool.query('select id from items')).rows.map(({ id }) => id)
    const rows = { dependsOn: [{ table: 'items', id: 'id' }], maxLag: '1m', filter: { ids, notFound: null } }
    const [app] = await startApps(t, servers.single, { load }, { rows })
    const feed = await watchPostgres(app.cache, { connection: postgres.url })
    try {
      await feed.sync()
      await untilFiltered(app)
      assert.deepEqual(await app.rows.getMany([1, 2]), ['1', null])
      await pool.query('insert into items values (2)')
      await feed.sync()
      assert.equal(await app.rows.get(2), '2')
      await untilFiltered(app)
    } finally {
      await feed.close()
    }
  })

  test("the docs' recipe for a counter in a column of one's own applies each batch once", async (t) => {
    await pool.query(`create table posts (id bigint primary key, views bigint not null); ${sample('create table')}`)
    await pool.query('insert into posts values (1, 100), (2, 0)')
    const [{ cache }] = await startApps(t, servers.cluster, { load: assert.fail }, {})
    let fails = true
    // Every batch arrives twice at once, and the first time its flusher then fails.
    const repeating = (_cache, name, { load, flush }) =>
      defineCounter(cache, name, {
        load,
        flushEvery: false,
        flush: (batch) => Promise.all([flush(batch), flush(batch)]).then(() => assert.ok(!fails)),
      })
    const code = `${sample('const postViews')}; return postViews`
    const views = await new AsyncFunction('cache', 'pool', 'defineCounter', code)(cache, pool, repeating)
    await Promise.all([1, 1, 2, 404, '01', 'not a number', '9'.repeat(30)].map((id) => views.increment(id)))
    const reads = () => Promise.all([1, 2].map(views.get))
    assert.deepEqual(await reads(), [102, 1])
    await assert.rejects(views.flush(), { code: 'FLUSH_FAILED' })
    assert.deepEqual(await reads(), [102, 1])
    fails = false
    await views.flush()
    const { rows } = await pool.query('select views::int from posts order by id')
    assert.deepEqual([rows, await reads(), (await views.backlog()).ids], [[{ views: 102 }, { views: 1 }], [102, 1], 0])
  })
})
