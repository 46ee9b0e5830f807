import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { Redis } from 'ioredis'
import IoRedis4 from 'ioredis4'
import { createClientPool, RESP_TYPES } from 'redis'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { startApp, WAYS_TO_CHANGE } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { info, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

async function setUp(t, args = []) {
  const { server, address, stop } = await startSingle(args)
  t.after(stop)
  return { server, address, db: table({ 1: 'old', 2: 'old' }) }
}

async function viaProxy(t, server) {
  const proxy = await startProxy(server.port)
  t.after(proxy.stop)
  return [proxy, { ports: [proxy.port] }]
}

test('anything but a client is refused, and no default address is tried', () => {
  const old = [new IoRedis4({ lazyConnect: true }), new IoRedis4.Cluster([], { lazyConnect: true })]
  for (const notClient of [
    undefined,
    'redis://:hunter2@localhost',
    {},
    Redis,
    Promise.resolve(),
    createClientPool(),
    ...old,
  ]) {
    assert.throws(() => redisStore(notClient), {
      code: 'BAD_OPTION',
      message: /^[^@]*ioredis or node-redis 5 or later/,
    })
  }
})

describe('one server', { concurrency: 4 }, () => {
  for (const clientName of CLIENTS) {
    describe(clientName, { concurrency: 1 }, () => {
      for (const [outage, begin, end] of [
        ['paused', 'pause', 'resume'],
        ['down', 'kill', 'restart'],
      ]) {
        test(`while Redis is ${outage}, reads load and invalidations reject; then both recover`, async (t) => {
          const { server, address, db } = await setUp(t)
          const app = await startApp(t, clientName, address, db, { storeTimeout: 300 })
          const other = await startApp(t, clientName, address, db)
          await app.cached(1, 'old')
          await server[begin]()
          db.set(1, 'new')
          assert.equal(await app.rows.get(1), 'new')
          assert.equal(app.errors.at(-1).code, 'STORE_UNAVAILABLE')
          await assert.rejects(app.rows.invalidate(1), { code: 'INVALIDATION_FAILED' })
          await assert.rejects(app.rows.write(2, assert.fail), { code: 'GUARD_FAILED' })
          await server[end]()
          await app.cached(1, 'new')
          await other.cached(1, 'new')
        })
      }

      test('commands that a reconnect sends again do no harm', async (t) => {
        const { server, address, db } = await setUp(t)
        const [proxy, proxied] = await viaProxy(t, server)
        const [reader, writer] = [
          await startApp(t, clientName, proxied, db),
          await startApp(t, clientName, address, db),
        ]
        await reader.cached(2, 'old')
        const slow = db.holdNextLoad()
        const read = reader.rows.get(1)
        await until(() => db.calls.includes(1))
        proxy.dropReplies()
        slow.open()
        await writer.cached(1, 'old')
        db.set(1, 'new')
        await writer.rows.invalidate(1)
        proxy.cut()
        assert.equal(await read, 'old')
        await reader.cached(1, 'new')
      })

      test('forgotten scripts and flushes go unnoticed', async (t) => {
        const { server, address, db } = await setUp(t)
        const app = await startApp(t, clientName, address, db)
        for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
          await server.command('SCRIPT', 'FLUSH')
          if (way === 'tag') await server.command('FLUSHALL')
          await Promise.all([change(app, 1, () => db.set(1, way)), app.rows.get(1), app.rows.get(2)])
          await app.cached(1, way)
        }
        assert.deepEqual(app.errors, [])
      })

      test('a subscriber that is reset or dies silently is replaced, and close leaves only the client', async (t) => {
        const { server, address, db } = await setUp(t)
        const [proxy, proxied] = await viaProxy(t, server)
        const holder = await startApp(t, clientName, proxied, db, { rows: { near: true } })
        holder.cache.define('second', { load: db.load, ttl: '1m', near: true })
        const writer = await startApp(t, clientName, address, db)
        await holder.cached(1, 'old')
        for (const fault of ['cut', 'blackHole']) {
          await until(() => proxy.connections() === 2 && proxy.connections('subscribers') === 1)
          proxy[fault]('subscribers')
          await writer.rows.write(1, () => db.set(1, fault))
          await holder.cached(1, fault)
        }
        await until(() => proxy.connections() === 2)
        await holder.cache.close()
        await until(() => proxy.connections() === 1)
        assert.equal(await holder.client.ping(), 'PONG')
      })

      test('a full noeviction server still serves hits and takes every kind of invalidation', async (t) => {
        const { server, address, db } = await setUp(t)
        const app = await startApp(t, clientName, address, db, { rows: { near: true } })
        for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
          await server.command('CONFIG', 'SET', 'maxmemory', 0)
          await app.rows.write(1, () => db.set(1, 'old'))
          await app.cached(1, 'old')
          await server.command('CONFIG', 'SET', 'maxmemory', 1)
          await app.cached(1, 'old')
          await change(app, 1, () => db.set(1, way))
          assert.deepEqual(await app.rows.getMany([1, 2]), [way, 'old'])
        }
        assert.equal(await server.command('EXISTS', 'unstale:rows#2'), 0)
        assert.deepEqual(app.errors, [])
      })

      test('key prefixes and databases keep caches apart, notices included', async (t) => {
        const { server, address } = await setUp(t)
        const database = clientName === 'node-redis' ? { database: 1 } : { db: 1 }
        const apps = []
        for (const [name, client] of Object.entries({ plain: {}, prefixed: { keyPrefix: 'p:' }, database })) {
          apps.push([
            name,
            await startApp(t, clientName, address, table({ 1: name }), { client, rows: { near: true } }),
          ])
        }
        for (const [name, app] of apps) await app.cached(1, name)
        assert.deepEqual((await server.command('KEYS', '*rows#1')).sort(), ['p:unstale:rows#1', 'unstale:rows#1'])
        await until(async () => (await server.command('PUBSUB', 'CHANNELS', '*#[01].0')).length === 3)
      })
    })
  }
})

