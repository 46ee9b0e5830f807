import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { promisify } from 'node:util'
import fc from 'fast-check'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { gate, settle, table, track, world } from '../../support/world.ts'

/** An idempotent table of totals. `before` and `after` run around each commit. */
function ledger() {
  const applied = new Set()
  const totals = new Map()
  const nameOf = (id, scope) => (scope ? `${scope}/${id}` : id)
  const db = { batches: [], totals: () => Object.fromEntries(totals), before() {}, after() {} }
  db.table = {
    async flush(batch) {
      db.batches.push(batch)
      await db.before()
      for (const { id, scope, by } of applied.has(batch.id) ? [] : batch.increments)
        totals.set(nameOf(id, scope), (totals.get(nameOf(id, scope)) ?? 0) + by)
      applied.add(batch.id)
      await db.after()
    },
    load: async (id, { scope, batches }) => ({
      total: totals.get(nameOf(id, scope)) ?? 0,
      applied: batches.filter((batch) => applied.has(batch)),
    }),
  }
  return db
}

function start(options = {}, cacheOptions = {}) {
  const w = world()
  const db = ledger()
  const join = () => {
    const process = w.start(cacheOptions)
    return Object.assign(process, { views: defineCounter(process.cache, 'views', { ...db.table, ...options }) })
  }
  return { w, db, join, a: join(), b: join() }
}

const fail = () => Promise.reject(new Error('The database is down'))

test('reads include what is pending anywhere, and a second later it is one batch', async () => {
  const { w, db, a, b } = start()
  await Promise.all([a.views.increment(7), a.views.increment('7', 5), b.views.increment(7n, -2)])
  assert.deepEqual([await b.views.get(7), await b.views.get(8), db.batches], [4, 0, []])
  assert.equal(a.calls.filter((name) => name === 'addCounts').length, 1)
  await w.advance(1_000)
  assert.deepEqual(
    db.batches.map(({ increments }) => increments),
    [[{ id: '7', scope: undefined, by: 4 }]],
  )
  assert.equal(await a.views.get(7), 4)
})

test('an increment resolves only once the store has answered', async () => {
  const { a } = start()
  const held = a.holdReply('addCounts')
  const increment = track(a.views.increment(1))
  await settle()
  assert.equal(increment.done, false)
  held.open()
  await settle()
  assert.equal(increment.done, true)
})

test('a read is exact although a whole flush passes between its two steps', async () => {
  const { w, a, b } = start()
  await a.views.increment(1, 3)
  const held = a.holdReply('readCounts')
  const read = a.views.get(1)
  await w.finish(b.views.flush())
  held.open()
  assert.equal(await read, 3)
})

test('an increment that timed out and arrives late counts at most once', async () => {
  const { w, a } = start()
  let late
  a.intercept = (_name, call) => new Promise(() => (late ??= call))
  await assert.rejects(w.finish(a.views.increment(1)), { code: 'STORE_UNAVAILABLE' })
  a.heal()
  await late()
  await a.views.increment(1, 10)
  await late()
  assert.equal(await a.views.get(1), 11)
})

test('while flushes fail, the backlog is reported and bounded, and nothing acknowledged is lost', async () => {
  const { w, db, a } = start({ maxPending: 40 })
  db.before = fail
  const acknowledged = {}
  for (let id = 0; id < 100; id++, await w.advance(50)) {
    await a.views.increment(id).then(
      () => (acknowledged[id] = 1),
      (error) => assert.equal(error.code, 'OVERLOADED'),
    )
  }
  assert.deepEqual(await a.views.backlog(), { ids: 40, oldestMs: 5_000 })
  assert.deepEqual(new Set(a.errors.map(({ code }) => code)), new Set(['FLUSH_FAILED', 'OVERLOADED']))
  await assert.rejects(w.finish(a.views.flush()), { code: 'FLUSH_FAILED' })
  db.before = () => {}
  await w.advance(1_000)
  assert.deepEqual(db.totals(), acknowledged)
  assert.deepEqual(await a.views.backlog(), { ids: 0, oldestMs: 0 })
})

