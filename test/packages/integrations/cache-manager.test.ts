import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache as createStockCache } from 'cache-manager'
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { cacheManager } from '../../../src/integrations/cache-manager/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { gate } from './gate.ts'

const server = await startRedis()
const redis = new Redis(server.url)
after(async () => {
  redis.disconnect()
  await server.stop()
})

function open(t, options = {}, cacheOptions = {}) {
  const cache = createCache({ store: redisStore(redis), prefix: t.name, storeTimeout: '20s', ...cacheOptions })
  t.after(() => cache.close())
  return { cache, manager: cacheManager(cache, { ttl: '1h', ...options }) }
}

async function readAfterRace(reader, writer) {
  const load = gate()
  const slow = reader.wrap('user:1', () => load.pass('old'))
  await load.reached
  await writer.del('user:1')
  load.open()
  await slow
  return reader.wrap('user:1', () => 'new')
}

test('a load that del overtakes is not stored, as it is by cache-manager', async (t) => {
  const stock = createStockCache()
  assert.equal(await readAfterRace(stock, stock), 'old')
  assert.equal(await readAfterRace(open(t).manager, open(t).manager), 'new')
})

test('get and mget see what wrap and getOrLoad stored, until del, mdel or clear', async (t) => {
  const { cache, manager } = open(t)
  const other = open(t).manager
  const users = cache.define('user', { load: () => Math.random(), ttl: '1h' })
  const user = await users.get()
  const keys = ['a', 'b', 'c', '/d?q=é {x}']
  for (const key of keys.slice(1)) await manager.wrap(key, () => ({ key }))
  await cache.getOrLoad('a', () => 0, { ttl: '1h' })
  assert.equal(await other.get('a'), 0)
  assert.equal(await other.del('a'), true)
  assert.deepEqual(await manager.mget(keys), [undefined, ...keys.slice(1).map((key) => ({ key }))])
  await other.mdel(['b', 'c'])
  assert.deepEqual(await manager.mget(keys), [undefined, undefined, undefined, { key: keys[3] }])
  await other.clear()
  assert.equal(await manager.get(keys[3]), undefined)
  assert.deepEqual(await manager.mget([]), [])
  assert.equal(await users.get(), user)
})

test('get neither waits for a load nor takes its place', async (t) => {
  const { manager } = open(t)
  const load = gate()
  const [missing, loading] = [manager.get('k'), manager.wrap('k', () => load.pass('value'))]
  await load.reached
  assert.deepEqual([await missing, await manager.get('k')], [undefined, undefined])
  load.open()
  assert.equal(await loading, 'value')
})

test('get keeps to its scope', async (t) => {
  const { cache, manager } = open(t, {}, { scope: () => undefined })
  await cache.withScope('a', () => manager.wrap('k', () => 'of a'))
  assert.equal(await cache.withScope('a', () => manager.get('k')), 'of a')
  assert.equal(await cache.withScope('b', () => manager.get('k')), undefined)
})

test('wrap takes a TTL in each of its forms, and 0 means the default', async (t) => {
  const { manager } = open(t)
  const forms = [30, () => 30, { ttl: 30 }, { ttl: () => 30, refreshThreshold: 10 }, 0, () => 0, {}, undefined]
  const keys = forms.map((_, index) => `k${index}`)
  for (const [index, form] of forms.entries()) await manager.wrap(keys[index], () => 'kept', form)
  await until(async () => (await manager.mget(keys.slice(0, 4))).every((value) => value === undefined))
  assert.deepEqual(await manager.mget(keys.slice(4)), Array(4).fill('kept'))
})

test('ttl, and wrap with raw, tell when an entry expires', async (t) => {
  const { manager } = open(t)
  assert.equal(await manager.ttl('k'), undefined)
  const { value, expires } = await manager.wrap('k', () => 'kept', { ttl: 600_000, raw: true })
  assert.equal(value, 'kept')
  for (const at of [expires, await manager.ttl('k')]) assert.ok(at > Date.now() + 480_000 && at <= Date.now() + 600_000)
})

test('set is refused with the reason, unless it is allowed', async (t) => {
  const { manager } = open(t)
  await assert.rejects(manager.set('k', 1), { code: 'BAD_OPTION', message: /Use wrap.*allowSet/ })
  await assert.rejects(manager.mset([{ key: 'k', value: 1 }]), /allowSet/)
  assert.equal(await manager.get('k'), undefined)

  const lenient = open(t, { allowSet: true }).manager
  assert.equal(await lenient.set('k', 1), 1)
  await lenient.mset([
    { key: 'k', value: 2 },
    { key: 'l', value: 3, ttl: 60_000 },
  ])
  assert.deepEqual(await manager.mget(['k', 'l']), [2, 3])
})

test('listeners hear of calls and of their errors', async (t) => {
  const { manager } = open(t)
  const heard = []
  const listener = (event) => heard.push([event.key, event.error?.code])
  manager.on('del', listener)
  manager.on('set', listener)
  await manager.del('a')
  await assert.rejects(manager.set('b', 1))
  manager.off('del', listener)
  await manager.del('c')
  assert.deepEqual(heard, [
    ['a', undefined],
    ['b', 'BAD_OPTION'],
  ])
})

test('with Redis gone, get misses, wrap loads and del rejects', async () => {
  const gone = new Redis(server.url)
  await gone.quit()
  const cache = createCache({ store: redisStore(gone), storeTimeout: 50, onError() {} })
  const manager = cacheManager(cache, { ttl: '1h' })
  assert.equal(await manager.get('k'), undefined)
  assert.equal(await manager.wrap('k', () => 1), 1)
  await assert.rejects(manager.del('k'), { code: 'INVALIDATION_FAILED' })
  await assert.rejects(manager.disconnect(), { code: 'INVALIDATION_FAILED' })
})

