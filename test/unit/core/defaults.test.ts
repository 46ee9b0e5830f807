import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, mock, test } from 'node:test'
import { extensionOf } from '../../../src/cache/extension.ts'
import { Watches } from '../../../src/feeds/rules.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { advanceFeeds, gate, LAYOUTS, settle, table, track, world } from '../../support/world.ts'

const request = new AsyncLocalStorage()
const UUID = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
const UPPER = UUID.toUpperCase()

describe('whose context a loader runs in', () => {
  test("an inline loader runs in its caller's, and so do its refreshes", async () => {
    const w = world()
    const { cache } = w.start()
    const seen = []
    const load = () => seen.push(request.getStore())
    const read = (who) => request.run(who, () => cache.getOrLoad('k', load, { ttl: '1s', staleWhileRevalidate: '1m' }))
    await read('first')
    await w.advance(2_000)
    await read('second')
    await w.advance(10)
    assert.deepEqual(seen, ['first', 'second'])
  })

  test('inside a write, what an inline loader returns is neither stored nor shared', async () => {
    const { cache } = world().start()
    const read = (value) => cache.getOrLoad('k', () => value, { ttl: '1m' })
    const slow = gate()
    const write = cache.write(() => Promise.all([read(slow.promise), read('also uncommitted')]))
    await settle()
    const outside = read('committed')
    slow.open('uncommitted')
    assert.deepEqual(
      [await write, await outside, await read('later')],
      [['uncommitted', 'also uncommitted'], 'committed', 'committed'],
    )
  })

  test('a scoped loader gets the context from before the write, and never that of another scope', async () => {
    const load = (_id) => request.getStore() ?? null
    const [{ cache, rows }] = world().fleet(1, { load }, {}, { scope: () => request.getStore()?.tenant })
    const inTransaction = (task) =>
      cache.write(() => request.run({ tenant: 'a', transaction: 1 }, () => cache.write(task)))
    await request.run({ tenant: 'a' }, async () => {
      assert.deepEqual(await inTransaction(() => rows.get(1)), { tenant: 'a' })
      assert.equal(await cache.withScope('b', () => rows.get(2)), null)
      assert.equal(await cache.write(() => request.run({ tenant: 'b' }, () => rows.get(3))), null)
    })
  })
})

describe('two spellings of a UUID', () => {
  const SHAPES = { alone: (id) => id, 'in text': (id) => `user:${id}`, 'in an object': (id) => ({ id, n: 1 }) }
  for (const [layout, settings] of LAYOUTS) {
    for (const [shape, idOf] of Object.entries(SHAPES)) {
      test(`${layout}, ${shape}: they share invalidations and tags, in every tier, but not values`, async () => {
        const w = world(settings)
        let version = 0
        const load = (id) => `${JSON.stringify(id)} ${version}`
        const [reader, writer] = w.fleet(2, { load }, { near: true, tags: () => [`user:${UPPER}`] })
        await w.advance(100)
        const ids = [UUID, UPPER, `A${UUID.slice(1)}`].map(idOf)
        const changes = [
          ...ids.map((id) => () => writer.rows.invalidate(id)),
          () => writer.cache.invalidateTags([`user:${UUID}`]),
        ]
        for (const change of changes) {
          version++
          await w.finish(change())
          for (let round = 0; round < 3; round++)
            assert.deepEqual(await w.finish(reader.rows.getMany(ids)), ids.map(load))
        }
        assert.ok(reader.cache.stats().rows.nearHits >= 2 * changes.length)
      })
    }
  }

  test('loadMany may answer in the spelling of the database', async () => {
    const [{ rows }] = world().fleet(1, {}, { loadMany: () => new Map([[UUID, 'row']]) })
    assert.deepEqual(await rows.getMany([UPPER, UUID]), ['row', 'row'])
  })
})

test('a whole row that is passed for an object id invalidates that id', async () => {
  const row = { org: 1, user: 2, role: 'admin', avatar: Buffer.from('x') }
  const [{ rows }] = world().fleet(1, { load: (_id) => row.role })
  for (const change of [
    () => rows.invalidate(row),
    () => rows.write(row, () => {}),
    () => rows.invalidateMany([row]),
  ]) {
    await rows.get({ org: 1, user: 2 })
    row.role = `${change}`
    await change()
    assert.equal(await rows.get({ org: 1, user: 2 }), row.role)
  }
})

describe('a lowered ttl', () => {
  for (const [kind, ttl] of Object.entries({ fixed: '1m', computed: () => '1m' })) {
    test(`${kind}: holds for entries that were stored with a longer one`, async () => {
      const w = world()
      const db = table({ 1: 'old' })
      const [before] = w.fleet(1, db, { ttl: '30d' })
      const [after] = w.fleet(1, db, { ttl, near: true })
      const key = (given) => after.cache.getOrLoad(1, () => db.load(1), { ttl: given, near: true })
      await Promise.all([before.rows.get(1), key('30d')])
      db.set(1, 'new')
      await w.advance(59_000)
      for (let round = 0; round < 3; round++)
        assert.deepEqual([await after.rows.get(1), await key('30d')], ['old', 'old'])
      await w.advance(1_100)
      assert.deepEqual([await after.rows.get(1), await key(ttl)], ['new', 'new'])
    })
  }

  test('a ttl that counts down to a moment has not been lowered', async () => {
    const w = world()
    const db = table({ 1: { expiresAt: 100_000 } })
    const [{ rows }] = w.fleet(1, db, { ttl: ({ expiresAt }) => expiresAt - w.now() })
    await rows.get(1)
    await w.advance(80_000)
    await rows.get(1)
    assert.equal(db.calls.length, 1)
  })
})