test('a slow flush keeps its batch; one that times out and commits late counts once', async () => {
  const { w, db, a } = start({ timeout: '10s' })
  const held = gate()
  db.before = () => db.batches.length === 1 && held.promise
  await a.views.increment(1)
  await w.advance(10_000)
  assert.equal(db.batches.length, 1)
  await a.views.increment(1, 10)
  await w.advance(3_000)
  held.open()
  await settle()
  assert.deepEqual([db.batches.length, db.totals()], [3, { 1: 11 }])
})

test('flush waits for the batch that another process holds', async () => {
  const { w, db, a, b } = start({ flushEvery: false })
  const held = gate()
  db.before = () => held.promise
  void a.views.increment(1)
  void a.views.flush()
  await settle()
  const flush = track(b.views.flush())
  await w.advance(5_000)
  assert.equal(flush.done, false)
  held.open()
  await w.advance(100)
  assert.deepEqual([flush, db.totals()], [{ done: true, value: undefined }, { 1: 1 }])
})

test('with calls repeated and processes killed at any call, each acknowledged increment counts once', async () => {
  const fault = fc.constantFrom(
    'none',
    'none',
    'none',
    'repeat',
    'die before',
    'die after',
    'fail before',
    'fail after',
  )
  const holds = async (faults) => {
    const { w, db, join, a, b } = start({ flushEvery: false })
    const strike = async (process, call) => {
      const fault = faults.pop() ?? 'none'
      const reply = fault.endsWith('before') ? undefined : await call()
      if (fault === 'repeat') return call()
      if (fault.startsWith('die')) return new Promise(process.kill)
      return fault === 'none' ? reply : fail()
    }
    db.after = () => (faults.pop() === 'fail after' ? fail() : undefined)
    a.intercept = (_name, call) => call().then(call)
    for (let round = 1; round <= 4; round++) {
      await a.views.increment(1)
      for (const process of [join(), join()]) {
        process.intercept = (name, call) => (name === 'readCounts' ? call() : strike(process, call))
        track(process.views.flush())
      }
      assert.equal(await b.views.get(1), round)
      await w.advance(round % 2 ? 0 : 3_100)
      assert.equal(await b.views.get(1), round)
    }
    faults.length = 0
    await w.advance(3_100)
    await w.finish(b.views.flush())
    assert.deepEqual(db.totals(), { 1: 4 })
  }
  await fc.assert(fc.asyncProperty(fc.array(fault, { minLength: 10, maxLength: 40 }), holds), { seed: 1, numRuns: 40 })
})

test('close flushes, with a function that may still use the cache, and leaves no timer', async () => {
  const { w, db, a, b } = start()
  const rows = a.cache.define('rows', { load: table().load, ttl: '1h' })
  db.after = () => rows.invalidate(1)
  void a.views.increment(1)
  await w.finish(a.cache.close())
  assert.deepEqual([db.totals(), a.errors, (await b.views.backlog()).ids], [{ 1: 1 }, [], 0])
  assert.ok(![...w.timers].some(({ owner }) => owner === a))
  assert.throws(() => defineCounter(a.cache, 'late', db.table), { code: 'CLOSED' })
})

test('scopes count apart, and a flush needs none', async () => {
  const { w, db, a } = start({}, { scope: () => undefined })
  await assert.rejects(a.views.increment(1), { code: 'BAD_SCOPE' })
  await a.cache.withScope('x', () => a.views.increment(1, 2))
  await a.cache.withScope('y', () => a.views.increment(1, 3))
  assert.equal(await a.cache.withScope('x', () => a.views.get(1)), 2)
  await w.advance(1_000)
  assert.deepEqual(db.totals(), { 'x/1': 2, 'y/1': 3 })
})

