/** One application process: reads and writes through the cache until told to finish, and reports every call. */
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { replicaReader, watchPostgres } from '../../dist/feeds/postgres/index.js'
import { createCache } from '../../dist/index.js'
import { redisStore } from '../../dist/stores/redis/index.js'
import { connect } from '../support/clients.ts'
import { until } from '../support/wait.ts'
import {
  collectionsOf,
  DEADLINE_MS,
  FACETS,
  FAILED,
  FOREIGN,
  GUARDED_WAYS,
  now,
  ROWS,
  seeded,
  TAG_GROUPS,
  TTL_MS,
} from './plan.ts'
import { Recorder } from './recorder.ts'
import { textbookCache } from './textbook.ts'

const READERS = 24
const WRITERS = 6
const HOT_EVERY_MS = 4_000
const HOT_MS = 400
const HOT_BURST = 10
const BURST = 100
const REPORT_EVERY_MS = 250

const { lane, seed, subject, clientName, address, databaseUrl, standbyUrl, readsPerSecond, writesPerSecond } =
  JSON.parse(process.argv[2])
process.on('disconnect', () => process.exit())
const COLLECTIONS = collectionsOf(subject)
const random = seeded(seed, lane)
const recorder = new Recorder()
let isRunning = true
let diesAfterCommit = false

const [pool, standby] = [databaseUrl, standbyUrl].map((connectionString) =>
  new pg.Pool({ connectionString, max: 10 }).on('error', () => {}).on('connect', (one) => one.on('error', () => {})),
)
const replicas = replicaReader({ primary: pool, replicas: [standby], onError: recorder.onError })
const { client } = await until(() => connect(clientName, address))
const cache =
  subject === 'textbook' ? textbookCache(client) : createCache({ store: redisStore(client), onError: recorder.onError })

function fromDatabase(error) {
  throw Object.assign(error, { source: 'by PostgreSQL' })
}

/** Now and then a call dawdles between two steps, as a busy process does. That is where races are lost. */
const dawdle = () => random.chance(0.2) && sleep(random.chance(0.1) ? random.between(20, 200) : random.between(1, 20))

const rowValue = (name, id, version, loadedAt) => ({
  key: `${name}:${id}`,
  version,
  loadedAt,
  padding: 'x'.repeat(200),
})
const tagsOf = ({ name, tags = 2 }, id) => [
  `${name}:${id}`,
  `${name} group ${id % TAG_GROUPS}`,
  ...Array.from({ length: tags - 2 }, (_, at) => `${name} facet ${(id * tags + at) % FACETS}`),
]

function defineNested({ name, inner, near, batches }) {
  const source = () => collections[COLLECTIONS.findIndex((one) => one.name === inner)]
  const slowly = async (result) => (await dawdle()) || result
  const load = (id) => source().get(id).then(slowly)
  const loadMany = (ids) =>
    source()
      .getMany(ids)
      .then((values) => slowly(new Map(ids.map((id, at) => [id, values[at]]))))
  // Longer than the inner entry's, whose expiry must end this one too.
  return cache.define(name, { load, loadMany: batches ? loadMany : undefined, ttl: 2 * TTL_MS, near })
}

function define(described) {
  const { name, near, tags, batches, fed, replicated } = described
  const select = { name: `select ${name}`, text: `SELECT id, version FROM ${name} WHERE id = ANY($1)` }
  async function loadMany(ids, context) {
    const loadedAt = now()
    const query = (database) => database.query(select, [ids])
    const { rows } = await (replicated ? replicas.read(context, query) : query(pool)).catch(fromDatabase)
    await dawdle()
    const versions = new Map(rows.map(({ id, version }) => [id, version]))
    return new Map(ids.map((id) => [id, rowValue(name, id, versions.get(id) ?? 0, loadedAt)]))
  }
  const options = {
    load: async (id, context) => (await loadMany([id], context)).get(id),
    loadMany: batches ? loadMany : undefined,
    tags: tags ? (id) => tagsOf(described, id) : undefined,
    ttl: TTL_MS,
    near,
    dependsOn: fed ? [{ table: name, id: 'id' }] : undefined,
    trackWrites: replicated,
  }
  return cache.define(name, options, [...Array(ROWS).keys()])
}

const collections = COLLECTIONS.map((one) => (one.inner ? defineNested(one) : define(one)))
const WRITTEN = COLLECTIONS.filter(({ ways }) => ways)
if (subject === 'unstale') void until(() => watchPostgres(cache, { connection: databaseUrl }), Number.POSITIVE_INFINITY)

function readBurst() {
  const index = Math.floor(random.between(0, COLLECTIONS.length))
  // A trickle of ids that never come again shows up whatever is kept for ever.
  const nextId = () => (random.chance(0.001) ? Math.floor(random.between(ROWS, 2 ** 31)) : random.skewed(ROWS))
  return readIds(index, Array.from({ length: BURST }, nextId))
}

