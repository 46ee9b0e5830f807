import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { test } from 'node:test'
import { createCache, memoryStore } from '../../../src/index.ts'
import { gate, settle, table, track, world } from '../../support/world.ts'

test('a loader that never settles frees its id at loadTimeout, and its late result is not stored', async () => {
  const w = world()
  const late = gate()
  const signals = []
  const load = (_id, { signal }) => (signals.push(signal) === 1 ? late.promise : 'prompt')
  const [a, b] = w.fleet(2, { load }, { loadTimeout: '5s' })
  const stuck = track(a.rows.get(1))
  await w.advance(4_999)
  assert.equal(stuck.done, false)
  await w.advance(1)
  assert.equal(stuck.error.code, 'LOAD_TIMEOUT')
  assert.equal(signals[0].reason, stuck.error)
  late.open('late')
  assert.deepEqual([await b.rows.get(1), await a.rows.get(1)], ['prompt', 'prompt'])
})

const boom = new Error('boom')
const throwBoom = () => {
  throw boom
}
for (const [exit, options, expected] of [
  ['a rejection', { load: (_id) => Promise.reject(boom) }, boom],
  ['a synchronous throw', { load: throwBoom }, boom],
  ['a throw in tags', { tags: throwBoom }, boom],
  ['a throw in ttl', { ttl: throwBoom }, boom],
  ['a bad tag', { tags: () => [undefined] }, { code: 'BAD_TAG' }],
  ['a bad ttl', { ttl: () => 'soon' }, { code: 'BAD_OPTION' }],
  ['a value that cannot be encoded', { load: (_id) => ({ save() {} }) }, { code: 'BAD_VALUE', message: /save/ }],
]) {
  test(`the lease is released after ${exit}, and the error is not cached`, async () => {
    const w = world()
    const db = table({ 1: 'row' })
    const [failing] = w.fleet(1, db, options)
    const [healthy] = w.fleet(1, db)
    await assert.rejects(failing.rows.get(1), expected)
    assert.equal(await healthy.rows.get(1), 'row')
    assert.equal(w.timers.size, 0)
  })
}

test('an unsupported value fails the same way when the store is down', async () => {
  const [a] = world().fleet(1, { load: (_id) => ({ save() {} }) })
  const whenUp = await a.rows.get(1).catch((error) => error)
  a.cutOff()
  await assert.rejects(a.rows.get(1), { code: 'BAD_VALUE', message: whenUp.message })
})

test("one caller's abort ends only its own wait", async () => {
  const result = gate()
  let loadSignal
  const load = (_id, { signal }) => {
    loadSignal = signal
    return result.promise
  }
  const [a] = world().fleet(1, { load })
  const controller = new AbortController()
  const leaving = a.rows.get(1, { signal: controller.signal })
  await settle()
  const staying = a.rows.get(1)
  await settle()
  controller.abort(boom)
  await assert.rejects(leaving, boom)
  assert.equal(loadSignal.aborted, false)
  result.open('row')
  assert.equal(await staying, 'row')
})

test('the load is aborted and its lease released when nobody waits any more', async () => {
  const w = world()
  const signals = []
  const loadMany = (_ids, { signal }) => new Promise(() => signals.push(signal))
  const [a] = w.fleet(1, {}, { loadMany })
  const [b] = w.fleet(1, table({ 1: 'row' }))
  const [first, second] = [new AbortController(), new AbortController()]
  const reads = [a.rows.getMany([1, 2], { signal: first.signal }), a.rows.get(2, { signal: second.signal })].map(track)
  await settle()
  first.abort()
  assert.equal(signals[0].aborted, false)
  second.abort()
  assert.equal(signals[0].aborted, true)
  assert.equal(await b.rows.get(1), 'row')
  assert.deepEqual(
    reads.map(({ error }) => error.name),
    ['AbortError', 'AbortError'],
  )
})

