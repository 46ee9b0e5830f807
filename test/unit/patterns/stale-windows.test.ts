import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { WAYS_TO_CHANGE } from '../../support/app.ts'
import { LAYOUTS, settle, table, track, world } from '../../support/world.ts'

const TTL_MS = 10_000
const down = new Error('The database is down')

for (const [layout, settings] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${layout}${near ? ', near' : ''}`, () => {
      /** Three processes that have read 'old', `ageMs` ago. The row is then changed without an invalidation. */
      async function start(options, ageMs = TTL_MS) {
        const w = world(settings)
        const db = table({ 1: 'old' })
        const load = (id) => (db.isDown ? Promise.reject(down) : db.load(id))
        const all = w.fleet(3, { load }, { ttl: TTL_MS, tags: (id) => [`row:${id}`], near, ...options })
        await w.advance(100)
        const readAll = () => w.finish(Promise.all(all.map(({ rows }) => rows.get(1))))
        await readAll()
        await w.advance(ageMs)
        db.set(1, 'new')
        db.calls.length = 0
        return { w, db, all, readAll, a: all[0], b: all[1] }
      }

      test('one process refreshes, however slowly, while all are served', async () => {
        const { w, db, readAll } = await start({ staleWhileRevalidate: '1m' })
        const held = db.holdNextLoad()
        for (let second = 0; second < 5; second++, await w.advance(1_000))
          assert.deepEqual(await readAll(), ['old', 'old', 'old'])
        held.open()
        await settle()
        assert.deepEqual(await readAll(), ['new', 'new', 'new'])
        assert.deepEqual(db.calls, [1])
      })

      test('another process takes over from a refresher that died', async () => {
        const { w, db, a, b } = await start({ staleWhileRevalidate: '1m' })
        db.holdNextLoad()
        await w.finish(a.rows.get(1))
        a.kill()
        await w.advance(3_100)
        assert.equal(await w.finish(b.rows.get(1)), 'old')
        assert.equal(await w.finish(b.rows.get(1)), 'new')
      })

      test('a failing refresh is paced and reported, and the window still ends', async () => {
        const { w, db, a } = await start({ staleWhileRevalidate: '5s' })
        db.isDown = true
        for (let read = 0; read < 100; read++, await w.advance(10)) assert.equal(await w.finish(a.rows.get(1)), 'old')
        assert.ok(a.errors.length >= 2 && a.errors.length <= 6, `${a.errors.length}`)
        assert.deepEqual([a.errors[0].code, a.errors[0].cause], ['REFRESH_FAILED', down])
        await w.advance(4_000)
        await assert.rejects(w.finish(a.rows.get(1)), down)
      })

      test('a refresh that finds the row gone removes the old value', async () => {
        const { w, db, a, b } = await start({ staleWhileRevalidate: '1m' })
        db.set(1, null)
        assert.equal(await w.finish(a.rows.get(1)), 'old')
        assert.equal(await w.finish(b.rows.get(1)), null)
      })

      test('staleIfError serves only on a failure, and only within its window', async () => {
        const { w, db, readAll } = await start({ staleIfError: '1m' })
        db.isDown = true
        assert.deepEqual(await readAll(), ['old', 'old', 'old'])
        db.isDown = false
        assert.deepEqual(await readAll(), ['new', 'new', 'new'])
        db.isDown = true
        await w.advance(TTL_MS + 60_000)
        await assert.rejects(readAll(), down)
      })

      test('staleIfError covers a load that times out, but not a store that cannot confirm', async () => {
        const { w, db, a } = await start({ staleIfError: '1m', loadTimeout: '1s' })
        db.holdNextLoad()
        assert.equal(await w.finish(a.rows.get(1)), 'old')
        const held = db.holdNextLoad()
        const read = track(a.rows.get(1))
        await settle()
        a.cutOff()
        held.fail(down)
        await w.advance(100)
        assert.equal(read.error, down)
      })

      test('with refreshAhead no reader of a hot entry waits, or gets an expired value', async () => {
        const { w, db, all } = await start({ refreshAhead: '2s' }, 0)
        const firstLoadAt = 100
        for (let step = 0; step < 120; step++, await w.advance(250)) {
          db.set(1, w.now())
          const loadedAt = await w.finish(all[step % 3].rows.get(1))
          assert.ok(w.now() - (loadedAt === 'old' ? firstLoadAt : loadedAt) < TTL_MS)
        }
        assert.ok(db.calls.length >= 3 && db.calls.length <= 4, `${db.calls.length}`)
        const misses = all.map(({ cache }) => cache.stats().rows.misses)
        assert.deepEqual(misses, [1, 1, 1])
      })

      test('refreshAhead alone serves nothing past the ttl', async () => {
        const { readAll } = await start({ refreshAhead: '2s' })
        assert.deepEqual(await readAll(), ['new', 'new', 'new'])
      })

      test('a release without a window serves nothing from the window of another', async () => {
        const { w, db } = await start({ staleWhileRevalidate: '1m' })
        const [plain] = w.fleet(1, db, { near })
        assert.equal(await w.finish(plain.rows.get(1)), 'new')
      })

      for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
        test(`${way}: neither the expired value nor the refresh that it overtook is served`, async () => {
          const { w, db, a, b, readAll } = await start({ staleWhileRevalidate: '1m' })
          const held = db.holdNextLoad()
          assert.equal(await w.finish(a.rows.get(1)), 'old')
          await w.finish(change(b, 1, () => db.set(1, 'newest')))
          const reads = Promise.all([a, b].map(({ rows }) => rows.get(1)))
          await w.advance(50)
          held.open()
          assert.deepEqual(await w.finish(reads), ['newest', 'newest'])
          assert.deepEqual(await readAll(), ['newest', 'newest', 'newest'])
        })

        test(`${way}: a change while the load is failing ends staleIfError`, async () => {
          const { w, db, a, b } = await start({ staleIfError: '1m' })
          const held = db.holdNextLoad()
          const read = track(a.rows.get(1))
          await settle()
          await w.finish(change(b, 1, () => {}))
          held.fail(down)
          await w.advance(100)
          assert.equal(read.error, down)
        })
      }
    })
  }
}

test('getOrLoad takes the same windows, and nobody waiting means nothing keeps the process alive', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const { cache } = w.start()
  const read = () => cache.getOrLoad('key', () => db.load(1), { ttl: TTL_MS, staleWhileRevalidate: '1m' })
  await read()
  await w.advance(TTL_MS)
  db.set(1, 'new')
  const held = db.holdNextLoad()
  assert.equal(await read(), 'old')
  await settle()
  assert.ok(![...w.timers].some(({ keepAlive }) => keepAlive))
  held.open()
  await settle()
  assert.equal(await read(), 'new')
})
