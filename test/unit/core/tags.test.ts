import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { LAYOUTS, settle, table, world } from '../../support/world.ts'

const tags = (id, row) => [row ? `org:${row.org}` : `absent:${id}`]

for (const [layout, settings] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${layout}${near ? ', near' : ''}`, () => {
      async function start() {
        const w = world(settings)
        const db = table({ 1: { org: 'a', v: 0 }, 2: { org: 'b', v: 0 } })
        const [writer, reader] = w.fleet(2, db, { tags, near, notFoundTtl: '1h' })
        await w.advance(100)
        return { w, db, writer, reader }
      }

      test('an entry is stored with 10,000 tags, and not with one more', async () => {
        const w = world(settings)
        const db = table({ 10000: {}, 10001: {} })
        const many = (count) => Array.from({ length: count }, (_, index) => `tag:${index}`)
        const [{ rows }] = w.fleet(1, db, { tags: many, near })
        await w.advance(100)
        const states = []
        for (const id of [10_000, 10_001]) {
          await w.finish(rows.get(id))
          await w.advance(100)
          states.push((await w.finish(rows.inspect(id))).state)
        }
        assert.deepEqual(states, ['filled', 'empty'])
      })

      test('a tag reaches the entries that carry it, "not found" too, in any collection', async () => {
        const { w, db, writer, reader } = await start()
        const others = reader.cache.define('others', { load: db.load, ttl: '1h', tags, near })
        const readAll = async () => [...(await reader.rows.getMany([1, 2, 3])), await others.get(1)]
        await readAll()
        for (const id of [1, 2, 3]) db.set(id, { org: 'c', v: 1 })
        await w.finish(writer.cache.invalidateTags(['org:a', 'absent:3']))
        assert.deepEqual(
          (await readAll()).map((row) => row.v),
          [1, 0, 1, 1],
        )
      })

      test('clear reaches its own collection only', async () => {
        const { w, db, writer, reader } = await start()
        const others = reader.cache.define('others', { load: db.load, ttl: '1h', near })
        await Promise.all([reader.rows.get(1), others.get(1)])
        db.set(1, { org: 'a', v: 1 })
        await w.finish(writer.rows.clear())
        assert.deepEqual([(await reader.rows.get(1)).v, (await others.get(1)).v], [1, 0])
      })

      for (const [name, invalidate] of [
        ['a tag known only from the value', ({ cache }) => cache.invalidateTags(['org:a'])],
        ['clear', ({ rows }) => rows.clear()],
      ]) {
        test(`${name} fences a load in flight, also for those who join it`, async () => {
          const { w, db, writer, reader } = await start()
          const slow = db.holdNextLoad()
          const before = reader.rows.get(1)
          await settle()
          db.set(1, { org: 'a', v: 1 })
          await w.finish(invalidate(writer))
          const after = [reader.rows.get(1), writer.rows.get(1)]
          await settle()
          slow.open()
          const rows = await Promise.all([before, ...after])
          assert.deepEqual(
            [...rows, await reader.rows.get(1)].map((row) => row.v),
            [0, 1, 1, 1],
          )
        })
      }

      test("what was loaded under a dead writer's tag guard stays invalid once the guard lapses", async () => {
        const { w, db, writer, reader } = await start()
        const slow = db.holdNextLoad()
        let during
        void writer.cache.write(async (write) => {
          await write.guardTags(['org:a'])
          during = reader.rows.get(1)
          await settle()
          db.set(1, { org: 'a', v: 1 })
          writer.kill()
        })
        await w.advance(11_000)
        await reader.rows.get(2)
        slow.open()
        await during
        assert.deepEqual([(await reader.rows.get(1)).v, (await reader.rows.get(1)).v], [1, 1])
        assert.deepEqual(db.calls, [1, 2, 1])
      })

      test('losing the log does not bring back what a tag had invalidated', async () => {
        const { w, db, writer, reader } = await start()
        await reader.rows.get(1)
        db.set(1, { org: 'a', v: 1 })
        await w.finish(writer.cache.invalidateTags(['org:a']))
        w.store.loseLogs()
        const [newcomer] = w.fleet(1, db, { tags })
        assert.deepEqual([(await newcomer.rows.get(1)).v, (await reader.rows.get(1)).v], [1, 1])
      })
    })
  }
}

test("an entry filled without the reader's tags is a miss, and one with more is a hit", async () => {
  const w = world()
  const db = table({ 1: { org: 'a' } })
  const [oldRelease] = w.fleet(1, db)
  const [newRelease] = w.fleet(1, db, { tags })
  for (const { rows } of [oldRelease, newRelease, oldRelease, newRelease]) await rows.get(1)
  assert.equal(db.calls.length, 2)
})

test('one bad tag is refused, but does not leave the other tags stale', async () => {
  const db = table({ 1: { org: 'a', v: 0 } })
  const [{ cache, rows }] = world().fleet(1, db, { tags })
  await rows.get(1)
  db.set(1, { org: 'a', v: 1 })
  await assert.rejects(cache.invalidateTags([undefined, 'org:a']), { code: 'BAD_TAG' })
  assert.equal((await rows.get(1)).v, 1)
})
