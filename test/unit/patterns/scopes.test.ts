import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, test } from 'node:test'
import fc from 'fast-check'
import { scoped } from '../../../src/base/scope.ts'
import { gate, LAYOUTS, track, world } from '../../support/world.ts'

const tenant = new AsyncLocalStorage()

function start(options = {}, settings = {}) {
  const w = world(settings)
  const loads = []
  const load = (id, { scope }) => `${scope} ${id} #${loads.push(scope)}`
  const [a, b] = w.fleet(2, { load }, { tags: () => ['all'], ...options }, { scope: () => tenant.getStore() })
  const as = (scope, task) => w.finish(tenant.run(scope, task))
  return { w, a, b, as, loads, load }
}

for (const [layout, settings] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${layout}${near ? ', near' : ''}`, () => {
      test('values, loads, invalidations and tags stay in their scope; clear does not', async () => {
        const { w, a, b, as } = start({ near }, settings)
        await w.advance(100)
        const readBoth = () => w.finish(Promise.all(['x', 'y'].map((scope) => tenant.run(scope, () => a.rows.get(1)))))
        for (let read = 0; read < 2; read++) assert.deepEqual(await readBoth(), ['x 1 #1', 'y 1 #2'])
        await as('x', () => b.rows.invalidate(1))
        assert.deepEqual(await readBoth(), ['x 1 #3', 'y 1 #2'])
        await as('y', () => b.cache.invalidateTags(['all']))
        assert.deepEqual(await readBoth(), ['x 1 #3', 'y 1 #4'])
        await as('x', () => b.rows.writeThrough(1, () => 'written'))
        assert.deepEqual(await readBoth(), ['written', 'y 1 #4'])
        await w.finish(b.rows.clear())
        assert.match(`${await readBoth()}`, /^x 1 #[56],y 1 #[56]$/)
      })
    })
  }
}

test('loadMany and getOrLoad get one scope a call, also while the store is down', async () => {
  const { w, a } = start()
  const loadMany = (ids, { scope }) => new Map(ids.map((id) => [id, `${scope} ${ids}`]))
  const many = a.cache.define('many', { loadMany, ttl: '1h' })
  const read = () => Promise.all([many.getMany([1, 2]), a.cache.getOrLoad('k', ({ scope }) => scope, { ttl: '1h' })])
  for (const fault of [a.heal, a.cutOff]) {
    fault()
    const values = await w.finish(Promise.all(['x', 'y'].map((scope) => tenant.run(scope, read))))
    assert.deepEqual(values.flat(2), ['x 1,2', 'x 1,2', 'x', 'y 1,2', 'y 1,2', 'y'])
  }
})

test('without a scope, nothing is read or written', async () => {
  const { a, as, loads } = start()
  const calls = [() => a.rows.get(1), () => a.rows.write(1, assert.fail), () => a.cache.invalidateTags(['all'])]
  for (const scope of [undefined, null, '', {}, Number.NaN])
    for (const call of calls) await assert.rejects(as(scope, call), { code: 'BAD_SCOPE' })
  await assert.rejects(a.cache.withScope('', assert.fail), { code: 'BAD_SCOPE' })
  assert.deepEqual(loads, [])
})

test('a loader runs in a request of its scope, and its own reads stay in its scope', async () => {
  const { a, as } = start()
  const outer = a.cache.define('outer', { load: async (id) => [tenant.getStore(), await a.rows.get(id)], ttl: '1h' })
  assert.deepEqual(await as('x', () => outer.get(1)), ['x', 'x 1 #1'])
})

test("a scope function with a fallback does not take over a loader's reads", async () => {
  const { w, load } = start()
  const [{ cache, rows }] = w.fleet(1, { load }, {}, { scope: () => tenant.getStore() ?? 'public' })
  assert.equal(await tenant.run('x', () => cache.getOrLoad('k', () => rows.get(1), { ttl: '1h' })), 'x 1 #1')
})

test("a shared collection is shared, hears every scope's tags, and cannot take in a scoped value", async () => {
  const { a, as, load } = start()
  const shared = a.cache.define('shared', { load, ttl: '1h', scope: false, tags: () => ['all'] })
  for (const scope of ['x', 'y', undefined]) assert.equal(await as(scope, () => shared.get(1)), 'undefined 1 #1')
  await as('x', () => a.cache.invalidateTags(['all']))
  assert.equal(await shared.get(1), 'undefined 1 #2')
  const leaky = a.cache.define('leaky', { load: (id) => a.rows.get(id), ttl: '1h', scope: false })
  for (const read of [() => leaky.get(1), () => a.cache.withScope('y', () => leaky.get(1))])
    await assert.rejects(as('x', read), { code: 'BAD_SCOPE' })
})

test('a worker names its scope, even inside the request of another', async () => {
  const { a, as } = start()
  assert.equal(await a.cache.withScope(7, () => a.rows.get(1)), '7 1 #1')
  assert.equal(await as('x', () => a.cache.withScope('7', () => a.rows.get(1))), '7 1 #1')
})

test('work that outlives withScope keeps its scope', async () => {
  const { a, as } = start()
  const later = gate()
  const [read] = await as('x', () => a.cache.withScope('y', () => [later.promise.then(() => a.rows.get(1))]))
  later.open()
  assert.equal(await read, 'y 1 #1')
})

test('switching the tenant inside withScope or a loader is an error, not a value of the wrong one', async () => {
  const { a, as } = start()
  const switched = () => tenant.run('y', () => a.rows.get(1))
  await assert.rejects(a.cache.withScope('x', switched), { code: 'BAD_SCOPE' })
  const read = () => a.cache.getOrLoad('k', switched, { ttl: '1h' })
  await assert.rejects(as('x', read), { code: 'BAD_SCOPE' })
  assert.equal(await a.cache.withScope('y', switched), 'y 1 #1')
})

test('refreshes, hot ids and warming keep to their scope', async () => {
  const { w, a, b, as, loads } = start({ staleWhileRevalidate: '1h' })
  await as('x', () => a.rows.get(1))
  await as('y', () => a.rows.get(2))
  await w.advance(3_600_000)
  await as('x', () => a.rows.get(1))
  const hot = track(tenant.run('y', () => b.rows.hotIds()))
  await w.advance(500)
  await as('x', () => a.rows.get(1))
  await w.advance(600)
  assert.deepEqual(hot.value, [2])
  await as('z', () => b.rows.warm([1, 2], { perSecond: 1 }))
  assert.deepEqual(loads, ['x', 'y', 'x', 'z', 'z'])
})

test('no scope and id spell the entry of another', () => {
  const text = fc.string({
    unit: fc.constantFrom('/', '%', '%2F', '%25', '~', '"', '\ud800'),
    minLength: 1,
    maxLength: 3,
  })
  const isApart = (a, b, id, otherId) => a === b || scoped(a, id) !== scoped(b, otherId)
  fc.assert(fc.property(text, text, text, text, isApart), {
    seed: 1,
    numRuns: 2_000,
    examples: [
      ['a', 'a/b', 'b/c', 'c'],
      ['/', '%2F', 'c', 'c'],
    ],
  })
})