test('mistakes are named', async (t) => {
  const { cache, manager } = open(t)
  assert.throws(() => cacheManager({}, { ttl: 1 }), /createCache/)
  assert.throws(() => cacheManager(cache, {}), /ttl of cacheManager is undefined/)
  assert.throws(() => cacheManager(cache, { ttl: 1, stores: [] }), /no option "stores"/)
  await assert.rejects(manager.wrap('k'), /loader of wrap/)
  await assert.rejects(manager.get(undefined), { code: 'BAD_ID' })
  await assert.rejects(manager.mdel('k'), /must be a list/)
})

test('del of a list deletes each key, as in cache-manager', async (t) => {
  for (const manager of [createStockCache(), open(t).manager]) {
    for (const key of ['a', 'b', 'c']) await manager.wrap(key, () => 'old')
    await manager.del(['a', 'b'])
    assert.deepEqual(await Promise.all(['a', 'b', 'c'].map((key) => manager.wrap(key, () => 'new'))), [
      'new',
      'new',
      'old',
    ])
  }
})

test('each call emits the events that cache-manager does', async (t) => {
  async function eventsOf(manager) {
    const heard = []
    for (const name of ['get', 'mget', 'set', 'mset', 'ttl', 'del', 'mdel', 'clear']) {
      manager.on(name, (event) => heard.push([name, name === 'ttl' ? event.value.value : event]))
    }
    await manager.wrap('a', () => 1)
    await manager.wrap('a', () => 2)
    await manager.set('b', 3)
    heard.push(await manager.mset([{ key: 'c', value: 4 }]))
    for (const key of ['a', 'absent']) await manager.get(key).then(() => manager.ttl(key))
    await manager.mget(['b', 'absent'])
    await manager.del('a')
    await manager.mdel(['b', 'c'])
    await manager.clear()
    return [manager.cacheId(), ...heard]
  }
  const options = { ttl: 600_000, cacheId: 'mine' }
  const expected = await eventsOf(createStockCache(options))
  assert.equal(expected.length, 13)
  assert.deepEqual(await eventsOf(open(t, { ...options, allowSet: true }).manager), expected)
})

test('refreshThreshold, in each of its forms, reloads in the background and says so', async (t) => {
  const forms = [[{}, 9_000], [{}, () => 9_000], [{ refreshThreshold: 9_000 }]]
  const refreshes = forms.map(async ([options, threshold], index) => {
    const { manager } = open(t, options)
    const heard = []
    manager.on('refresh', (event) => heard.push(event))
    let count = 0
    const load = () => sleep(5, ++count)
    await until(async () => (await manager.wrap(`k${index}`, load, 3_000, threshold)) === heard[0]?.value)
    assert.equal(heard[0].key, `k${index}`)
  })
  await Promise.all(refreshes)
})

test("wrap runs its loader in its caller's context", async (t) => {
  const { manager } = open(t)
  const tenant = new AsyncLocalStorage()
  const read = (name) =>
    tenant.run(name, () => manager.wrap(`rows:${name}`, () => sleep(1).then(() => tenant.getStore())))
  assert.deepEqual(await Promise.all(['a', 'b', 'c'].map(read)), ['a', 'b', 'c'])
})

test('wrap gives instances back as instances, through every way to read them', async (t) => {
  const { cache, manager } = open(t)
  class Row {
    tags = new Set(['a'])
    constructor(child?) {
      this.children = new Map([[1, child]])
    }
  }
  const row = new Row(new Row())
  const unused = () => assert.fail('It was cached.')
  const copies = [
    await manager.wrap('row', () => row),
    await manager.wrap('row', unused),
    await manager.get('row'),
    await cache.getOrLoad('row', unused, { ttl: '1h' }),
  ]
  assert.deepEqual(copies, Array(4).fill(row))
  assert.notEqual(copies[1], copies[2])
  assert.equal(await open(t).manager.get('row'), undefined)
})

test('an instance that a copy would not equal is refused, unless it is listed in types', async (t) => {
  class Row {}
  const circular = new Row()
  circular.self = circular
  const hidden = Object.defineProperty(new Row(), 'password', { value: 'secret' })
  const { manager } = open(t)
  for (const value of [circular, hidden, new URL('redis://host'), new Error('no'), new (class extends Map {})()]) {
    await assert.rejects(
      manager.wrap('k', () => value),
      { code: 'BAD_VALUE' },
    )
  }
  const types = { URL: { is: (value) => value instanceof URL, encode: String, decode: (text) => new URL(text) } }
  const row = Object.assign(new Row(), { home: new URL('redis://host') })
  assert.equal((await open(t, {}, { types }).manager.wrap('k', () => row)).home.host, 'host')
})

test("wrap takes near and sample, from its call or its manager, and the cache's ttl", async (t) => {
  const errors = []
  const { cache, manager } = open(
    t,
    { ttl: undefined, near: true },
    { ttl: '1h', onError: (error) => errors.push(error) },
  )
  class Row {
    price = 1
  }
  let price = 1
  const read = (options?) => manager.wrap('k', () => Object.assign(new Row(), { price }), options)
  await until(async () => (await read()) instanceof Row && cache.stats()['(keys)'].nearHits > 0)
  price = 2
  await until(() => read({ sample: 1 }).then(() => errors.length > 0))
  assert.deepEqual(errors[0].mismatch, { fields: ['value.price'], cause: 'no-invalidation' })
  assert.equal((await read()).price, 2)
})
