import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import slotOf from 'cluster-key-slot'
import { Keys } from '../../../src/stores/redis/keys.ts'
import { infoNumber } from '../../faults/faults.ts'
import { startApp, started, untilHit } from '../../support/app.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

const range = (length, from = 0) => Array.from({ length }, (_, at) => from + at)

/** No node gives up on a frozen one, as Redis would then refuse every key by default. */
const startPatientCluster = () => startCluster({ nodeTimeoutMs: 600_000 })

/** For each server, some ids whose entries it has, and also the versions of their tags `row:<id>`. */
function idsByShard(cluster, count) {
  const keys = new Keys({ isSharded: true }, 'unstale:')
  const shardOf = (key) => Math.floor(slotOf(key) / 5_462)
  return cluster.servers.map((_, shard) =>
    range(500)
      .filter((id) => [`unstale:rows#${id}`, keys.version(`#trow:${id}`)].every((key) => shardOf(key) === shard))
      .slice(0, count),
  )
}

describe('trouble stays where it is', { concurrency: 3 }, () => {
  for (const clientName of ['ioredis 6', 'node-redis']) {
    test(`${clientName}: with any one shard frozen, the ids of the others are served and written`, async (t) => {
      const cluster = await started(t, startPatientCluster())
      const ids = idsByShard(cluster, 2)
      const db = table(Object.fromEntries(ids.flat().map((id) => [id, 'first'])))
      // A call that waited for the frozen shard would outlast the test.
      const start = (rows) =>
        startApp(t, clientName, cluster.address, db, { storeTimeout: '1h', rows: { tags: undefined, ...rows } })
      const apps = [await start({}), await start({ near: true }), await start({})]
      const [writer, ...readers] = apps
      const expectCached = (some, value) =>
        Promise.all(readers.flatMap((reader) => some.map((id) => reader.cached(id, value))))

      for (const [shard, server] of cluster.servers.entries()) {
        await Promise.all(ids.flat().map((id) => writer.rows.write(id, () => db.set(id, 'before'))))
        await expectCached(ids.flat(), 'before')
        const others = ids.filter((_, index) => index !== shard).flat()
        server.pause()
        const stalled = [writer.rows.invalidate(ids[shard][0]), readers[1].rows.get(ids[shard][1])]
        // Past every lease, and past the last look for another release.
        await sleep(1_100)
        await expectCached(others, 'before')
        await Promise.all(others.map((id) => writer.rows.write(id, () => db.set(id, 'during'))))
        await expectCached(others, 'during')
        server.resume()
        await Promise.all(stalled)
      }
      assert.deepEqual(
        apps.flatMap(({ errors }) => errors),
        [],
      )
    })
  }

  test('with any one shard frozen, one call waits for it, and tags on the others go on working', async (t) => {
    const TIMEOUT_MS = 3_000
    const cluster = await started(t, startPatientCluster())
    const ids = idsByShard(cluster, 20)
    const db = table(Object.fromEntries(ids.flat().map((id) => [id, 'old'])))
    const options = { storeTimeout: TIMEOUT_MS, rows: { near: true } }
    const { cache, rows, cached } = await startApp(t, 'ioredis 6', cluster.address, db, options)
    for (const [shard, server] of cluster.servers.entries()) {
      const other = ids[(shard + 1) % 3][0]
      await until(() => rows.getMany(ids.flat()).then(() => cache.health().breaker === 'closed'))
      server.pause()
      await assert.rejects(rows.invalidate(ids[shard][1]), { code: 'INVALIDATION_FAILED' })
      let timedOut = 0
      for (const id of ids[shard].slice(1)) {
        const beganAt = performance.now()
        assert.equal(await rows.get(id), 'old')
        if (performance.now() - beganAt >= TIMEOUT_MS) timedOut++
      }
      // A busy machine can make any one read slow.
      assert.ok(timedOut < 10, `${timedOut} reads waited out a timeout`)
      db.set(other, 'new')
      await cache.invalidateTags([`row:${other}`])
      await cached(other, 'new')
      server.resume()
    }
  })

  for (const [where, start] of Object.entries({ 'one server': startSingle, Cluster: startCluster })) {
    test(`on ${where}, hot entries and what they depend on outlast pressure under allkeys-lru`, async (t) => {
      const { address, servers } = await started(t, start())
      const options = { storeTimeout: '1m' }
      const { cache, rows, cached } = await startApp(t, 'ioredis 6', address, { load: (id) => id }, options)
      const pages = cache.define('pages', { load: (id) => rows.get(id), ttl: '1h' })
      const hot = range(100)
      const missesOfHot = async () => {
        const misses = () => cache.stats().rows.misses + cache.stats().pages.misses
        const before = misses()
        await Promise.all([rows.getMany(hot), pages.getMany(hot)])
        return misses() - before
      }
      await cached(0, 0)
      await until(async () => (await missesOfHot()) === 0)
      for (const server of servers) {
        await server.command('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru', 'maxmemory-samples', 64)
        const fill = "for i = 1, 2000 do redis.call('SET', ARGV[1] .. i, string.rep('x', 4000)) end"
        const [key] = await server.command('KEYS', 'unstale:rows#*')
        await server.command('EVAL', fill, 1, key, `{${key}}cold`)
      }
      // Redis tells ages apart by the second. Only the reads keep the hot keys younger than the cold ones.
      await sleep(2_100)
      assert.equal(await missesOfHot(), 0)
      for (const server of servers) {
        await server.command('CONFIG', 'SET', 'maxmemory', (await infoNumber(server, 'memory', 'used_memory')) - 4e6)
        await until(async () => (await infoNumber(server, 'stats', 'evicted_keys')) > 500)
        // No hit reads a log, so it may go.
        for (const key of await server.command('KEYS', 'unstale:*log')) await server.command('DEL', key)
      }
      assert.equal(await missesOfHot(), 0)
    })

    test(`on ${where}, the versions of tags expire after their entries`, async (t) => {
      const { address, servers } = await started(t, start())
      const options = { storeTimeout: '1m', rows: { ttl: '2s', tags: (id) => [`row:${id}`, `group:${id % 7}`] } }
      const { cache, rows } = await startApp(t, 'ioredis 6', address, { load: (id) => id }, options)
      const pages = cache.define('pages', { load: (id) => rows.get(id), ttl: '1h' })
      const passingKeys = async () =>
        (await Promise.all(servers.map((server) => server.command('KEYS', '*'))))
          .flat()
          .filter((key) => !/(log|layout|~all\d+)$/.test(key))
      await untilHit(cache, pages, 1)
      await pages.getMany(range(50))
      await cache.write((write) => write.guardTags(['row:3', 'unused']))
      await cache.invalidateTags(['row:4', 'unused too'])
      assert.ok((await passingKeys()).some((key) => key.includes('#tgroup')))
      await until(async () => (await passingKeys()).length === 0)
    })
  }
})
