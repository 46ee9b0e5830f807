import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { untilHit, WAYS_TO_CHANGE } from '../../support/app.ts'
import { connect } from '../../support/clients.ts'
import { release } from '../../support/releases.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

const MODULES = ['index.js', 'stores/redis/index.js', 'write-behind/index.js']
const RELEASES = {
  0.1: await release('0.1', MODULES),
  0.2: await release('0.2', MODULES),
  0.3: { createCache, redisStore, defineCounter },
}
const DIRECTIONS = [
  ['0.2', '0.3'],
  ['0.3', '0.2'],
]
const WAYS = {
  ...WAYS_TO_CHANGE,
  writeThrough: ({ rows, db }, id, commit) => rows.writeThrough(id, () => commit() ?? db.load(id)),
}

function counterOptions(totals) {
  const applied = new Set()
  return {
    flushEvery: false,
    flush({ id: batch, increments }) {
      if (!applied.has(batch)) for (const { id, by } of increments) totals[id] = (totals[id] ?? 0) + by
      applied.add(batch)
    },
    load: async (id, { batches }) => ({ total: totals[id] ?? 0, applied: batches.filter((one) => applied.has(one)) }),
  }
}

const prefixOf = (t) => t.name.replace(/\W+/g, '-')

function upgradeOn(start) {
  let topology
  const connections = {}
  before(async () => {
    topology = await start()
    for (const release in RELEASES) connections[release] = await connect('ioredis 6', topology.address)
  })
  after(() => Promise.all([...Object.values(connections).map(({ close }) => close()), topology.stop()]))

  /** A process of the release. Each test has a prefix of its own. */
  function startRelease(t, release, db, rowOptions = {}) {
    const errors = []
    const cache = RELEASES[release].createCache({
      store: RELEASES[release].redisStore(connections[release].client),
      prefix: prefixOf(t),
      storeTimeout: '20s',
      onError: (error) => errors.push(error),
    })
    t.after(() => cache.close())
    const rows = cache.define('rows', { load: db.load, ttl: '1h', tags: (id) => [`row:${id}`], ...rowOptions })
    const cached = async (id, expected) =>
      assert.deepEqual(await untilHit(cache, rows, id, rowOptions.near ? 'nearHits' : 'hits'), [expected])
    return { cache, rows, db, errors, cached }
  }

  function eachChangeIsSeen(title, rowOptions) {
    for (const [writing, reading] of DIRECTIONS) {
      for (const [way, change] of Object.entries(WAYS)) {
        test(`${way} by ${writing} ends ${title} of ${reading}`, async (t) => {
          const db = table({ 1: 0 })
          const [writer, reader] = [startRelease(t, writing, db), startRelease(t, reading, db, rowOptions)]
          await reader.cached(1, 0)
          await change(writer, 1, () => db.set(1, 1))
          assert.equal(await reader.rows.get(1), 1)
          assert.deepEqual([...writer.errors, ...reader.errors], [])
        })
      }
    }
  }

  describe('on one prefix', { concurrency: true }, () => {
    eachChangeIsSeen('an entry', {})
    eachChangeIsSeen('a near copy', { near: true })

    for (const [writing, reading] of DIRECTIONS) {
      for (const way of ['invalidate', 'tag', 'clear']) {
        test(`${way} by ${writing} keeps a slow load of ${reading} from being stored`, async (t) => {
          const db = table({ 1: 'old', 2: 'other' })
          const [writer, reader] = [startRelease(t, writing, db), startRelease(t, reading, db)]
          await reader.cached(2, 'other')
          const slow = db.holdNextLoad()
          const slowRead = reader.rows.get(1)
          await until(() => db.calls.includes(1))
          await WAYS[way](writer, 1, () => db.set(1, 'new'))
          await reader.cached(2, 'other')
          slow.open()
          await slowRead
          await reader.cached(1, 'new')
        })
      }

      test(`an id that ${writing} adds passes the filter of ${reading}`, async (t) => {
        const db = table({ 1: 'first' })
        const writer = startRelease(t, writing, db)
        const reader = startRelease(t, reading, db, { filter: { ids: () => [1], notFound: null } })
        await until(() => reader.rows.get(2).then(() => reader.cache.stats().rows.filtered > 0))
        await writer.rows.write(2, () => db.set(2, 'second'))
        assert.equal(await reader.rows.get(2), 'second')
      })

      test(`a guard of ${writing} on an id holds for ${reading}`, async (t) => {
        const db = table({ 1: 'old', 2: 'other' })
        const [writer, reader] = [startRelease(t, writing, db), startRelease(t, reading, db)]
        await reader.cached(1, 'old')
        await writer.rows.write(1, async () => {
          await reader.cached(2, 'other')
          assert.equal(await reader.rows.get(1), 'old')
          db.set(1, 'new')
          assert.equal(await reader.rows.get(1), 'new')
        })
      })

      test(`${writing} ends an entry of ${reading} that was built from the id that it invalidates`, async (t) => {
        const db = table({ 1: 'old' })
        const [writer, reader] = [startRelease(t, writing, db), startRelease(t, reading, db)]
        const pages = reader.cache.define('pages', { load: (id) => reader.rows.get(id), ttl: '1h', near: true })
        await untilHit(reader.cache, pages, 1, 'nearHits')
        await WAYS.invalidate(writer, 1, () => db.set(1, 'new'))
        assert.equal(await pages.get(1), 'new')
      })
    }

    test('this release takes over from 0.1 with a cold cache', async (t) => {
      const db = table({ 1: 'old' })
      const old = startRelease(t, '0.1', db)
      await old.cached(1, 'old')
      await WAYS.tag(old, 1, () => db.set(1, 'new'))
      await old.cache.close()
      await startRelease(t, '0.3', db).cached(1, 'new')
    })

    test('counters that 0.1 left pending open whole, and each release flushes those of the other', async (t) => {
      const totals = {}
      const options = counterOptions(totals)
      const [old, current] = ['0.1', '0.3'].map((release) =>
        RELEASES[release].defineCounter(startRelease(t, release, table()).cache, 'views', options),
      )
      const ids = [...Array(50).keys(), 'é|"x', '{a}']
      const everyIdAt = (total) => Object.fromEntries(ids.map((id) => [id, total]))
      const add = (counter, by) => Promise.all(ids.map((id) => counter.increment(id, by)))

      await add(old, 2 ** 32)
      assert.deepEqual(totals, {})
      assert.deepEqual(new Set(await Promise.all(ids.map((id) => current.get(id)))), new Set([2 ** 32]))
      await Promise.all([add(old, 3), add(current, -1)])
      await current.flush()
      assert.deepEqual(totals, everyIdAt(2 ** 32 + 2))
      await add(current, 5)
      await old.flush()
      assert.deepEqual(totals, everyIdAt(2 ** 32 + 7))
    })

    test('under a later layout nothing is cached, and writes still work', async (t) => {
      const db = table({ 1: 'old' })
      const running = startRelease(t, '0.3', db, { near: true })
      await running.cached(1, 'old')
      const found = topology.servers.map((server) => server.command('KEYS', `${prefixOf(t)}:*layout`))
      const [key] = (await Promise.all(found)).flat()
      const { client } = connections[0.3]
      await client.set(key, '3 anything')
      await until(() => running.rows.get(1).then(() => running.errors.length > 0))
      // As a later release must, before it changes anything.
      await sleep(2_000)

      for (const { rows, errors } of [running, startRelease(t, '0.3', db)]) {
        for (let version = 0; version < 5; version++) {
          db.set(1, version)
          assert.equal(await rows.get(1), version)
        }
        assert.equal(await rows.write(1, () => 'committed'), 'committed')
        assert.deepEqual(
          errors.map(({ code }) => code),
          ['LATER_FORMAT'],
        )
      }
      assert.equal(await client.get(key), '3 anything')
    })
  })
}

describe('beside earlier releases', { concurrency: true }, () => {
  describe('on one server', { concurrency: 1 }, () => upgradeOn(startSingle))
  describe('on Cluster', { concurrency: 1 }, () => upgradeOn(startCluster))
})
