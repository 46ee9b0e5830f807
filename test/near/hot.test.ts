import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, test } from 'node:test'
import { createCache, memoryStore } from '../../src/index.ts'
import { LAYOUTS, settle, table, track, world } from '../support/world.ts'

for (const [layout, settings] of LAYOUTS) {
  describe(`a hot id, ${layout}`, () => {
    async function warm(options, cacheOptions) {
      const w = world(settings)
      const db = table({ 1: 'old', 2: 'old' })
      const [holder] = w.fleet(1, db, { near: true, ...options }, cacheOptions)
      const [writer] = w.fleet(1, db, {}, cacheOptions)
      await w.advance(100)
      await writer.rows.invalidate(0)
      const heat = async () => {
        await holder.rows.getMany([1, 2])
        await holder.rows.getMany(Array(2_000).fill(1))
        await settle()
        db.calls.length = 0
      }
      const beginWrite = async (value = 'new', by = writer) => {
        db.set(1, value)
        const write = track(by.rows.invalidate(1))
        await settle()
        return write
      }
      await heat()
      return { w, db, holder, writer, heat, beginWrite }
    }

    for (const who of ['holder', 'writer']) {
      test(`is reloaded once behind its readers, before a write by the ${who} ends`, async () => {
        const { db, beginWrite, ...processes } = await warm()
        const { rows, cache } = processes.holder
        const before = cache.stats().rows
        const load = db.holdNextLoad()
        const write = await beginWrite('new', processes[who])
        assert.deepEqual(await rows.getMany([1, 1]), ['old', 'old'])
        await settle()
        assert.deepEqual([await rows.get(1), write.done], ['old', false])
        load.open()
        await settle()
        assert.deepEqual([write.done, await rows.get(1), db.calls], [true, 'new', [1]])
        const { hits, nearHits, misses } = cache.stats().rows
        assert.deepEqual([hits - before.hits, nearHits - before.nearHits, misses - before.misses], [4, 4, 0])
      })
    }

    test('is not loaded for nobody', async () => {
      const { w, db, holder, beginWrite } = await warm()
      const write = await beginWrite()
      await w.advance(1)
      assert.deepEqual([write.done, db.calls], [true, []])
      assert.equal(await holder.rows.get(1), 'new')
    })

    test('cools, and then keeps no writer waiting', async () => {
      const { w, beginWrite } = await warm()
      await w.advance(5_000)
      assert.ok((await beginWrite()).done)
    })

    for (const [loader, passTime, most] of [
      ['is slow', (w) => w.advance(20), 8],
      ['blocks its process', (w) => w.stall(60), 8],
      ['blocks its process for long', (w) => w.stall(300), 1],
    ]) {
      test(`whose loader ${loader} keeps ${most} of its writes waiting, and then none`, async () => {
        const { w, db, holder, heat, beginWrite } = await warm()
        for (let count = 0; count < most; count++) {
          const load = db.holdNextLoad()
          const write = await beginWrite(count)
          await holder.rows.get(1)
          await settle()
          assert.ok(!write.done)
          await passTime(w)
          assert.equal(write.done, loader === 'is slow')
          load.open()
          await settle()
          assert.deepEqual([write.done, await w.finish(holder.rows.get(1))], [true, count])
          await heat()
        }
        assert.ok((await beginWrite()).done)
        assert.equal(await holder.rows.get(1), 'new')
      })
    }

    test('whose reload fails is dropped, and the next reader loads for itself', async () => {
      const { db, holder, beginWrite } = await warm()
      const load = db.holdNextLoad()
      const write = await beginWrite()
      await holder.rows.get(1)
      await settle()
      load.fail(new Error('refused'))
      await settle()
      assert.deepEqual([write.done, await holder.rows.get(1), holder.errors], [true, 'new', []])
    })

    test('is not reloaded under a guard', async () => {
      const { db, holder, writer } = await warm()
      const write = writer.rows.write(1, async () => {
        assert.deepEqual(db.calls, [])
        db.set(1, 'new')
        assert.equal(await holder.rows.get(1), 'new')
      })
      await settle()
      await holder.rows.get(1)
      await write
    })

    test('lets writers go when its holder closes', async () => {
      const { holder, beginWrite } = await warm()
      const write = await beginWrite()
      await holder.cache.close()
      await settle()
      assert.ok(write.done)
    })

    test("is reloaded in its scope's context", async () => {
      const tenant = new AsyncLocalStorage()
      const loadedFor = []
      const load = () => loadedFor.push(tenant.getStore())
      await tenant.run('a', async () => {
        const { holder, beginWrite } = await warm({ load }, { scope: () => tenant.getStore() })
        const write = await beginWrite()
        await holder.rows.get(1)
        await settle()
        assert.deepEqual([write.done, await holder.rows.get(1), loadedFor], [true, 3, ['a', 'a', 'a']])
      })
    })
  })
}

test('a write to a hot id in the memory store needs no timer, which a test suite may have faked', async (t) => {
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
