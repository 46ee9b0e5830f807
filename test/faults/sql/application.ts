// One process of an application, with a driver for each of its modes. It sends its parent a record of its calls.
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { shapeOf } from '../../../src/sql/analysis/shape.ts'
import { cachedPg } from '../../../src/sql/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { now } from '../plan.ts'
import { bumpOf, IDS, MODES, pick, readsOf } from './plan.ts'

const { url, redisUrl, place } = JSON.parse(process.argv[2])
const WORKERS = 2
const PAUSE_MS = 40
/** Writes keep step with reads, so that the share of hits is the same on a slow machine. */
const WRITE_CHANCE = 0.08
const ignore = () => {}

const calls = []
let diesAtCommit = false

async function record(call, perform) {
  const beganAt = now()
  const outcome = await perform().then(
    (version) => ({ version }),
    (error) => ({ error: `${error.code ?? error.message}` }),
  )
  calls.push({ ...call, ...outcome, beganAt, endedAt: now() })
}

/** Returns the way to count its hits. */
function start(mode, maxLag, store) {
  const redis = store === 'none' ? undefined : new Redis(redisUrl).on('error', ignore)
  const cache = redis && createCache({ store: redisStore(redis), prefix: mode, onError: ignore })
  const pg = cache ? cachedPg(cache, { maxLag }) : cachedPg({ maxLag, prefix: mode, onError: ignore })
  const pool = new pg.Pool({ connectionString: url, max: 2 }).on('error', ignore).on('connect', (client) => {
    // As with plain pg, a client that is checked out needs a listener when its server crashes.
    client.on('error', ignore)
    client.connection.prependListener('commandComplete', ({ text }) => {
      if (diesAtCommit && text === 'COMMIT') process.kill(process.pid, 'SIGKILL')
    })
  })
  const query = async (text, id, client = pool) => (await client.query(text, [id])).rows[0].version
  async function inTransaction(text, id) {
    const client = await pool.connect()
    let hasFailed = true
    try {
      await client.query('BEGIN')
      const version = await query(text, id, client)
      await client.query('COMMIT')
      hasFailed = false
      return version
    } finally {
      client.release(hasFailed)
    }
  }

  const texts = readsOf(mode)
  const entries = cache?.define('user', { ttl: '1h', near: store === 'near', load: (id) => query(texts.entry, id) })
  const reads = {
    plain: (id) => query(texts.plain, id),
    join: (id) => query(texts.join, id),
    transaction: (id) => inTransaction(texts.transaction, id),
    ...(entries && { entry: (id) => entries.get(id) }),
  }
  const read = (way, id) => record({ kind: 'read', mode, way, id }, () => reads[way](id))
  async function writeAndReadBack(id) {
    await record({ kind: 'write', mode, id }, () => pick([query, inTransaction])(bumpOf(mode), id))
    await Promise.all(Object.keys(reads).map((way) => read(way, id)))
  }
  async function work() {
    for (;;) {
      await Promise.all(Object.keys(reads).map((way) => read(way, pick(IDS))))
      if (Math.random() < WRITE_CHANCE) await writeAndReadBack(pick(IDS))
      await sleep(2 * PAUSE_MS * Math.random())
    }
  }
  for (let worker = 0; worker < WORKERS; worker++) void work()

  const hitsOf = (way) =>
    way === 'entry' ? cache.stats().user?.hits : pg.stats().find(({ shape }) => shape === shapeOf(texts[way]))?.hits
  return () => Object.keys(reads).map((way) => [`${mode} ${way}`, hitsOf(way) ?? 0])
}

const counters = Object.entries(MODES).flatMap(([mode, { maxLag, stores }]) =>
  place < stores.length ? start(mode, maxLag, stores[place]) : [],
)
setInterval(() => process.send({ calls: calls.splice(0), hits: counters.flatMap((count) => count()), at: now() }), 100)
process.on('disconnect', () => process.exit())
process.on('message', () => {
  diesAtCommit = true
})
