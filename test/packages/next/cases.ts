import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { cachedPg, installTriggers } from '../../../src/sql/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startProxy } from '../../support/proxy.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { startOrigin } from './origin.ts'
import { createProject } from './project.ts'

/** Builds the application with this config, starts it twice on one Redis, and tests these kinds of route. */
export async function testApplication(config, kinds = ['static', 'nested', 'dynamic', 'fetch', 'handler']) {
  const [server, origin, postgres] = await Promise.all([startRedis(), startOrigin(), startPostgres()])
  const project = createProject({
    config,
    env: { ORIGIN_URL: origin.url, REDIS_URL: server.url, DATABASE_URL: postgres.url },
  })
  after(async () => {
    await project.remove()
    origin.stop()
    await Promise.all([server.stop(), postgres.stop()])
  })
  const nowhere = `redis://${HOST}:${await freePort()}`
  const buildLog = await project.build({ REDIS_URL: nowhere })
  const [one, two] = await Promise.all([project.start(), project.start()])

  /** Until both instances answer without reading the origin. */
  async function warm(path, id, value = 'old') {
    await until(async () => {
      const before = origin.reads(id)
      const values = [await one.value(path), await two.value(path), await one.value(path), await two.value(path)]
      assert.deepEqual(values, Array(4).fill(value))
      return origin.reads(id) === before
    })
  }
  const both = async (path) => [await two.value(path), await one.value(path)]

  test('the build needs no Redis', () => assert.match(buildLog, /\/static\/built/))

  test('what the build rendered is not served after its tag was expired', async () => {
    origin.set('built', 'new')
    await one.act('updateTag', 'built')
    assert.deepEqual(await both('/static/built'), ['new', 'new'])
  })

  for (const kind of kinds) {
    test(`${kind}: one render serves both instances, until a tag or the path is expired`, async () => {
      const id = `shared-${kind}`
      const path = `/${kind}/${id}`
      assert.equal(await one.value(path), 'old')
      await warm(path, id)
      assert.equal(origin.reads(id), 1)
      const calls = [
        ['updateTag', id],
        ['revalidateTag', id, { expire: 0 }],
        ['revalidatePath', path],
      ]
      for (const [index, call] of calls.entries()) {
        origin.set(id, `new${index}`)
        await one.act(...call)
        assert.deepEqual(await both(path), [`new${index}`, `new${index}`], call[0])
        await warm(path, id, `new${index}`)
      }
    })

    test(`${kind}: a render that was overtaken is not stored`, async () => {
      for (const call of ['updateTag', 'revalidatePath', 'revalidateTag']) {
        const id = `${call}-${kind}`
        const path = `/${kind}/${id}`
        const read = origin.hold(id)
        const slow = one.value(path)
        await read.reached
        origin.set(id, 'new')
        await two.act(call, ...{ updateTag: [id], revalidatePath: [path], revalidateTag: [id, 'max'] }[call])
        read.open()
        assert.equal(await slow, 'old')
        assert.equal(await two.value(path), 'new', call)
        await warm(path, id, 'new')
      }
    })

    test(`${kind}: a profile serves the old entry while it is rendered again`, async () => {
      const id = `profile-${kind}`
      const path = `/${kind}/${id}`
      await warm(path, id)
      origin.set(id, 'new')
      const read = origin.hold(id)
      await one.act('revalidateTag', id, 'max')
      assert.equal(await two.value(path), 'old')
      await read.reached
      read.open()
      // The old entry is served until that render has been stored.
      await until(async () => (await both(path)).every((value) => value === 'new'))
      await warm(path, id, 'new')
    })
  }

  test("an old entry is not served past its profile's expire", async () => {
    await warm('/static/grace', 'grace')
    origin.set('grace', 'new')
    await one.act('revalidateTag', 'grace', { expire: 1 })
    await sleep(1_100)
    assert.deepEqual(await both('/static/grace'), ['new', 'new'])
  })

  test('a page that joined an overtaken render is not stored', async () => {
    const read = origin.hold('joined')
    const slow = one.value('/dynamic/joined')
    await read.reached
    origin.set('joined', 'new')
    await two.act('updateTag', 'joined')
    const joiner = one.value('/nested/joined')
    await until(() => origin.reads('entered-joined') > 0)
    await one.ask('/')
    read.open()
    await Promise.all([slow, joiner])
    assert.deepEqual(await both('/nested/joined'), ['new', 'new'])
  })

  test('a function that reused what its request had read before the expiry is not stored', async () => {
    await warm('/dynamic/reused', 'reused')
    const between = origin.hold('between-reused')
    const slow = one.value('/late/reused')
    await between.reached
    origin.set('reused', 'new')
    await two.act('updateTag', 'reused')
    between.open()
    assert.equal(await slow, 'old')
    assert.deepEqual(await both('/late/reused'), ['new', 'new'])
  })

  test('routes share data, and revalidatePath reaches data that another route stored', async () => {
    await warm('/static/common', 'common')
    await warm('/dynamic/common', 'common')
    assert.equal(origin.reads('common'), 1)
    origin.set('common', 'new')
    await one.act('revalidatePath', '/dynamic/common')
    assert.deepEqual(await both('/dynamic/common'), ['new', 'new'])
    assert.equal(await two.value('/static/common'), 'old')
  })

  test('an entry past its revalidate time is rendered again and shared', async () => {
    assert.equal(await one.value('/brief/aged'), 'old')
    origin.set('aged', 'new')
    await until(async () => (await one.value('/brief/aged')) === 'new')
    origin.set('aged', null)
    await until(async () => (await two.value('/brief/aged')) === 'new')
  })

  test('a render that fails stores nothing, and one that hangs holds no other instance up', async () => {
    origin.set('failing', null)
    assert.equal(await one.value('/dynamic/failing'), undefined)
    origin.set('failing', 'new')
    assert.equal(await two.value('/dynamic/failing'), 'new')

    const read = origin.hold('hanging')
    const slow = one.value('/static/hanging')
    await read.reached
    assert.equal(await two.value('/static/hanging'), 'old')
    read.open()
    await slow
  })

  test('res.revalidate replaces a page of the Pages Router, and a slower render does not undo it', async () => {
    const read = origin.hold('legacy')
    const slow = one.value('/legacy/legacy')
    await read.reached
    origin.set('legacy', 'new')
    await two.ask('/api/revalidate?path=/legacy/legacy')
    read.open()
    assert.equal(await slow, 'old')
    assert.deepEqual(await both('/legacy/legacy'), ['new', 'new'])
    await one.ask('/legacy/legacy', { headers: { 'x-prerender-revalidate': 'wrong' } })
    assert.deepEqual([await both('/legacy/legacy'), origin.reads('legacy')], [['new', 'new'], 2])
  })

  function otherProgram(t) {
    const redis = new Redis(server.url)
    const cache = createCache({ store: redisStore(redis), prefix: 'shop', storeTimeout: '20s' })
    t.after(() => cache.close().finally(() => redis.disconnect()))
    return cache
  }

  test('a database write ends the function that read its row, the one around it, and their page', async (t) => {
    const cache = otherProgram(t)
    await postgres.query("CREATE TABLE rows (id text PRIMARY KEY, value text); INSERT INTO rows VALUES ('a', 'old')")
    await installTriggers(cache, { connection: postgres.url })
    const pool = new (cachedPg(cache).Pool)({ connectionString: postgres.url })
    const update = (through, value) => through.query(`UPDATE rows SET value = '${value}' WHERE id = 'a'`)
    try {
      await warm('/sql/a', 'queried-a')
      await update(pool, 'new')
      assert.deepEqual(await both('/sql/a'), ['new', 'new'])
      await warm('/sql/a', 'queried-a', 'new')
      assert.equal((await one.ask('/sql/a')).cache, 'HIT')

      await update(postgres, 'outside')
      await until(async () => (await both('/sql/a')).every((value) => value === 'outside'))

      await update(pool, 'overtaken')
      const afterQuery = origin.hold('queried-a')
      const slow = one.value('/sql/a')
      await afterQuery.reached
      await update(pool, 'last')
      afterQuery.open()
      assert.deepEqual([await slow, ...(await both('/sql/a'))], ['overtaken', 'last', 'last'])
    } finally {
      await pool.end()
    }
  })

  test('a page that was not found at build shows once it is published, and after its entry is lost', async () => {
    const statusOf = async (instance) => (await instance.ask('/draft/asked')).status
    assert.deepEqual([await statusOf(one), await statusOf(two)], [404, 404])
    for (const id of ['asked', 'unasked']) {
      origin.set(`draft-${id}`, 'published')
      await one.ask(`/api/revalidate?path=/draft/${id}`)
      assert.deepEqual(await both(`/draft/${id}`), ['published', 'published'])
    }
    await server.command('FLUSHALL')
    await until(async () => (await two.ask('/draft/asked')).value === 'published' && origin.reads('draft-asked') > 3)
    await warm('/draft/asked', 'draft-asked', 'published')
  })

  for (const how of ['cached', 'unstable', 'enclosed', 'direct']) {
    test(`${how}: what reads through the cache is not stored, which is reported`, async (t) => {
      const id = `${how}-entry`
      // By then each instance has a near copy, which a new page can be built from without waiting.
      for (let round = 0; round < 3; round++) await warm(`/collection/${id}-${round}`, id)
      origin.set(id, 'new')
      await otherProgram(t).invalidateKey(id)
      assert.deepEqual(await both(`/collection/${id}-2`), ['new', 'new'])
      assert.match(one.log(), /NOT_STORED.*read a collection/)
    })
  }

  test('another program can expire a tag through the cache', async (t) => {
    const cache = otherProgram(t)
    await warm('/static/outside', 'outside')
    origin.set('outside', 'new')
    await cache.invalidateTags(['outside'])
    assert.deepEqual(await both('/static/outside'), ['new', 'new'])
  })

  test('pages are hits, and keep their tags to themselves', async () => {
    await warm('/static/private', 'private')
    const { cache, headers } = await two.ask('/static/private')
    assert.deepEqual([cache, headers.get('x-next-cache-tags')], ['HIT', null])
    assert.doesNotMatch(one.log() + two.log(), /(?<!\[NOT_STORED\] )Unstale|Failed to update/)
  })

  test('on SIGTERM an instance lands the revalidation that a route handler left running', async (t) => {
    const proxy = await startProxy(server.port)
    t.after(() => proxy.stop())
    const leaving = await project.start({ REDIS_URL: `redis://${HOST}:${proxy.port}` })
    await warm('/static/leaving', 'leaving')
    await leaving.value('/static/leaving')
    origin.set('leaving', 'new')
    proxy.delay(200)
    await leaving.ask('/late/leaving', { method: 'POST' })
    await leaving.stop()
    assert.deepEqual(await both('/static/leaving'), ['new', 'new'])
  })

  test('with Redis down, pages render uncached', async () => {
    const alone = await project.start({ REDIS_URL: nowhere, STORE_TIMEOUT: '200ms' })
    for (const value of ['first', 'second']) {
      origin.set('down', value)
      for (const kind of ['static', 'dynamic', 'fetch', 'handler', 'legacy'])
        assert.equal(await alone.value(`/${kind}/down`), value, kind)
    }
    await alone.stop()
  })

  return { project, origin, one, two, warm }
}
