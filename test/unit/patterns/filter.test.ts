import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { describe, test } from 'node:test'
import { MAX_JOURNAL_BYTES } from '../../../src/contract/journals.ts'
import { GUARD_MS } from '../../../src/contract/tags.ts'
import { SETTLING_MS } from '../../../src/features/filter/build.ts'
import { gate, LAYOUTS, table, world } from '../../support/world.ts'

const BUILD_MS = SETTLING_MS + 1_000
const codesOf = ({ errors }) => errors.map(({ code }) => code)

for (const [layout, settings] of LAYOUTS) {
  describe(layout, () => {
    /** Two readers that declare the filter, and a writer that does not. */
    function start({ ids, options, cacheOptions } = {}) {
      const w = world(settings)
      const db = table({ 1: 'one', 2: 'two' })
      const scans = []
      let hold
      async function* scan() {
        const snapshot = [1, 2, ...inserted]
        await hold?.promise
        yield* snapshot
      }
      const inserted = []
      const filter = { ids: () => scans.push(w.now()) && (ids ?? scan)(), notFound: null, rebuildEvery: '10m' }
      const [a, b] = w.fleet(2, db, { filter, ...options }, cacheOptions)
      const [writer] = w.fleet(1, db, options, cacheOptions)
      let probes = 0
      /** Whether an id that never existed is answered without the loader. */
      async function filters({ rows }) {
        const before = db.calls.length
        assert.equal(await w.finish(rows.get(`absent ${probes++}`)), null)
        return db.calls.length === before
      }
      async function run(ms, stepMs = 1_000) {
        for (const end = w.now() + ms; w.now() < end; await w.advance(stepMs))
          for (const one of [a, b]) await filters(one)
      }
      async function build() {
        await run(BUILD_MS + 2_000)
        assert.deepEqual([await filters(a), await filters(b)], [true, true])
      }
      const insert = (id) => void inserted.push(id) ?? db.set(id, 'inserted')
      async function expectFound(id) {
        for (const { rows } of [a, b]) {
          assert.equal(await w.finish(rows.get(id)), 'inserted')
          // Or the second reader would just hit.
          w.store.entries.slots.delete(`unstale:rows#${id}`)
        }
      }
      const holdScan = () => {
        hold = gate()
        return hold
      }
      return { w, db, a, b, writer, scans, filters, run, build, insert, expectFound, holdScan }
    }

    test('one process scans; absent ids then reach neither the loader nor an entry', async () => {
      const { w, db, a, b, scans, filters, build } = start({ options: { notFoundTtl: '1h' } })
      assert.equal(await filters(a), false)
      await build()
      const entries = w.store.entries.slots.size
      db.calls.length = 0
      assert.deepEqual(await w.finish(b.rows.getMany([404, '1', 405])), [null, 'one', null])
      assert.deepEqual([db.calls, w.store.entries.slots.size, scans.length], [['1'], entries + 1, 1])
      assert.equal(b.cache.stats().rows.filterReady, true)
      assert.ok(b.cache.stats().rows.filtered >= 3)
    })

    const ANNOUNCEMENTS = {
      write: ({ rows }, commit) => rows.write(9, commit),
      writeThrough: ({ rows }, commit) => rows.writeThrough(9, commit),
      invalidate: ({ rows }, commit) => commit() ?? rows.invalidate(9),
      invalidateMany: ({ rows }, commit) => commit() ?? rows.invalidateMany([8, 9n]),
      clear: ({ rows }, commit) => commit() ?? rows.clear(),
      'a tag of "not found"': ({ cache }, commit) => commit() ?? cache.invalidateTags(['row:9']),
    }
    for (const [name, announce] of Object.entries(ANNOUNCEMENTS)) {
      const options = { tags: (id) => [`row:${id}`] }
      test(`${name}, by a writer that does not declare the filter, shows the row at once`, async () => {
        const { w, a, writer, build, insert, expectFound } = start({ options })
        await w.finish(writer.rows.invalidate(1))
        await build()
        assert.equal(await w.finish(a.rows.get(9)), null)
        await w.finish(announce(writer, () => insert(9)))
        await expectFound(9)
      })

      test(`${name} during a rebuild shows the row in both editions`, async () => {
        const { w, writer, scans, run, build, insert, expectFound, holdScan } = start({ options })
        await build()
        const held = holdScan()
        await w.advance(600_000)
        await run(BUILD_MS)
        assert.equal(scans.length, 2)
        await w.finish(announce(writer, () => insert(9)))
        await expectFound(9)
        held.open()
        await run(3_000)
        await expectFound(9)
      })
    }

    test('a writer that commits and dies has shown its row', async () => {
      const { w, writer, build, insert, expectFound } = start()
      await build()
      void writer.rows.write(9, () => insert(9) ?? writer.kill())
      await w.advance(100)
      await expectFound(9)
      await w.advance(GUARD_MS)
      await expectFound(9)
    })

    test('so has one that guarded before the filter began, and stalled for most of its guard', async () => {
      const { w, writer, run, build, insert, expectFound } = start()
      void writer.rows.write(9, () => new Promise(writer.kill))
      await w.advance(100)
      await run(GUARD_MS - 1_000)
      insert(9)
      await build()
      await expectFound(9)
    })

    for (const [name, lose] of Object.entries({
      'the log is evicted': ({ w }) => w.store.loseLogs(),
      'the store is flushed': ({ w }) => w.flush(),
      'the journal overflows': ({ w, writer }) =>
        w.finish(
          writer.rows.invalidateMany(
            Array.from({ length: (4 * MAX_JOURNAL_BYTES) / 200 }, (_, n) => `${n}`.padEnd(200)),
          ),
        ),
    })) {
      test(`once ${name}, the answer is "maybe" until a rebuild`, async () => {
        const stage = start()
        const { w, a, writer, filters, run, build, insert, expectFound } = stage
        await build()
        insert(9)
        await w.finish(writer.rows.invalidate(9))
        await lose(stage)
        await expectFound(9)
        assert.equal(await filters(a), false)
        await run(30_000)
        await build()
        await expectFound(9)
      })
    }

    test('a reader that is cut off asks its loader', async () => {
      const { a, build, filters } = start()
      await build()
      a.intercept = (name, call) => (name === 'journal' ? Promise.reject(new Error('reset')) : call())
      assert.equal(await filters(a), false)
    })

    test('an edition in an unknown format, or an evicted one, is "maybe" to a new process', async () => {
      for (const spoil of [
        (slots, key) => slots.get(key)[0].value.data.writeDoubleLE(2),
        (slots, key) => slots.delete(key),
      ]) {
        const { w, a, b, filters } = start()
        await filters(a)
        await w.advance(BUILD_MS)
        assert.equal(await filters(a), true)
        spoil(w.store.entries.slots, 'unstale:(filters)#rows')
        for (let look = 0; look < 2; look++) assert.equal(await filters(b), false)
      }
    })

    test('rebuilds follow the schedule, and leave no gap', async () => {
      const { w, a, b, scans, filters, build } = start()
      await build()
      for (; w.now() < 1_900_000; await w.advance(5_000)) assert.ok((await filters(a)) && (await filters(b)))
      assert.equal(scans.length, 4)
    })

    for (const [name, ids] of Object.entries({
      'constant clears': undefined,
      'a scan that fails halfway': async function* () {
        yield 1
        throw new Error('connection lost')
      },
    })) {
      test(`${name} cause no more than a scan in 30 seconds`, async () => {
        const { w, a, b, writer, scans, run } = start({ ids })
        while (w.now() < 200_000) {
          await run(2_000)
          if (!ids) await w.finish(writer.rows.clear())
        }
        assert.ok(scans.length >= 3 && scans.slice(1).every((at, index) => at - scans[index] >= 30_000), `${scans}`)
        assert.equal(await w.finish(a.rows.get(2)), 'two')
        assert.deepEqual([...new Set([a, b].flatMap(codesOf))], ids ? ['FILTER_FAILED'] : [])
      })
    }

    test('a silent scan keeps other processes from scanning, and a hung one is given up', async () => {
      let calls = 0
      const { a, scans, run, build, filters } = start({ ids: () => (calls++ === 0 ? gate().promise : [1, 2]) })
      await run(290_000, 5_000)
      assert.deepEqual([scans.length, await filters(a)], [1, false])
      await run(60_000, 5_000)
      await build()
      assert.deepEqual(codesOf(a), ['FILTER_FAILED'])
    })

    for (const [name, ids] of Object.entries({ nothing: () => [], 'rows for ids': () => [{ id: 1 }, { id: 2 }] })) {
      test(`a scan that gives ${name} hides no row, and is reported once`, async () => {
        const { w, a, run } = start({ ids })
        await run(BUILD_MS + 5_000)
        assert.equal(await w.finish(a.rows.get(1)), 'one')
        assert.deepEqual(codesOf(a), ['FILTER_FAILED'])
      })
    }

    test('scanned ids go through key, and one filter serves every scope', async () => {
      let tenant = 'a/b'
      const { w, db, a, writer, build } = start({
        ids: () => ['ADA/1'],
        options: { key: (id) => id.toLowerCase() },
        cacheOptions: { scope: () => tenant },
      })
      db.set('ada/1', 'scanned')
      await build()
      tenant = 'other'
      await w.finish(writer.rows.write('Bob/2', () => db.set('bob/2', 'written')))
      assert.deepEqual(await w.finish(a.rows.getMany(['Ada/1', 'BOB/2'])), ['scanned', 'written'])
    })
  })
}

