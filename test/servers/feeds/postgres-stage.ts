import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { after } from 'node:test'
import { Redis } from 'ioredis'
import pg from 'pg'
import { watchPostgres } from '../../../src/feeds/postgres/index.ts'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'

export function openPool(url, options = {}) {
  return new pg.Pool({ connectionString: url, allowExitOnIdle: true, ...options }).on('error', () => {})
}

/** One PostgreSQL and one Redis for a whole test file. Each test takes tables and a prefix of its own. */
export async function startStage(settings = {}) {
  // Autovacuum would take locks and write to the log at moments of its own.
  const [postgres, redis] = await Promise.all([
    startPostgres({ settings: { autovacuum: 'off', ...settings } }),
    startRedis(),
  ])
  const pool = openPool(postgres.url)
  const sql = async (text, values?) => [await pool.query(text, values)].flat().at(-1).rows
  const prefixes = new Map()
  after(() => Promise.all([postgres.stop(), redis.stop()]))

  /** An application process. Those of one test share a prefix. */
  function app(t, { redisPort = redis.port, ...options } = {}) {
    if (!prefixes.has(t)) prefixes.set(t, `test${prefixes.size}`)
    const prefix = prefixes.get(t)
    const client = new Redis({ host: redis.host, port: redisPort, retryStrategy: () => 50, disconnectTimeout: 0 })
    client.on('error', () => {})
    const errors = []
    const onError = (error) => errors.push(error)
    const cache = createCache({ store: redisStore(client), prefix, storeTimeout: '20s', onError, ...options })
    const feeds = []
    t.after(async () => {
      await Promise.all(feeds.map((feed) => feed.close()))
      await cache.close().catch(() => {})
      client.disconnect()
    })

    /** A collection of the `value` column of what `select` finds for an id, or null. */
    function define(name, select, dependsOn, { params = (id) => [id], ...more } = {}) {
      const load = async (id, { scope }) => (await sql(select, params(id, scope)))[0]?.value ?? null
      return cache.define(name, { load, ttl: '1h', notFoundTtl: '1h', maxLag: '1m', dependsOn, ...more })
    }

    async function watch(more = {}) {
      const feed = await watchPostgres(cache, { connection: postgres.url, ...more })
      feeds.push(feed)
      return feed
    }

    /** Reads an id, and says whether the cache had it. */
    async function look(collection, id) {
      const before = cache.stats()[collection.name].loads
      const value = await collection.get(id)
      return { value, isHit: cache.stats()[collection.name].loads === before }
    }

    /** Reads until the id is served from the cache, so that only an invalidation can change what comes next. */
    async function cached(collection, id) {
      const hit = await until(async () => {
        const seen = await look(collection, id)
        return seen.isHit && seen
      })
      return hit.value
    }

    const assertKept = async (collection, id) => assert.ok((await look(collection, id)).isHit, 'The entry is gone.')
    const reported = (pattern) => until(() => errors.find(({ message }) => pattern.test(message)))
    return { cache, prefix, errors, define, watch, look, cached, assertKept, reported }
  }

  /** Creates a table of three rows whose value is 'old', and returns how to define a collection over it. */
  async function simpleTable(table) {
    await sql(`create table ${table} (id int primary key, value text);
      insert into ${table} select generate_series(1, 3), 'old'`)
    return ({ define }, more?) => define(table, `select value from ${table} where id = $1`, [{ table, id: 'id' }], more)
  }

  /** Caches the ids, runs `statement` behind the cache's back, and returns what is read once the feed has caught up. */
  async function afterChange({ cached }, feed, collection, ids, statement) {
    await feed.sync()
    for (const id of ids) await cached(collection, id)
    await sql(statement)
    await feed.sync()
    return collection.getMany(ids)
  }

  /** One collection with a running feed. */
  async function watching(t, define, options?) {
    const shop = app(t, options)
    const collection = define(shop)
    const feed = await shop.watch()
    const change = (ids, statement) => afterChange(shop, feed, collection, ids, statement)
    return { ...shop, collection, feed, change, kept: (id) => shop.assertKept(collection, id) }
  }

  /** A connection of its own, for a transaction that stays open. */
  async function session(t) {
    const client = new pg.Client(postgres.url).on('error', () => {})
    await client.connect()
    t.after(() => client.end())
    return client
  }

  async function configure(name, value) {
    await sql(`alter system set ${name} = '${value}'`)
    await sql('select pg_reload_conf()')
    await until(async () => (await postgres.query(`show ${name}`))[0][name] === value)
  }

  // Without a limit, slots are temporary. On the command line, tests could not change it.
  await configure('max_slot_wal_keep_size', '10GB')
  return { postgres, redis, pool, sql, app, simpleTable, afterChange, watching, session, configure }
}

/** Runs `unstale watch` in a process of its own. */
export function startWatch(t, args, env = {}) {
  const main = join(import.meta.dirname, '../../../src/cli/main.ts')
  const options = { env: { PATH: process.env.PATH, ...env } }
  const child = spawn(process.execPath, ['--import', 'tsx', main, 'watch', ...args], options)
  t.after(() => child.kill('SIGKILL'))
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (output[name] += chunk))
  const done = once(child, 'close').then(([code]) => ({ code, ...output }))
  async function active() {
    await until(() => output.stdout || child.exitCode !== null)
    assert.match(output.stdout, /^active/, output.stderr)
  }
  return { child, done, active }
}

export const SIDECAR = join(import.meta.dirname, 'postgres-sidecar.ts')
