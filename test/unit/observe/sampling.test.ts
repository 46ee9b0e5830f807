import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { inspect } from 'node:util'
import { advanceFeeds, LAYOUTS, table, track, world } from '../../support/world.ts'

const codes = (process) => process.errors.map(({ code }) => code)
const verdict = ({ cache }, name = 'rows') => {
  const { sampled, stale } = cache.stats()[name]
  return { sampled, stale }
}

/** Processes that have cached row 1 and sample every hit. */
async function stage(options = {}, { layout = {}, row = 'old', count = 1, cacheOptions = {} } = {}) {
  const w = world(layout)
  const db = table({ 1: row })
  const processes = w.fleet(count, db, { sample: 1, ...options }, cacheOptions)
  await w.advance(1_100)
  const read = (process = processes[0], id = 1) => w.finish(process.rows.get(id))
  await read()
  return { w, db, a: processes[0], b: processes[1], read }
}

for (const [name, layout] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${name}, ${near ? 'near' : 'store'} hits`, () => {
      test('an unreported write is found, counted, reported without its value and repaired everywhere', async () => {
        const { w, db, a, b, read } = await stage({ near }, { layout, row: 'old secret', count: 2 })
        await w.advance(5_000)
        db.set(1, 'new secret')
        assert.equal(await read(), 'old secret')
        assert.equal(a.cache.stats().rows.nearHits, Number(near))
        await w.advance(2_200)
        assert.deepEqual(verdict(a), { sampled: 1, stale: 1 })
        assert.equal(a.cache.stats().rows.staleRate, 1)
        assert.deepEqual(codes(a), ['STALE_VALUE'])
        const [error] = a.errors
        assert.deepEqual([error.collection, error.id], ['rows', 1])
        assert.ok(error.ageMs >= 7_000 && error.ageMs < 7_200, `${error.ageMs}`)
        assert.doesNotMatch(inspect(error, { depth: 9, showHidden: true }), /secret/)
        assert.deepEqual([await read(a), await read(b)], ['new secret', 'new secret'])
      })

      for (const [how, invalidate] of Object.entries({
        id: (b) => b.rows.invalidate(1),
        tag: (b) => b.cache.invalidateTags(['t']),
        clear: (b) => b.rows.clear(),
      })) {
        test(`a write whose invalidation by ${how} is on its way is no alarm`, async () => {
          const { w, db, a, b, read } = await stage({ near, tags: () => ['t'] }, { layout, count: 2 })
          db.set(1, 'new')
          assert.equal(await read(), 'old')
          await w.advance(1_500)
          await w.finish(invalidate(b))
          assert.equal(await read(), 'new')
          await w.advance(5_000)
          assert.deepEqual(verdict(a), { sampled: 1, stale: 0 })
          assert.deepEqual(codes(a), [])
        })
      }
    })
  }
}

test('a near copy that awaits its notice does not condemn the new value in the store', async () => {
  const { w, db, a, read } = await stage({ near: true })
  const [writer] = w.fleet(1, db)
  a.deaf = true
  db.set(1, 'new')
  const invalidation = track(writer.rows.invalidate(1))
  assert.equal(await read(writer), 'new')
  assert.equal(await read(a), 'old')
  assert.equal(invalidation.done, false)
  await w.advance(5_000)
  assert.deepEqual(verdict(a), { sampled: 1, stale: 0 })
})

test('a near copy is checked after the store has evicted its entry', async () => {
  const { w, db, a, read } = await stage({ near: true })
  w.store.entries.slots.clear()
  db.set(1, 'new')
  assert.equal(await read(), 'old')
  await w.advance(2_200)
  assert.deepEqual(verdict(a), { sampled: 1, stale: 1 })
  assert.equal(await read(), 'new')
})

test('no read waits for a sample, and no sample keeps the process alive', async () => {
  const { w, db, a } = await stage()
  db.holdNextLoad()
  const hit = track(a.rows.get(1))
  await w.advance(10)
  assert.equal(db.calls.length, 2)
  assert.equal(hit.value, 'old')
  assert.equal([...w.timers].filter(({ keepAlive }) => keepAlive).length, 0)
  await w.finish(a.rows.invalidate(1))
  const miss = track(a.rows.get(1))
  await w.advance(0)
  assert.equal(miss.value, 'old')
})

test('a share of hits is sampled, and at most 50 a second', async () => {
  const ids = Array.from({ length: 2_000 }, (_, id) => id)
  for (const [sample, least, most] of [
    [0, 0, 0],
    [0.02, 10, 90],
    [1, 100, 105],
  ]) {
    const w = world()
    const db = table(Object.fromEntries(ids.map((id) => [id, id])))
    const [a] = w.fleet(1, db, { sample })
    await w.finish(a.rows.getMany(ids))
    await w.finish(a.rows.getMany(ids))
    await w.advance(1_000)
    assert.ok(verdict(a).sampled <= 50)
    await w.advance(5_000)
    const { sampled } = verdict(a)
    assert.ok(sampled >= least && sampled <= most, `${sampled} of share ${sample}`)
    assert.equal(db.calls.length, ids.length + sampled)
  }
})

test('a sample reads the primary, in the scope of the hit', async () => {
  const asked = []
  const load = (_id, { writtenWithin, scope }) => `${asked.push([writtenWithin(100), scope])}`
  const { w, a, read } = await stage({ load, trackWrites: true }, { cacheOptions: { scope: () => 'acme' } })
  await w.advance(1_000)
  await read(a, 2)
  await read(a, 2)
  await w.advance(2_200)
  // The sample, and then two loads that tell whether the loader is repeatable.
  assert.deepEqual(asked.slice(1), [[false, 'acme'], ...Array(3).fill([true, 'acme'])])
  assert.equal(a.errors[0].mismatch.cause, 'not-repeatable')
  assert.equal(a.errors[0].scope, 'acme')
  assert.equal((await w.finish(a.rows.inspect(2))).state, 'empty')
})

test('equals decides for values with volatile fields, and may change its arguments', async () => {
  const equals = (cached, loaded) => {
    cached.at = loaded.at = 0
    return JSON.stringify(cached) === JSON.stringify(loaded)
  }
  const { w, db, a, read } = await stage({ equals, near: true, frozen: true }, { row: { name: 'a', at: 1 } })
  for (const [row, stale] of [
    [{ name: 'a', at: 2 }, 0],
    [{ name: 'b', at: 3 }, 1],
  ]) {
    db.set(1, row)
    assert.deepEqual(await read(), { name: 'a', at: 1 })
    await w.advance(2_200)
    assert.equal(verdict(a).stale, stale)
  }
})

test('a failing loader, and an equals that throws or is async, are reported and count for nothing', async () => {
  let loads = 0
  const fail = () => assert.fail('broken')
  for (const options of [
    { load: () => (loads++ ? fail() : 'old') },
    { equals: fail },
    { equals: async () => fail() },
  ]) {
    const { w, a, read } = await stage(options)
    assert.equal(await read(), 'old')
    await w.advance(5_000)
    assert.deepEqual(codes(a), ['SAMPLE_FAILED'])
    assert.deepEqual(verdict(a), { sampled: 0, stale: 0 })
  }
})

test('null from load and an id left out by loadMany agree, but an unreported insert is found', async () => {
  const w = world()
  const db = table()
  const [a] = w.fleet(1, db, { sample: 1, loadMany: db.loadMany, notFoundTtl: '1h' })
  await w.finish(a.rows.getMany([1, 2]))
  db.set(2, 'inserted')
  for (const id of [1, 2]) {
    await w.finish(a.rows.get(id))
    await w.advance(2_200)
  }
  assert.deepEqual(verdict(a), { sampled: 2, stale: 1 })
  assert.equal(a.errors[0].id, 2)
})

test('a change in a private field of a custom type is found', async () => {
  class Money {
    #cents
    constructor(cents) {
      this.#cents = cents
    }
    static type = {
      is: (value) => value instanceof Money,
      encode: (m) => m.#cents,
      decode: (cents) => new Money(cents),
    }
  }
  const { w, db, a, read } = await stage({}, { row: new Money(1), cacheOptions: { types: { Money: Money.type } } })
  for (const cents of [1, 2]) {
    db.set(1, new Money(cents))
    await read()
    await w.advance(2_200)
    assert.deepEqual(verdict(a), { sampled: cents, stale: cents - 1 })
  }
})

test('a value in a stale window is not judged', async () => {
  const { w, db, a, read } = await stage({ ttl: '1s', staleWhileRevalidate: '1h' })
  await w.advance(2_000)
  db.set(1, 'new')
  db.holdNextLoad()
  assert.equal(await read(), 'old')
  await w.advance(5_000)
  assert.deepEqual(verdict(a), { sampled: 0, stale: 0 })
})

for (const maxLag of ['1m', false]) {
  test(`with maxLag ${maxLag}, the verdict waits for the feed and no longer`, async () => {
    const { w, db, a, read } = await stage({ dependsOn: [{ table: 'rows', id: 'id' }], maxLag })
    const feed = a.cache
    const catchUp = async () => advanceFeeds(feed)
    await w.finish(catchUp())
    await read()
    await w.advance(3_000)
    db.set(1, 'new')
    assert.equal(await read(), 'old')
    await w.advance(20_000)
    assert.equal(verdict(a).stale, 0)
    await w.finish(catchUp())
    await w.advance(4_200)
    assert.equal(verdict(a).stale, 1)
  })
}

test('a suspect is dropped when the cache closes', async () => {
  const { w, db, a, read } = await stage()
  db.set(1, 'new')
  await read()
  await w.advance(100)
  await w.finish(a.cache.close())
  const calls = a.calls.length
  await w.advance(5_000)
  assert.deepEqual([a.calls.length, codes(a)], [calls, []])
})
