import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { describe, test } from 'node:test'
import pg from 'pg'
import { hashText } from '../../../src/base/hash.ts'
import { defineCounter, postgresCounter } from '../../../src/write-behind/index.ts'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { pool, postgres, servers } from './servers.ts'

let names = 0
async function startCounter(t, address, { name = `c${names++}`, clientName = CLIENTS[0], cache, ...options } = {}) {
  const app = await startApp(t, clientName, address, { load: assert.fail }, cache)
  const counter = defineCounter(app.cache, name, { ...postgresCounter(pool, name), flushEvery: false, ...options })
  return { ...app, counter }
}

async function totals({ name }) {
  const { rows } = await pool.query('select id, total::float8 from unstale_counters where name = $1', [name])
  return Object.fromEntries(rows.map(({ id, total }) => [id, total]))
}

async function ownRedis(t) {
  const redis = await startSingle()
  t.after(redis.stop)
  return redis
}

describe('flushers in other processes', { concurrency: true }, () => {
  const IDS = Array.from({ length: 20 }, (_, n) => `${n}`)
  const each = (total) => Object.fromEntries(IDS.map((id) => [id, total]))
  function startFlusher(t, address, name, point) {
    const settings = JSON.stringify({ address, url: postgres.url, name, point })
    const child = fork(new URL('flusher-process.ts', import.meta.url), [settings], { execArgv: ['--import', 'tsx'] })
    t.after(() => child.kill('SIGKILL'))
    return child
  }

  for (const [kind, points] of Object.entries({
    single: ['after taking', 'before the commit', 'after the commit', 'after dropping'],
    cluster: ['after the commit'],
  })) {
    for (const point of points) {
      test(`${kind}: one that is killed ${point} loses and repeats nothing`, async (t) => {
        const { counter } = await startCounter(t, servers[kind].address)
        const reads = async () => [...new Set(await Promise.all(IDS.map(counter.get)))]
        await Promise.all(IDS.map((id) => counter.increment(id, 2)))
        assert.deepEqual(await reads(), [2])
        const [, signal] = await once(startFlusher(t, servers[kind].address, counter.name, point), 'exit')
        assert.equal(signal, 'SIGKILL')
        assert.deepEqual(await reads(), [2])
        await Promise.all(IDS.map((id) => counter.increment(id, 3)))
        assert.deepEqual(await reads(), [5])
        await counter.flush()
        assert.deepEqual(await totals(counter), each(5))
        assert.deepEqual(await counter.backlog(), { ids: 0, oldestMs: 0 })
      })
    }
  }

  test('two that race, and are killed at no chosen point, keep every read exact', async (t) => {
    const { address } = servers.single
    const { counter } = await startCounter(t, address)
    const flushers = [0, 1].map(() => startFlusher(t, address, counter.name))
    for (const [first] of await Promise.all(
      flushers.map((one) => Promise.race([once(one, 'message'), once(one, 'exit')])),
    ))
      assert.equal(first, 'ready')
    let rounds = 0
    await until(async () => {
      await Promise.all(IDS.map((id) => counter.increment(id)))
      return (await counter.get(0)) !== ++rounds || (rounds >= 30 && (await totals(counter))[0] > 0)
    })
    for (const flusher of flushers) flusher.kill('SIGKILL')
    assert.equal(await counter.get(0), rounds)
    assert.ok(rounds >= 30)
    await counter.flush()
    assert.deepEqual(await totals(counter), each(rounds))
  })
})

describe('faults of Redis', { concurrency: true }, () => {
  for (const clientName of CLIENTS) {
    test(`${clientName}: an increment whose reply is lost counts once`, async (t) => {
      const proxy = await startProxy(servers.single.server.port)
      t.after(proxy.stop)
      const { counter } = await startCounter(t, { ports: [proxy.port] }, { clientName, cache: { storeTimeout: '2m' } })
      const witness = await startCounter(t, servers.single.address, { name: counter.name })
      await counter.increment(1)
      const cut = proxy.dropReplies()
      const outcome = counter.increment(1, 10).then(
        () => 'resent',
        (error) => error.code,
      )
      await until(async () => (await witness.counter.get(1)) === 11)
      await witness.counter.flush()
      cut()
      assert.equal(await outcome, clientName === 'node-redis' ? 'STORE_UNAVAILABLE' : 'resent')
      await counter.increment(1, 100)
      await counter.flush()
      assert.deepEqual(await totals(counter), { 1: 111 })
    })

    test(`${clientName}: a rollback repeats no batch, and swallows no later increment`, async (t) => {
      const { server, address } = await ownRedis(t)
      const { counter } = await startCounter(t, address, { clientName })
      await counter.increment(1)
      await server.command('SAVE')
      await counter.increment(1)
      await counter.flush()
      await server.restart()
      // Another process loads the script, so this one's next call runs before it knows of the restart.
      await (await startCounter(t, address)).counter.increment(1)
      const isAcknowledged = await counter.increment(1, 10).then(
        () => true,
        (error) => assert.equal(error.code, 'STORE_UNAVAILABLE'),
      )
      await counter.increment(1, 100)
      const total = await counter.get(1)
      assert.ok((isAcknowledged ? [112] : [102, 112]).includes(total), `${total}`)
      await counter.flush()
      assert.deepEqual(await totals(counter), { 1: total })
    })
  }

  test('a restart without a dump loses what was pending, and nothing else', async (t) => {
    const { server, address } = await ownRedis(t)
    const { counter } = await startCounter(t, address)
    await counter.increment(1)
    await counter.flush()
    await counter.increment(1, 10)
    await server.restart()
    await counter.increment(1, 100)
    await counter.flush()
    assert.deepEqual(await totals(counter), { 1: 101 })
  })

  test('a full server still flushes, and new increments go past it', async (t) => {
    const { server, address } = await ownRedis(t)
    const { counter } = await startCounter(t, address)
    await counter.increment('old')
    await server.command('CONFIG', 'SET', 'maxmemory', 1)
    await counter.increment('new')
    await counter.increment('old')
    await counter.flush()
    assert.deepEqual(await totals(counter), { old: 2, new: 1 })
  })

  test('a slot that migrates takes its pending increments along', async (t) => {
    const cluster = await startCluster()
    t.after(cluster.stop)
    const { counter } = await startCounter(t, cluster.address)
    let count = 0
    const increment = () => counter.increment(1).then(() => count++)
    await increment()
    const [key] = (await Promise.all(cluster.servers.map((server) => server.command('KEYS', '*counter*')))).flat()
    await cluster.moveSlot(await cluster.servers[0].command('CLUSTER', 'KEYSLOT', key), undefined, increment)
    await counter.flush()
    assert.deepEqual(await totals(counter), { 1: count })
    assert.equal(count, 3)
  })
})

