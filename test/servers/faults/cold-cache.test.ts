import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { caughtUp, startPair, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { gate } from '../../support/world.ts'

const LIMIT = 5
const PAGES = Array.from({ length: 20 }, (_, page) => Array.from({ length: 25 }, (_, at) => page * 25 + at))

/** A slow database that notes how it is called. */
function meteredDatabase() {
  let running = 0
  const db = {
    peak: 0,
    calls: 0,
    ids: 0,
    async loadMany(ids) {
      db.calls++
      db.ids += ids.length
      db.peak = Math.max(db.peak, ++running)
      await sleep(3)
      running--
      return new Map(ids.map((id) => [id, `row ${id}`]))
    },
    load: async (id) => (await db.loadMany([id])).get(id),
  }
  return db
}

/** Reads every page over and over, from a warm cache, through `chill`, until the cache is warm again. */
async function readThrough({ rows, cache }, db, chill) {
  const readAll = () =>
    Promise.all(
      PAGES.map(async (ids) => {
        assert.deepEqual(
          await rows.getMany(ids),
          ids.map((id) => `row ${id}`),
        )
      }),
    )
  const readUntilWarm = async () => {
    for (let misses; misses !== cache.stats().rows.misses; await readAll()) misses = cache.stats().rows.misses
  }
  await readUntilWarm()
  Object.assign(db, { peak: 0, calls: 0, ids: 0 })
  let isCold = false
  const reading = async () => {
    while (!isCold) await readAll().then(() => sleep(10))
    await readUntilWarm()
  }
  const chilling = chill().finally(() => {
    isCold = true
  })
  await Promise.all([reading(), reading(), chilling])
}

describe('the database survives a cold cache', { concurrency: 2 }, () => {
  for (const clientName of CLIENTS) {
    for (const fault of ['a flush', 'a failover']) {
      for (const batches of [false, true]) {
        const outcome = batches ? 'batches use loadMany' : 'loads stay within maxConcurrentLoads'
        test(`${clientName}: after ${fault} under load, ${outcome}`, async (t) => {
          const { primary, replica, stop } = await startPair()
          const proxy = await startProxy(primary.port)
          t.after(() => Promise.all([stop(), proxy.stop()]))
          const db = meteredDatabase()
          const options = { maxConcurrentLoads: LIMIT, rows: { loadMany: batches ? db.loadMany : undefined } }
          const app = await startApp(t, clientName, { ports: [proxy.port] }, db, options)
          await readThrough(app, db, async () => {
            if (fault === 'a flush') return primary.command('FLUSHALL')
            await caughtUp(primary, replica)
            await replica.command('REPLICAOF', 'NO', 'ONE')
            proxy.switchTo(replica.port)
            proxy.cut()
          })
          assert.ok(db.ids >= 500, `only ${db.ids} ids were loaded again`)
          if (batches) assert.ok(db.peak <= LIMIT && db.calls <= db.ids / 10, `${db.calls} calls, ${db.peak} at once`)
          else assert.equal(db.peak, LIMIT)
        })
      }
    }
  }
})

// Alone, since it blocks the event loop for long enough to time out another test's loads.
test('the queue is bounded, its overflow is a clear error, and reads recover', async (t) => {
  const { server, address, stop } = await startSingle()
  t.after(stop)
  let database = Promise.resolve()
  const db = { load: (id) => database.then(() => id) }
  const options = { maxConcurrentLoads: LIMIT, storeTimeout: '1m', rows: { tags: undefined, loadTimeout: '5m' } }
  const app = await startApp(t, CLIENTS[0], address, db, options)
  await app.cached(0, 0)
  await server.command('FLUSHALL')
  const stalled = gate()
  database = stalled.promise
  const refusals = []
  const reads = Array.from({ length: LIMIT + 100_000 + 20 }, (_, id) =>
    app.rows.get(id).catch((error) => void refusals.push(error)),
  )
  await until(() => refusals.length >= 20)
  assert.equal(app.cache.stats().rows.loads, 1 + LIMIT)
  assert.equal(refusals[0].code, 'OVERLOADED')
  assert.match(refusals[0].message, /queued for loading.*maxConcurrentLoads/)
  stalled.open()
  const served = (await Promise.all(reads)).filter((value, id) => value === id)
  assert.equal(served.length + refusals.length, reads.length)
  await app.cached(0, 0)
})
