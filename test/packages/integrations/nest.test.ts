import 'reflect-metadata'
import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { after, test } from 'node:test'
import { CACHE_MANAGER, CacheInterceptor, CacheKey, CacheTTL } from '@nestjs/cache-manager'
import {
  ClassSerializerInterceptor,
  Controller,
  ForbiddenException,
  Get,
  Module,
  Post,
  Sse,
  StreamableFile,
  UseInterceptors,
} from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { createCache as createStockCache } from 'cache-manager'
import { Exclude, Expose } from 'class-transformer'
import { Redis } from 'ioredis'
import { of } from 'rxjs'
import { createCache } from '../../../src/index.ts'
import { cacheManager, freshInterceptor } from '../../../src/integrations/cache-manager/index.ts'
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

const caller = new AsyncLocalStorage()
const Fresh = freshInterceptor(CacheInterceptor)

/** A Nest application whose one handler answers every path. Decorators are called, since tsx has them switched off. */
async function serve(
  t,
  handler,
  { decorators = [Get('*path')], interceptor = Fresh, stock = false, options = {} } = {},
) {
  const reported = []
  const onError = (error) => reported.push(error)
  const cache = createCache({ store: redisStore(redis), prefix: t.name, storeTimeout: '20s', onError, ...options })
  const manager = stock ? createStockCache() : cacheManager(cache, { ttl: '1h' })

  class Routes {
    answer() {
      return handler()
    }
  }
  const method = Object.getOwnPropertyDescriptor(Routes.prototype, 'answer')
  Reflect.decorate(decorators, Routes.prototype, 'answer', method)
  Reflect.decorate([Controller(), UseInterceptors(...[interceptor].flat())], Routes)
  class App {}
  Module({ controllers: [Routes], providers: [{ provide: CACHE_MANAGER, useValue: manager }] })(App)

  const logged = []
  const logger = { log() {}, warn() {}, error: (...parts) => logged.push(parts.join(' ')) }
  const app = await NestFactory.create(App, { logger, abortOnError: false, forceCloseConnections: true })
  app.use((request, _, next) => caller.run(request.headers.caller, next))
  await app.listen(0, '127.0.0.1')
  t.after(() => app.close().then(() => cache.close()))
  const url = await app.getUrl()

  async function ask(path, init?) {
    const response = await fetch(url + path, init)
    return `${response.status} ${response.headers.get('x-cache')} ${await response.text()}`
  }
  return { ask, cache, manager, reported, logged }
}

const counter = () => {
  let count = 0
  return () => ({ count: ++count })
}

test('a response that a write overtook is not kept, as it is by the stock interceptor', async (t) => {
  async function askAfterRace(options) {
    const read = gate()
    let row = 'old'
    const { ask, manager } = await serve(t, () => read.pass(row), options)
    const slow = ask('/users/1')
    await read.reached
    row = 'new'
    await manager.del('/users/1')
    read.open()
    await slow
    return [await ask('/users/1'), await ask('/users/1')]
  }
  assert.deepEqual(await askAfterRace({ interceptor: CacheInterceptor, stock: true }), ['200 HIT old', '200 HIT old'])
  assert.deepEqual(await askAfterRace({}), ['200 MISS new', '200 HIT new'])
})

test('concurrent requests to two applications run the handler once', async (t) => {
  const count = counter()
  const read = gate()
  const apps = [await serve(t, () => read.pass(count())), await serve(t, () => read.pass(count()))]
  const answers = Promise.all(apps.flatMap(({ ask }) => [ask('/a'), ask('/a'), ask('/a')]))
  await until(() => apps.every(({ cache }) => cache.stats()['(keys)'].misses === 3))
  read.open()
  assert.deepEqual((await answers).sort(), [...Array(5).fill('200 HIT {"count":1}'), '200 MISS {"count":1}'])
})

test('CacheKey, CacheTTL and an overridden trackBy apply, and POST is not cached', async (t) => {
  const keyed = await serve(t, counter(), { decorators: [Get('*path'), CacheKey('one')] })
  assert.deepEqual([await keyed.ask('/a'), await keyed.ask('/b')], ['200 MISS {"count":1}', '200 HIT {"count":1}'])

  for (const ttl of [30, async () => 30]) {
    const { ask } = await serve(t, counter(), { decorators: [Get('*path'), CacheTTL(ttl)] })
    await until(async () => (await ask('/brief')) === '200 MISS {"count":2}')
  }

  class PerCaller extends Fresh {
    trackBy(context) {
      return `${caller.getStore()} ${super.trackBy(context)}`
    }
  }
  const { ask } = await serve(t, () => caller.getStore(), { interceptor: PerCaller })
  const as = (name) => ask('/me', { headers: { caller: name } })
  assert.deepEqual([await as('ada'), await as('bob'), await as('ada')], ['200 MISS ada', '200 MISS bob', '200 HIT ada'])

  const posted = await serve(t, counter(), { decorators: [Post('*path')] })
  await posted.ask('/a', { method: 'POST' })
  assert.equal(await posted.ask('/a', { method: 'POST' }), '201 null {"count":2}')
})

