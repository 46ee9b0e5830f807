// Servers and services that withhold a command, or differ from Redis in ways that their own docs describe.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import slotOf from 'cluster-key-slot'
import { examineRedis } from '../../../src/cli/doctor/redis.ts'
import { startApp, started, untilHit, WAYS_TO_CHANGE } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { HOST } from '../../support/ports.ts'
import { startProxy } from '../../support/proxy.ts'
import { caughtUp, info, startCluster, startPair, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'
import { readsFrom, refusal, startService, startShardedPubSub } from './service-proxy.ts'

const NO_INFO = { username: 'app', password: 'pw' }
const withholdInfo = (server) => server.command('ACL', 'SETUSER', 'app', 'on', '>pw', '~*', '&*', '+@all', '-info')
const blindApp = (t, address, db) =>
  startApp(t, 'node-redis', address, db, { client: address.kind === 'cluster' ? { defaults: NO_INFO } : NO_INFO })

async function assertCaches(app, db) {
  for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
    await change(app, 1, () => db.set(1, way))
    await app.cached(1, way)
  }
  assert.deepEqual(app.errors, [])
}

describe('where INFO is withheld', { concurrency: 3 }, () => {
  for (const [name, start] of Object.entries({ 'one server': startSingle, Cluster: startCluster })) {
    test(`${name}: an old dump brings nothing back, for a running process or a new one`, async (t) => {
      const { servers, address, ownerOf, healthy } = await started(t, start())
      for (const each of servers) await withholdInfo(each).then(() => each.command('CONFIG', 'REWRITE'))
      const server = (await ownerOf?.(slotOf('unstale:rows#1'))) ?? servers[0]
      const db = table({ 1: 'old' })
      let app = await blindApp(t, address, db)
      await app.cached(1, 'old')
      for (const reader of ['running', 'new']) {
        await server.command('SAVE')
        await until(() => app.rows.write(1, () => db.set(1, reader) ?? true))
        if (reader === 'new') await app.cache.close()
        await server.restart()
        await healthy?.()
        assert.equal(await server.command('EXISTS', 'unstale:rows#1'), 1)
        if (reader === 'new') app = await blindApp(t, address, db)
        await app.cached(1, reader)
      }
    })
  }

  test('processes start together, come later and reconnect without emptying the cache', async (t) => {
    const { server, address } = await started(t, startSingle())
    await withholdInfo(server)
    const db = table({ 1: 'old' })
    const apps = await Promise.all([0, 1, 2].map(() => blindApp(t, address, db)))
    await Promise.all(apps.map((app) => app.cached(1, 'old')))
    await server.command('CLIENT', 'KILL', 'USER', 'app')
    await until(async () => (await server.command('CLIENT', 'LIST')).split('user=app').length > apps.length)
    for (const app of [await blindApp(t, address, db), ...apps]) await app.cached(1, 'old')
    assert.deepEqual(db.calls, [1])
  })

  test('a promoted replica brings nothing back on an unchanged connection, and a demoted primary is left', async (t) => {
    const { primary, replica } = await started(t, startPair())
    for (const server of [primary, replica]) await server.command('ACL', 'SETUSER', 'default', '-info')
    const proxy = await started(t, startProxy(primary.port))
    const db = table({ 1: 'old' })
    const app = await startApp(t, 'node-redis', { ports: [proxy.port] }, db, { client: { RESP: 2 } })
    const leftBehind = await startApp(t, 'node-redis', { ports: [primary.port] }, db)
    await app.cached(1, 'old')
    await leftBehind.cached(1, 'old')
    const entryOn = (server) => server.command('GET', 'unstale:rows#1')
    await until(async () => (await entryOn(replica)) === (await entryOn(primary)))
    await replica.command('REPLICAOF', 'NO', 'ONE')
    await app.rows.write(1, () => db.set(1, 'new'))
    await leftBehind.cached(1, 'new')
    proxy.switchTo(replica.port)
    await app.cached(1, 'new')

    await replica.command('ACL', 'SETUSER', 'default', '-psync', '-sync')
    await primary.command('REPLICAOF', HOST, replica.port)
    await app.rows.write(1, () => db.set(1, 'newer'))
    assert.equal(await leftBehind.rows.get(1), 'newer')
  })

  test('a full server still takes invalidations after it has forgotten its scripts', async (t) => {
    const { server, address } = await started(t, startSingle())
    await withholdInfo(server)
    const db = table({ 1: 'old' })
    const app = await blindApp(t, address, db)
    await app.cached(1, 'old')
    await server.command('CONFIG', 'SET', 'maxmemory', 1)
    await server.command('SCRIPT', 'FLUSH')
    await app.rows.write(1, () => db.set(1, 'new'))
    assert.equal(await app.rows.get(1), 'new')
    assert.deepEqual(app.errors, [])
  })
})