describe('the stored format', () => {
  // Users' unflushed increments are in this form. Add a fixture for a new format; never change this one.
  const fixture = JSON.parse(readFileSync(new URL('counters-format-1.json', import.meta.url), 'utf8'))

  test('format 1 is read, added to and flushed', async (t) => {
    const { server, address } = servers.single
    for (const [key, fields] of Object.entries(fixture))
      await server.command('HSET', key, ...Object.entries(fields).flat())
    const { counter } = await startCounter(t, address, { name: 'pinned' })
    const tenants = await startCounter(t, address, { name: 'pinned', cache: { scope: () => 'acme' } })
    await counter.increment(42)
    assert.deepEqual(await Promise.all([counter.get(42), counter.get('é|"x'), tenants.counter.get(7)]), [
      9,
      -2,
      2 ** 40,
    ])
    await counter.flush()
    assert.deepEqual(await totals(counter), { 42: 9, 'é|"x': -2, 7: 2 ** 40 })
  })

  test('counts that were stored under an upper-case UUID are part of its total', async (t) => {
    const { server, address } = servers.single
    const [lower, upper] = ['0b9e6a52-7c1d-4f3a-9e55-d2c4a1b7f608', '0B9E6A52-7C1D-4F3A-9E55-D2C4A1B7F608']
    const { counter } = await startCounter(t, address, { name: 'spelled' })
    await postgresCounter(pool, 'spelled').flush({ id: 'earlier', increments: [{ id: upper, by: 100 }] })
    const state = { format: 1, batches: [{ id: 'pending', stamp: '0123abcd', openedAt: 1.7e12, size: 1 }] }
    const field = JSON.stringify([upper])
    const key = `unstale:(counter) spelled#${(hashText(field) >>> 8) % 4}`
    await server.command('HSET', key, 'state', JSON.stringify(state), `pending|${field}`, 10)
    await counter.increment(upper)
    assert.deepEqual(await Promise.all([lower, upper].map(counter.get)), [111, 111])
    await counter.flush()
    assert.deepEqual(await Promise.all([lower, upper].map(counter.get)), [111, 111])
  })

  test('a later format is refused and left as it is', async (t) => {
    const { server, address } = await ownRedis(t)
    const keys = [0, 1, 2, 3].map((shard) => `unstale:(counter) later#${shard}`)
    for (const key of keys) await server.command('HSET', key, 'state', '{"format":2}')
    const { counter } = await startCounter(t, address, { name: 'later' })
    for (const call of [() => counter.increment(1), () => counter.get(1), counter.flush])
      await assert.rejects(call, /later release/)
    for (const key of keys) assert.deepEqual(await server.command('HGETALL', key), ['state', '{"format":2}'])
  })
})

describe('postgresCounter', () => {
  test('processes that start together create its tables and apply one batch once', async (t) => {
    await pool.query('create schema together')
    const own = new pg.Pool({ connectionString: postgres.url, options: '-c search_path=together' }).on(
      'error',
      () => {},
    )
    t.after(() => own.end())
    const batch = { id: 'b', increments: [{ id: '1', scope: undefined, by: 5 }] }
    await Promise.all(Array.from({ length: 8 }, () => postgresCounter(own, 'n').flush(batch)))
    const loaded = await postgresCounter(own, 'n').load('1', { scope: undefined, batches: ['a', 'b'] })
    assert.deepEqual(loaded, { total: 5, applied: ['b'] })
  })

  test('any id and scope that is accepted can be stored', async (t) => {
    const noise = (length) => Array.from({ length }, (_, n) => String.fromCharCode(0x800 + ((n * n * 7_919) % 0xc000)))
    const ids = ['', "'; drop table unstale_counters; --", '{a,"b"}\\', 'NULL', '__proto__', '🙂', noise(500).join('')]
    const { counter } = await startCounter(t, servers.cluster.address, {
      cache: { scope: () => noise(128).reverse().join('') },
    })
    await Promise.all(ids.map((id, index) => counter.increment(id, index + 1)))
    await counter.flush()
    assert.deepEqual(await totals(counter), Object.fromEntries(ids.map((id, index) => [id, index + 1])))
    assert.equal(await counter.get(ids[2]), 3)
  })

  test('many ids at once all arrive', async (t) => {
    const { counter } = await startCounter(t, servers.single.address)
    await Promise.all(Array.from({ length: 20_000 }, (_, id) => counter.increment(id)))
    assert.equal((await counter.backlog()).ids, 20_000)
    await counter.flush()
    assert.equal(Object.keys(await totals(counter)).length, 20_000)
  })
})
