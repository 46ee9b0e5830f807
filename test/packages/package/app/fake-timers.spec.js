const { Redis } = require('ioredis')
const { createCache, memoryStore } = require('unstale')
const { redisStore } = require('unstale/redis')

jest.setTimeout(60_000)
beforeEach(() => jest.useFakeTimers())
afterEach(() => jest.useRealTimers())

function counting(cache, options) {
  let loads = 0
  return cache.define('count', { load: async (_id) => ++loads, ttl: '10m', ...options })
}

test.each([false, true])('calls settle with time stopped, and TTLs follow fake time (near: %s)', async (near) => {
  const cache = createCache({ store: memoryStore() })
  const counts = counting(cache, { near, tags: () => ['all'] })
  expect(await counts.getMany([1, 1])).toEqual([1, 1])
  await counts.write(1, async () => {})
  expect(await counts.get(1)).toBe(2)
  await cache.invalidateTags(['all'])
  expect(await counts.get(1)).toBe(3)
  await counts.clear()
  expect(await counts.get(1)).toBe(4)
  jest.advanceTimersByTime(8 * 60_000)
  expect(await counts.get(1)).toBe(4)
  jest.advanceTimersByTime(2 * 60_000)
  expect(await counts.get(1)).toBe(5)
  await counts.invalidate(1)
  expect(await counts.get(1)).toBe(6)
  await cache.close()
})

test('loadTimeout follows fake time', async () => {
  const stuck = counting(createCache({ store: memoryStore() }), { load: (_id) => new Promise(() => {}) })
  const refused = expect(stuck.get(1)).rejects.toMatchObject({ code: 'LOAD_TIMEOUT' })
  await jest.advanceTimersByTimeAsync(30_000)
  await refused
})

test("values made outside Jest's realm come back as ordinary ones", async () => {
  const row = { at: new Date(5), roles: new Map([['admin', [1n]]]), bytes: Buffer.from('x') }
  const foreign = require('node:v8').deserialize(require('node:v8').serialize(row))
  expect(foreign.roles).not.toBeInstanceOf(Map)
  const cache = createCache({ store: memoryStore() })
  const rows = cache.define('row', { load: (_id) => foreign, ttl: '1m', near: true })
  for (let read = 0; read < 3; read++) expect(await rows.get(1)).toStrictEqual(row)
})

test('with a real Redis, reads settle with time stopped, and writes with time advancing', async () => {
  // The client itself needs real timers to connect.
  jest.useRealTimers()
  const redis = new Redis(process.env.REDIS_URL)
  await redis.ping()
  jest.useFakeTimers()
  try {
    const cache = createCache({ store: redisStore(redis), prefix: 'jest', storeTimeout: '20s' })
    const counts = counting(cache)
    expect([await counts.get(1), await counts.get(1)]).toEqual([1, 1])
    // A write may have to wait out a near lease, which takes time to pass.
    jest.setTimerTickMode({ mode: 'interval' })
    await counts.write(1, async () => {})
    expect(await counts.get(1)).toBe(2)
    await cache.close()
  } finally {
    redis.disconnect()
  }
})
