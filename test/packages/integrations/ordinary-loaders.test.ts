// What a loader may share with others, and still be stored with no dependencies but its own.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import pg from 'pg'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'

const [postgres, server, port] = await Promise.all([startPostgres(), startRedis(), freePort()])
const origin = createServer((_request, response) => response.end('page')).listen(port, HOST)
await once(origin, 'listening')
const pool = new pg.Pool({ connectionString: postgres.url, max: 1 }).on('error', () => {})
const redis = new Redis(server.url)
after(async () => {
  redis.disconnect()
  origin.close().closeAllConnections()
  await pool.end()
  await Promise.all([postgres.stop(), server.stop()])
})

function open(t, options?) {
  const client = new Redis(server.url, options)
  const errors = []
  const onError = (error) => errors.push(error.code)
  const cache = createCache({ store: redisStore(client), prefix: t.name, storeTimeout: '20s', onError })
  t.after(() => cache.close().then(() => client.disconnect()))
  return { cache, errors, rows: cache.define('rows', { load: (id) => id, ttl: '1h' }) }
}

const SOURCES = {
  "a pool's query": () => pool.query('select 1'),
  "a pool's connection": async () => {
    const client = await pool.connect()
    await client.query('select 1').finally(() => client.release())
  },
  ioredis: () => redis.ping(),
  fetch: async () => (await fetch(`http://${HOST}:${port}`)).text(),
  'a timer': () => sleep(2),
}

for (const [name, use] of Object.entries(SOURCES)) {
  test(`loaders and requests that read the cache and share ${name} inherit nothing from each other`, async (t) => {
    const { cache, rows, errors } = open(t)
    const loaded = []
    const load = async (id) => {
      loaded.push(id)
      await rows.get(id)
      await use()
      return id
    }
    const ids = [1, 2, 3, 4, 5, 6]
    const request = (id) => Promise.all([rows.get(-id).then(use), cache.getOrLoad(id, () => load(id), { ttl: '1h' })])
    await Promise.all(ids.map(request))
    await Promise.all(ids.map(request))
    await rows.invalidate(1)
    await Promise.all(ids.map(request))
    assert.deepEqual([loaded.sort(), errors], [[1, ...ids], []])
  })
}

test('an entry inherits through another client of its own database, and is not stored if that is another', async (t) => {
  for (const db of [0, 1]) {
    const [outer, inner] = [open(t), open(t, { db })]
    let loads = 0
    const page = () => outer.cache.getOrLoad(db, () => inner.rows.get(1).then(() => ++loads), { ttl: '1h' })
    assert.deepEqual([await page(), await page()], db === 0 ? [1, 1] : [1, 2])
    await inner.rows.invalidate(1)
    assert.deepEqual([await page(), outer.errors], db === 0 ? [2, []] : [3, ['NOT_STORED']])
  }
})
