import assert from 'node:assert/strict'
import { test } from 'node:test'
import { createCache, memoryStore } from '../../../src/index.ts'
import { settle, table, track, world } from '../../support/world.ts'

test('a second read, in any process, is a hit', async () => {
  const db = table({ 1: { name: 'Ada' } })
  const [a, b] = world().fleet(2, db)
  assert.deepEqual([await a.rows.get(1), await a.rows.get('1'), await b.rows.get(1n)], Array(3).fill({ name: 'Ada' }))
  assert.deepEqual(db.calls, [1])
  assert.deepEqual([a.cache.stats().rows.hits, a.cache.stats().rows.misses], [1, 1])
})

test('a load that an invalidation overtook is returned to its caller but not stored', async () => {
  const db = table({ 1: 'old' })
  const [reader, writer] = world().fleet(2, db)
  const slow = db.holdNextLoad()
  const first = reader.rows.get(1)
  await settle()
  db.set(1, 'new')
  await writer.rows.invalidate(1)
  slow.open()
  assert.equal(await first, 'old')
  assert.equal(await writer.rows.get(1), 'new')
  assert.equal(reader.cache.stats().rows.refusedFills, 1)
})

test('a read begun after an invalidation neither shares nor waits for the load that it overtook', async () => {
  const db = table({ 1: 'old' })
  const [reader, writer] = world().fleet(2, db)
  const slow = db.holdNextLoad()
  const first = reader.rows.get(1)
  await settle()
  db.set(1, 'new')
  await writer.rows.invalidate(1)
  assert.equal(await reader.rows.get(1), 'new')
  slow.open()
  assert.equal(await first, 'old')
  assert.equal(await reader.rows.get(1), 'new')
})

test('onOvertaken retries or throws', async () => {
  for (const invalidate of [(p) => p.rows.invalidate(1), (p) => p.rows.clear(), (p) => p.cache.invalidateTags(['t'])]) {
    for (const onOvertaken of ['retry', 'throw']) {
      const db = table({ 1: 'old' })
      const [reader, writer] = world().fleet(2, db, { onOvertaken, tags: () => ['t'] })
      const slow = db.holdNextLoad()
      const read = reader.rows.get(1)
      await settle()
      db.set(1, 'new')
      await invalidate(writer)
      slow.open()
      if (onOvertaken === 'retry') assert.equal(await read, 'new')
      else await assert.rejects(read, { code: 'OVERTAKEN' })
    }
  }
})

test('retries end even if every load is overtaken', async () => {
  let loads = 0
  const [a] = world().fleet(1, { load: (id) => a.rows.invalidate(id).then(() => ++loads) }, { onOvertaken: 'retry' })
  assert.equal(await a.rows.get(1), 4)
})

for (const [what, row] of [
  ['a row', { n: 1 }],
  ['"not found", which is not kept', null],
]) {
  test(`concurrent misses in four processes load ${what} once, however slowly`, async () => {
    const w = world()
    const db = table({ 1: row })
    const processes = w.fleet(4, db)
    const slow = db.holdNextLoad()
    const reads = []
    for (let wave = 0; wave < 5; wave++) {
      for (const { rows } of processes) for (let i = 0; i < 50; i++) reads.push(rows.get(1))
      await w.advance(4_000)
    }
    slow.open()
    const values = await Promise.all(reads)
    assert.deepEqual(values, Array(1_000).fill(row))
    assert.equal(db.calls.length, 1)
    if (row) assert.equal(new Set(values).size, 1_000, 'each caller has its own copy')
    assert.equal(w.timers.size, 0)
  })
}

test("a dead loader's lease goes to one of those waiting, within seconds", async () => {
  const w = world()
  const db = table({ 1: 'row' })
  const [dying, ...others] = w.fleet(3, db)
  db.holdNextLoad()
  void dying.rows.get(1)
  await settle()
  dying.kill()
  assert.deepEqual(await w.finish(Promise.all(others.map(({ rows }) => rows.get(1)))), ['row', 'row'])
  assert.ok(w.now() < 3_500)
  assert.equal(db.calls.length, 2)
})

test('readers of an id that is written faster than it loads are answered, by few loads', async () => {
  const w = world()
  let version = 0
  let running = 0
  let peak = 0
  const load = async (_id) => {
    const seen = version
    peak = Math.max(peak, ++running)
    await new Promise((fire) => w.timers.add({ at: w.now() + 50, fire, owner: {} }))
    running--
    return seen
  }
  const [writer, ...readers] = w.fleet(3, { load })
  const reads = []
  for (let step = 0; step < 200; step++) {
    version++
    await writer.rows.invalidate(1)
    for (const { rows } of readers) reads.push([version, track(rows.get(1))])
    await w.advance(5)
  }
  for (const [least, read] of reads.slice(0, 300)) assert.ok(read.value >= least)
  assert.ok(peak <= 4, `${peak} loads at once`)
})

