import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { internalsOf } from '../../../src/cache/internals.ts'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect } from '../../support/clients.ts'
import { info, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'

const redis = await startSingle()
after(redis.stop)

async function start(t, prefix, options) {
  const { client, close } = await connect('ioredis 6', redis.address)
  const errors = []
  const cache = createCache({ store: redisStore(client), prefix, storeTimeout: '20s', onError: (e) => errors.push(e) })
  t.after(() => cache.close().finally(close))
  return { cache, errors, rows: cache.define('rows', { ttl: '1h', ...options }) }
}

test('racing writes raise no alarm, and an unreported one among them is repaired', async (t) => {
  const versions = [0, 0, 0, 0]
  const UNREPORTED = 3
  const load = async (id) => {
    await sleep(Math.random() * 20)
    return versions[id]
  }
  let mismatches = 0
  const equals = (cached, loaded) => cached === loaded || mismatches++ < 0
  const options = { load, equals, sample: 1, tags: (id) => [`t${id}`] }
  const processes = await Promise.all([true, true, false].map((near) => start(t, 'races', { ...options, near })))
  // All are guarded. A write that invalidates after its commit could outlast the sampler's grace, and raise a true alarm.
  const writes = [
    ({ rows }, id) => rows.write(id, () => versions[id]++),
    ({ rows }, id) => rows.writeThrough(id, () => ++versions[id]),
    ({ cache }, id) => cache.write((write) => write.guardTags([`t${id}`]).then(() => versions[id]++)),
  ]
  let isRunning = true
  const repeat = async (step) => {
    for (let turn = 0; isRunning; turn++) await step(turn).then(() => sleep(5))
  }
  const traffic = Promise.all([
    ...processes.map(({ rows }) => repeat(() => rows.getMany(versions.keys()))),
    ...writes.map((write, id) => repeat((turn) => write(processes[turn % 3], id).then(() => sleep(50)))),
  ])
  try {
    await until(() => mismatches >= 5)
    assert.equal(await processes[0].rows.get(UNREPORTED), 0)
    // Suspects are judged in turn, so the verdict on this one comes after those on the races above.
    versions[UNREPORTED] = 1
    for (const { rows } of processes) await until(async () => (await rows.get(UNREPORTED)) === 1)
  } finally {
    isRunning = false
    await traffic
  }
  const errors = processes.flatMap(({ errors }) => errors.map(({ code, id }) => `${code} ${id}`))
  assert.deepEqual([...new Set(errors)], [`STALE_VALUE ${UNREPORTED}`])
})

test('Redis receives no command from a cache that is off', async (t) => {
  let row = 'old'
  const { cache, rows, errors } = await start(t, 'off', { load: (_id) => row, near: true, trackWrites: true })
  await until(async () => (await rows.get(1)) && cache.stats().rows.nearHits > 0)
  await cache.setMode('off')
  const commands = async () => (await info(redis.server, 'commandstats')).match(/^cmdstat_(?!info|client|hello).*/gm)
  // A renewal may be on its way.
  await sleep(300)
  await until(() => internalsOf(cache).parts.client.isIdle)
  const before = await commands()
  await rows.write(1, () => (row = 'new'))
  await cache.invalidateTags(['t'])
  assert.equal(await rows.get(1), 'new')
  await sleep(600)
  assert.deepEqual(await commands(), before)
  await cache.setMode('on')
  assert.match((await rows.inspect(1)).reason, /^The collection was cleared/)
  assert.deepEqual([await rows.get(1), errors], ['new', []])
})
