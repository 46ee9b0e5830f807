import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { gate, LAYOUTS, settle, table, track, world } from '../../support/world.ts'

for (const [layout, settings] of LAYOUTS) {
  describe(layout, () => {
    async function warm(options) {
      const w = world(settings)
      const db = table({ 1: 'old', 2: 'old' })
      const [writer, reader] = w.fleet(2, db, options)
      await reader.rows.getMany([1, 2])
      return { w, db, writer, reader }
    }
    async function assertCaches({ rows }, db, id) {
      await rows.get(id)
      const loads = db.calls.length
      await rows.get(id)
      assert.equal(db.calls.length, loads)
    }

    test('a commit is visible before write resolves, and nothing is stored meanwhile', async () => {
      const { db, writer, reader } = await warm()
      const result = await writer.rows.write(1, async () => {
        assert.equal(await reader.rows.get(1), 'old')
        db.set(1, 'new')
        assert.deepEqual([await reader.rows.get(1), await writer.rows.get(1)], ['new', 'new'])
        return 'result'
      })
      assert.equal(result, 'result')
      await assertCaches(reader, db, 1)
    })

    test('a writer that dies right after its commit leaves no old value', async () => {
      const { w, db, writer, reader } = await warm()
      void writer.rows.write(1, async () => {
        await reader.rows.get(1)
        db.set(1, 'new')
        writer.kill()
      })
      await settle()
      assert.equal(await reader.rows.get(1), 'new')
      await w.advance(10_000)
      assert.equal(await reader.rows.get(1), 'new')
      await assertCaches(reader, db, 1)
    })

    test('a guard outlasts a long callback, invalidations and other writes', async () => {
      const { w, db, writer, reader } = await warm()
      const commit = gate()
      const write = writer.rows.write(1, async () => {
        await commit.promise
        db.set(1, 'new')
        assert.equal(await reader.rows.get(1), 'new')
      })
      await w.advance(60_000)
      await reader.rows.invalidate(1)
      await writer.rows.write(1, () => {})
      await reader.rows.get(1)
      commit.open()
      await write
      assert.deepEqual(writer.errors, [])
    })

    test('a callback that throws leaves its guard to expire, since it may yet commit', async () => {
      const { w, db, writer, reader } = await warm()
      const timeout = new Error('query timed out')
      await assert.rejects(
        writer.rows.write(1, () => Promise.reject(timeout)),
        timeout,
      )
      await reader.rows.get(1)
      db.set(1, 'new')
      assert.equal(await reader.rows.get(1), 'new')
      await w.advance(10_000)
      await assertCaches(reader, db, 1)
    })

    test('cache.write guards ids as they become known, until the outermost callback ends', async () => {
      for (const join of [
        ({ rows }, write) => write.guard(rows, 1),
        ({ rows }) => rows.write(1, () => {}),
        ({ rows }) => rows.invalidate(1),
        ({ rows }) => rows.invalidateMany([1]),
        ({ rows }) => rows.clear(),
        ({ cache }) => cache.invalidateTags(['row:1']),
        ({ cache }) => cache.write((inner) => inner.guardTags(['row:1'])),
      ]) {
        const { w, db, writer, reader } = await warm({ tags: (id) => [`row:${id}`] })
        const done = writer.cache.write(async (write) => {
          await join(writer, write)
          assert.equal(await reader.rows.get(1), 'old')
          db.set(1, 'new')
          assert.equal(await reader.rows.get(1), 'new')
        })
        await w.finish(done)
        assert.equal(await reader.rows.get(1), 'new')
        await assertCaches(reader, db, 1)
      }
    })

    test('a joined write that outlives the outermost one keeps its guard', async () => {
      const { db, writer, reader } = await warm()
      const commit = gate()
      let inner
      await writer.cache.write(() => {
        inner = writer.rows.write(1, async () => {
          await commit.promise
          db.set(1, 'new')
          assert.equal(await reader.rows.get(1), 'new')
        })
      })
      await reader.rows.get(1)
      commit.open()
      await inner
      await assertCaches(reader, db, 1)
    })

    test('an invalidation left over from an ended write stands by itself', async () => {
      const { db, writer, reader } = await warm()
      const later = gate()
      let leftOver
      const ended = await writer.cache.write((write) => {
        leftOver = later.promise.then(() => writer.rows.invalidate(1))
        return write
      })
      await assert.rejects(ended.guard(writer.rows, 1), { code: 'WRITE_ENDED' })
      db.set(1, 'new')
      await writer.rows.write(2, () => later.open() ?? leftOver)
      assert.equal(await reader.rows.get(1), 'new')
      await assertCaches(reader, db, 1)
    })

    test('a lost guard is counted and reported, and the cleanup restores freshness', async () => {
      const { w, db, writer, reader } = await warm()
      await writer.rows.write(1, async () => {
        w.store.entries.guards.clear()
        await reader.rows.get(1)
        db.set(1, 'new')
      })
      assert.equal(await reader.rows.get(1), 'new')
      assert.equal(writer.cache.stats().rows.lostGuards, 1)
      assert.equal(writer.errors[0].code, 'GUARD_LOST')
    })

    test('a thousand writers on one id all succeed, and caching resumes', async () => {
      const { w, db, writer, reader } = await warm()
      await Promise.all(Array.from({ length: 1_000 }, (_, n) => writer.rows.write(1, () => db.set(1, n))))
      assert.equal(await reader.rows.get(1), 999)
      assert.deepEqual(writer.errors, [])
      await w.advance(10_000)
      await assertCaches(reader, db, 1)
    })

    test('one bad id does not keep invalidateMany from the others', async () => {
      const { db, writer, reader } = await warm()
      db.set(2, 'new')
      await assert.rejects(writer.rows.invalidateMany([undefined, 2]), { code: 'BAD_ID' })
      assert.equal(await reader.rows.get(2), 'new')
    })

    test('close waits for a write under way, and later calls still work', async () => {
      const { w, db, writer, reader } = await warm()
      const commit = gate()
      const write = writer.cache.write(async () => {
        await commit.promise
        await writer.rows.write(1, () => db.set(1, 'new'))
      })
      const closed = track(writer.cache.close())
      await settle()
      assert.equal(closed.done, false)
      commit.open()
      await write
      await settle()
      assert.deepEqual(closed, { done: true, value: undefined })
      assert.equal(await reader.rows.get(1), 'new')
      for (const change of [
        () => writer.rows.invalidate(1),
        () => writer.rows.clear(),
        () => writer.rows.write(1, () => {}),
      ]) {
        db.set(1, `${change}`)
        assert.equal(await writer.rows.get(1), `${change}`)
        await w.finish(change())
        assert.equal(await reader.rows.get(1), `${change}`)
      }
    })
  })
}

