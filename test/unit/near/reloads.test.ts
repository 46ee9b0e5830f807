import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, test } from 'node:test'
import { createCache, memoryStore } from '../../../src/index.ts'
import { gate, LAYOUTS, settle, table, track, world } from '../../support/world.ts'

const WRITES = 5

for (const [layout, settings] of LAYOUTS) {
  describe(`after a write, ${layout}`, () => {
    /** Each holder has a near copy of 1, which it has loaded for itself or found in the store. */
    async function warm(count, options, cacheOptions) {
      const w = world(settings)
      const db = table({ 1: 'old' })
      const holders = w.fleet(count, db, { near: true, ...options }, cacheOptions)
      const [writer] = w.fleet(1, db, {}, cacheOptions)
      await w.advance(1_100)
      const readAll = () => w.finish(Promise.all(holders.map(({ rows }) => rows.get(1))))
      for (let read = 0; read < 3; read++) await readAll()
      const change = (value) => {
        db.set(1, value)
        return w.finish(writer.rows.invalidate(1))
      }
      db.calls.length = holders[0].calls.length = 0
      return { w, db, holders, holder: holders[0], writer, readAll, change }
    }
    const entryCalls = ({ calls }) => calls.filter((call) => call !== 'hold')

    for (const [kind, options] of [
      ['a plain entry', {}],
      ['a tagged entry', { tags: () => ['tag'] }],
    ]) {
      test(`a holder reloads ${kind} once, keeps it, and makes no call to the store`, async () => {
        const { db, holder, change } = await warm(1, options)
        await change('new')
        assert.deepEqual(await holder.rows.getMany([1, 1]), ['new', 'new'])
        assert.deepEqual([await holder.rows.get(1), db.calls, entryCalls(holder)], ['new', [1], []])
      })
    }

    test('a holder reloads a nested entry and a key of getOrLoad without the store', async () => {
      const { w, db, holder, writer, change } = await warm(1)
      const pages = holder.cache.define('pages', { load: (id) => holder.rows.get(id), ttl: '1h', near: true })
      const getKey = () => holder.cache.getOrLoad('key', () => db.load(1), { ttl: '1h', near: true })
      for (let read = 0; read < 4; read++) await w.finish(Promise.all([pages.get(1), getKey()]))
      await change('new')
      await w.finish(writer.cache.invalidateKey('key'))
      db.calls.length = holder.calls.length = 0
      for (let read = 0; read < 2; read++) assert.deepEqual([await pages.get(1), await getKey()], ['new', 'new'])
      assert.deepEqual([db.calls, entryCalls(holder)], [[1, 1], []])
    })

    test('the readers of a guarded id share a load, keep nothing, and make no call to the store', async () => {
      const { db, holder, writer } = await warm(1)
      await writer.rows.write(1, async () => {
        assert.deepEqual(await Promise.all([holder.rows.get(1), holder.rows.get(1)]), ['old', 'old'])
        db.set(1, 'new')
        assert.equal(await holder.rows.get(1), 'new')
      })
      await settle()
      assert.deepEqual([await holder.rows.get(1), await holder.rows.get(1)], ['new', 'new'])
      assert.deepEqual([db.calls, entryCalls(holder)], [[1, 1, 1], []])
    })

    test('20 holders make one load between them', async () => {
      const { db, readAll, change } = await warm(20)
      for (let version = 0; version < WRITES; version++) {
        await change(version)
        assert.deepEqual(await readAll(), Array(20).fill(version))
      }
      assert.equal(db.calls.length, WRITES)
    })

    test('holders whose loader takes 20 ms make one load between them', async () => {
      let loads = 0
      const w = world(settings)
      const db = table({ 1: 'old' })
      const load = (id) =>
        new Promise((resolve) => {
          loads++
          w.timers.add({ at: w.now() + 20, fire: () => resolve(db.load(id)), owner: {} })
        })
      const holders = w.fleet(3, db, { near: true, load })
      await w.advance(1_100)
      for (let version = 0; version < WRITES; version++) {
        db.set(1, version)
        await w.finish(holders[version % 3].rows.invalidate(1))
        for (let read = 0; read < 3; read++)
          assert.deepEqual(await w.finish(Promise.all(holders.map(({ rows }) => rows.get(1)))), Array(3).fill(version))
      }
      assert.equal(loads, WRITES)
    })

    test('a reload that fails keeps nothing, and the next reader loads again', async () => {
      const { db, holder, change } = await warm(1)
      await change('new')
      const load = db.holdNextLoad()
      const read = holder.rows.get(1)
      await settle()
      load.fail(new Error('refused'))
      await assert.rejects(read, /refused/)
      assert.deepEqual([await holder.rows.get(1), holder.errors], ['new', []])
    })

    test('a reload keeps nothing once the store has a later layout', async () => {
      const { w, db, holder, change } = await warm(1)
      await change('new')
      holder.intercept = async (name, call) => {
        const reply = await call()
        if (name === 'hold') return { ...reply, leaseId: Number.NaN }
        return reply?.versions ? { ...reply, versions: reply.versions.map(() => 0) } : reply
      }
      await w.advance(300)
      for (let version = 0; version < 3; version++) {
        db.set(1, version)
        assert.equal(await w.finish(holder.rows.get(1)), version)
      }
    })

    test("a reload runs in its scope's context", async () => {
      const tenant = new AsyncLocalStorage()
      const loadedFor = []
      const load = () => loadedFor.push(tenant.getStore())
      await tenant.run('a', async () => {
        const { holder, change } = await warm(1, { load }, { scope: () => tenant.getStore() })
        await change()
        assert.deepEqual([await holder.rows.get(1), loadedFor, entryCalls(holder)], [2, ['a', 'a'], []])
      })
    })
  })
}

test('a lift waits for the holders if its guard was lost, and a resent command has brought it back', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [holder] = w.fleet(1, db, { near: true })
  const [writer] = w.fleet(1, db)
  await w.advance(1_100)
  let resend
  writer.intercept = (name, call) => {
    if (name === 'invalidate') resend ??= call
    return call()
  }
  const commit = gate()
  const write = track(writer.rows.write(1, () => commit.promise))
  await settle()
  w.store.entries.guards.clear()
  for (let read = 0; read < 3; read++) await w.finish(holder.rows.get(1))
  assert.ok(holder.cache.stats().rows.nearHits > 0)

  const unblock = holder.block()
  db.set(1, 'new')
  await resend()
  commit.open()
  await settle()
  assert.equal(write.done, false)
  unblock()
  await w.advance(100)
  assert.deepEqual([write.done, await w.finish(holder.rows.get(1))], [true, 'new'])
})

test('a write to a near copy in the memory store needs no timer, which a test suite may have faked', async (t) => {
  t.mock.timers.enable({ apis: ['setTimeout'] })
  let version = 0
  const cache = createCache({ store: memoryStore() })
  const rows = cache.define('rows', { load: () => version, ttl: '1h', near: true })
  for (let round = 0; round < 3; round++) {
    await rows.getMany(Array(20_000).fill(1))
    version++
    await rows.invalidate(1)
    assert.equal(await rows.get(1), version)
  }
  assert.ok(cache.stats().rows.nearHits > 0)
  await cache.close()
})
