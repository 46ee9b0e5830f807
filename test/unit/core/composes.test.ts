import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { advanceFeeds, gate, LAYOUTS, settle, table, track, world } from '../../support/world.ts'

const CHANGES = {
  invalidate: ({ rows }, commit) => commit() ?? rows.invalidate(1),
  write: ({ rows }, commit) => rows.write(1, commit),
  writeThrough: ({ rows }, commit) => rows.writeThrough(1, () => commit() ?? 'new'),
  tag: ({ cache }, commit) => commit() ?? cache.invalidateTags(['row:1']),
  clear: ({ rows }, commit) => commit() ?? rows.clear(),
}

for (const [layout, settings] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${layout}${near ? ', near' : ''}`, () => {
      /** A page reads a basket through `getOrLoad`, which reads a row. The writer defines only the rows. */
      async function start(rowOptions, pageOptions) {
        const w = world(settings)
        const db = table({ 1: 'old', 2: 'other' })
        const [reader, writer] = w.fleet(2, db, { near, tags: (id) => [`row:${id}`], ...rowOptions })
        const built = []
        const pauses = []
        const load = async (id) => {
          built.push(id)
          const basket = await reader.cache.getOrLoad(['basket', id], () => reader.rows.get(id), { ttl: '1h', near })
          await pauses.shift()?.promise
          return `page of ${basket}`
        }
        const pages = reader.cache.define('pages', { load, ttl: '1h', near, ...pageOptions })
        await w.advance(100)
        /** Reads often enough to bring the page into every tier. */
        const read = async (id = 1) => {
          const seen = new Set()
          for (let round = 0; round < 3; round++) seen.add(await w.finish(pages.get(id)))
          return [...seen].join()
        }
        return { w, db, reader, writer, pages, built, read, pause: () => pauses[pauses.push(gate()) - 1] }
      }

      for (const [way, change] of Object.entries(CHANGES)) {
        for (const isWarm of [false, true]) {
          test(`${way} ends what was built on ${isWarm ? 'a hit' : 'a miss'}, two levels up`, async () => {
            const { w, db, reader, writer, built, read } = await start()
            for (let round = 0; isWarm && round < 3; round++) await w.finish(reader.rows.get(1))
            assert.deepEqual([await read(), await read(2)], ['page of old', 'page of other'])
            assert.equal(reader.cache.stats().pages.nearHits > 0, near)
            await w.finish(change(writer, () => db.set(1, 'new')))
            assert.deepEqual([await read(), await read(2)], ['page of new', 'page of other'])
            assert.deepEqual(built, way === 'clear' ? [1, 2, 1, 2] : [1, 2, 1])
          })
        }

        test(`${way} between an inner hit and the outer fill keeps the outer entry out`, async () => {
          const { w, db, reader, writer, pages, read, pause } = await start()
          for (let round = 0; round < 3; round++) await w.finish(reader.rows.get(1))
          const slow = pause()
          const first = pages.get(1)
          await w.advance(5)
          await w.finish(change(writer, () => db.set(1, 'new')))
          const late = pages.get(1)
          await w.advance(5)
          slow.open()
          assert.deepEqual(await w.finish(Promise.all([first, late])), ['page of old', 'page of new'])
          assert.equal(await read(), 'page of new')
        })
      }

      test('an outer entry lives no longer than the inner one had left', async () => {
        const { w, db, reader, read } = await start({ ttl: '10s' })
        await w.finish(reader.rows.get(1))
        await w.advance(8_000)
        db.set(1, 'new')
        assert.equal(await read(), 'page of old')
        await w.advance(2_000)
        assert.equal(await read(), 'page of new')
      })

      test('what is built during a write is not kept, even if the writer dies', async () => {
        const { w, db, writer, read } = await start()
        void writer.rows.write(1, () => new Promise(() => {}))
        await w.advance(5)
        assert.equal(await read(), 'page of old')
        db.set(1, 'new')
        writer.kill()
        assert.equal(await read(), 'page of new')
      })

      test('"not found" passes up only for as long as it is kept itself', async () => {
        for (const [notFoundTtl, expected] of [
          [undefined, 'page of inserted'],
          ['1m', 'page of null'],
        ]) {
          const { db, read } = await start({ notFoundTtl })
          await read(3)
          db.set(3, 'inserted')
          assert.equal(await read(3), expected)
        }
      })

      test("an outer entry is served only while the inner one's feed keeps up", async () => {
        const { w, db, writer, built, read } = await start({ dependsOn: [{ table: 'rows', id: 'id' }] })
        await w.finish(advanceFeeds(writer.cache))
        await w.advance(500)
        await read()
        await w.advance(4_000)
        await w.finish(advanceFeeds(writer.cache))
        await w.advance(4_000)
        db.set(1, 'new')
        assert.deepEqual([await read(), built], ['page of old', [1]])
        await w.advance(1_100)
        assert.equal(await read(), 'page of new')
      })

      test('inspect lists what an entry has inherited, and which of that has ended', async () => {
        const { w, writer, pages, read } = await start()
        await read()
        await w.finish(writer.cache.invalidateTags(['row:1']))
        const { state, dependencies } = await w.finish(pages.inspect(1))
        assert.equal(state, 'invalidated')
        assert.deepEqual(dependencies.map(({ kind, name, holds }) => `${kind} ${name} ${holds}`).sort(), [
          'collection (keys) true',
          'collection rows true',
          'id (keys)#~["basket","1"] true',
          'id rows#1 true',
          'tag row:1 false',
        ])
      })
    })
  }

  test(`${layout}: a near hit whose notice is still on its way is not built upon`, async () => {
    const w = world(settings)
    const db = table({ 1: 'old' })
    const [reader, writer] = w.fleet(2, db, { near: true })
    const pages = reader.cache.define('pages', { load: (id) => reader.rows.get(id), ttl: '1h' })
    await w.advance(100)
    for (let round = 0; round < 3; round++) await w.finish(reader.rows.get(1))
    reader.deaf = true
    db.set(1, 'new')
    const invalidated = track(writer.rows.invalidate(1))
    await settle()
    assert.deepEqual([await w.finish(pages.get(1)), invalidated.done], ['old', false])
    await w.advance(1_100)
    assert.equal(await w.finish(pages.get(1)), 'new')
  })
}

test("a fallback for an inner read's failure is not kept, which is reported once", async () => {
  const [{ cache, rows, errors }] = world().fleet(1, { load: (_id) => Promise.reject(new Error('down')) })
  let loads = 0
  const pages = cache.define('pages', { load: (id) => rows.get(id).catch(() => ++loads), ttl: '1h' })
  assert.deepEqual([await pages.get(1), await pages.get(1)], [1, 2])
  assert.deepEqual(
    errors.map(({ code }) => code),
    ['NOT_STORED'],
  )
  assert.match(errors[0].message, /"pages".*caught the failure of an inner read/)
})

test('nor is a fallback for an inner read whose signal had aborted already', async () => {
  const [{ cache, rows }] = world().fleet(1, table({ 1: 'row' }))
  const signal = AbortSignal.abort()
  const reads = {
    get: () => rows.get(1, { signal }),
    getMany: () => rows.getMany([1], { signal }),
    getOrLoad: () => cache.getOrLoad('inner', () => 'row', { ttl: '1h', signal }),
  }
  for (const [name, read] of Object.entries(reads)) {
    let loads = 0
    const page = () => cache.getOrLoad(name, () => read().catch(() => ++loads), { ttl: '1h' })
    assert.deepEqual([await page(), await page()], [1, 2], name)
  }
})

test('what writeThrough left is not served if the loader reads other entries, or may do so', async () => {
  const db = table({ 1: 'old', 2: 'other' })
  const [reader, writer] = world().fleet(2, db)
  const [pages, writtenPages] = [reader, writer].map(({ cache, rows }) =>
    cache.define('pages', { load: (id) => rows.get(id), ttl: '1h' }),
  )
  // The reader has run the loader only in the second round.
  for (const value of ['new', 'newer']) {
    await writtenPages.writeThrough(1, () => 'old')
    await writer.rows.write(1, () => db.set(1, value))
    assert.equal(await pages.get(1), value)
  }
})

test('loaders that need each other fail at once, naming the cycle, whichever is asked first', async () => {
  const boss = { ann: 'bob', bob: 'ann' }
  const chains = world()
    .start()
    .cache.define('chain', { load: async (id) => [id, ...(await chains.get(boss[id]))], ttl: '1m' })
  await assert.rejects(chains.get('ann'), {
    code: 'LOAD_CYCLE',
    message: /"chain" "ann" needs "chain" "bob" needs "chain" "ann"/,
  })
  const outcomes = await Promise.allSettled([chains.get('ann'), chains.get('bob')])
  assert.deepEqual(
    outcomes.map(({ reason }) => reason.code),
    ['LOAD_CYCLE', 'LOAD_CYCLE'],
  )
})

test('an id that needs another of its own batch is no cycle', async () => {
  const boss = { ann: 'bob' }
  const chainOf = async (id) => [id, [id, ...(boss[id] ? await chains.get(boss[id]) : [])]]
  const loadMany = async (ids) => new Map(await Promise.all(ids.map(chainOf)))
  const chains = world().start().cache.define('chain', { loadMany, ttl: '1m' })
  assert.deepEqual(await chains.getMany(['ann', 'bob']), [['ann', 'bob'], ['bob']])
})