test("an invalidation by a second copy of the cache joins the first one's write", async () => {
  const store = memoryStore()
  const db = table({ 1: 'old' })
  const [first, second] = [1, 2].map(() => createCache({ store }))
  const [rows, sameRows] = [first, second].map((cache) => cache.define('rows', { load: db.load, ttl: '1h' }))
  await first.write(async () => {
    await sameRows.invalidate(1)
    await rows.get(1)
    db.set(1, 'new')
  })
  assert.equal(await rows.get(1), 'new')
  const pages = first.define('pages', { load: (id) => sameRows.get(id), ttl: '1h' })
  await pages.get(1)
  await rows.write(1, () => db.set(1, 'newer'))
  assert.equal(await pages.get(1), 'newer')
})

describe('defining a collection again', () => {
  for (const embedded of [true, false]) {
    test(`with a loader of the same text shares invalidations but no values, ${embedded ? 'in' : 'outside'} the process`, async () => {
      const w = world({ embedded })
      const { cache } = w.start()
      const loads = { users: 0, orders: 0 }
      const over = (table) =>
        cache.define('rows', { load: (id) => `${table} ${id} #${++loads[table]}`, ttl: '1m', near: true })
      const users = over('users')
      await w.finish(users.get(1))
      const orders = over('orders')
      const assertRead = async (id, load) =>
        assert.deepEqual(await w.finish(Promise.all([users.get(id), orders.get(id)])), [
          `users ${id} #${load}`,
          `orders ${id} #${load}`,
        ])
      for (let round = 0; round < 3; round++) for (const id of [1, 2]) await assertRead(id, id)
      await w.finish(users.invalidate(1))
      await assertRead(1, 3)
      await w.finish(orders.invalidate(2))
      await assertRead(2, 4)
      await cache.setMode('bypass')
      await assertRead(2, 5)
    })
  }

  test('with an edited loader serves neither the values of the other', async () => {
    const { cache } = world().start()
    const first = cache.define('rows', { load: (id) => `first ${id}`, ttl: '1m' })
    await first.get(1)
    const second = cache.define('rows', { load: (id) => ({ id }), ttl: '1m' })
    assert.deepEqual(await Promise.all([second.get(1), first.get(1), second.get(1)]), [{ id: 1 }, 'first 1', { id: 1 }])
    await first.invalidate(1)
    assert.equal((await second.inspect(1)).state, 'empty')
  })
})

test("a rule whose tag fits none of the entries' is reported, and its table's changes end them all the same", async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const options = {
    tags: (id) => [`org:${id}`],
    dependsOn: [
      { table: 'orgs', tag: 'orgs:{id}' },
      { table: 'orgs', tag: 'org:{id}' },
    ],
  }
  const [{ cache, rows, errors }] = w.fleet(1, db, options)
  await advanceFeeds(cache)
  await rows.get(1)
  assert.deepEqual(
    errors.map(({ code, message }) => [code, message.includes('orgs:{id}')]),
    [['BAD_TAG', true]],
  )
  const extension = extensionOf(cache)
  const [mistyped, right] = new Watches(extension, undefined).current()
  db.set(1, 'new')
  await extension.invalidate(right.targets([['2']]))
  assert.equal(await rows.get(1), 'old')
  await extension.invalidate(mistyped.targets([['1']]))
  assert.equal(await rows.get(1), 'new')
})

test("one collection's hung loader holds up no other collection", async () => {
  const { cache } = world().start()
  const hung = cache.define('hung', { load: (_id) => new Promise(() => {}), ttl: '1m' })
  track(hung.getMany(Array.from({ length: 500 }, (_, id) => id)))
  await settle()
  assert.equal(await cache.define('healthy', { load: (id) => id, ttl: '1m' }).get(1), 1)
})

test('a load that times out inside a write says that writes may hold the pool', async () => {
  const w = world()
  const [{ cache, rows }] = w.fleet(1, { load: (_id) => new Promise(() => {}) })
  await assert.rejects(w.finish(cache.write(() => rows.get(1))), {
    code: 'LOAD_TIMEOUT',
    message: /every connection of the pool/,
  })
  await assert.rejects(w.finish(rows.get(2)), { message: /raise loadTimeout/ })
})