describe('behind a service', { concurrency: 3 }, () => {
  for (const hidesInfo of [false, true]) {
    test(`that answers plain reads from a replica${hidesInfo ? ', and withholds INFO' : ''}`, async (t) => {
      const { primary, replica } = await started(t, startPair())
      const route = await readsFrom(t, replica)
      const address = await startService(t, primary, (words) =>
        hidesInfo && words[0] === 'info' ? ['no'] : route(words),
      )
      const db = table({ 1: 'old' })
      const app = await startApp(t, 'node-redis', address, db)
      await app.cached(1, 'old')
      await caughtUp(primary, replica)
      await replica.command('REPLICAOF', 'NO', 'ONE')
      await assertCaches(app, db)
      assert.equal(await replica.command('EXISTS', 'unstale:rows#1'), 1)
    })
  }

  test('a primary that has replicas and answers for itself is read natively', async (t) => {
    const { primary, address } = await started(t, startPair())
    const app = await startApp(t, CLIENTS[0], address, table({ 1: 'old' }))
    await app.cached(1, 'old')
    await primary.command('CONFIG', 'RESETSTAT')
    for (let read = 0; read < 100; read++) await app.rows.get(1)
    const scripts = (await info(primary, 'commandstats')).match(/cmdstat_evalsha:calls=(\d+)/)?.[1] ?? 0
    assert.ok(Number(scripts) < 50)
    assert.deepEqual(await primary.command('KEYS', '*probe*'), [])
  })

  const refusesScripts = (isRefused, message) => (words) =>
    words[0].startsWith('eval') && isRefused(words) ? refusal(message) : words
  const needsKeys = refusesScripts(
    (words) => words[2] === '0',
    'ERR Lua scripts without any input keys are not supported.',
  )
  const hasFlags = ([, source]) => source.startsWith('#!')
  const RULES = {
    'refuses a script with no key, as ElastiCache Serverless does': needsKeys,
    'also allows TIME only in scripts, and has no CLIENT': (words) =>
      ['time', 'client'].includes(words[0]) ? ['no'] : needsKeys(words),
    // With a line before it, Redis's own compiler meets the `#!lua` line as Dragonfly's does.
    'takes the #!lua line for Lua, as Dragonfly does': (words) =>
      words[0] === 'eval' && hasFlags(words) ? words.with(1, `\n${words[1]}`) : words,
    'knows other flags, as older Dragonfly does': refusesScripts(hasFlags, 'ERR Invalid flag: allow-oom'),
  }
  for (const [rule, rewrite] of Object.entries(RULES)) {
    test(`that ${rule}`, async (t) => {
      const { server } = await started(t, startSingle())
      const address = await startService(t, server, rewrite)
      const db = table({ 1: 'old' })
      await assertCaches(await startApp(t, 'node-redis', address, db, { rows: { near: true } }), db)
      const [{ findings }] = await examineRedis(new URL(address.url), 'unstale')
      assert.equal(findings.find(({ check }) => check === 'commands').level, 'ok')
    })
  }
})

describe('near notices', { concurrency: true }, () => {
  const NEAR = { rows: { near: true } }

  test('reach their holders where a script may publish only within the slot of its keys', async (t) => {
    const address = await startShardedPubSub(t)
    const db = table({ 1: 'old' })
    const [writer, ...holders] = await Promise.all(
      ['node-redis', 'node-redis', 'ioredis 6'].map((client) => startApp(t, client, address, db, NEAR)),
    )
    for (const holder of holders) await holder.cached(1, 'old')
    for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
      await change(writer, 1, () => db.set(1, way))
      for (const holder of holders) await holder.cached(1, way)
    }
    assert.deepEqual(
      [writer, ...holders].flatMap(({ errors }) => errors),
      [],
    )
  })

  test('that cannot be published leave no near copies, which is reported once', async (t) => {
    const { server, address } = await started(t, startSingle())
    await server.command('ACL', 'SETUSER', 'default', '-publish')
    const db = table({ 1: 'old' })
    const app = await startApp(t, 'node-redis', address, db, NEAR)
    for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
      await change(app, 1, () => db.set(1, way))
      assert.deepEqual(await untilHit(app.cache, app.rows, 1), [way])
    }
    assert.deepEqual(
      [app.cache.stats().rows.nearHits, app.cache.health().holdsNearLease, app.errors.length],
      [0, false, 1],
    )
    assert.match(app.errors[0].message, /may not PUBLISH, so no near copies/)
  })
})

test('where scripts may not call TIME, reads use their loaders, writes are refused and the doctor says why', async (t) => {
  const { server } = await started(t, startSingle())
  const withoutTime = (words) =>
    words[0] === 'eval' ? words.with(1, words[1].replace("call('TIME')", "call('SAVE')")) : words
  const address = await startService(t, server, withoutTime)
  const db = table({ 1: 'old' })
  const app = await startApp(t, 'node-redis', address, db)
  assert.deepEqual([await app.rows.get(1), await app.rows.get(1), db.calls], ['old', 'old', [1, 1]])
  await assert.rejects(app.rows.write(1, assert.fail), { code: 'GUARD_FAILED' })
  const [{ findings }] = await examineRedis(new URL(address.url), 'unstale')
  assert.match(findings.find(({ check }) => check === 'commands').message, /lacks TIME/)
})
