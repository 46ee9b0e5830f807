import assert from 'node:assert/strict'
import { after, beforeEach, test } from 'node:test'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { gate, track } from '../../support/world.ts'

const { server, address, stop } = await startSingle()
after(stop)

const setPolicy = (policy, bytes = 0) => server.command('CONFIG', 'SET', 'maxmemory-policy', policy, 'maxmemory', bytes)
beforeEach(() => Promise.all([setPolicy('noeviction'), server.command('FLUSHALL')]))

/** A counter whose database holds one total for all ids. */
async function start(t, { clientName = CLIENTS[0], at = address, db = { total: 0, applied: new Set() } } = {}) {
  const app = await startApp(t, clientName, at, { load: String }, { storeTimeout: '1m' })
  const counter = defineCounter(app.cache, 'views', {
    async flush({ id, increments }) {
      await db.before?.()
      if (!db.applied.has(id)) for (const { by } of increments) db.total += by
      db.applied.add(id)
    },
    load: async (_, { batches }) => ({ total: db.total, applied: batches.filter((id) => db.applied.has(id)) }),
    flushEvery: false,
  })
  const losses = () =>
    app.errors.filter(({ code }) => code === 'INCREMENTS_LOST').map(({ message }) => +/up to (\d+)/.exec(message)[1])
  return { ...app, counter, db, losses }
}

for (const clientName of CLIENTS) {
  test(`${clientName}: under allkeys-lru, no acknowledged increment is evicted`, async (t) => {
    const { counter, db, losses } = await start(t, { clientName })
    await setPolicy('allkeys-lru')
    for (let round = 1; round <= 3; round++) {
      await Promise.all(Array.from({ length: 200 }, (_, id) => counter.increment(id)))
      await setPolicy('allkeys-lru', 1)
      await until(async () => (await server.command('DBSIZE')) === 0)
      assert.equal(db.total, 200 * round)
    }
    await counter.flush()
    assert.deepEqual([db.total, losses()], [600, []])
  })
}

test('each increment goes by the policy of its moment', async (t) => {
  const { counter, db } = await start(t)
  const policies = ['noeviction', 'allkeys-lfu', 'volatile-lru', 'allkeys-random', 'volatile-ttl']
  for (const [digit, policy] of policies.entries()) {
    await setPolicy(policy)
    await counter.increment(1, 10 ** digit)
  }
  assert.deepEqual([db.total, await counter.get(1)], [1_010, 11_111])
})

test('a server that withholds INFO is taken to evict', async (t) => {
  await server.command('ACL', 'SETUSER', 'default', '-info', '-config|get')
  t.after(() => server.command('ACL', 'SETUSER', 'default', '+@all'))
  const { counter, db } = await start(t)
  const held = gate()
  db.before = t.mock.fn(() => held.promise)
  const increment = track(counter.increment(1))
  await until(() => db.before.mock.callCount() > 0)
  assert.equal(increment.done, false)
  held.open()
  await until(() => increment.done)
  assert.equal(db.total, 1)
})

test('an increment that neither Redis nor the database can keep is rejected', async (t) => {
  const { counter, db, errors } = await start(t)
  await setPolicy('allkeys-lru')
  db.before = () => Promise.reject(new Error('The database is down'))
  await assert.rejects(counter.increment(1), { code: 'FLUSH_FAILED' })
  db.before = undefined
  await counter.increment(1, 10)
  assert.deepEqual([db.total, errors.map(({ code }) => code)], [10, ['FLUSH_FAILED']])
})

test('a process that has gone quiet reports what a FLUSHALL took', async (t) => {
  const { counter, losses } = await start(t)
  for (let n = 0; n < 3; n++) await counter.increment(1)
  await server.command('FLUSHALL')
  await until(() => losses().length > 0)
  await counter.increment(1)
  assert.deepEqual(losses(), [3])
})

test('a process that flushes reports a FLUSHALL that took the increments of one that has ended', async (t) => {
  const [writer, flusher] = [await start(t), await start(t)]
  await writer.counter.increment(1)
  await flusher.counter.flush()
  await writer.counter.increment(1)
  await writer.cache.close()
  assert.deepEqual(flusher.errors, [])
  await server.command('FLUSHALL')
  await flusher.counter.flush()
  await flusher.counter.flush()
  assert.deepEqual(
    flusher.errors.map(({ code }) => code),
    ['INCREMENTS_IN_DOUBT'],
  )
})

test('a rollback that keeps the batch but not its last increment fails the flush', async (t) => {
  const { counter, db, losses } = await start(t)
  await counter.increment(1)
  const [key] = await server.command('KEYS', '*(counter)*')
  await server.command('COPY', key, 'earlier')
  await counter.increment(1, 10)
  await server.command('RENAME', 'earlier', key)
  // A stalled machine may leave the discovery to the timer.
  await counter.flush().then(
    () => assert.equal(losses().length, 1),
    (error) => assert.equal(error.code, 'INCREMENTS_LOST'),
  )
  assert.deepEqual([db.total, losses()], [1, [2]])
})

test('an increment that is resent does not hide the loss before it', async (t) => {
  const proxy = await startProxy(server.port)
  t.after(proxy.stop)
  const { counter, losses } = await start(t, { at: { ports: [proxy.port] } })
  await counter.increment(1)
  const cut = proxy.dropReplies()
  await server.command('FLUSHALL')
  const resent = counter.increment(1)
  await until(async () => (await server.command('KEYS', '*(counter)*')).length > 0)
  cut()
  await resent
  assert.deepEqual(losses(), [1])
})

test('increments that another process has flushed are not reported lost', async (t) => {
  const { counter, db, losses } = await start(t)
  await counter.increment(1)
  await (await start(t, { db })).counter.flush()
  await counter.flush()
  await server.command('FLUSHALL')
  await counter.increment(1)
  await counter.flush()
  assert.deepEqual([db.total, losses()], [2, []])
})

test('an increment after close lands in Redis, for the next process to flush', async (t) => {
  const { cache, counter, db } = await start(t)
  await cache.close()
  await counter.increment(1, 5)
  assert.deepEqual([db.total, await counter.get(1)], [0, 5])
  await (await start(t, { db })).counter.flush()
  assert.equal(db.total, 5)
})
