import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import slotOf from 'cluster-key-slot'
import { Keys } from '../../../src/stores/redis/keys.ts'
import { startApp, started, WAYS_TO_CHANGE } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { HOST } from '../../support/ports.ts'
import { startProxy } from '../../support/proxy.ts'
import {
  caughtUp,
  info,
  isPrimary,
  startCluster,
  startPair,
  startSentinel,
  startSingle,
} from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

const CLUSTER_KEYS = new Keys({ isSharded: true }, 'unstale:')
const TAG_KEY = CLUSTER_KEYS.version('#trow:1')

const everyClient = (t, address, db, options) =>
  Promise.all(CLIENTS.map((name) => startApp(t, name, address, db, options)))

/**
 * Lets `snapshot` capture a value, a value's tag and a lease, invalidates all three, and lets `rollBack` bring the
 * snapshot back. None may count again.
 */
async function assertNothingReturns(t, address, snapshot, rollBack) {
  const db = table({ 1: 'old', 2: 'old', 3: 'old' })
  const apps = [
    ...(await everyClient(t, address, db)),
    await startApp(t, CLIENTS[0], address, db, { rows: { near: true } }),
  ]
  for (const app of apps) for (const id of [1, 2]) await app.cached(id, 'old')
  const slow = db.holdNextLoad()
  const slowRead = apps[0].rows.get(3)
  await until(() => db.calls.includes(3))
  await snapshot()
  for (const id of [1, 2, 3]) db.set(id, 'new')
  await Promise.all([apps[1].rows.invalidateMany([1, 3]), apps[1].cache.invalidateTags(['row:2'])])
  await rollBack()
  slow.open()
  await slowRead
  await Promise.all(apps.flatMap((app) => [1, 2, 3].map((id) => app.cached(id, 'new'))))
}

