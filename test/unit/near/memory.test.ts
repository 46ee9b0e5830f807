import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { settle, world } from '../../support/world.ts'

const range = (from, count) => Array.from({ length: count }, (_, n) => from + n)

async function nearCache(valueBytes) {
  const [a] = world().fleet(1, { load: (id) => `${id}`.padEnd(valueBytes) }, { near: { maxBytes: 1_250_000 } })
  await settle()
  return async function nearHits(ids) {
    const before = a.cache.stats().rows.nearHits
    await a.rows.getMany(ids)
    return a.cache.stats().rows.nearHits - before
  }
}

test('near copies keep within maxBytes', async () => {
  const nearHits = await nearCache(10_000)
  await nearHits(range(0, 500))
  const kept = await nearHits(range(0, 500))
  assert.ok(kept > 10 && kept <= 100, `${kept} copies of 10 KB`)
})

test('a value larger than maxBytes is served from the store', async () => {
  const nearHits = await nearCache(2_000_000)
  assert.deepEqual([await nearHits([1]), await nearHits([1])], [0, 0])
})

test('a scan over cold ids does not push out the hot ones, but a new working set does', async () => {
  const nearHits = await nearCache(100)
  const hot = range(0, 500)
  await nearHits(hot)
  await nearHits(hot)
  await nearHits(range(1_000, 20_000))
  assert.equal(await nearHits(hot), 500)
  const next = range(50_000, 400)
  await nearHits(next)
  assert.equal(await nearHits(next), 400)
})

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')
const MAX_BYTES = 4 * 2 ** 20

const SHAPES = {
  'one-digit arrays': () => range(0, 200).map((n) => [n % 10]),
  'small rows': (id) => range(id, 200).map((n) => ({ n })),
  'nested rows': (id) => range(id, 100).map((n) => ({ n, inner: { list: [] } })),
  dates: (id) => range(id, 200).map((n) => new Date(n)),
  fractions: (id) => range(id, 2_000).map((n) => (n % 2 ? n / 7 : null)),
  'short strings': (id) => range(id * 2_000, 2_000).map((n) => n.toString(36)),
  dictionaries: (id) => Object.fromEntries(range(id * 500, 500).map((n) => [`k${n}`, 1])),
  'rows with keys of their own': (id) => range(id * 100, 100).map((n) => ({ [`k${n}`]: 1 })),
  maps: (id) => new Map(range(id, 500).map((n) => [n, { n }])),
}

for (const [name, load] of Object.entries(SHAPES)) {
  test(`near copies of ${name} keep within maxBytes of real heap`, async () => {
    const heapUsed = () => collectGarbage() ?? process.memoryUsage().heapUsed
    const [{ cache, rows }] = world().fleet(1, { load }, { near: { maxBytes: MAX_BYTES } })
    await settle()
    for (const id of range(0, 200)) await rows.get(id)
    const full = heapUsed()
    // A new definition drops the copies, and nothing else.
    cache.define('rows', { load, ttl: '1h' })
    const held = full - heapUsed()
    assert.ok(held > MAX_BYTES / 5 && held < MAX_BYTES * 1.1, `${held} bytes`)
  })
}
