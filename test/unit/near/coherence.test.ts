import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { LAYOUTS, settle, table, track, world } from '../../support/world.ts'

for (const [layout, settings] of LAYOUTS) {
  describe(layout, () => {
    /** A holder with near copies of 1 and 2, and a writer that has no near collection itself. */
    async function warm(options) {
      const w = world(settings)
      const db = table({ 1: 'old', 2: 'old' })
      const [holder] = w.fleet(1, db, { near: true, ...options })
      const [writer] = w.fleet(1, db)
      await w.advance(100)
      await writer.rows.invalidate(0)
      await holder.rows.getMany([1, 2])
      const isNear = async (id) => {
        const before = holder.cache.stats().rows.nearHits
        await w.finish(holder.rows.get(id))
        return holder.cache.stats().rows.nearHits > before
      }
      assert.ok(await isNear(1))
      const timedWrite = async () => {
        const began = w.now()
        db.set(1, 'new')
        await w.finish(writer.rows.invalidate(1))
        return w.now() - began
      }
      return { w, db, holder, writer, isNear, timedWrite }
    }

    test('an acknowledged invalidation takes no time, and costs the holder only that copy', async () => {
      const { holder, isNear, timedWrite } = await warm()
      assert.equal(await timedWrite(), 0)
      assert.equal(await holder.rows.get(1), 'new')
      assert.ok(await isNear(2))
    })

    test('a guard reaches near copies before the commit', async () => {
      const { db, holder, writer } = await warm()
      await writer.rows.write(1, async () => {
        await holder.rows.get(1)
        db.set(1, 'new')
        assert.equal(await holder.rows.get(1), 'new')
      })
    })

    test('the working set survives a stream of other invalidations, tags among them', async () => {
      const { w, writer, isNear } = await warm()
      for (let step = 0; step < 100; step++) {
        await w.finish(Promise.all([writer.rows.invalidate(step + 10), writer.cache.invalidateTags([`t${step}`])]))
        await w.advance(30)
        assert.ok(await isNear(1))
      }
    })

    test('a dead holder delays writes once, by at most one lease', async () => {
      const { holder, timedWrite } = await warm()
      holder.kill()
      const first = await timedWrite()
      assert.ok(first > 500 && first <= 1_005, `${first} ms`)
      assert.equal(await timedWrite(), 0)
    })

    for (const [fault, begin, end] of [
      ['paused', (p) => Object.assign(p, { paused: true }), (p) => Object.assign(p, { paused: false })],
      ['cut off', (p) => p.cutOff(), (p) => p.heal()],
      ['silently unsubscribed', (p) => Object.assign(p, { deaf: true }), () => {}],
    ]) {
      for (const flushed of [false, true]) {
        test(`a holder that is ${fault}${flushed ? ' during a flush' : ''} serves nothing old, and recovers`, async () => {
          const { w, holder, isNear, timedWrite } = await warm()
          begin(holder)
          if (flushed) w.flush()
          assert.ok((await timedWrite()) <= 1_005)
          end(holder)
          assert.equal(await holder.rows.get(1), 'new')
          await w.advance(2_000)
          for (let round = 0; round < 2; round++) assert.equal(await holder.rows.get(1), 'new')
          assert.ok(await isNear(1))
          assert.equal(await timedWrite(), 0)
        })
      }
    }

    test('a missed notice empties the near cache', async () => {
      const { w, db, holder, writer } = await warm()
      holder.deaf = true
      db.set(1, 'new')
      const missed = track(writer.rows.invalidate(1))
      await settle()
      holder.deaf = false
      await w.advance(60)
      assert.ok(missed.done)
      assert.equal(await w.finish(holder.rows.get(1)), 'new')
    })

    for (const step of ['read', 'fill']) {
      test(`an invalidation that overtakes the reply to a ${step} voids it`, async () => {
        const { db, holder, writer } = await warm()
        db.set(3, 'old')
        if (step === 'read') await writer.rows.get(3)
        const reply = holder.holdReply(step)
        const read = holder.rows.get(3)
        await settle()
        db.set(3, 'new')
        await writer.rows.invalidate(3)
        reply.open()
        assert.deepEqual([await read, await holder.rows.get(3)], ['old', 'new'])
      })
    }

    test('the lease is checked against the clock, with no help from timers', async () => {
      const { w, isNear } = await warm()
      w.stall(800)
      assert.equal(await isNear(1), false)
      assert.ok(await isNear(2), 'renewed in time to keep its copies')
    })

    test('a near copy lives for the time that its entry has left', async () => {
      const { w, db, holder } = await warm({ ttl: '10s' })
      await w.advance(8_000)
      const [late] = w.fleet(1, db, { near: true, ttl: '10s' })
      await w.advance(100)
      db.set(1, 'new')
      for (let read = 0; read < 3; read++) assert.equal(await late.rows.get(1), 'old')
      assert.equal(late.cache.stats().rows.nearHits, 2)
      await w.advance(1_900)
      assert.deepEqual([await late.rows.get(1), await holder.rows.get(1)], ['new', 'new'])
    })

    test('close hands the lease back at once and leaves no timer', async () => {
      const { w, holder, timedWrite } = await warm()
      await holder.cache.close()
      assert.equal(await timedWrite(), 0)
      assert.equal(w.timers.size, 0)
      assert.equal(await holder.rows.get(1), 'new')
    })

    test('an idle holder gives its lease up, and takes one again when read', async () => {
      const { w, holder, isNear, timedWrite } = await warm()
      await w.advance(61_000)
      assert.equal(w.timers.size, 0)
      await timedWrite()
      assert.equal(await holder.rows.get(1), 'new')
      await w.advance(100)
      await holder.rows.get(1)
      assert.ok(await isNear(1))
    })

    test('a writer whose own subscription has died waits once, then subscribes again', async () => {
      const { writer, timedWrite } = await warm()
      writer.deaf = true
      assert.ok((await timedWrite()) <= 1_005)
      assert.equal(await timedWrite(), 0)
    })

    test('without a near collection there is no subscription, lease, timer or wait', async () => {
      const w = world(settings)
      const [a] = w.fleet(1, table({ 1: 'row' }))
      for (let round = 0; round < 10; round++) await a.rows.write(1, () => a.rows.get(1))
      const nearCalls = a.calls.filter((name) => ['listen', 'hold'].includes(name))
      assert.deepEqual(nearCalls, [])
      assert.equal(w.timers.size, 0)
    })
  })
}
