import assert from 'node:assert/strict'
import { after, beforeEach, test } from 'node:test'
import { CLIENTS } from '../support/clients.ts'
import { startSingle } from '../support/topologies.ts'
import { until } from '../support/wait.ts'
import { table } from '../support/world.ts'
import { startApp, untilHit } from './app.ts'

const { server, address, stop } = await startSingle()
after(stop)
beforeEach(() => server.command('FLUSHALL'))

/** An application whose loader has returned once, with two readers waiting for a load of id 1 that is held back. */
async function crowded(t, rows = {}) {
  const db = table({ 1: { price: 1 }, 2: { price: 2 } })
  const app = await startApp(t, CLIENTS[0], address, db, { rows: { tags: undefined, ...rows } })
  await app.rows.get(2)
  const held = db.holdNextLoad()
  const leader = new AbortController()
  const first = [app.rows.get(1, { signal: leader.signal }).catch(() => 'aborted'), app.rows.get(1)]
  await until(() => db.calls.length === 2)
  return { ...app, db, held, leader, first }
}

for (const near of [false, true]) {
  test(`readers who come while a hot id is loading share that load, and get values of their own (near: ${near})`, async (t) => {
    const { rows, db, held, first, cache } = await crowded(t, { near })
    const later = Array.from({ length: 50 }, () => rows.get(1))
    held.open()
    const values = await Promise.all([...first, ...later])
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
    await Promise.all(first)
    assert.deepEqual(await rows.get(1), { price: 10 })
  })
}

test('readers go on when the one that they were waiting behind gives up', async (t) => {
  const { rows, db, held, leader, first } = await crowded(t)
  const later = rows.get(1)
  leader.abort()
  held.open()
  assert.deepEqual(await Promise.all([...first, later]), ['aborted', { price: 1 }, { price: 1 }])
  assert.deepEqual(db.calls, [2, 1])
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
