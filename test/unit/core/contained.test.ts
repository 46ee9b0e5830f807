import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { MAX_TAGS_PER_ENTRY } from '../../../src/tags/names.ts'
import { LAYOUTS, table, track, world } from '../../support/world.ts'

const range = (count) => Array.from({ length: count }, (_, n) => n)

for (const [layout, settings] of LAYOUTS) {
  describe(layout, () => {
    test('100,000 unrelated tags end none of 200 pages that carry 40 each, in either tier', async () => {
      const w = world(settings)
      const db = table(Object.fromEntries(range(200).map((id) => [id, 'page'])))
      const [reader, writer] = w.fleet(2, db, { near: true, tags: (id) => range(40).map((n) => `row:${id}:${n}`) })
      await w.advance(100)
      for (let round = 0; round < 2; round++) await w.finish(reader.rows.getMany(range(200)))
      await w.finish(writer.cache.invalidateTags([...range(100_000).map((n) => `other:${n}`), 'row:7:39']))
      await w.finish(reader.rows.getMany(range(200)))
      assert.deepEqual(db.calls.slice(200), [7])
    })

    test('an entry with more tags than the limit is served, fresh', async () => {
      const w = world(settings)
      const db = table({ 1: 'old' })
      const [{ rows, errors }] = w.fleet(1, db, { tags: () => range(MAX_TAGS_PER_ENTRY + 1).map(String) })
      assert.equal(await w.finish(rows.get(1)), 'old')
      db.set(1, 'new')
      assert.equal(await w.finish(rows.get(1)), 'new')
      assert.deepEqual(
        errors.map(({ code }) => code),
        ['VALUE_TOO_LARGE'],
      )
    })

    test('when more tags have failed than can be remembered, every tagged entry ends on recovery', async () => {
      const w = world(settings)
      const db = table({ 1: 'old' })
      const [reader] = w.fleet(1, db, { tags: () => ['last'] })
      const writer = w.start()
      await w.finish(reader.rows.get(1))
      writer.cutOff()
      db.set(1, 'new')
      for (const tags of [range(12_000).map(String), ['last']])
        await assert.rejects(w.finish(writer.cache.invalidateTags(tags)))
      writer.heal()
      await w.advance(2_000)
      assert.equal(await w.finish(reader.rows.get(1)), 'new')
    })

    async function withHolder() {
      const w = world(settings)
      const db = table(Object.fromEntries(range(10).map((id) => [id, 'row'])))
      const [holder] = w.fleet(1, db, { near: true, tags: (id) => [`row:${id}`] })
      const [writer] = w.fleet(1, db)
      await w.advance(100)
      const isNear = async (id) => {
        const before = holder.cache.stats().rows.nearHits
        for (let round = 0; round < 3; round++) await w.finish(holder.rows.get(id))
        return holder.cache.stats().rows.nearHits > before
      }
      assert.ok(await isNear(1))
      const timed = async (change) => {
        const began = w.now()
        await w.finish(change)
        return w.now() - began
      }
      return { w, db, holder, writer, isNear, timed }
    }

    test('a dead holder holds up only the writes to what it holds', async () => {
      const { db, holder, writer, timed } = await withHolder()
      const others = writer.cache.define('others', { load: db.load, ttl: '1h' })
      holder.kill()
      for (const change of [others.invalidate(1), writer.rows.invalidate(2), writer.cache.invalidateTags(['row:2'])])
        assert.equal(await timed(change), 0)
      assert.ok((await timed(writer.cache.invalidateTags(['row:1']))) > 500)
    })

    test('a holder that answers late reads the store for a while, longer each time, and nobody waits for it', async () => {
      const { w, holder, writer, isNear, timed } = await withHolder()
      for (const backOffMs of [2_000, 4_000]) {
        const unblock = holder.block()
        const late = track(writer.rows.invalidate(1))
        await w.advance(400)
        unblock()
        await w.advance(5)
        assert.ok(late.done)
        await w.advance(backOffMs - 300)
        assert.equal(await isNear(1), false)
        const unblockAgain = holder.block()
        assert.equal(await timed(writer.rows.invalidate(1)), 0)
        unblockAgain()
        await w.advance(300)
        await isNear(1)
        await w.advance(10)
        assert.ok(await isNear(1))
      }
    })

    test('an id whose notices come in a burst is still reloaded without the store', async () => {
      const { w, holder, writer, isNear } = await withHolder()
      assert.ok(await isNear(2))
      for (let write = 0; write < 20; write++) await writer.rows.invalidate(2)
      holder.calls.length = 0
      await w.finish(holder.rows.get(2))
      assert.deepEqual(holder.calls, [])
      assert.ok(await isNear(2))
    })

    test('an id that is written again and again with no read is no longer held, and the others are', async () => {
      const { w, holder, writer, isNear, timed } = await withHolder()
      assert.ok(await isNear(2))
      for (let round = 0; round < 20; round++) {
        await w.finish(writer.rows.invalidate(2))
        await w.advance(20)
      }
      assert.ok(await isNear(1))
      holder.kill()
      assert.equal(await timed(writer.rows.invalidate(2)), 0)
    })
  })
}

test('a dead shard takes only its own ids with it, and only once a timeout', async () => {
  const w = world({ shards: 3 })
  const ids = range(60)
  const db = table(Object.fromEntries(ids.map((id) => [id, 'old'])))
  const shardOf = (id) => w.store.layout.partitionOfEntry(`rows#${id}`)
  for (const dead of range(3)) {
    const [app] = w.fleet(1, db, { near: dead === 1 })
    await w.advance(100)
    await w.finish(app.rows.getMany(ids))
    app.intercept = (name, call, [first, second]) => {
      const shard =
        typeof first === 'number'
          ? first
          : first?.[0]?.key
            ? shardOf(first[0].key.slice(5))
            : Number(second?.[0]?.at(-1) ?? (name === 'listen' ? first : 0))
      return shard === dead ? new Promise(() => {}) : call()
    }
    const [lost, healthy] = [true, false].map((isDead) => ids.filter((id) => (shardOf(id) === dead) === isDead))
    const failed = track(app.rows.invalidate(lost[0]))
    const began = w.now()
    db.calls.length = 0
    await w.finish(Promise.all(healthy.map((id) => app.rows.get(id))))
    await w.finish(app.rows.write(healthy[0], () => {}))
    assert.deepEqual([w.now() - began, db.calls], [0, []])
    await w.advance(1_100)
    assert.equal(failed.error.code, 'INVALIDATION_FAILED')
    const later = w.now()
    for (let round = 0; round < 2; round++) await w.finish(app.rows.getMany(ids))
    assert.deepEqual([w.now() - later, db.calls.filter((id) => healthy.includes(id))], [0, [healthy[0]]])
    app.kill()
    await w.advance(1_100)
  }
})
