import assert from 'node:assert/strict'
import { after, beforeEach, test } from 'node:test'
import { startApp, untilHit } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

const { server, address, stop } = await startSingle()
after(stop)
beforeEach(() => server.command('FLUSHALL'))

/** An application with two readers waiting for a load that is held back. */
async function crowded(t, rows = {}, id = 1, options = undefined) {
  const db = table({ 1: { price: 1 }, 2: { price: 2 } })
  const app = await startApp(t, CLIENTS[0], address, db, { rows: { tags: undefined, ...rows } })
  await app.rows.get(2)
  const held = db.holdNextLoad()
  const first = app.rows.getMany([id, id], options).catch(() => 'aborted')
  await until(() => db.calls.length === 2)
  return { ...app, db, held, first }
}

for (const near of [false, true]) {
  test(`readers who come while a hot id is loading share that load, and get values of their own (near: ${near})`, async (t) => {
    const { rows, db, held, first, cache } = await crowded(t, { near })
    const later = Array.from({ length: 50 }, () => rows.get(1))
    held.open()
    const values = [...(await first), ...(await Promise.all(later))]
    assert.deepEqual(values, Array(52).fill({ price: 1 }))
    assert.equal(new Set(values).size, 52)
    const { hits, misses } = cache.stats().rows
    assert.deepEqual([db.calls, hits + misses], [[2, 1], 53])
  })

  test(`a reader after a write does not wait out the load that the write overtook (near: ${near})`, async (t) => {
    const { rows, db, held, first } = await crowded(t, { near })
    db.set(1, { price: 10 })
    await rows.invalidate(1)
    assert.deepEqual(await rows.get(1), { price: 10 })
    held.open()
    await first
    assert.deepEqual(await rows.get(1), { price: 10 })
  })
}

test('readers who come while a missing row is loading share that load too', async (t) => {
  const { rows, db, held, first, cache } = await crowded(t, {}, 3)
  const later = rows.get(3)
  await until(() => cache.stats().rows.misses === 4)
  held.open()
  assert.deepEqual([await first, await later, db.calls], [[null, null], null, [2, 3]])
})

test('a load goes on for a later reader when its first ones give up', async (t) => {
  const early = new AbortController()
  const { rows, db, held, first, cache } = await crowded(t, {}, 1, { signal: early.signal })
  const later = rows.get(1)
  await until(() => cache.stats().rows.misses === 4)
  early.abort()
  held.open()
  assert.deepEqual([await first, await later, db.calls], ['aborted', { price: 1 }, [2, 1]])
})

test("another release's value that cannot be copied is a miss, and holds up no other read", async (t) => {
  class Money {}
  const release = (value, encode) => {
    const types = {
      Money: { is: (one) => one instanceof Money, encode, decode: (data) => Object.assign(new Money(), data) },
    }
    const db = { load: () => Object.assign(new Money(), value) }
    return startApp(t, CLIENTS[0], address, db, { types, rows: { tags: undefined } })
  }
  const earlier = await release({ cents: 1 }, ({ cents }) => ({ cents }))
  await untilHit(earlier.cache, earlier.rows, 1)
  const { rows } = await release({ cents: 1, unit: 'eur' }, ({ cents, unit }) => ({ cents, unit: unit.toUpperCase() }))
  assert.deepEqual(
    (await rows.getMany([1, 1, 2])).map(({ unit }) => unit),
    ['EUR', 'EUR', 'EUR'],
  )
})

test('reads of one id in one turn are one read in Redis, also if the first is aborted', async (t) => {
  const db = table({ 1: { price: 1 } })
  const { rows, cache } = await startApp(t, CLIENTS[0], address, db, { rows: { tags: undefined } })
  await untilHit(cache, rows, 1)
  const found = async () => Number(/keyspace_hits:(\d+)/.exec(await server.command('INFO', 'stats'))[1])
  const before = await found()
  assert.equal(new Set(await rows.getMany(Array(30).fill(1))).size, 30)
  assert((await found()) - before < 10)

  const first = new AbortController()
  const reads = [rows.get(1, { signal: first.signal }).catch(() => 'aborted'), rows.get(1), rows.get(1)]
  await new Promise(setImmediate)
  first.abort()
  assert.deepEqual([(await Promise.all(reads)).slice(1), db.calls], [[{ price: 1 }, { price: 1 }], [1]])
})
