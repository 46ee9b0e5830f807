import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { advanceFeeds, gate, LAYOUTS, table, track, world } from '../../support/world.ts'

async function stage(options = {}, layout = {}, cacheOptions = {}) {
  const w = world(layout)
  const db = table({ 1: 'old', 2: 'two' })
  const [a, b] = w.fleet(2, db, options, cacheOptions)
  await w.advance(1_100)
  const read = (process, id = 1) => w.finish(process.rows.get(id))
  await read(a)
  await read(b)
  return { w, db, a, b, read }
}

const useCollection = ({ rows }) =>
  Promise.all([
    rows.get(1),
    rows.getMany([1, 2]),
    rows.write(1, () => {}),
    rows.writeThrough(1, () => 'written'),
    rows.invalidate(1),
    rows.invalidateMany([1, 2]),
    rows.clear(),
    rows.warm([1, 2]),
    rows.hotIds(),
    assert.rejects(rows.inspect(1), /off/),
  ])
const EVERYTHING = { sample: 1, trackWrites: true, tags: () => ['t'], staleIfError: '1m' }

for (const [name, layout] of LAYOUTS) {
  describe(name, () => {
    test('shadow returns what the loader does, fills the cache and compares it', async () => {
      const { w, db, a, b, read } = await stage({ near: true }, layout)
      await a.rows.setMode('shadow')
      assert.equal(await read(a, 2), 'two')
      assert.equal((await w.finish(b.rows.inspect(2))).state, 'filled')
      assert.equal(await read(a, 2), 'two')
      db.set(1, 'new')
      assert.equal(await read(a), 'new')
      await w.advance(2_200)
      const { hits, sampled, stale, mode } = a.cache.stats().rows
      assert.deepEqual({ hits, sampled, stale, mode }, { hits: 0, sampled: 2, stale: 1, mode: 'shadow' })
      assert.equal(await read(b), 'new')
    })

    test('bypass reads the loader, stores nothing and still invalidates', async () => {
      const { w, db, a, b, read } = await stage({ near: true }, layout)
      await a.cache.setMode('bypass')
      db.set(1, 'new')
      assert.deepEqual([await read(a), await read(b)], ['new', 'old'])
      assert.match((await w.finish(a.rows.inspect(1))).reason, /bypass/)
      await read(a, 2)
      assert.equal((await w.finish(b.rows.inspect(2))).state, 'empty')
      await w.finish(a.rows.write(1, () => db.set(1, 'newer')))
      assert.equal(await read(b), 'newer')
    })

    test('a cache that is off makes no call to the store once it has cleared, whatever it is asked', async () => {
      const { w, db, a, read } = await stage({ ...EVERYTHING, near: true }, layout)
      await read(a)
      await w.finish(a.cache.setMode('off'))
      const later = a.cache.define('later', { load: db.load, ttl: '1h', near: true })
      await w.advance(100)
      a.calls.length = 0
      await w.finish(useCollection(a))
      await w.finish(useCollection({ rows: later }))
      await w.finish(a.cache.write((write) => write.guardTags(['t'])))
      await w.finish(a.cache.invalidateTags(['t']))
      await w.finish(a.cache.invalidateKey('k'))
      assert.equal(await w.finish(a.cache.getOrLoad('k', () => 'v', { ttl: '1h' })), 'v')
      await w.advance(70_000)
      assert.deepEqual([a.calls, a.errors], [[], []])
    })

    test('nor does one collection that is off', async () => {
      const { w, a } = await stage(EVERYTHING, layout)
      await w.finish(a.rows.setMode('off'))
      a.calls.length = 0
      await w.finish(useCollection(a))
      await w.advance(10_000)
      assert.deepEqual([a.calls, a.errors], [[], []])
    })

    test('leaving off clears, for every process, and makes up for skipped tags', async () => {
      const { w, db, a, b, read } = await stage({ near: true }, layout)
      const onlyInB = b.cache.define('other', { load: db.load, ttl: '1h', tags: () => ['t'] })
      await w.finish(onlyInB.get(1))
      await w.finish(a.cache.setMode('off'))
      await w.finish(a.rows.write(1, () => db.set(1, 'new')))
      await w.finish(a.cache.invalidateTags(['t']))
      const cleared = a.cache.setMode('on')
      assert.equal(await read(a), 'new')
      await w.finish(cleared)
      assert.deepEqual([await read(b), await w.finish(onlyInB.get(1))], ['new', 'new'])
      await w.advance(1_000)
      for (let round = 0; round < 3; round++) await read(a)
      assert.ok(a.cache.stats().rows.nearHits > 0)
    })

    for (const exit of ['is killed', 'closes after another process has gone on filling']) {
      test(`what a process wrote while off is not served once it ${exit}`, async () => {
        const { w, db, a, b, read } = await stage({}, layout)
        await w.finish(a.cache.setMode('off'))
        if (exit !== 'is killed') await read(b)
        await w.finish(a.rows.write(1, () => db.set(1, 'new')))
        if (exit === 'is killed') a.kill()
        else await w.finish(a.cache.close())
        assert.equal(await read(w.fleet(1, db)[0]), 'new')
      })
    }
  })
}