test('an aborted signal starts no load, and many reads can share one without a warning', async () => {
  const db = table({ 1: 'row' })
  const [a] = world().fleet(1, db)
  await assert.rejects(a.rows.get(1, { signal: AbortSignal.abort(boom) }), boom)
  await assert.rejects(a.rows.getMany([1], { signal: AbortSignal.abort(boom) }), boom)
  assert.deepEqual(db.calls, [])
  const warnings = []
  process.on('warning', (warning) => warnings.push(warning))
  const { signal } = new AbortController()
  await Promise.all(Array.from({ length: 50 }, () => a.rows.get(1, { signal })))
  await settle()
  assert.deepEqual(warnings, [])
})

test("an unscoped collection's load runs outside every caller's context, and outside other loaders'", async () => {
  const request = new AsyncLocalStorage()
  const seen = []
  const load = async (id) => {
    seen.push(request.getStore())
    request.enterWith(`loader ${id}`)
    return id
  }
  const cache = request.run('creator', () => createCache({ store: memoryStore(), maxConcurrentLoads: 2 }))
  const rows = cache.define('rows', { load, ttl: '1m' })
  const after = await Promise.all(
    [1, 2, 3, 4].map((id) => request.run(`caller ${id}`, () => rows.get(id).then(() => request.getStore()))),
  )
  assert.deepEqual(seen, Array(4).fill(undefined))
  assert.deepEqual(after, ['caller 1', 'caller 2', 'caller 3', 'caller 4'])
})

test('no more than maxConcurrentLoads run at once in each collection', async () => {
  let running = 0
  let peak = 0
  const load = async (id) => {
    peak = Math.max(peak, ++running)
    await settle()
    running--
    return id
  }
  const { cache } = world().start({ maxConcurrentLoads: 3 })
  const ids = Array.from({ length: 20 }, (_, id) => id)
  const values = await Promise.all(['a', 'b'].map((name) => cache.define(name, { load, ttl: '1m' }).getMany(ids)))
  assert.deepEqual(values, [ids, ids])
  assert.equal(peak, 2 * 3)
})

for (const maxConcurrentLoads of [1, 2, 5]) {
  test(`loaders that read the cache do not deadlock on a limit of ${maxConcurrentLoads}`, async () => {
    const { cache } = world().start({ maxConcurrentLoads })
    let running = 0
    let peak = 0
    const plans = cache.define('plan', {
      ttl: '1m',
      async load(id) {
        peak = Math.max(peak, ++running)
        await settle()
        running--
        return id
      },
    })
    const orgs = cache.define('org', { ttl: '1m', load: (id) => settle().then(() => plans.getMany([id, id + 10])) })
    const users = cache.define('user', { ttl: '1m', load: (id) => orgs.get(id % 3) })
    const ids = Array.from({ length: 12 }, (_, id) => id)
    const [, values] = await Promise.all([orgs.get(0), users.getMany(ids), orgs.get(2), plans.get(11)])
    assert.deepEqual(
      values,
      ids.map((id) => [id % 3, (id % 3) + 10]),
    )
    assert.ok(peak <= 3 * maxConcurrentLoads, 'each load has a slot of its own, or one that a loader above it has lent')
  })
}

test('a load that finds no slot gives up with a clear error', async () => {
  const w = world()
  const [a] = w.fleet(1, { load: (_id) => new Promise(() => {}) }, { loadTimeout: '1h' }, { maxConcurrentLoads: 1 })
  track(a.rows.get(1))
  const queued = track(a.rows.get(2))
  await w.advance(30_000)
  assert.match(`${queued.error.code} ${queued.error.message}`, /OVERLOADED.*maxConcurrentLoads/)
})

test('the queue of loads is bounded', async () => {
  const loadMany = () => new Promise(() => {})
  const [a] = world().fleet(1, {}, { loadMany }, { maxConcurrentLoads: 1 })
  const parts = Array.from({ length: 103 }, (_, part) =>
    track(a.rows.getMany(Array.from({ length: 1_000 }, (_, id) => part * 1_000 + id))),
  )
  await settle()
  assert.deepEqual(
    parts.filter(({ done }) => done).map(({ error }) => error.code),
    ['OVERLOADED', 'OVERLOADED'],
  )
})