test('"not found" keeps its kind, and is kept only for notFoundTtl', async () => {
  for (const missing of [null, undefined]) {
    const w = world()
    let loads = 0
    const load = (_id) => (++loads ? missing : 0)
    const { cache } = w.start()
    const plain = cache.define('plain', { load, ttl: '1h' })
    const kept = cache.define('kept', { load, ttl: '1h', notFoundTtl: '1m' })
    for (const rows of [plain, plain, kept, kept]) assert.equal(await rows.get(1), missing)
    assert.equal(loads, 3)
    await w.advance(60_000)
    await kept.get(1)
    assert.equal(loads, 4)
  }
})

test('falsy values and empty lists are hits', async () => {
  const values = [0, '', false, Number.NaN, []]
  const db = table(values)
  const [a] = world().fleet(1, db)
  for (let round = 0; round < 2; round++) assert.deepEqual(await a.rows.getMany([0, 1, 2, 3, 4]), values)
  assert.equal(db.calls.length, 5)
})

test('the ttl counts from the start of the load, and jitter only shortens it', async () => {
  const w = world()
  const ids = Array.from({ length: 200 }, (_, id) => id)
  const db = table(ids.map(String))
  const [a] = w.fleet(1, db, { load: undefined, loadMany: db.loadMany, ttl: '10s' })
  const slow = db.holdNextLoad()
  const first = a.rows.getMany(ids)
  await w.advance(4_000)
  slow.open()
  await first
  const reloadedAfter = async (ms) => {
    await w.advance(ms)
    db.calls.length = 0
    await a.rows.getMany(ids)
    return db.calls.flat().length
  }
  assert.equal(await reloadedAfter(4_990), 0)
  const early = await reloadedAfter(510)
  assert.ok(early > 20 && early < 180, `${early} of 200 had expired`)
  assert.equal(await reloadedAfter(500), 200 - early)
})

test('a reply that arrives after the value has expired is not served', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [a] = w.fleet(1, db, { ttl: 100 })
  await a.rows.get(1)
  db.set(1, 'new')
  const reply = a.holdReply('read')
  const read = a.rows.get(1)
  await w.advance(200)
  reply.open()
  assert.equal(await read, 'new')
})

test('a ttl can be a fraction, a year, or a function of the value', async () => {
  const w = world()
  const db = table({ brief: 0.5, year: '1y', over: -5 })
  const [a] = w.fleet(1, db, { ttl: (value) => value })
  const readAll = () => a.rows.getMany(['brief', 'year', 'over'])
  await readAll()
  await readAll()
  await w.advance(300 * 86_400_000)
  await readAll()
  assert.deepEqual(db.calls, ['brief', 'year', 'over', 'over', 'brief', 'over'])
})

test('getMany answers in the order asked, repeats included, from hits and one batch', async () => {
  const db = table({ 1: { n: 1 }, 2: { n: 2 }, 3: { n: 3 } })
  const [a] = world().fleet(1, db, { loadMany: db.loadMany })
  await a.rows.get(2)
  const values = await a.rows.getMany(new Set([3, 2, 9, 1, '3']))
  assert.deepEqual(values, [{ n: 3 }, { n: 2 }, undefined, { n: 1 }, { n: 3 }])
  assert.notEqual(values[0], values[4])
  assert.deepEqual(db.calls, [2, [3, 9, 1]])
  assert.deepEqual(await a.rows.getMany([]), [])
})

test('separate gets of one turn reach loadMany as one batch', async () => {
  const db = table({ 1: 'a', 2: 'b', 3: 'c' })
  const [a] = world().fleet(1, db, { load: undefined, loadMany: db.loadMany })
  const afterAwaits = async (id) => {
    for (let step = 0; step < 2 * id; step++) await null
    return a.rows.get(id)
  }
  assert.deepEqual(await Promise.all([1, 2, 3].map(afterAwaits)), ['a', 'b', 'c'])
  assert.deepEqual(db.calls, [[1, 2, 3]])
})

test("loadMany's keys are matched as ids, and anything else is refused", async () => {
  const { cache } = world().start()
  const read = (name, result, options) =>
    cache.define(name, { loadMany: () => result, ttl: 1e3, ...options }).getMany([1])
  assert.deepEqual(await read('text', new Map([['1', 'one']])), ['one'])
  assert.deepEqual(await read('normalised', new Map([['01', 'one']]), { key: Number }), ['one'])
  await assert.rejects(read('extra', new Map([[2, 'two']])), { code: 'BAD_LOADER_RESULT', message: /not asked for/ })
  await assert.rejects(read('array', ['one']), { code: 'BAD_LOADER_RESULT', message: /an array.*Return a Map/ })
})

test('overlapping getMany calls in two processes do not wait for each other in a cycle', async () => {
  const db = table({ 1: 'a', 2: 'b', 3: 'c' })
  const [a, b] = world().fleet(2, db, { load: undefined, loadMany: db.loadMany })
  const holds = [db.holdNextLoad(), db.holdNextLoad()]
  const reads = [a.rows.getMany([1]), b.rows.getMany([2, 1])]
  await settle()
  reads.push(a.rows.getMany([2, 3, 1]))
  await settle()
  assert.deepEqual(db.calls, [[1], [2], [3]])
  for (const hold of holds) hold.open()
  assert.deepEqual(await Promise.all(reads), [['a'], ['b', 'a'], ['b', 'c', 'a']])
  assert.equal(db.calls.length, 3)
})