async function readIds(index, ids) {
  async function read(some, call) {
    const ends = some.map((id) => recorder.beginRead(index, id))
    try {
      for (const [at, value] of (await call()).entries()) {
        ends[at](value?.key === `${COLLECTIONS[index].table}:${some[at]}` ? value.version : FOREIGN, value?.loadedAt)
      }
    } catch (error) {
      recorder.noteRejection(error)
      for (const end of ends) end(FAILED)
    }
  }
  if (random.chance(0.2)) await read(ids, () => collections[index].getMany(ids))
  else await Promise.all(ids.map((id) => read([id], async () => [await collections[index].get(id)])))
}

const WAYS = {
  write: (collection, id, commit) => collection.write(id, commit),
  writeThrough: (collection, id, commit) => collection.writeThrough(id, commit),
  guardTags: (_, __, commit, tag) => cache.write((write) => write.guardTags([tag]).then(commit)),
  invalidate: (collection, id, commit) => commit().then(() => collection.invalidate(id)),
  tag: (_, __, commit, tag) => commit().then(() => cache.invalidateTags([tag])),
  bare: (_, __, commit) => commit(),
  clear: (collection, _, commit) => commit().then(() => collection.clear()),
}

function chooseWay({ ways }) {
  if (subject === 'textbook') return random.pick(ways.filter((way) => way === 'invalidate' || way === 'tag'))
  if (ways.length > 1 && random.chance(0.005)) return 'clear'
  return random.pick(ways)
}

function writeOne() {
  const index = COLLECTIONS.indexOf(random.pick(WRITTEN))
  return writeId(index, random.skewed(ROWS), chooseWay(COLLECTIONS[index]))
}

function writeId(index, id, way) {
  const { name } = COLLECTIONS[index]
  const update = {
    name: `update ${name}`,
    text: `UPDATE ${name} SET version = version + 1 WHERE id = $1 RETURNING version`,
  }
  async function commit(write) {
    const beganAt = now()
    // Only a read on each side of the commit can show that a guard failed, so some writes leave time for both.
    const pause = diesAfterCommit || random.chance(0.2) ? () => sleep(random.between(50, 250)) : dawdle
    try {
      await pause()
      const { rows } = await pool.query(update, [id]).catch(fromDatabase)
      Object.assign(write, { version: rows[0].version, committedAt: now() })
      if (diesAfterCommit && GUARDED_WAYS.includes(way)) await report().then(() => process.kill(process.pid, 'SIGKILL'))
      await pause()
      return rowValue(name, id, write.version, beganAt)
    } finally {
      write.ownMs = now() - beganAt
    }
  }
  const tag = random.pick(tagsOf(COLLECTIONS[index], id))
  return recorder.write({ key: `${name}:${id}`, way }, (write) =>
    WAYS[way](collections[index], id, () => commit(write), tag),
  )
}

/** All processes make one id hot at the same times, so that holders reload it while they hold its notices back. */
async function heatNowAndThen() {
  const index = COLLECTIONS.findIndex(({ name }) => name === 'near')
  while (isRunning) {
    await sleep(HOT_EVERY_MS - (now() % HOT_EVERY_MS))
    const endAt = now() + HOT_MS
    const repeatUntilEnd = async (task, pauseMs) => {
      for (await sleep(pauseMs); now() < endAt; await sleep(pauseMs)) await task()
    }
    await Promise.all([
      repeatUntilEnd(() => readIds(index, Array(HOT_BURST).fill(0)), 1),
      repeatUntilEnd(() => writeId(index, 0, 'invalidate'), random.between(HOT_MS / 4, HOT_MS / 2)),
    ])
  }
}

/** Keeps to the rate, and after a stall makes up for a second of it at most. */
async function repeat(task, perSecond) {
  for (let dueAt = now(); isRunning; ) {
    await task()
    dueAt = Math.max(dueAt + (random.between(0, 2) * 1_000) / perSecond, now() - 1_000)
    await sleep(Math.max(1, dueAt - now()))
  }
}

const report = (extra = {}) =>
  new Promise((resolve) =>
    process.send({ ...recorder.take(), stats: { ...cache.stats(), standby: replicas.stats() }, ...extra }, resolve),
  )

const loops = [
  ...(subject === 'unstale' ? [heatNowAndThen()] : []),
  ...Array.from({ length: READERS }, () => repeat(readBurst, readsPerSecond / BURST / READERS)),
  ...Array.from({ length: WRITERS }, () => repeat(writeOne, writesPerSecond / WRITERS)),
]
setInterval(report, REPORT_EVERY_MS)

const ORDERS = {
  dieAfterCommit() {
    diesAfterCommit = true
  },
  weigh() {
    globalThis.gc()
    void report({ heapBytes: process.memoryUsage().heapUsed })
  },
  async finish() {
    isRunning = false
    await Promise.race([Promise.all(loops), sleep(Math.max(...Object.values(DEADLINE_MS)) + 1_000)])
    recorder.abandonReads()
    await report()
    process.exit()
  },
}
process.on('message', (order) => ORDERS[order]())
