// Where a client's own habits meet the cache.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { describe, test } from 'node:test'
import { inspect, promisify } from 'node:util'
import { createSentinel } from 'node-redis5'
import { createCache } from '../../../src/index.ts'
import { recognize } from '../../../src/stores/redis/clients/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { vitalScript } from '../../../src/stores/redis/lua/script.ts'
import { Router } from '../../../src/stores/redis/router.ts'
import { startApp, started } from '../../support/app.ts'
import { CLIENTS, connect, PRIMARY_NAME } from '../../support/clients.ts'
import { HOST } from '../../support/ports.ts'
import { startProxy } from '../../support/proxy.ts'
import { startPair, startSentinel, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'
import { startService } from './service-proxy.ts'

const moduleAt = (path) => JSON.stringify(new URL(path, import.meta.url).href)

async function runProgram(program) {
  const flags = ['--import', 'tsx', '--input-type=module', '--eval', program]
  return (await promisify(execFile)(process.execPath, flags, { timeout: 120_000 })).stdout
}

async function routerFor(t, clientName, address, options) {
  const { client, close } = await connect(clientName, address, options)
  t.after(close)
  return { client, router: new Router(recognize(client), 'unstale:#') }
}

test('cached values stay out of traces and errors', async (t) => {
  const { server, address } = await started(t, startSingle())
  const secret = 'private-note'
  const shown = []
  const record = ({ command, args }) => shown.push(`${command} ${args.join(' ')}`)
  for (const channel of ['tracing:ioredis:command:start', 'tracing:node-redis:command:start']) {
    subscribe(channel, record)
    t.after(() => unsubscribe(channel, record))
  }
  const withoutScripts = await startService(t, server, (words) =>
    words[0] === 'evalsha' ? words.with(0, 'no') : words,
  )
  const call = (body) => ({ script: vitalScript(body), keys: ['k'], args: () => ['a', Buffer.from(secret), 'z'] })
  const show = (error) => shown.push(inspect(error, { depth: 9 }))
  for (const clientName of CLIENTS) {
    await (await startApp(t, clientName, address, table({ [clientName]: secret }))).cached(clientName, secret)
    const { router } = await routerFor(t, clientName, address)
    assert.equal(String((await router.runOne(call('return ARGV[3] .. ARGV[4]'))).value), `${secret}z`)
    await router.runOne(call('return nothing')).then(assert.fail, show)
    const refused = await routerFor(t, clientName, withoutScripts)
    await refused.router.runOne(call('')).then(assert.fail, show)
  }
  for (const traced of [/^evalsha /m, /^EVALSHA /m, /unknown command/]) assert.match(shown.join('\n'), traced)
  assert.doesNotMatch(shown.join('\n'), /private-note|70 72 69 76 61 74 65/)
})

test('calls settle while a test fakes timers', async (t) => {
  const { address } = await started(t, startSingle())
  const output = await runProgram(`
    import { syncBuiltinESMExports } from 'node:module'
    import { mock } from 'node:test'
    import { createCache } from ${moduleAt('../../../src/index.ts')}
    import { redisStore } from ${moduleAt('../../../src/stores/redis/index.ts')}
    import { CLIENTS, connect } from ${moduleAt('../../support/clients.ts')}
    const clients = await Promise.all(CLIENTS.map((name) => connect(name, ${JSON.stringify(address)})))
    await Promise.all(clients.map(({ client }) => client.ping()))
    mock.timers.enable()
    // As in the CommonJS build, imports now lead to the fakes too.
    syncBuiltinESMExports()
    await Promise.all(clients.map(async ({ client }, index) => {
      const cache = createCache({ store: redisStore(client), prefix: 'p' + index, storeTimeout: '20s', onError: console.log })
      let value = 'old'
      const [rows, near] = [false, true].map((near) => cache.define('rows' + near, { load: () => value, ttl: '1h', near }))
      while (cache.stats().rowsfalse.hits === 0) await Promise.all([rows.get(1), rows.get(2), near.get(1)])
      await rows.write(1, () => near.write(1, () => { value = 'new' }))
      console.log(await rows.get(1), await near.get(1))
      await cache.close()
    }))
    process.exit()`)
  assert.equal(output, 'new new\n'.repeat(CLIENTS.length))
})

test('a subscriber has the last word at exit, in the selected database, after its client has quit', async (t) => {
  const { server, address } = await started(t, startSingle())
  const variants = [...CLIENTS.map((name) => [name, {}]), ['ioredis 6', { protocol: 2 }], ['node-redis', { RESP: 2 }]]
  for (const ending of ['process.exit()', '']) {
    await runProgram(`
      import { createClient } from 'node-redis5'
      import { recognize } from ${moduleAt('../../../src/stores/redis/clients/index.ts')}
      import { connect } from ${moduleAt('../../support/clients.ts')}
      const clients = [await createClient({ url: '${server.url}/1' }).connect()]
      for (const [name, options] of ${JSON.stringify(variants)}) {
        clients.push((await connect(name, ${JSON.stringify(address)}, options)).client)
      }
      for (const client of clients) {
        await client.select(3)
        const own = recognize(client).connection.duplicate(() => {})
        await own.subscribe(['notices'], () => {})
        const count = ['eval', "return redis.call('INCR', KEYS[1])", '1', Buffer.from('said')]
        process.on('exit', () => own.sayAtExit([count, ['echo', 'x'.repeat(70_000)], count]))
        await client.quit()
      }
      ${ending}`)
  }
  const { client } = await routerFor(t, CLIENTS[0], address, { db: 3 })
  await until(async () => Number(await client.get('said')) === 4 * (variants.length + 1), 20_000)
})

describe('each client', { concurrency: 3 }, () => {
  test('keeps notices within a database that was chosen with SELECT', async (t) => {
    const { server, address } = await started(t, startSingle())
    for (const [index, clientName] of CLIENTS.entries()) {
      const { client, router } = await routerFor(t, clientName, address)
      const cache = createCache({ store: redisStore(client), storeTimeout: '5s' })
      const selecting = client.select(index + 5)
      const rows = cache.define('rows', { load: (id) => id, ttl: '1h', near: true })
      await router.prepare()
      assert.equal(router.database, index + 5)
      await selecting
      await until(async () => (await rows.get(1)) && cache.stats().rows.nearHits > 0)
      const channels = await server.command('PUBSUB', 'CHANNELS', `*#*${index + 5}*`)
      assert.ok(channels.length > 0)
      await cache.close()
    }
  })

  test('sends nothing while SELECT has moved the client to another database', async (t) => {
    const { address } = await started(t, startSingle())
    for (const [id, clientName] of CLIENTS.entries()) {
      const db = table({ [id]: 'old' })
      const [writer, reader] = [await startApp(t, clientName, address, db), await startApp(t, clientName, address, db)]
      for (const app of [writer, reader]) await app.cached(id, 'old')
      await writer.client.select(4)
      db.set(id, 'new')
      await assert.rejects(writer.rows.invalidate(id), (error) => /SELECT has moved/.test(inspect(error)))
      assert.deepEqual([await writer.rows.get(id), await writer.client.keys('*')], ['new', []])
      await writer.client.select(0)
      await until(() => writer.cache.health().pendingInvalidations === 0)
      await reader.cached(id, 'new')
    }
  })

  test('follows an address to the new primary, whatever its reconnectOnError says', async (t) => {
    const { primary, replica } = await started(t, startPair())
    const proxy = await started(t, startProxy(primary.port))
    const address = { ports: [proxy.port] }
    const db = table({ 1: 'old' })
    const own = [false, true, 2].map((verdict) => ({
      reconnectOnError: ({ message }) => /READONLY/.test(message) && verdict,
    }))
    const apps = await Promise.all([
      ...CLIENTS.map((name) => startApp(t, name, address, db)),
      ...own.map((client) => startApp(t, CLIENTS[0], address, db, { client })),
    ])
    const neverReconnects = await Promise.all([
      startApp(t, CLIENTS[0], address, db, { client: { retryStrategy: () => null } }),
      startApp(t, 'node-redis', address, db, { client: { socket: { port: proxy.port, reconnectStrategy: false } } }),
    ])
    for (const app of [...apps, ...neverReconnects]) await app.cached(1, 'old')
    apps[CLIENTS.indexOf('node-redis')].client.removeAllListeners('error')
    await replica.command('REPLICAOF', 'NO', 'ONE')
    await primary.command('REPLICAOF', HOST, replica.port)
    proxy.redirectNew(replica.port)
    await Promise.all(apps.map(({ rows }) => until(() => rows.write(1, () => db.set(1, 'new') ?? true))))
    for (const app of apps) await app.cached(1, 'new')
    for (const { rows, client } of neverReconnects) {
      assert.equal(await rows.get(1), 'new')
      assert.equal(await client.ping(), 'PONG')
    }
    apps[CLIENTS.indexOf('node-redis')].client.on('error', () => {})
  })

  test('node-redis 5 works with Sentinel, also while a manual failover leaves two primaries', async (t) => {
    const { address, servers, failOver, stop } = await startSentinel()
    const client = createSentinel({ name: PRIMARY_NAME, sentinelRootNodes: [{ host: HOST, port: address.ports[0] }] })
    await client.on('error', () => {}).connect()
    const cache = createCache({ store: redisStore(client), storeTimeout: '5s', onError() {} })
    // This client logs an error if it outlives its Sentinel.
    t.after(() => Promise.all([cache.close().catch(() => {}), client.destroy()]).finally(stop))
    const db = table({ 1: 'old' })
    const rows = cache.define('rows', { load: db.load, ttl: '1h' })
    const cached = async (expected) => {
      const { hits } = cache.stats().rows
      const seen = new Set()
      await until(async () => seen.add(await rows.get(1)) && cache.stats().rows.hits > hits)
      assert.deepEqual([...seen], [expected])
    }
    await cached('old')
    await servers[0].command('ACL', 'SETUSER', 'default', '-slaveof', '-replicaof')
    await failOver()
    const writer = await startApp(t, CLIENTS[0], address, db)
    await until(() => writer.rows.write(1, () => db.set(1, 'new') ?? true))
    await cached('new')
  })
})