test('if the clear on leaving off fails, nothing is served until it has landed', async () => {
  const { w, db, a, b, read } = await stage()
  await w.finish(a.rows.setMode('off'))
  await a.rows.write(1, () => db.set(1, 'new'))
  a.intercept = (name, call) => (name === 'announce' ? Promise.reject(new Error('refused')) : call())
  await assert.rejects(w.finish(a.rows.setMode('on')), { code: 'INVALIDATION_FAILED' })
  assert.equal(await read(a), 'new')
  a.heal()
  await w.advance(2_000)
  assert.equal(await read(b), 'new')
})

test('a feed does not advance the watermarks of a collection that is off in its process', async () => {
  const { w, db, a, b, read } = await stage({ dependsOn: [{ table: 'rows', id: 'id' }] })
  const feed = a.cache
  const beat = async () => advanceFeeds(feed)
  await w.finish(beat())
  await w.finish(a.rows.setMode('off'))
  await read(b)
  db.set(1, 'new')
  assert.equal(await read(b), 'old')
  await w.advance(6_000)
  await w.finish(beat())
  assert.equal(await read(b), 'new')
})

test('shadow compares getOrLoad too, and equals cannot change what the caller gets', async () => {
  const equals = (_cached, loaded) => delete loaded.at
  const { w, a, read } = await stage({ load: () => ({ at: 1 }), equals })
  await a.cache.setMode('shadow')
  assert.deepEqual(await read(a), { at: 1 })
  for (const value of ['old', 'new']) assert.equal(await a.cache.getOrLoad('k', () => value, { ttl: '1h' }), value)
  await w.advance(2_200)
  assert.deepEqual([a.cache.stats().rows.sampled, a.cache.stats()['(keys)'].stale], [1, 1])
})

test('an unknown mode is refused and changes nothing', async () => {
  const { a } = await stage()
  assert.throws(() => a.cache.setMode('OFF'), { code: 'BAD_OPTION', message: /'on', 'shadow', 'bypass', 'off'/ })
  assert.equal(a.cache.stats().rows.mode, 'on')
})

test('inspect names each state and its reason, and loads nothing', async () => {
  const { w, db, a, read } = await stage({ ttl: '10s', staleIfError: '1h', tags: () => ['t'], near: true })
  const expect = async (process, state, reason) => {
    const loads = db.calls.length
    const found = await w.finish(process.rows.inspect(1))
    assert.deepEqual([found.state, db.calls.length], [state, loads])
    assert.match(found.reason, reason)
    return found
  }
  await read(a)
  await w.advance(1_000)
  const { key, value, ageMs, near, records } = await expect(a, 'filled', /Nothing has/)
  assert.deepEqual([key, value, ageMs, near], ['unstale:rows#1', 'old', 1_000, true])
  assert.deepEqual([records.length, records[0].kind, records[0].ownShape], [1, 'value', true])
  await expect(w.fleet(1, db, { shape: 2 })[0], 'empty', /another shape/)
  await expect(w.fleet(1, db, { tags: () => ['new tag'] })[0], 'unusable', /tags/)
  await w.advance(10_000)
  await expect(a, 'expired', /stale window/)
  await w.finish(a.cache.invalidateTags(['t']))
  await expect(a, 'invalidated', /tag "t"/)
  await w.finish(a.rows.clear())
  await expect(a, 'invalidated', /cleared/)
  await read(a)
  w.store.tags.versions.clear()
  await expect(a, 'invalidated', /lost a key/)
  await w.finish(a.rows.invalidate(1))
  await expect(a, 'empty', /not been read/)
  db.holdNextLoad()
  track(a.rows.get(1))
  await w.advance(10)
  await expect(a, 'leased', /loading/)
  track(a.rows.write(1, () => gate().promise))
  await w.advance(10)
  await expect(a, 'guarded', /write/)
})

