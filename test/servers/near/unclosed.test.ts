import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { after, before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { infoNumber } from '../../faults/faults.ts'
import { untilHit } from '../../support/app.ts'
import { connect } from '../../support/clients.ts'
import { startCluster, startSentinel, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

const RELOADS = 4
const BY_ITSELF = 'leaveWithoutClosingCache'

/** A lease that only runs out leaves its field behind, until another holder renews. */
async function leasesOn(servers) {
  const fields = []
  for (const server of servers)
    for (const key of await server.command('KEYS', 'unstale:*log')) fields.push(...(await server.command('HKEYS', key)))
  return fields.filter((field) => field.startsWith('@')).length
}

function cachesThatNobodyCloses(start, endings) {
  let topology
  before(async () => {
    topology = await start()
  })
  after(() => topology.stop())

  for (const [clientName, ending] of endings) {
    const how = ending === BY_ITSELF ? 'by itself' : 'by process.exit()'
    test(`${clientName}: a script that ends ${how} gives its leases back, so no writer waits for it`, async (t) => {
      const { kind, ports } = topology.address
      const primaries = await topology.primaries()
      const holder = fork(
        new URL('holder-process.ts', import.meta.url),
        [clientName, `${ports[0]}`, fileURLToPath(import.meta.url), kind],
        { execArgv: ['--import', 'tsx'] },
      )
      t.after(() => holder.kill('SIGKILL'))
      await once(holder, 'message')
      holder.send('warm')
      await once(holder, 'message')
      // Until each lease has been renewed, its subscription may be about to be replaced.
      holder.send('holdEveryLease')
      await once(holder, 'message')
      assert.ok((await leasesOn(primaries)) > 0)
      holder.send(ending)
      assert.deepEqual(await once(holder, 'exit'), [0, null])
      await until(async () => (await leasesOn(primaries)) === 0, 20_000)
    })
  }

  for (const clientName of ['ioredis 6', 'node-redis']) {
    test(`${clientName}: hot reloading piles up neither connections nor memory`, async (t) => {
      const { client, close } = await connect(clientName, topology.address)
      t.after(close)
      const servers = [...(await topology.primaries()), topology.sentinel].filter(Boolean)
      async function connections() {
        const counts = await Promise.all(servers.map((server) => infoNumber(server, 'clients', 'connected_clients')))
        return counts.reduce((total, count) => total + count)
      }
      let newest
      async function reload() {
        const load = (id) => id
        newest = createCache({
          store: redisStore(client),
          prefix: `${topology.address.kind} ${clientName}`,
          onError() {},
        })
        // The timer of a load's deadline keeps the cache until it fires.
        const rows = newest.define('rows', { load, ttl: '1h', near: true, loadTimeout: '3s' })
        await until(() => rows.write(1, () => true))
        await untilHit(newest, rows, 1, 'nearHits')
        return new WeakRef(load)
      }
      t.after(() => newest.close())

      const loaders = [await reload()]
      const ofOneCache = await connections()
      while (loaders.length < RELOADS) loaders.push(await reload())
      await until(async () => (await connections()) <= ofOneCache)
      await until(async () => {
        await sleep(1_000)
        collectGarbage()
        return loaders.slice(0, -1).every((loader) => !loader.deref())
      })
    })
  }
}

describe('caches that nobody closes', { concurrency: true }, () => {
  const ON_ONE_SERVER = [
    ['ioredis 5', 'exit'],
    ['iovalkey', BY_ITSELF],
    ['node-redis', 'exit'],
  ]
  const ON_CLUSTER = [
    ['ioredis 6', 'exit'],
    ['node-redis', BY_ITSELF],
  ]
  describe('on one server', { concurrency: 1 }, () => cachesThatNobodyCloses(startSingle, ON_ONE_SERVER))
  describe('on Sentinel', { concurrency: 1 }, () => cachesThatNobodyCloses(startSentinel, [['ioredis 6', BY_ITSELF]]))
  describe('on Cluster', { concurrency: 1 }, () => cachesThatNobodyCloses(startCluster, ON_CLUSTER))
})