test("clients work with their users' own settings", async (t) => {
  const { address, db } = await setUp(t, ['--requirepass', 'secret'])
  for (const [clientName, options] of [
    ['ioredis 5', { lazyConnect: true, enableAutoPipelining: true, stringNumbers: true }],
    ['ioredis 6', { protocol: 2, enableOfflineQueue: false }],
    ['ioredis 6', { replyMapping: 'resp3', enableAutoPipelining: true }],
    ['node-redis', { RESP: 2, commandOptions: { typeMapping: { [RESP_TYPES.NUMBER]: String } } }],
    ['node-redis', { RESP: 3, clientSideCache: { ttl: 0 } }],
  ]) {
    const client = { password: 'secret', ...options }
    const app = await startApp(t, clientName, address, db, { client, rows: { near: true } })
    await app.cached(2, 'old')
    for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
      await change(app, 1, () => db.set(1, way))
      await app.cached(1, way)
    }
  }
})

test("a key that holds someone else's data is a miss, and is replaced", async (t) => {
  const { server, address, db } = await setUp(t)
  const app = await startApp(t, 'ioredis 6', address, db)
  const key = 'unstale:rows#1'
  await app.cached(1, 'old')
  const entry = await app.client.getBuffer(key)
  const foreign = [
    '',
    '{"json":1}',
    Buffer.from([2, ...entry.subarray(1)]),
    entry.subarray(0, 9),
    entry.subarray(0, -1),
  ]
  for (const command of [['HSET', key, 'a', 1], ...foreign.map((value) => ['SET', key, value])]) {
    await server.command('DEL', key)
    await server.command(...command)
    db.set(1, 'new')
    await app.cached(1, 'new')
    if (command[0] === 'HSET') continue
    await server.command(...command)
    await app.rows.invalidate(1)
    assert.equal(await server.command('EXISTS', key), 0)
  }
  assert.deepEqual(app.errors, [])
})

test('evicting any key, or all but one, authorises no fill and revives no value', async (t) => {
  const { server, address, db } = await setUp(t)
  const app = await startApp(t, 'ioredis 6', address, db)
  const keys = ['unstale:rows#1', 'unstale:#log', 'unstale:##trow:1', 'unstale:#rows#~all0', 'unstale:#layout']
  for (const evicted of [...keys.map((key) => [key]), keys.slice(1)]) {
    await app.cached(1, db.calls.length > 0 ? 'new' : 'old')
    assert.ok(await until(() => server.command('EXISTS', evicted[0])))
    await app.rows.write(1, () => db.set(1, 'old'))
    const slow = db.holdNextLoad()
    db.calls.length = 0
    const read = app.rows.get(1)
    await until(() => db.calls.length > 0)
    await WAYS_TO_CHANGE[evicted[0] === keys[0] ? 'invalidate' : 'tag'](app, 1, () => db.set(1, 'new'))
    await server.command('DEL', ...evicted)
    slow.open()
    await read
    await (await startApp(t, 'ioredis 6', address, db)).cached(1, 'new')
    await app.cached(1, 'new')
  }
  assert.ok((await server.command('PTTL', keys[0])) > 0, 'entries can be evicted under volatile policies')
  assert.equal(await server.command('PTTL', keys[1]), -1)
})

test('nothing that hosted services withhold is needed', async (t) => {
  const { server, address, db } = await setUp(t)
  const withheld = ['-info', '-config', '-client', '-wait', '-function', '-script', '-psubscribe', '-keys', '-scan']
  await server.command('ACL', 'SETUSER', 'app', 'on', '>pw', '~unstale:*', '&unstale:*', '+@all', ...withheld)
  const client = { username: 'app', password: 'pw' }
  const holder = await startApp(t, 'node-redis', address, db, { client, rows: { near: true } })
  const app = await startApp(t, 'node-redis', address, db, { client })
  for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
    await change(app, 1, () => db.set(1, way))
    await holder.cached(1, way)
  }
  assert.deepEqual(app.errors, [])
})

test('hits are native reads', async (t) => {
  const { server, address, db } = await setUp(t)
  const app = await startApp(t, 'node-redis', address, db)
  await app.cached(1, 'old')
  await server.command('CONFIG', 'RESETSTAT')
  await Promise.all(Array.from({ length: 100 }, () => app.rows.get(1)))
  const commands = await info(server, 'commandstats')
  // The first read may go alone, and the others go in parts of 32.
  assert.match(commands, /cmdstat_mget:calls=[1-5],/)
  // A process that is reading also looks at the watermarks and the layout, a few times a second.
  assert.doesNotMatch(commands, /evalsha:calls=([3-9]|\d\d)/)
})

test('writers wait on a new log only if someone may hold a lease on a lost one', async (t) => {
  const { server, address, db } = await setUp(t)
  const { client } = await startApp(t, 'ioredis 6', address, db)
  async function waitOnNewLog(prefix) {
    const session = redisStore(client).open(prefix, assert.ifError)
    await session.prepare()
    return (await session.announce(0, [], 'writer______')).receipt.unknownHoldersMs
  }
  await until(async () => /uptime_in_seconds:([2-9]|\d\d)/.test(await info(server, 'server')))
  assert.equal(await waitOnNewLog('first'), 0)
  await server.command('subscribe', 'anything')
  assert.ok((await waitOnNewLog('second')) > 0)
  await server.command('CONFIG', 'RESETSTAT')
  assert.ok((await waitOnNewLog('third')) > 0)
})