describe('old data never returns', { concurrency: 3 }, () => {
  test('from an older RDB', async (t) => {
    const { server, address } = await started(t, startSingle())
    await assertNothingReturns(
      t,
      address,
      () => server.command('SAVE'),
      async () => {
        await server.restart()
        assert.match(await info(server, 'persistence'), /rdb_last_load_keys_loaded:[4-9]/)
      },
    )
  })

  test('from an older AOF', async (t) => {
    const { server, address } = await started(t, startSingle(['--appendonly', 'yes']))
    await assertNothingReturns(
      t,
      address,
      () => server.command('CONFIG', 'SET', 'appendonly', 'no'),
      async () => {
        await server.restart()
        assert.ok((await server.command('DBSIZE')) >= 4)
      },
    )
  })

  test('from a promoted replica behind an address and connections that stay the same', async (t) => {
    const { primary, replica } = await started(t, startPair())
    const proxy = await started(t, startProxy(primary.port))
    const detach = () => caughtUp(primary, replica).then(() => replica.command('REPLICAOF', 'NO', 'ONE'))
    await assertNothingReturns(t, { ports: [proxy.port] }, detach, async () => {
      proxy.switchTo(replica.port)
      assert.equal(await replica.command('EXISTS', 'unstale:rows#1'), 1)
    })
  })

  test('when a node is demoted, resynced from behind and promoted again, on live connections', async (t) => {
    const { primary, replica, address } = await started(t, startPair())
    const detach = () => caughtUp(primary, replica).then(() => replica.command('REPLICAOF', 'NO', 'ONE'))
    await assertNothingReturns(t, address, detach, async () => {
      await primary.command('REPLICAOF', HOST, replica.port)
      await caughtUp(replica, primary)
      await primary.command('REPLICAOF', 'NO', 'ONE')
    })
  })

  test('from a demoted primary that keeps its connections and its data', async (t) => {
    const { primary, replica, address } = await started(t, startPair())
    const db = table({ 1: 'old' })
    const readers = [
      ...(await everyClient(t, address, db)),
      ...(await everyClient(t, address, db, { rows: { near: true } })),
    ]
    for (const reader of readers) await reader.cached(1, 'old')
    await replica.command('REPLICAOF', 'NO', 'ONE')
    await replica.command('ACL', 'SETUSER', 'default', '-psync', '-sync')
    await primary.command('REPLICAOF', HOST, replica.port)
    const writer = await startApp(t, CLIENTS[0], { ports: [replica.port] }, db)
    await writer.rows.write(1, () => db.set(1, 'new'))
    for (const { rows } of readers) {
      assert.equal(await rows.get(1), 'new')
      await assert.rejects(rows.invalidate(1), { code: 'INVALIDATION_FAILED' })
    }
    assert.equal(await primary.command('EXISTS', 'unstale:rows#1'), 1)
  })

  test('while a manual Sentinel failover leaves two primaries', async (t) => {
    const sentinel = await started(t, startSentinel())
    const db = table({ 1: 'old' })
    const { address, servers } = sentinel
    const readers = [
      ...(await everyClient(t, address, db)),
      ...(await everyClient(t, address, db, { rows: { near: true } })),
    ]
    for (const reader of readers) await reader.cached(1, 'old')
    // Sentinel would demote the old primary after some ten seconds.
    await servers[0].command('ACL', 'SETUSER', 'default', '-slaveof', '-replicaof')
    await sentinel.failOver()
    const newcomer = await startApp(t, CLIENTS[0], address, db)
    await until(() => newcomer.rows.write(1, () => db.set(1, 'new') ?? true))
    assert.ok(await isPrimary(servers[0]), 'the old primary has not been told yet')
    await Promise.all(readers.map((reader) => reader.cached(1, 'new')))
    await until(() => readers[0].rows.write(1, () => db.set(1, 'newer') ?? true))
    await newcomer.cached(1, 'newer')
  })

  test('when any one shard of a Cluster rolls back alone', async (t) => {
    for (const key of ['unstale:rows#1', TAG_KEY]) {
      await t.test(key, async (t) => {
        const cluster = await started(t, startCluster())
        const shard = await cluster.ownerOf(slotOf(key))
        await assertNothingReturns(
          t,
          cluster.address,
          () => shard.command('SAVE'),
          () => shard.restart(),
        )
      })
    }
  })

  test('when a Cluster replica that missed invalidations takes over, though clients may read replicas', async (t) => {
    const cluster = await started(t, startCluster({ withReplicas: true }))
    const primary = await cluster.ownerOf(slotOf('unstale:rows#1'))
    const replica = cluster.servers[cluster.servers.indexOf(primary) + 3]
    const fallBehind = async () => {
      await caughtUp(primary, replica)
      await primary.command('ACL', 'SETUSER', 'default', '-psync', '-sync')
      await primary.command('CLIENT', 'KILL', 'TYPE', 'replica')
    }
    await assertNothingReturns(t, cluster.address, fallBehind, async () => {
      for (const [name, client] of [
        ['ioredis 6', { scaleReads: 'slave' }],
        ['node-redis', { useReplicas: true }],
      ]) {
        await (await startApp(t, name, cluster.address, table({ 1: 'new' }), { client })).cached(1, 'new')
      }
      await replica.command('CLUSTER', 'FAILOVER', 'TAKEOVER')
      await until(async () => !(await isPrimary(primary)))
    })
  })

  test('from a frozen Cluster primary that wakes up replaced', async (t) => {
    const cluster = await started(t, startCluster({ withReplicas: true }))
    const primary = await cluster.ownerOf(slotOf('unstale:rows#1'))
    const replica = cluster.servers[cluster.servers.indexOf(primary) + 3]
    const db = table({ 1: 'old' })
    const readers = await everyClient(t, cluster.address, db, { storeTimeout: '1m' })
    for (const reader of readers) await reader.cached(1, 'old')
    primary.pause()
    const stalled = readers.map(({ rows }) => rows.get(1))
    await sleep(1_100)
    await replica.command('CLUSTER', 'FAILOVER', 'TAKEOVER')
    const awake = cluster.servers.filter((server) => server !== primary)
    const takenOver = new RegExp(`${replica.id} \\S+ (myself,)?master`)
    for (const server of awake) await until(async () => takenOver.test(await server.command('CLUSTER', 'NODES')))
    const writer = await startApp(t, CLIENTS[0], { kind: 'cluster', ports: [replica.port] }, db)
    await until(() => writer.rows.write(1, () => db.set(1, 'new') ?? true))
    const reads = readers.map(({ rows }) => rows.get(1))
    await sleep(50)
    primary.resume()
    assert.deepEqual(await Promise.all(reads), ['new', 'new', 'new', 'new'])
    await Promise.all(stalled)
  })

  test('when a slot leaves, rolls back on its new shard, and returns', async (t) => {
    const cluster = await started(t, startCluster())
    const slot = slotOf('unstale:rows#1')
    const home = await cluster.ownerOf(slot)
    const tagShard = await cluster.ownerOf(slotOf(TAG_KEY))
    const away = cluster.servers.find((server) => server !== home && server !== tagShard)
    const db = table({ 1: 'old' })
    const [writer, ...readers] = await everyClient(t, cluster.address, db)
    for (const app of [writer, ...readers]) await app.cached(1, 'old')
    await cluster.moveSlot(slot, away)
    await away.command('SAVE')
    await writer.rows.write(1, () => db.set(1, 'new'))
    await away.restart()
    await cluster.healthy()
    assert.equal(await away.command('EXISTS', 'unstale:rows#1'), 1)
    await cluster.moveSlot(slot, home)
    await Promise.all(readers.map((reader) => reader.cached(1, 'new')))
  })

  test('through a tag whose guard stands while its partition migrates', async (t) => {
    const cluster = await started(t, startCluster())
    const db = table({ 1: 'old' })
    const [writer, ...readers] = await everyClient(t, cluster.address, db)
    await writer.cache.write(async (write) => {
      await write.guardTags(['row:1'])
      await cluster.moveSlot(slotOf(TAG_KEY))
      await sleep(50)
      for (const { rows } of [...readers, ...readers]) assert.equal(await rows.get(1), 'old')
      db.set(1, 'new')
      for (const { rows } of readers) assert.equal(await rows.get(1), 'new')
    })
    assert.deepEqual(writer.errors, [])
  })

  test('while slots of entries and of partitions migrate', async (t) => {
    const cluster = await started(t, startCluster())
    const db = table({ 1: 'first' })
    const apps = await everyClient(t, cluster.address, db, { rows: { near: true } })
    const changes = Object.values(WAYS_TO_CHANGE)
    let version = 0
    const changeAndRead = async (isCached = true) => {
      for (const app of apps) {
        version++
        await changes[version % changes.length](app, 1, () => db.set(1, version))
        await Promise.all(
          apps.map(async (reader) =>
            isCached ? reader.cached(1, version) : assert.equal(await reader.rows.get(1), version),
          ),
        )
      }
    }
    for (const key of ['unstale:rows#1', TAG_KEY, CLUSTER_KEYS.version('rows#1')]) {
      await changeAndRead()
      const before = version
      await cluster.moveSlot(slotOf(key), undefined, () => changeAndRead(key === 'unstale:rows#1'))
      assert.ok(version > before)
    }
    await changeAndRead()
    // A migrating slot may refuse the command that renews a guard.
    assert.deepEqual(
      apps.flatMap(({ errors }) => errors).filter(({ code }) => code !== 'GUARD_LOST'),
      [],
    )
  })

  test('on Cluster, entries spread over all shards and hits read no common key', async (t) => {
    const cluster = await started(t, startCluster())
    const app = await startApp(t, CLIENTS[0], cluster.address, { load: (id) => id })
    const ids = Array.from({ length: 900 }, (_, id) => id)
    await app.rows.getMany(ids)
    for (const server of cluster.servers) {
      assert.ok((await server.command('DBSIZE')) > 200)
      await server.command('CONFIG', 'RESETSTAT')
    }
    const began = performance.now()
    for (const id of ids) await app.rows.get(id)
    const trustPeriods = (performance.now() - began) / 12.5
    const stats = await Promise.all(cluster.servers.map((server) => info(server, 'commandstats')))
    assert.equal(app.cache.stats().rows.hits, 900)
    assert.ok(Number(stats.join().match(/cmdstat_evalsha:calls=(\d+)/)?.[1] ?? 0) <= 2 * trustPeriods + 2)
  })
})
