import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { runInNewContext } from 'node:vm'
import { createCache, memoryStore } from '../../../src/index.ts'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { WAYS_TO_CHANGE } from '../../support/app.ts'
import { LAYOUTS, settle, table, track, world } from '../../support/world.ts'

const tags = (id) => [`row:${id}`]

for (const [layout, settings] of LAYOUTS) {
  describe(layout, () => {
    /** Each release's loader puts its own name before the row. */
    async function start(oldOptions, newOptions, shapes = ['old', 'new']) {
      const w = world(settings)
      const db = table({ 1: 0, 2: 0, 3: 0 })
      const release = (name, options, shape) =>
        w.fleet(1, { load: async (id) => `${name} ${await db.load(id)}` }, options, { shape })[0]
      const both = [release('old', oldOptions, shapes[0]), release('new', newOptions, shapes[1])]
      await w.advance(100)
      const readBoth = () => w.finish(Promise.all(both.map(({ rows }) => rows.get(1))))
      return { w, db, both, readBoth, old: both[0], next: both[1] }
    }

    for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
      test(`two releases keep hitting their own values, and ${way} by either reaches both`, async () => {
        const { w, db, both, readBoth } = await start({ tags }, { tags, near: true })
        await readBoth()
        for (const [index, writer] of both.entries()) {
          await w.finish(change(writer, 1, () => db.set(1, index + 1)))
          for (let read = 0; read < 3; read++)
            assert.deepEqual(await readBoth(), [`old ${index + 1}`, `new ${index + 1}`])
        }
        assert.equal(db.calls.length, 6)
      })
    }

    test('a write-through is for its own release, and invalidates the other', async () => {
      const { w, db, next, readBoth } = await start({ near: true })
      await readBoth()
      await w.finish(next.rows.writeThrough(1, () => db.set(1, 1) ?? 'written'))
      assert.deepEqual(await readBoth(), ['old 1', 'written'])
    })

    test('an entry that lacks the tags of its reader is a miss, and then both hit', async () => {
      const { w, db, old, next, readBoth } = await start({}, { tags }, [1, 1])
      await old.rows.get(1)
      db.set(1, 1)
      await w.finish(next.cache.invalidateTags(['row:1']))
      assert.equal(await w.finish(next.rows.get(1)), 'new 1')
      assert.deepEqual([await readBoth(), db.calls.length], [['new 1', 'new 1'], 2])
    })

    test('a value in an unknown format is a miss', async () => {
      const { w, db, old } = await start()
      await old.rows.get(1)
      w.store.entries.slots.get('unstale:rows#1')[0].value.data[0]++
      db.set(1, 1)
      for (let read = 0; read < 2; read++) assert.equal(await w.finish(old.rows.get(1)), 'old 1')
      assert.deepEqual([db.calls.length, old.errors], [2, []])
    })

    for (const near of [false, true]) {
      test(`a new release warms what is hot in the old one${near ? ', which serves from memory' : ''}`, async () => {
        const { w, db, old, next } = await start({ near })
        await w.finish(old.rows.getMany([1, 2, 2, 2, 2, 3, 3]))
        const asked = track(next.rows.hotIds())
        for (; !asked.done; await w.advance(100)) await old.rows.get(2)
        assert.deepEqual(asked.value, [2, 3, 1])
        assert.deepEqual(await w.finish(next.rows.warm(asked.value)), { done: 3 })
        assert.deepEqual(await w.finish(next.rows.getMany([1, 2, 3])), ['new 0', 'new 0', 'new 0'])
        assert.equal(db.calls.length, 6)
      })
    }
  })
}

describe('warm', () => {
  function start(load = (id) => id) {
    const w = world()
    const source = { pulled: 0, isClosed: false }
    async function* endless() {
      try {
        for (;;) yield source.pulled++
      } finally {
        source.isClosed = true
      }
    }
    return { w, source, ids: endless(), rows: w.fleet(1, { load })[0].rows }
  }

  test('keeps to its rate, reports progress, and stops when aborted', async () => {
    const { w, source, ids, rows } = start()
    const controller = new AbortController()
    const progress = []
    const onProgress = ({ done }) => progress.push(done)
    const warming = track(rows.warm(ids, { perSecond: 100, signal: controller.signal, onProgress }))
    await w.advance(5_000)
    assert.deepEqual([progress[0], progress.at(-1), source.pulled], [10, 500, 510])
    controller.abort()
    await w.advance(200)
    assert.deepEqual([warming.error.name, source.isClosed, progress.at(-1)], ['AbortError', true, 500])
  })

  test('stops at the first error', async () => {
    const { w, source, ids, rows } = start((id) => (id === 70 ? assert.fail('broken row') : id))
    await assert.rejects(w.finish(rows.warm(ids)), /broken row/)
    assert.deepEqual(source, { pulled: 100, isClosed: true })
  })

  test('refuses what is not a list, or a rate', async () => {
    const { rows } = start()
    for (const ids of ['12', null, Promise.resolve([1])]) await assert.rejects(rows.warm(ids), { code: 'BAD_ID' })
    for (const perSecond of [0, '5', Number.NaN])
      await assert.rejects(rows.warm([1], { perSecond }), { code: 'BAD_OPTION' })
  })
})

test('a loop of near hits that never yields still ends at the ttl', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [{ rows, cache }] = w.fleet(1, db, { near: true, ttl: 500, staleIfError: '1h' })
  await w.advance(100)
  await rows.get(1)
  await settle()
  db.set(1, 'new')
  const loadedAt = w.now()
  for (; (await rows.get(1)) === 'old'; w.stall(10)) assert.ok(w.now() < loadedAt + 500)
  assert.ok(cache.stats().rows.nearHits > 10)
})

test("under a test suite's fake timers and realm, the patterns settle through promises and follow fake time", async (t) => {
  let now = 0
  t.mock.timers.enable({ apis: ['setTimeout', 'setImmediate'] })
  t.mock.method(performance, 'now', () => now)
  const cache = createCache({ store: memoryStore(), onError: assert.ifError })
  const row = (ms) => ({ changedAt: runInNewContext(`new Date(${ms})`) })
  const rowVersion = ({ changedAt }) => changedAt
  const rows = cache.define('rows', { load: (_id) => row(2), ttl: '1m', staleWhileRevalidate: '1m', rowVersion })
  const read = async () => (await rows.get(1)).changedAt.getTime()
  await rows.get(4)
  await rows.writeThrough(1, () => row(1))
  assert.equal(await read(), 1)
  now += 120_000
  assert.equal(await read(), 2)
  assert.deepEqual(await rows.warm([2, 3]), { done: 2 })

  const flushed = []
  const flush = ({ increments }) => flushed.push(increments[0].by)
  const views = defineCounter(cache, 'views', { flush, load: async () => ({ total: 0, applied: [] }) })
  await views.increment(1, 4)
  assert.equal(await views.get(1), 4)
  await cache.close()
  assert.deepEqual(flushed, [4])
})