test('what could block a flush, or give a wrong total, is refused', async () => {
  const { a } = start({ load: async () => ({ total: '5', applied: [] }) }, { scope: () => 'x' })
  for (const id of ['\0', '\ud800', 'x'.repeat(501), {}, undefined, Number.NaN])
    await assert.rejects(a.views.increment(id), { code: 'BAD_ID' })
  for (const by of [0.5, '1', null, 2 ** 33]) await assert.rejects(a.views.increment(1, by), { code: 'BAD_OPTION' })
  for (const scope of ['\0', '\ud800', 'x'.repeat(129)]) {
    const increment = a.cache.withScope(scope, () => a.views.increment(1))
    await assert.rejects(increment, { code: 'BAD_SCOPE' })
  }
  assert.equal((await a.views.backlog()).ids, 0)
  await assert.rejects(a.views.get(1), { code: 'BAD_LOADER_RESULT' })
})

test('while the store is down, increments go to the database, until it answers again', async () => {
  const { w, db, a } = start({ flushEvery: false })
  a.hang()
  // Nobody awaits this one, which the store may or may not have.
  void a.views.increment(1)
  await assert.rejects(w.finish(a.views.get(1)), { code: 'STORE_UNAVAILABLE' })
  await w.finish(a.views.increment(1, 10))
  assert.deepEqual([db.totals(), a.errors.map(({ code }) => code)], [{ 1: 10 }, ['STORE_UNAVAILABLE']])
  a.heal()
  await w.advance(5_000)
  for (const by of [100, 1_000]) await w.finish(a.views.increment(1, by))
  assert.deepEqual([db.totals(), await a.views.get(1)], [{ 1: 110 }, 1_110])
})

test('in the mode off, increments go to the database, 40 batches a second at most', async () => {
  const { w, db, a } = start()
  await w.finish(a.cache.setMode('off'))
  for (let n = 0; n < 200; n++, await w.advance(1)) void a.views.increment(n % 2)
  await w.advance(100)
  assert.deepEqual(db.totals(), { 0: 100, 1: 100 })
  assert.ok(db.batches.length <= 9, `${db.batches.length}`)
})

test('an increment after close reaches the database, since nobody would flush a memory store', async () => {
  const { w, db, a } = start()
  const closing = a.cache.close()
  const during = a.views.increment(1)
  await w.finish(Promise.all([closing, during]))
  await w.finish(a.views.increment(1, 10))
  assert.deepEqual([db.totals(), await a.views.get(1)], [{ 1: 11 }, 11])
})

test('a UUID is one id in any case, and other text is not', async () => {
  const { w, db, a, b } = start()
  const uuid = '0b9e6a52-7c1d-4f3a-9e55-d2c4a1b7f608'
  await Promise.all([uuid, uuid.toUpperCase(), uuid.replace('b', 'B'), 'Ada', 'ada'].map(a.views.increment))
  assert.equal(await b.views.get(uuid.toUpperCase()), 3)
  await w.advance(1_000)
  assert.deepEqual(db.totals(), { [uuid]: 3, Ada: 1, ada: 1 })
  assert.equal(await b.views.get(uuid.toUpperCase()), 3)
})

test('defining a counter again replaces its timer and its flush, and the old one still counts', async () => {
  const { w, db, a, b } = start()
  await w.finish(b.cache.close())
  const timers = w.timers.size
  const reloaded = ledger()
  for (let reload = 0; reload < 50; reload++) defineCounter(a.cache, 'views', reloaded.table)
  assert.equal(w.timers.size, timers)
  await a.views.increment(1)
  await w.advance(1_000)
  assert.deepEqual([db.totals(), reloaded.totals()], [{}, { 1: 1 }])
})

test('a process flushes its memory store before it exits, and lets go of caches that a reload left behind', async () => {
  const program = new URL('counters-reloading.ts', import.meta.url).pathname
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', '--import', 'tsx', program])
  assert.deepEqual(stdout.trim().split('\n'), ['kept 1 of 20', 'flushed 7+3'])
})