test('a getMany larger than every queue succeeds', async () => {
  const rows = createCache({ store: memoryStore() }).define('rows', { load: (id) => id * 2, ttl: '1m' })
  const values = await rows.getMany(Array.from({ length: 105_000 }, (_, id) => id))
  assert.ok(values.length === 105_000 && values.every((value, id) => value === id * 2))
})

test('key normalises ids for loaders, reads and writes', async () => {
  const db = table({ 'ada@example.com': 'old' })
  const [a] = world().fleet(1, db, { key: (email) => email.toLowerCase() })
  await a.rows.getMany(['Ada@example.com', 'ADA@example.com'])
  await a.rows.write('adA@example.com', () => db.set('ada@example.com', 'new'))
  assert.equal(await a.rows.get('ada@EXAMPLE.com'), 'new')
  assert.deepEqual(db.calls, ['ada@example.com', 'ada@example.com'])
})

test('changing an id object after the call does not change what is loaded', async () => {
  const [a] = world().fleet(1, { load: (query) => query.page })
  const query = { page: 1 }
  const reads = [a.rows.get(query), a.rows.getMany([query])]
  query.page = 2
  assert.deepEqual(await Promise.all(reads), [1, [1]])
})

test('no two prefixes, collections or ids share an entry', async () => {
  const store = memoryStore()
  const ids = ['__proto__', '', 'a:b', 'b', '{x}', '#', 'b#', '%23', '🙂', 'x'.repeat(5_000), `${'x'.repeat(5_000)}y`]
  const collections = ['a', 'a:b', 'a#', 'a%23', 'a:b#'].flatMap((prefix) => {
    const cache = createCache({ store, prefix })
    return ['b', 'b:b', 'b#b', '__proto__'].map((name) => [
      (id) => [prefix, name, id],
      cache.define(name, { load: (id) => [prefix, name, id], ttl: '1m' }),
    ])
  })
  for (let round = 0; round < 2; round++) {
    for (const [expected, rows] of collections) assert.deepEqual(await rows.getMany(ids), ids.map(expected))
  }
})

test('a loader may take no id', async () => {
  let version = 0
  const settings = world()
    .start()
    .cache.define('settings', { load: () => ++version, ttl: '1m' })
  assert.deepEqual([await settings.get(), await settings.get(), await settings.get('')], [1, 1, 2])
  await settings.invalidate()
  assert.equal(await settings.get(), 3)
})

test('getOrLoad keeps the same promises without a collection', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [a, b] = [w.start().cache, w.start().cache]
  const read = (cache) => cache.getOrLoad(['row', 1], () => db.load(1), { ttl: '1m', tags: ['rows'] })
  const slow = db.holdNextLoad()
  const reads = Promise.all([read(a), read(a)])
  await settle()
  db.set(1, 'new')
  await b.invalidateKey(['row', '1'])
  slow.open()
  assert.deepEqual([await reads, await read(b), await read(a)], [['old', 'old'], 'new', 'new'])
  assert.equal(db.calls.length, 2)
  db.set(1, 'newer')
  await a.invalidateTags(['rows'])
  assert.equal(await read(b), 'newer')
})

test("a collection's calls work apart from it, as in ids.map(rows.get)", async () => {
  const db = table({ 1: 'old', 2: 'other' })
  const { get, getMany, invalidate, write, clear } = createCache({ store: memoryStore() }).define('rows', {
    load: db.load,
    ttl: '1h',
  })
  assert.deepEqual(await Promise.all([1, 2].map(get)), ['old', 'other'])
  db.set(1, 'new')
  await Promise.all([1].map(invalidate))
  await write(2, () => db.set(2, 'written'))
  assert.deepEqual(await getMany([1, 2]), ['new', 'written'])
  db.set(1, 'cleared')
  await clear()
  assert.equal(await get(1), 'cleared')
})

test('readers in a crowd share a result that is not kept, whichever process loads it', async () => {
  const w = world({ embedded: false })
  const db = table()
  const processes = w.fleet(2, db)
  const slow = db.holdNextLoad()
  const reads = []
  for (const { rows } of [processes[0], processes[1], processes[1], processes[0]]) {
    reads.push(rows.getMany([1, 1]))
    for (let turn = 0; turn < 4; turn++) await settle()
  }
  slow.open()
  assert.deepEqual(await w.finish(Promise.all(reads)), Array(4).fill([null, null]))
  assert.deepEqual(db.calls, [1])
})

test('a holder that must reload through the store asks for the lease in its first call', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [holder, writer] = w.fleet(2, db, { near: true, tags: () => ['tag'], staleIfError: '1m' })
  await w.advance(1_100)
  for (let count = 0; count < 3; count++) await w.finish(holder.rows.get(1))
  db.set(1, 'new')
  await w.finish(writer.cache.invalidateTags(['tag']))
  holder.calls.length = 0
  assert.equal(await holder.rows.get(1), 'new')
  assert.deepEqual(holder.calls, ['acquire', 'pin', 'fill'])
})
