import assert from 'node:assert/strict'
import { EventEmitter } from 'node:events'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import DataLoader from 'dataloader'
import { noteForeignRead } from '../../../src/base/foreign-reads.ts'
import { extensionOf } from '../../../src/cache/extension.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { gate, settle, table, world } from '../../support/world.ts'

const codesOf = (errors) => errors.map(({ code }) => code)

async function start({ embedded = true, near = false } = {}) {
  const w = world({ embedded })
  const db = table({ 1: 'old', 2: 'old' })
  const [{ cache, rows, errors }] = w.fleet(1, db, { near, notFoundTtl: '1h' })
  await w.advance(100)
  const loads = []
  const card = (id, load) => cache.getOrLoad(id, () => loads.push(id) && load(), { ttl: '1h', notFoundTtl: '1h' })
  const rename = (id) => w.finish(rows.write(id, () => db.set(id, 'new')))
  /** Its batch goes out when the test says so, in the context of the call that began it. */
  const batched = (batch = (ids) => rows.getMany(ids)) => {
    const full = gate()
    return { names: new DataLoader(batch, { batchScheduleFn: (send) => full.promise.then(send) }), send: full.open }
  }
  return { w, db, cache, rows, errors, loads, card, rename, batched }
}

for (const [name, settings] of [
  ['memory store', {}],
  ['remote store', { embedded: false }],
  ['near copies', { embedded: false, near: true }],
]) {
  describe(name, () => {
    test('loaders that share a batch are each stored, and end with its rows', async () => {
      const { w, rows, errors, loads, card, rename } = await start(settings)
      const request = () => {
        const names = new DataLoader((ids) => rows.getMany(ids))
        return w.finish(Promise.all([1, 2, 3].map((id) => card(id, () => names.load(id)))))
      }
      for (let round = 0; round < 3; round++) await w.finish(rows.getMany([1, 2, 3]))
      await request()
      assert.deepEqual(
        [await request(), loads],
        [
          ['old', 'old', null],
          [1, 2, 3],
        ],
      )
      await rename(2)
      assert.deepEqual(await request(), ['old', 'new', null])
      await rename(3)
      assert.deepEqual([await request(), errors], [['old', 'new', 'new'], []])
    })

    for (const [memo, remember] of Object.entries({
      DataLoader: (rows) => {
        const names = new DataLoader((ids) => rows.getMany(ids))
        return () => names.load(1)
      },
      promise: (rows) => {
        let promise
        return () => {
          promise ??= rows.get(1)
          return promise
        }
      },
      'primed DataLoader': (rows) => {
        const names = new DataLoader(() => assert.fail('primed'))
        let isPrimed = false
        return async () => {
          if (!isPrimed) names.prime(1, await rows.get(1))
          isPrimed = true
          return names.load(1)
        }
      },
    })) {
      test(`a loader ends with the rows of a ${memo} that an earlier load settled`, async () => {
        const { w, rows, loads, card, rename } = await start(settings)
        const read = remember(rows)
        await w.finish(card('first', read))
        await w.finish(card('second', read))
        assert.deepEqual([await w.finish(card('second', read)), loads], ['old', ['first', 'second']])
        await rename(1)
        assert.equal(await w.finish(card('second', remember(rows))), 'new')
      })
    }

    test('a loader that joins a batch begun outside any load is not stored, which is reported once', async () => {
      const { w, errors, card, rename, batched } = await start(settings)
      const request = async () => {
        const { names, send } = batched()
        const both = Promise.all([names.load(1), card(2, () => names.load(2))])
        await w.advance(5)
        send()
        return (await w.finish(both))[1]
      }
      assert.equal(await request(), 'old')
      await rename(2)
      assert.deepEqual([await request(), codesOf(errors)], ['new', ['NOT_STORED']])
    })

    test("a loader that gets a DataLoader's memo from before any load ran is not stored", async () => {
      const { w, rows, card, rename } = await start(settings)
      const request = async () => {
        const names = new DataLoader((ids) => rows.getMany(ids))
        await w.finish(names.load(1))
        return w.finish(card(1, () => names.load(1)))
      }
      for (let round = 0; round < 3; round++) await w.finish(rows.get(1))
      assert.equal(await request(), 'old')
      await rename(1)
      assert.equal(await request(), 'new')
    })

    test('loads that only run side by side, or wait for one inner load, inherit nothing from each other', async () => {
      const { w, db, rows, errors, loads, card, rename } = await start(settings)
      db.set(3, 'shared')
      const request = () =>
        w.finish(
          Promise.all([
            rows.get(2).then(() => rows.get(3)),
            ...[1, 2].map((id) => card(id, async () => [await rows.get(id), await rows.get(3)])),
          ]),
        )
      await request()
      await rename(1)
      await request()
      assert.deepEqual([loads, errors], [[1, 2, 1], []])
    })
  })
}

test('rows pass through a batch that reads another batch', async () => {
  const { w, card, rename, batched } = await start()
  const request = async () => {
    const inner = batched()
    const outer = batched((ids) => inner.names.loadMany(ids))
    const all = Promise.all([
      card('a', () => inner.names.load(1)),
      card('b', () => outer.names.load(1)),
      card('c', () => outer.names.load(2)),
    ])
    for (const { send } of [outer, inner]) await w.advance(5).then(send)
    return (await w.finish(all))[2]
  }
  assert.equal(await request(), 'old')
  await rename(2)
  assert.equal(await request(), 'new')
})