describe('onInvalidate', () => {
  const idEvent = (id, scope) => ({ kind: 'id', collection: 'rows', id, scope })
  const listen = ({ cache }) => {
    const events = []
    return Object.assign(events, { stop: cache.onInvalidate((event) => events.push(event)) })
  }

  test('tells of each kind once, with the normalised id and its scope, until stopped', async () => {
    const key = (id) => (typeof id === 'string' ? id.toLowerCase() : id)
    const { w, a, b } = await stage({ key, trackWrites: true }, {}, { scope: () => 'acme' })
    const [events, ofOther] = [listen(a), listen(b)]
    await w.finish(a.rows.invalidate('ADA'))
    await w.finish(a.rows.invalidateMany([{ org: 1 }]))
    await w.finish(a.rows.write(2, () => a.rows.invalidate(2)))
    await w.finish(a.rows.writeThrough(3, () => 'three'))
    await assert.rejects(w.finish(a.rows.write(4, () => assert.fail('perhaps after the commit'))))
    await w.finish(a.cache.invalidateKey('k'))
    await w.finish(a.cache.invalidateTags(['t']))
    await w.finish(a.rows.clear())
    events.stop()
    await w.finish(a.rows.clear())
    assert.deepEqual(
      [...events],
      [
        ...['ada', { org: 1 }, 2, 3, 4].map((id) => idEvent(id, 'acme')),
        { ...idEvent('k', 'acme'), collection: '(keys)' },
        { kind: 'tag', tag: 't', scope: undefined },
        { kind: 'tag', tag: 't', scope: 'acme' },
        { kind: 'clear', collection: 'rows' },
      ],
    )
    assert.equal(ofOther.length, 0)
  })

  test('waits until no process can serve the old value, or a CDN would fetch it again', async () => {
    const { w, db, a, b } = await stage({ near: true })
    const fetched = []
    a.cache.onInvalidate(async () => fetched.push(await b.rows.get(1)))
    b.deaf = true
    db.set(1, 'new')
    await w.finish(a.rows.invalidate(1))
    await w.advance(10)
    assert.deepEqual(fetched, ['new'])
  })

  test('tells of a failed invalidation when its retry lands, and at once while off', async () => {
    const { w, a } = await stage()
    const events = listen(a)
    a.cutOff()
    await assert.rejects(w.finish(a.rows.invalidate(1)))
    await assert.rejects(w.finish(a.rows.write(9, () => {})))
    await w.advance(3_000)
    assert.equal(events.length, 0)
    a.heal()
    await w.advance(3_000)
    await w.finish(a.cache.setMode('off'))
    await a.rows.write(2, () => {})
    assert.deepEqual([...events], [idEvent(1), idEvent(2)])
  })

  test('a listener that fails or hangs harms neither the write nor the others', async () => {
    const { w, a } = await stage()
    a.cache.onInvalidate(() => assert.fail('the CDN is down'))
    a.cache.onInvalidate(() => gate().promise)
    const events = listen(a)
    assert.equal(await w.finish(a.rows.write(1, () => 'done')), 'done')
    assert.deepEqual([events.length, a.errors.map(({ message }) => message)], [1, ['the CDN is down']])
  })
})
