import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { replicaReader } from '../../../src/feeds/postgres/index.ts'
import { primaryPosition, replicaPosition, Samples } from '../../../src/feeds/postgres/positions.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startProxy } from '../../support/proxy.ts'
import { until } from '../../support/wait.ts'
import { openPool, startStage } from './postgres-stage.ts'

const { postgres, pool, sql, app } = await startStage({ wal_writer_delay: '10ms' })
await sql('create table items (id int primary key, version int); insert into items select generate_series(1, 1000), 0')
const standby = await startPostgres({ standbyOf: postgres })
after(() => standby.stop())

const bump = async (id) =>
  (await sql('update items set version = version + 1 where id = $1 returning version', [id]))[0].version

async function pauseReplay(t) {
  await standby.query('select pg_wal_replay_pause()')
  await until(async () => (await standby.query('select pg_get_wal_replay_pause_state() as is'))[0].is === 'paused')
  const resume = () => standby.query('select pg_wal_replay_resume()')
  t.after(resume)
  return resume
}

let unread = 1000

/** A process whose values tell which server they came from. */
function reading(t, { urls = [standby.url], ...options } = {}) {
  const shop = app(t)
  const faults = []
  const replicas = urls.map((url) => openPool(url))
  const reader = replicaReader({ primary: pool, replicas, onError: (error) => faults.push(error) })
  const select = 'select version, pg_is_in_recovery() as "isReplica" from items where id = $1'
  const load = (id, context) =>
    reader.read(
      context,
      async (db) => (await db.query(select, [id])).rows[0] ?? { isReplica: db.port !== postgres.port },
    )
  const items = shop.cache.define('item', { load, ttl: '1h', trackWrites: true, ...options })
  const missIsOnReplica = async () => (await items.get(++unread)).isReplica
  const faultWith = (pattern) =>
    until(async () => !(await missIsOnReplica()) && faults.some(({ message }) => pattern.test(message)))
  return { ...shop, reader, items, faults, missIsOnReplica, faultWith }
}

test('with replay paused, written ids go to the primary and the others to the replica', async (t) => {
  const { items, missIsOnReplica } = reading(t, {
    tags: (id, { version }) => (id === 4 && version >= 0 ? ['group'] : []),
  })
  const writer = reading(t)
  await until(missIsOnReplica)
  const resume = await pauseReplay(t)
  await writer.items.write(1, () => bump(1))
  await bump(2)
  await writer.items.invalidate(2)
  await bump(4)
  await writer.cache.invalidateTags(['group'])
  // Many samples of the primary, none of which the replica reaches.
  for (let round = 0; round < 5; round++) await sleep(60).then(() => until(missIsOnReplica))
  for (const id of [1, 2, 4]) assert.deepEqual(await items.get(id), { version: 1, isReplica: false })

  const newcomer = reading(t)
  for (let round = 0; round < 3; round++) assert.equal(await sleep(60).then(newcomer.missIsOnReplica), false)
  await writer.items.clear()
  assert.equal(await missIsOnReplica(), false)
  await resume()
  await until(missIsOnReplica)
  await until(newcomer.missIsOnReplica)
  assert.equal((await items.get(1)).version, 1)
})

test('a write that only the feed saw keeps its id off a replica that is behind', async (t) => {
  const { items, missIsOnReplica, watch } = reading(t, { dependsOn: [{ table: 'items', id: 'id' }], maxLag: '1m' })
  const feed = await watch()
  await until(missIsOnReplica)
  await items.get(5)
  await pauseReplay(t)
  await bump(5)
  await feed.sync()
  assert.deepEqual(await items.get(5), { version: 1, isReplica: false })
})

test('a commit with synchronous_commit off is covered', async (t) => {
  const { items, missIsOnReplica } = reading(t)
  await until(missIsOnReplica)
  for (let version = 1; version <= 20; version++) {
    await items.write(6, () =>
      sql(`set local synchronous_commit = off; update items set version = ${version} where id = 6`),
    )
    await missIsOnReplica()
    assert.equal((await items.get(6)).version, version)
  }
})

test('an idle replica reaches a position that points past a header', async () => {
  const replica = openPool(standby.url)
  const [{ lsn }] = await sql('select pg_switch_wal(); select pg_current_wal_insert_lsn()::text as lsn')
  const wanted = await primaryPosition(pool)
  if (lsn.endsWith('000028')) assert.notEqual(wanted.lsn % 8192n, 40n)
  await until(async () => (await replicaPosition(replica)).lsn >= wanted.lsn)
})

test('samples stay bounded, never overstate, and do not carry over to another history', () => {
  const samples = new Samples()
  const at = (lsn, history = 'a') => ({ history, lsn: BigInt(lsn) })
  for (let time = 1; time <= 10_000; time++) samples.add(time, at(time * 10))
  for (let lsn = 10; lsn < 100_000; lsn += 97) assert.ok(samples.completeAt(at(lsn)) <= lsn / 10)
  assert.equal(samples.completeAt(at(99_995)), 9_999)
  assert.ok(samples.completeAt(at(50_000)) < 5_000, 'Old samples are thinned out.')
  assert.equal(samples.completeAt(at(9)), undefined)
  samples.add(10_001, at(500, 'b'))
  assert.deepEqual([samples.completeAt(at(100_000)), samples.completeAt(at(499, 'b'))], [undefined, undefined])
})