describe('after a refusal', () => {
  async function refuseBeside(other, combine = (...both) => Promise.all(both)) {
    const w = world()
    const db = table({ 1: 'old' })
    const [writer, reader] = w.fleet(2, db)
    const refusal = Promise.reject(Object.assign(new Error('duplicate key'), { code: '23505' }))
    refusal.catch(() => {})
    await assert.rejects(
      writer.rows.write(1, () => combine(other(db), refusal)),
      { code: '23505' },
    )
    const isGuarded = async () => (await reader.rows.inspect(1)).state === 'guarded'
    return { w, writer, reader, isGuarded }
  }

  // biome-ignore lint/suspicious/noThenProperty: a query builder has one
  const lazy = (promise) => ({ then: (...callbacks) => promise.then(...callbacks) })
  for (const [place, combine] of Object.entries({
    'before it': undefined,
    'after it': (statement, refusal) => Promise.all([refusal, 'plain', statement]),
    'as a query builder': (statement, refusal) => Promise.all([lazy(statement), lazy(refusal)]),
    'in a helper': async (statement, refusal) => {
      const helper = async (promise) => void (await promise)
      await settle()
      await Promise.all([statement, refusal].map(helper))
    },
  })) {
    test(`the guard stands for as long as a statement of the same Promise.all runs, ${place}`, async () => {
      const commit = gate()
      const update = (db) => commit.promise.then(() => db.set(1, 'new'))
      const { w, writer, reader, isGuarded } = await refuseBeside(update, combine)
      await w.advance(90_000)
      assert.deepEqual([await reader.rows.get(1), await isGuarded()], ['old', true])
      commit.open()
      await settle()
      assert.deepEqual([await reader.rows.get(1), await isGuarded(), writer.errors], ['new', false, []])
    })
  }

  for (const [code, stands] of Object.entries({ ETIMEDOUT: true, 23503: false })) {
    test(`if that statement then fails with ${code}, the guard ${stands ? 'is left to lapse' : 'is lifted'}`, async () => {
      const reply = gate()
      const { w, isGuarded } = await refuseBeside(() => reply.promise)
      await w.advance(20_000)
      reply.fail(Object.assign(new Error('failed'), { code }))
      await w.advance(9_000)
      assert.equal(await isGuarded(), stands)
      await w.advance(1_001)
      assert.equal(await isGuarded(), false)
    })
  }

  test('a member that never ends holds the guard for ten minutes', async () => {
    const { w, isGuarded } = await refuseBeside(() => gate().promise)
    await w.advance(610_001)
    assert.equal(await isGuarded(), false)
  })

  // Drivers leave both kinds open for good.
  for (const [kind, combine] of Object.entries({
    'that nobody awaits': (_, refusal) => refusal,
    'that lost a race': (...both) => Promise.race(both),
  })) {
    test(`a promise ${kind} holds the guard for two seconds, and still invalidates when it ends`, async () => {
      const commit = gate()
      const update = (db) => commit.promise.then(() => db.set(1, 'new'))
      const { w, writer, reader, isGuarded } = await refuseBeside(update, combine)
      await w.advance(1_900)
      assert.equal(await isGuarded(), true)
      await w.advance(100)
      assert.deepEqual([await reader.rows.get(1), await isGuarded()], ['old', false])
      await w.advance(30_000)
      commit.open()
      await settle()
      assert.deepEqual([await reader.rows.get(1), writer.errors], ['new', []])
    })
  }
})