test('rows pass through a batch that answers from a timer', async () => {
  const { rows, card, rename } = await start()
  const request = () => {
    const waiting = []
    const read = (id) =>
      new Promise((resolve) => {
        if (waiting.push({ id, resolve }) > 1) return
        setImmediate(async () => {
          const names = await rows.getMany(waiting.map(({ id }) => id))
          setTimeout(() => names.map((name, index) => waiting[index].resolve(name)))
        })
      })
    return Promise.all([1, 2].map((id) => card(id, () => read(id))))
  }
  await request()
  await rename(2)
  assert.deepEqual(await request(), ['old', 'new'])
})

test('a batch that reads no cache leaves its loaders stored, wherever it began', async () => {
  const { w, errors, loads, card, batched } = await start()
  for (let round = 0; round < 2; round++) {
    const { names, send } = batched((ids) => sleep(1, ids))
    const all = Promise.all([names.load(0), ...[1, 2].map((id) => card(id, () => names.load(id)))])
    await w.advance(5).then(send)
    await all
  }
  assert.deepEqual([loads, errors], [[1, 2], []])
})

test('a connection that a reader of the cache hands on, or a client from start-up, brings no rows', async () => {
  const { rows, errors, loads, card } = await start()
  const client = Promise.resolve({ query: () => 'row' })
  const waiting = []
  const connect = () => new Promise((resolve) => waiting.push(resolve))
  const getClient = async () => client
  const load = async () => (await connect()) && (await getClient()).query()
  const first = card(1, load)
  await settle()
  await rows.get(1)
  waiting.pop()(new EventEmitter())
  assert.deepEqual([await first, await card(1, () => 'loaded again'), loads, errors], ['row', 'row', [1], []])
})

test('undefined from a batch begun outside any load means "not found", and from a queue only "go on"', async () => {
  const { rows, loads, card, batched } = await start()
  const slow = gate()
  const running = card('running', () => slow.promise)
  await settle()
  for (let round = 0; round < 2; round++) {
    const { names, send } = batched(async (ids) => (await rows.getMany(ids)).map((name) => name ?? undefined))
    const queue = []
    await rows.get(1)
    const all = Promise.all([
      names.load(1),
      card('missing', async () => `${await names.load(9)}`),
      card('queued', () => new Promise((resolve) => queue.push(resolve)).then(() => 'row')),
    ])
    await settle()
    queue.pop()?.()
    send()
    await all
  }
  slow.open('done')
  await running
  assert.deepEqual(loads, ['running', 'missing', 'queued', 'missing'])
})

test('a promise that loaders have shared for ten seconds is set-up, and no longer keeps them from being stored', async (t) => {
  const { rows, loads, card } = await start()
  const slow = gate()
  const running = card('running', () => slow.promise)
  await settle()
  const settings = rows.get(1).then(() => 'settings')
  const read = () => card('page', () => settings)
  await read()
  await read()
  const later = performance.now() + 10_001
  t.mock.method(performance, 'now', () => later)
  await read()
  await read()
  slow.open('done')
  await running
  assert.deepEqual(loads, ['running', 'page', 'page', 'page'])
})

describe('a read whose dependencies cannot be inherited', () => {
  async function assertUnstored(outer, read, fault) {
    let loads = 0
    const page = () => outer.cache.getOrLoad('page', async () => [++loads, await read()], { ttl: '1h' })
    const site = () => outer.cache.getOrLoad('site', page, { ttl: '1h' })
    for (let round = 1; round <= 3; round++) assert.equal((await site())[0], round)
    assert.deepEqual(codesOf(outer.errors), ['NOT_STORED'])
    assert.match(outer.errors[0].message, fault)
  }
  const open = (options) => {
    const errors = []
    return { errors, cache: createCache({ store: memoryStore(), onError: (error) => errors.push(error), ...options }) }
  }
  const readerOf = ({ cache }) => cache.define('rows', { load: () => 'row', ttl: '1h' }).get

  test('another store', () => assertUnstored(open(), readerOf(open()), /another store or prefix/))

  test('another prefix', () => {
    const store = memoryStore()
    return assertUnstored(open({ store }), readerOf(open({ store, prefix: 'other' })), /another store or prefix/)
  })

  test('a read that only another cache, or none, can follow', async () => {
    for (const owner of [undefined, extensionOf(open().cache)])
      await assertUnstored(open(), () => noteForeignRead(owner, 'a strange query'), /a strange query/)
  })

  test('is not one of the cache itself, or of a cache with the same store and prefix', async () => {
    const store = memoryStore()
    const { cache, errors } = open({ store })
    const read = readerOf(open({ store }))
    let loads = 0
    const load = () => noteForeignRead(extensionOf(cache), 'its own query') ?? read().then(() => ++loads)
    for (let round = 0; round < 2; round++) assert.equal(await cache.getOrLoad('page', load, { ttl: '1h' }), 1)
    assert.deepEqual(errors, [])
  })
})

test('a local reload is not kept if it was handed a row from before a write', async () => {
  const { w, cache, rows, rename } = await start({ near: true })
  let read = () => rows.get(1)
  const pages = cache.define('pages', { load: () => read(), ttl: '1h', near: true })
  await w.advance(1_100)
  for (let reads = 0; reads < 4; reads++) await w.finish(pages.get(1))

  const slow = gate()
  let memo
  const lend = () => {
    memo = rows.get(1).then(String)
    return slow.promise
  }
  const lender = cache.getOrLoad('lender', lend, { ttl: '1h' })
  await w.advance(5)
  await rename(1)
  read = () => memo
  assert.equal(await w.finish(pages.get(1)), 'old')
  read = () => rows.get(1)
  assert.equal(await w.finish(pages.get(1)), 'new')
  slow.open()
  await w.finish(lender)
})