test("one request's error does not reach another that waited for it", async (t) => {
  const read = gate()
  const { ask, cache } = await serve(t, async () => {
    if ((await read.pass(caller.getStore())) === 'guest') throw new ForbiddenException()
    return 'report'
  })
  const refused = ask('/report', { headers: { caller: 'guest' } })
  await read.reached
  const allowed = ask('/report', { headers: { caller: 'admin' } })
  await until(() => cache.stats()['(keys)'].misses === 2)
  read.open()
  assert.match(await refused, /^403/)
  assert.equal(await allowed, '200 MISS report')
})

test('a fault of the cache is reported, and the handler answers', async (t) => {
  const failure = new Error('no ttl today')
  const faults = {
    BAD_SCOPE: { options: { scope: () => undefined } },
    BAD_OPTION: { decorators: [Get('*path'), CacheTTL(Number.NaN)] },
    [failure.message]: { decorators: [Get('*path'), CacheTTL(() => Promise.reject(failure))] },
  }
  for (const [fault, settings] of Object.entries(faults)) {
    const { ask, reported } = await serve(t, () => 'answer', settings)
    assert.equal(await ask('/a'), '200 MISS answer')
    assert.deepEqual(
      reported.map(({ code, message }) => code ?? message),
      [fault],
    )
  }
})

test('a handler can read the cache while handlers hold every load slot', async (t) => {
  const { ask, cache } = await serve(t, () => inner.get(), { options: { maxConcurrentLoads: 1 } })
  const inner = cache.define('inner', { load: () => 'inner', ttl: '1h' })
  assert.equal(await ask('/a'), '200 MISS inner')
  assert.equal(await ask('/a'), '200 HIT inner')
})

test('files, event streams and instances with private state pass through uncached', async (t) => {
  const file = await serve(t, () => new StreamableFile(Buffer.from('bytes')))
  assert.deepEqual([await file.ask('/f'), await file.ask('/f')], ['200 MISS bytes', '200 MISS bytes'])
  assert.deepEqual(file.reported, [])

  const events = await serve(t, () => of({ data: 'first' }, { data: 'second' }), { decorators: [Sse('*path')] })
  assert.match(await events.ask('/e'), /first.*second/s)

  class Entity {
    #id = 1
    toJSON() {
      return { id: this.#id }
    }
  }
  const entity = await serve(t, () => new Entity())
  assert.deepEqual([await entity.ask('/u'), await entity.ask('/u')], Array(2).fill('200 MISS {"id":1}'))
  assert.match(entity.reported[0].message, /instance of Entity/)
})

/** Each call makes classes of its own, as another process has. */
function entities(excluded = 'password') {
  class Account {
    key = 'secret key'
    opened = new Date(0)
  }
  class User {
    name = 'ada'
    password = 'secret'
    accounts = [new Account()]
    get initial() {
      return this.name[0]
    }
  }
  Exclude()(Account.prototype, 'key')
  Exclude()(User.prototype, excluded)
  Expose()(User.prototype, 'initial')
  return User
}

for (const [place, interceptor] of [
  ['outside', [ClassSerializerInterceptor, Fresh]],
  ['inside', [Fresh, ClassSerializerInterceptor]],
]) {
  test(`entities are cached, and a serializer ${place} the cache excludes their fields on every hit`, async (t) => {
    const open = (User = entities()) => serve(t, () => ({ items: [new User()] }), { interceptor })
    const [one, two] = [await open(), await open()]
    const body = '{"items":[{"name":"ada","accounts":[{"opened":"1970-01-01T00:00:00.000Z"}],"initial":"a"}]}'
    assert.deepEqual([await one.ask('/a'), await one.ask('/a')], [`200 MISS ${body}`, `200 HIT ${body}`])
    assert.equal(await two.ask('/a'), `200 ${place === 'outside' ? 'MISS' : 'HIT'} ${body}`)
    await one.ask('/b')
    assert.equal(await two.ask('/b'), `200 HIT ${body}`)
    assert.deepEqual([...one.reported, ...two.reported], [])
  })
}

test('two classes that differ only in their decorators are not confused', async (t) => {
  const classes = { open: entities('name'), closed: entities('password') }
  const interceptor = [ClassSerializerInterceptor, Fresh]
  const { ask } = await serve(t, () => new classes[caller.getStore()](), { interceptor })
  const shown = async (kind) => /(HIT|MISS) {"(\w+)/.exec(await ask(`/${kind}`, { headers: { caller: kind } })).slice(1)
  for (let round = 0; round < 2; round++) {
    assert.deepEqual([(await shown('closed'))[1], (await shown('open'))[1]], ['name', 'password'])
  }
  assert.deepEqual([...(await shown('closed')), ...(await shown('open'))], ['HIT', 'name', 'HIT', 'password'])
})

test('half a migration says what is missing', async (t) => {
  const stockManager = await serve(t, counter(), { stock: true })
  assert.match(await stockManager.ask('/a'), /^500/)
  assert.match(stockManager.logged.join(), /CACHE_MANAGER is not backed by unstale/)

  const stockInterceptor = await serve(t, counter(), { interceptor: CacheInterceptor })
  assert.match(await stockInterceptor.ask('/a'), /^200/)
  await until(() => /use freshInterceptor/.test(stockInterceptor.logged.join()))

  assert.throws(() => freshInterceptor(undefined), /CacheInterceptor/)
})
