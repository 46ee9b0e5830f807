import assert from 'node:assert/strict'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { differences } from '../../../src/features/mismatch/differences.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { checkEveryHit } from '../../../src/testing/index.ts'
import { advanceFeeds, table, world } from '../../support/world.ts'

function open(t, options = {}) {
  const cache = createCache({ store: memoryStore(), ttl: '1h', ...options })
  t.after(() => cache.close())
  return cache
}

test('differences name fields, but no value and no key that is data', () => {
  const row = (x) => ({ same: 1, list: [{ x }, { x }], at: new Date(x), map: new Map([[x, x]]) })
  assert.deepEqual(differences(row(1), row(2)), ['value.list[].x', 'value.at', 'value.map'])
  assert.deepEqual(differences({ a: [1], b: undefined }, { a: [] }), ['value.a.length', 'value.b'])
  assert.deepEqual(differences({ 'ada@example.com': { role: 1 }, t0k3n123: 1 }, { 'ada@example.com': { role: 2 } }), [
    'value[].role',
    'value[]',
  ])
  const wide = Object.fromEntries(Array.from({ length: 99 }, (_, index) => [`f${index}`, index]))
  assert.equal(differences(wide, {}).length, 20)
})

test('values have differences exactly when they are unequal', () => {
  const values = fc.jsonValue({ maxDepth: 3 }).map((value) => JSON.parse(JSON.stringify(value)))
  const agrees = (a, b) =>
    (differences(a, b).length === 0) === isDeepStrictEqual(a, b) && differences(a, structuredClone(a)).length === 0
  fc.assert(fc.property(values, values, agrees), { seed: 17, numRuns: 500 })
})

test('a loader that reads the clock is not repeatable, unless another field differs too', async (t) => {
  let price = 1
  const load = () => ({ price, at: performance.now() })
  const cache = open(t)
  const rows = cache.define('row', { load })
  const lenient = cache.define('lenient', { load, equals: (a, b) => a.price === b.price })
  const compare = async (collection) => (await collection.inspect(undefined, { compare: true })).mismatch
  await Promise.all([rows.get(), lenient.get()])
  assert.deepEqual(
    [await compare(rows), await compare(lenient)],
    [{ fields: ['value.at'], cause: 'not-repeatable' }, null],
  )
  price = 2
  const stale = { fields: ['value.price', 'value.at'], cause: 'no-invalidation' }
  assert.deepEqual([await compare(rows), await compare(lenient)], [stale, stale])
  await assert.rejects(rows.inspect(undefined, { comapre: true }), /no option "comapre"/)
})

test('a feed that has stalled is the cause, and one that has caught up is not', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [a] = w.fleet(1, db, { dependsOn: [{ table: 'rows', id: 'id' }], maxLag: false, sample: 1 })
  await w.finish(advanceFeeds(a.cache))
  await w.finish(a.rows.get(1))
  db.set(1, 'new')
  const stalled = await w.finish(a.rows.inspect(1, { compare: true }))
  assert.equal(stalled.mismatch.cause, 'feed-behind')

  const inspection = a.rows.inspect(1, { compare: true })
  await w.advance(200)
  await w.finish(advanceFeeds(a.cache))
  assert.equal((await w.finish(inspection)).mismatch.cause, 'no-invalidation')

  await w.advance(1_000)
  await w.finish(a.rows.get(1))
  await w.advance(70_000)
  assert.deepEqual(
    a.errors.map(({ mismatch }) => mismatch.cause),
    ['feed-behind'],
  )
})

test('checkEveryHit covers getOrLoad, getMany, near copies, scopes and collections defined later', async (t) => {
  const cache = open(t, { scope: () => 'acme' })
  let version = 1
  const readKey = () => cache.getOrLoad('k', () => ({ version }), { near: true })
  await readKey()
  await readKey()
  const verify = checkEveryHit(cache)
  const rows = cache.define('row', { loadMany: (ids) => new Map(ids.map((id) => [id, version])), near: true })
  for (let round = 0; round < 3; round++)
    assert.deepEqual([await rows.getMany([1, 2]), await readKey()], [[1, 1], { version }])
  assert.deepEqual([cache.stats().row.hits, cache.stats().row.sampled], [4, 4])
  await verify()
  version = 2
  await assert.rejects(readKey, { code: 'STALE_VALUE', collection: '(keys)', scope: 'acme' })
  await assert.rejects(rows.getMany([1, 2]), { code: 'STALE_VALUE' })
  await assert.rejects(verify, ({ errors }) => errors.length === 3)
})

test('checkEveryHit raises no alarm for a write during the check, or for a loader that fails', async (t) => {
  const cache = open(t)
  const verify = checkEveryHit(cache)
  let load = async () => 'old'
  const rows = cache.define('row', { load: () => load() })
  await rows.get()
  load = () => Promise.reject(new Error('The database is down.'))
  assert.equal(await rows.get(), 'old')
  load = async () => {
    load = async () => 'new'
    return rows.write(undefined, load)
  }
  assert.equal(await rows.get(), 'new')
  await verify()
})

test('checkEveryHit works while timers are faked', async (t) => {
  t.mock.timers.enable()
  t.mock.method(performance, 'now', () => 1_000)
  const cache = open(t)
  const verify = checkEveryHit(cache)
  let version = 1
  const rows = cache.define('row', { load: () => version })
  await rows.get()
  version = 2
  await assert.rejects(rows.get(), /no invalidation was seen/)
  await assert.rejects(verify)
})