test('at a million ids, 99% of absent ids are stopped in under 2 MB, and no present one', async (t) => {
  const w = world()
  function* ids() {
    for (let id = 0; id < 1_000_000; id++) yield id
  }
  const { cache } = w.start()
  const loadMany = (wanted) => new Map(wanted.filter((id) => id < 1_000_000).map((id) => [id, true]))
  const rows = cache.define('rows', { loadMany, ttl: '1h', filter: { ids, notFound: undefined } })
  await rows.get(-1)
  await w.advance(BUILD_MS + 2_000)
  const present = await rows.getMany(Array.from({ length: 10_000 }, (_, n) => n * 100 + (n % 100)))
  assert.ok(present.every(Boolean))
  for (const absent of [(n) => 1_000_000 + n, (n) => createHash('sha256').update(`${n}`).digest('hex').slice(0, 32)]) {
    const before = cache.stats().rows.filtered
    await rows.getMany(Array.from({ length: 20_000 }, (_, n) => absent(n)))
    const share = (cache.stats().rows.filtered - before) / 20_000
    t.diagnostic(`stopped ${share}`)
    assert.ok(share >= 0.99)
  }
  const bytes = w.store.entries.slots.get('unstale:(filters)#rows')[0].value.data.length
  t.diagnostic(`${bytes} bytes`)
  assert.ok(bytes < 2_000_000)
})

test('a collection whose loader reads other entries is not filtered, since nobody invalidates its new ids', async () => {
  const w = world()
  const db = table({ 1: 'one' })
  const [process] = w.fleet(1, db)
  const { cache, rows } = process
  const pages = cache.define('pages', {
    load: (id) => rows.get(id),
    ttl: '1h',
    filter: { ids: () => [1], notFound: null },
  })
  for (let probe = 100; !cache.stats().pages.filterReady && probe < 200; await w.advance(1_000))
    await pages.get(probe++)
  await rows.write(2, () => db.set(2, 'two'))
  assert.deepEqual([await pages.get(2), codesOf(process)], ['two', ['FILTER_FAILED']])
})
