import assert from 'node:assert/strict'
import { test } from 'node:test'
import { internalsOf } from '../../../src/cache/internals.ts'
import { advanceFeeds, gate, LAYOUTS, table, track, world } from '../../support/world.ts'

const echo = (id) => ({ id })
const pick = (object, expected) =>
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, object[name]])), expected)

test('each event moves its own counter, in its own collection', async () => {
  const w = world()
  const db = table({ 1: 'a', 2: 'b', 3: 'c' })
  const [a, b] = w.fleet(2, db, { near: true })
  const broken = a.cache.define('broken', { load: (_id) => assert.fail('down'), ttl: '1h' })
  await w.advance(1_100)
  await w.finish(Promise.all([a.rows.get(1), a.rows.get(1)]))
  await w.finish(b.rows.get(2))
  await w.finish(a.rows.getMany([1, 2]))
  const slow = db.holdNextLoad()
  track(a.rows.get(3))
  await w.advance(10)
  await w.finish(a.rows.write(3, () => {}))
  slow.open()
  await w.finish(a.rows.invalidateMany([1, 2]))
  await w.finish(a.rows.clear())
  await assert.rejects(w.finish(broken.get(1)))
  await w.finish(a.cache.getOrLoad('k', () => 1, { ttl: '1h' }))
  const stats = a.cache.stats()
  assert.deepEqual(Object.keys(stats), ['(keys)', 'rows', 'broken'])
  pick(stats.rows, { hits: 2, nearHits: 1, misses: 3, hitRatio: 0.4, loads: 2, refusedFills: 1, invalidations: 4 })
  pick(stats.rows, { errors: 0, sampled: 0, stale: 0, staleRate: 0 })
  pick(stats.broken, { hits: 0, misses: 1, loads: 1, errors: 1 })
  pick(stats['(keys)'], { misses: 1, loads: 1 })
})

test('load latency is right to within 5%', async () => {
  const w = world()
  const [a] = w.fleet(1, table(), { load: (id) => w.stall(id < 95 ? 20 : 700) })
  for (let id = 0; id < 100; id++) await w.finish(a.rows.get(id))
  const { p50, p99 } = a.cache.stats().rows.loadMs
  assert.ok(Math.abs(p50 / 20 - 1) < 0.05 && Math.abs(p99 / 700 - 1) < 0.05, `${p50}, ${p99}`)
})

test('stats and health survive JSON unchanged, and are snapshots', async () => {
  const w = world()
  const [a] = w.fleet(1, table(), { load: echo, dependsOn: [{ table: 'rows' }] })
  const settings = a.cache.define('__proto__', { load: () => 1, ttl: '1h' })
  await w.finish(settings.get())
  await w.finish(a.rows.getMany([2n ** 70n, { day: new Date(0), org: 1n, absent: undefined }]))
  const all = [a.cache.stats(), a.cache.health()]
  const copy = JSON.parse(JSON.stringify(all))
  assert.deepEqual(copy, all)
  assert.deepEqual(all[0].rows.hotIds, [
    { id: '1180591620717411303424', reads: 1 },
    { id: { day: { $date: '1970-01-01T00:00:00.000Z' }, org: '1' }, reads: 1 },
  ])
  assert.deepEqual([all[0].rows.feedLagMs, all[1].feedLagMs], [86_400_000, 86_400_000])
  all[0].rows.hotIds[1].id.org = 2
  all[0].rows.loadMs.p50 = 9
  assert.deepEqual(a.cache.stats(), copy[0])
})

test('hot ids stand out of a scan in bounded memory, and give way to newer ones', async () => {
  const w = world()
  const [a] = w.fleet(1, table(), { load: echo })
  const { stats } = internalsOf(a.cache).states.get('rows')
  const read = (id) => --stats.untilNoted === 0 && stats.note(id, undefined)
  for (let count = 0; count < 2_000_000; count++) read(count % 10 === 0 ? 'first' : count % 50 === 1 ? 'second' : count)
  const [first, second] = a.cache.stats().rows.hotIds
  assert.deepEqual([first.id, second.id], ['first', 'second'])
  assert.ok(stats.hotIds(Number.POSITIVE_INFINITY).length <= 2_000)
  await w.advance(600_000)
  for (let count = 0; count < 10_000; count++) read('newer')
  assert.equal(a.cache.stats().rows.hotIds[0].id, 'newer')
})

test('health shows the breaker, pending invalidations and lost guards', async () => {
  const w = world()
  const [a] = w.fleet(1, table(), { near: true })
  await w.advance(1_100)
  const healthy = { breaker: 'closed', pendingInvalidations: 0, lostGuards: 0, holdsNearLease: true, feedLagMs: 0 }
  assert.deepEqual(a.cache.health(), healthy)
  a.cutOff()
  await assert.rejects(w.finish(a.rows.invalidateMany([1, 2])))
  await w.advance(1_000)
  pick(a.cache.health(), { breaker: 'open', pendingInvalidations: 2, holdsNearLease: false })
  a.heal()
  await w.advance(3_000)
  assert.deepEqual(a.cache.health(), healthy)
  await w.finish(a.rows.write(1, w.flush))
  assert.deepEqual([a.cache.health().lostGuards, a.cache.stats().rows.lostGuards], [1, 1])
})

test('the breaker closes in a process that only writes', async () => {
  const w = world()
  const [a] = w.fleet(1, table())
  a.cutOff()
  await assert.rejects(w.finish(a.rows.write(1, gate().open)), { code: 'GUARD_FAILED' })
  assert.equal(a.cache.health().breaker, 'open')
  a.heal()
  await w.finish(a.rows.write(1, () => {}))
  assert.equal(a.cache.health().breaker, 'closed')
})

test('feed lag is the age of the watermark', async () => {
  const w = world()
  const [a] = w.fleet(1, table(), { dependsOn: [{ table: 'rows' }] })
  const feed = a.cache
  await w.advance(100)
  await advanceFeeds(feed)
  await w.advance(1_500)
  await w.finish(a.rows.get(1))
  assert.deepEqual([a.cache.stats().rows.feedLagMs, a.cache.health().feedLagMs], [1_500, 1_500])
})

for (const [name, layout] of LAYOUTS) {
  test(`${name}: processes report only when asked, and hot ids keep their types`, async () => {
    const w = world(layout)
    const [a, b, fresh] = w.fleet(3, table(), { load: echo })
    const day = { day: new Date(0) }
    const traffic = async () => {
      for (let turn = 0; turn < 12; turn++) {
        await w.finish(Promise.all([a.rows.getMany([7n, 7n, day]), b.rows.getMany([day, day, 'x'])]))
        await w.advance(100)
      }
    }
    await traffic()
    assert.equal(a.calls.includes('post'), false)
    const asked = fresh.rows.hotIds()
    await traffic()
    assert.deepEqual(await w.finish(asked), [day, 7n, 'x'])
    assert.equal(a.calls.filter((call) => call === 'post').length, 1)
  })
}