test('without trackWrites, or with the primary listed as a replica, every read goes to the primary', async (t) => {
  const untracked = reading(t, { trackWrites: false })
  for (let round = 0; round < 4; round++) assert.equal(await sleep(60).then(untracked.missIsOnReplica), false)
  const { replicaReads, primaryReads } = untracked.reader.stats()
  assert.deepEqual([replicaReads, primaryReads], [0, 4])
  // A replica that takes a second to answer is at fault, whatever the collection's options.
  assert.deepEqual(
    untracked.faults.filter(({ message }) => !/no answer within/.test(message)),
    [],
  )
  await reading(t, { urls: [postgres.url] }).faultWith(/not a standby/)
})

test('a replica that hangs is passed over, and used again once it answers', async (t) => {
  const proxy = await startProxy(standby.port)
  t.after(proxy.stop)
  const { missIsOnReplica, faultWith } = reading(t, { urls: [standby.url.replace(standby.port, proxy.port)] })
  await until(missIsOnReplica)
  proxy.blackHole()
  await sleep(60)
  await faultWith(/no answer within/)
  await until(missIsOnReplica)
})

test('a query whose replica connection dies runs again on the primary', async (t) => {
  const { reader, cache, missIsOnReplica } = reading(t)
  await until(missIsOnReplica)
  const select = 'select case when pg_is_in_recovery() then pg_terminate_backend(pg_backend_pid()) end, 7 as value'
  const load = (_id, context) => reader.read(context, async (db) => (await db.query(select)).rows[0].value)
  const doomed = cache.define('doomed', { load, ttl: '1h', trackWrites: true })
  for (let id = 0; id < 100 && reader.stats().faults === 0; id++) assert.equal(await doomed.get(id), 7)
  assert.ok(reader.stats().faults > 0)
})

test('with the standby down reads go on, and with apply delay none is stale', async (t) => {
  const { items, missIsOnReplica, faultWith, reader } = reading(t)
  await until(missIsOnReplica)
  await standby.kill()
  await faultWith(/ECONNREFUSED/)
  await standby.restart({ recovery_min_apply_delay: '300ms' })
  await until(missIsOnReplica)

  const before = reader.stats().replicaReads
  for (let round = 0; round < 100; round++) {
    const id = 10 + (round % 25)
    const version = await items.write(id, () => bump(id))
    await sleep(round % 20)
    assert.equal((await items.get(id)).version, version)
    await missIsOnReplica()
  }
  assert.ok(reader.stats().replicaReads - before > 0)
})

test('a standby of another cluster or timeline is not trusted', async (t) => {
  await standby.restart()
  const follower = await startPostgres({ standbyOf: postgres })
  t.after(follower.stop)
  await follower.query('select pg_promote()')
  const faults = []
  const options = { primary: openPool(follower.url), replicas: [openPool(standby.url)] }
  const reader = replicaReader({ ...options, onError: (error) => faults.push(error) })
  const load = (_id, context) => reader.read(context, () => 0)
  const items = app(t).cache.define('item', { load, ttl: '1h', trackWrites: true })
  let id = 0
  const isForeign = ({ message }) => /not on the primary's cluster and timeline/.test(message)
  await until(async () => (await items.get(id++)) === 0 && faults.some(isForeign))
  assert.equal(reader.stats().replicaReads, 0)
})

test('bad arguments are named', async () => {
  assert.throws(() => replicaReader({ primary: postgres.url, replicas: [] }), /primary is a string. Pass a pg Pool/)
  assert.throws(() => replicaReader({ primary: pool, replicas: pool }), /replicas must be a list/)
  await assert.rejects(
    replicaReader({ primary: pool, replicas: [] }).read(1, () => {}),
    /the loader's context/,
  )
})

test("writtenWithin tells of another process's writes, and is true when unsure", async (t) => {
  let since = performance.now()
  const load = (_id, { writtenWithin }) => writtenWithin(performance.now() - since)
  const open = (trackWrites) => app(t).cache.define('item', { load, ttl: () => 0, trackWrites })
  const [items, writer, untracked] = [open(true), open(true), open(false)]
  await sleep(50)
  assert.equal(await items.get(1), true, 'A new process knows nothing of the time before it.')
  await untracked.get(1)
  since = performance.now()
  await sleep(50)
  assert.equal(await items.get(2), false)
  assert.equal(await untracked.get(3), true)
  assert.equal(await writer.write(4, () => items.get(4)), true)
  await writer.invalidate(5)
  assert.deepEqual(await items.getMany([4, 5, 6]), [true, true, false])
  since = performance.now()
  assert.equal(await items.get(5), false)
})

test('holdOff keeps nothing that was loaded soon after a write, even once the writer is gone', async (t) => {
  const [shop, writer] = [app(t), app(t)]
  const [items, written] = [shop, writer].map(({ cache }) =>
    cache.define('item', { load: (_id) => ({ loadedAt: performance.now() }), ttl: '1h', holdOff: 700 }),
  )
  for (const id of [1, 2]) await shop.cached(items, id)
  const writtenAt = performance.now()
  await written.invalidate(1)
  await writer.cache.close()
  const { loadedAt } = await shop.cached(items, 1)
  assert.ok(loadedAt - writtenAt >= 700, `It kept a value that was loaded after ${loadedAt - writtenAt} ms.`)
  await shop.assertKept(items, 2)
})
