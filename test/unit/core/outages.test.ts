import assert from 'node:assert/strict'
import { test } from 'node:test'
import { inspect } from 'node:util'
import { settle, table, track, world } from '../../support/world.ts'

async function warm(cacheOptions) {
  const w = world()
  const db = table({ 1: 'old', 2: 'old' })
  const [a, b] = w.fleet(2, db, {}, cacheOptions)
  await a.rows.getMany([1, 2])
  return { w, db, a, b }
}

test('a hung store costs one read storeTimeout, and later reads nothing', async () => {
  const { w, db, a } = await warm({ storeTimeout: 200 })
  a.hang()
  const first = track(a.rows.get(1))
  await w.advance(200)
  assert.equal(first.value, 'old')
  db.calls.length = 0
  assert.deepEqual(await Promise.all([a.rows.get(1), a.rows.get(1)]), ['old', 'old'])
  assert.equal(db.calls.length, 1)
  assert.deepEqual(
    a.errors.map(({ code }) => code),
    ['STORE_UNAVAILABLE'],
  )

  a.heal()
  await w.advance(1_000)
  await a.rows.get(1)
  db.calls.length = 0
  await a.rows.get(1)
  assert.deepEqual(db.calls, [], 'caching has resumed')
})

for (const step of ['read', 'pin', 'acquire', 'fill']) {
  test(`a read survives a store that fails at ${step}`, async () => {
    const [a] = world().fleet(1, table({ 1: 'row' }))
    a.intercept = (name, call) => (name === step ? Promise.reject(new Error('reset')) : call())
    assert.equal(await a.rows.get(1), 'row')
    assert.match(a.errors[0].message, /reset/)
  })
}

test('with the store down, a read does not share a load that began before it', async () => {
  const { db, a } = await warm()
  a.cutOff()
  const holds = [db.holdNextLoad(), db.holdNextLoad()]
  const reads = []
  for (const value of ['first', 'second', 'third', 'fourth']) {
    db.set(1, value)
    reads.push(a.rows.get(1))
    await settle()
  }
  for (const hold of holds) hold.open()
  assert.deepEqual(await Promise.all(reads), ['first', 'second', 'fourth', 'fourth'])
})

test('a failed invalidation rejects, hides the entry from its own process, and is retried', async () => {
  const { w, db, a, b } = await warm()
  a.intercept = (name, call) => (name === 'invalidate' ? Promise.reject(new Error('reset')) : call())
  db.set(1, 'new')
  await assert.rejects(a.rows.invalidate(1), { code: 'INVALIDATION_FAILED' })
  for (let round = 0; round < 3; round++) {
    assert.equal(await a.rows.get(1), 'new')
    await w.advance(5_000)
  }
  a.heal()
  await w.advance(1_000)
  db.calls.length = 0
  assert.deepEqual([await b.rows.get(1), await a.rows.get(1), await b.rows.get(2)], ['new', 'new', 'old'])
  assert.deepEqual(db.calls, [1])
})

test('when the retry queue overflows, the collection is cleared on recovery', async () => {
  const { w, db, a, b } = await warm({ storeTimeout: 100 })
  a.hang()
  db.set(1, 'new')
  const ids = Array.from({ length: 50_000 }, (_, n) => n + 10)
  const failed = track(a.rows.invalidateMany([...ids, 1]))
  await w.advance(100)
  assert.equal(failed.error.code, 'INVALIDATION_FAILED')
  let retried = 0
  a.intercept = (name, call, [targets]) => {
    if (name === 'invalidate') retried += targets.length
    return call()
  }
  await w.advance(1_000)
  assert.equal(await b.rows.get(1), 'new')
  assert.equal(retried, 10_000)
})

test('write rejects before its callback when it cannot guard, and owes nothing', async () => {
  const { a } = await warm()
  a.cutOff()
  await assert.rejects(
    a.rows.write(1, () => assert.fail('ran')),
    { code: 'GUARD_FAILED' },
  )
  await a.cache.close()
})

test("with whenDown 'proceed' the write runs, and its invalidation lands later", async () => {
  const { w, db, a, b } = await warm({ whenDown: 'proceed' })
  a.cutOff()
  assert.equal(await a.rows.write(1, () => db.set(1, 'new') ?? 'result'), 'result')
  a.heal()
  await w.advance(1_000)
  assert.equal(await b.rows.get(1), 'new')
  assert.deepEqual(
    a.errors.map(({ code }) => code),
    ['STORE_UNAVAILABLE', 'GUARD_FAILED'],
  )
})

test('a write that has committed returns its result though its cleanup fails', async () => {
  const { db, a, b } = await warm()
  const commit = () => {
    db.set(1, 'new')
    a.cutOff()
    return 'result'
  }
  assert.equal(await a.rows.write(1, commit), 'result')
  assert.equal(await b.rows.get(1), 'new')
  assert.equal(a.errors.at(-1).code, 'INVALIDATION_FAILED')
})

test('close rejects while invalidations are pending, and lands them when it can', async () => {
  const { db, a, b } = await warm()
  a.cutOff()
  db.set(1, 'new')
  track(a.rows.invalidate(1))
  await assert.rejects(a.cache.close(), { code: 'INVALIDATION_FAILED', message: /1 invalidations/ })
  a.heal()
  await a.cache.close()
  assert.equal(await b.rows.get(1), 'new')
})

test('a hung store is handed a bounded number of calls', async () => {
  const { w, a } = await warm({ storeTimeout: 1 })
  a.hang()
  a.calls.length = 0
  for (let id = 0; id < 1_200; id++) {
    track(a.rows.invalidate(id))
    await w.advance(1)
  }
  assert.ok(a.calls.length <= 1_002, `${a.calls.length} calls`)
})

test("a client's error is reported without its command's arguments", async () => {
  const { a } = await warm()
  a.intercept = () => Promise.reject(Object.assign(new Error('WRONGPASS'), { command: { args: ['hunter2'] } }))
  const error = await a.rows.invalidate(1).catch((thrown) => thrown)
  const printed = inspect([error, a.errors], { depth: null })
  assert.match(printed, /WRONGPASS/)
  assert.doesNotMatch(printed, /hunter2/)
})