describe('one bad id in a batch', () => {
  const ids = Array.from({ length: 16 }, (_, id) => id)
  const readEach = async (rows) =>
    (await Promise.allSettled(ids.map((id) => rows.get(id)))).map(({ value }) => value ?? 'failed')
  for (const [fault, answer] of Object.entries({
    'that the database refuses': (id) => assert.fail(`${id} is out of range`),
    'that comes back in another spelling': (id) => [`0${id}`, id],
  })) {
    test(`${fault} fails only its own caller`, async () => {
      const loadMany = (asked) => new Map(asked.map((id) => (id === 3 || id === 12 ? answer(id) : [id, id])))
      const [{ rows }] = world().fleet(1, {}, { loadMany })
      assert.deepEqual(await readEach(rows), ids.with(3, 'failed').with(12, 'failed'))
    })
  }

  test('a database that is down is not asked again', async () => {
    const loadMany = mock.fn(() => Promise.reject(Object.assign(new Error('down'), { code: 'ECONNREFUSED' })))
    await readEach(world().fleet(1, {}, { loadMany })[0].rows)
    assert.equal(loadMany.mock.callCount(), 1)
  })
})

describe('a write that throws', () => {
  const withCode = (code) => Object.assign(new Error('refused'), { code })
  for (const [name, error, lifts] of [
    ['a duplicate key', withCode('23505'), true],
    ['bad data', withCode('22P02'), true],
    ["a serialization failure in an ORM's error", new Error('failed', { cause: { parent: withCode('40001') } }), true],
    ["MySQL's duplicate key", { code: 'ER_DUP_ENTRY', sqlState: '23000' }, true],
    ['an unknown outcome', withCode('40003'), false],
    ['a lost connection', withCode('ECONNRESET'), false],
    ['anything else', new Error('bug'), false],
  ]) {
    test(`${name} ${lifts ? 'lifts its guards at once' : 'leaves its guards to lapse'}`, async () => {
      const db = table({ 1: 'old', 2: 'old' })
      const [{ cache, rows }] = world().fleet(1, db, { tags: (id) => [`row:${id}`] })
      await rows.getMany([1, 2])
      const write = cache.write(async (w) => {
        await w.guardTags(['row:2'])
        await rows.write(1, () => db.set(1, 'new') ?? Promise.reject(error))
      })
      await assert.rejects(write, (thrown) => thrown === error)
      for (let round = 0; round < 2; round++) assert.deepEqual(await rows.getMany([1, 2]), ['new', 'old'])
      assert.equal(db.calls.length, lifts ? 4 : 6)
    })
  }
})

test("with whenDown 'proceed' and the breaker open, a transaction waits for nothing", async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const [a, b] = w.fleet(2, db, {}, { whenDown: 'proceed' })
  await b.rows.get(1)
  a.hang()
  await w.finish(a.rows.get(2))
  const began = w.now()
  await w.finish(
    a.cache.write(async () => {
      for (const id of [1, 2, 3]) await a.rows.invalidate(id)
      await a.cache.invalidateTags(['t'])
      db.set(1, 'new')
    }),
  )
  assert.equal(w.now(), began)
  a.heal()
  await w.advance(3_000)
  assert.equal(await b.rows.get(1), 'new')
})

test('a cache can set the default ttl', async () => {
  const w = world()
  const db = table({ 1: 'old' })
  const { cache } = w.start({ ttl: '1m' })
  const rows = cache.define('rows', { load: db.load })
  const read = () => Promise.all([rows.get(1), cache.getOrLoad(1, () => db.load(1))])
  await read()
  db.set(1, 'new')
  assert.deepEqual(await read(), ['old', 'old'])
  await w.advance(60_000)
  assert.deepEqual(await read(), ['new', 'new'])
})

test('on the memory store, dependsOn needs a feed unless a test asks to do without', async () => {
  for (const assumeFeeds of [undefined, true]) {
    const errors = []
    const db = table({ 1: 'row' })
    const cache = createCache({ store: memoryStore({ assumeFeeds }), onError: (error) => errors.push(error) })
    const rows = cache.define('rows', { load: db.load, ttl: '1h', dependsOn: [{ table: 'rows', id: 'id' }] })
    for (let round = 0; round < 3; round++) await rows.get(1)
    assert.deepEqual([db.calls.length, errors.length], assumeFeeds ? [1, 0] : [3, 1])
    if (!assumeFeeds) assert.match(`${errors[0].code} ${errors[0].message}`, /FEED_BEHIND.*assumeFeeds: true/)
  }
  assert.throws(() => memoryStore({ assumeFeeds: 'yes' }), { code: 'BAD_OPTION' })
})

test('a store that assumes feeds stops doing so once one has started', async () => {
  const w = world({ assumesFeeds: true })
  const db = table({ 1: 'row' })
  const [{ cache, rows }] = w.fleet(1, db, { dependsOn: [{ table: 'rows', id: 'id' }] })
  await rows.get(1)
  await w.advance(60_000)
  await rows.get(1)
  assert.equal(db.calls.length, 1)
  await advanceFeeds(cache)
  await w.advance(6_000)
  await rows.get(1)
  assert.equal(db.calls.length, 2)
})
