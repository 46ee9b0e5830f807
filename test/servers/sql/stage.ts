import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { after } from 'node:test'
import { Redis } from 'ioredis'
import pg from 'pg'
import { createCache } from '../../../src/index.ts'
import { installTriggers } from '../../../src/sql/index.ts'
import { schemaOf } from '../../../src/sql/names.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { DRIVERS } from './drivers.ts'

/** The copy that `src/` finds. */
export { pg }

export const BLOG = readFileSync(new URL('statements/schema.sql', import.meta.url), 'utf8')

/** `SQL_DRIVER` runs any of these tests through another of the `DRIVERS`. */
export const DRIVER = process.env.SQL_DRIVER ?? 'pg'

/** The options of a test that needs more of pg's interface than the other drivers are given. */
export const ONLY_PG = { skip: DRIVER !== 'pg' && "it needs pg's own interface" }

/** The longest there is, so that a timed check does not make up for a write that failed to invalidate. */
const LONGEST_LAG = '1s'

/** Wakes the log and backdates it. In its first seconds every hit needs a check, which would hide a missing one. */
export const ageLog = async (client, schema) => {
  for (let serial = 1; serial <= 3; serial++) await client.query(`SELECT ${schema}.renew('stage', ${serial}, 0, '{}')`)
  await client.query(
    `SELECT ${schema}.leave('stage'); UPDATE ${schema}.log SET born = born - interval '1 hour' WHERE xid = '0'`,
  )
}

const outcome = (result) =>
  result.then(
    ({ rows, fields, rowCount, command }) => ({ rows, fields, rowCount, command }),
    ({ code, message }) => ({ code, message }),
  )

export const total = (driver, count) => driver.stats().reduce((sum, shape) => sum + shape[count], 0)

/** Starts the servers of a test file. Each call of the result makes a database, with a cache and triggers. */
export async function startStages(settings = {}) {
  const [postgres, redis] = await Promise.all([
    startPostgres({ settings: { max_prepared_transactions: 5, ...settings } }),
    startRedis(),
  ])
  after(() => Promise.all([postgres.stop(), redis.stop()]))
  let count = 0

  async function stage(t, schema, { install = true, store = undefined, through = DRIVER, ...options } = {}) {
    const name = `db${++count}`
    const cleanUps = []
    t.after(async () => {
      for (const cleanUp of cleanUps.reverse()) await cleanUp()
    })
    await postgres.query(`CREATE DATABASE ${name}`)
    const url = postgres.url.replace(/postgres$/, name)

    async function connect(Client, config = url) {
      const client = new Client(config).on('error', () => {})
      await client.connect()
      cleanUps.push(() => client.end())
      return client
    }

    /** What one process of the application has. */
    function instance({ redisUrl = redis.url, store = undefined, prefix = name, storeTimeout = '30s', ...own } = {}) {
      const errors = []
      const client = store ? undefined : new Redis(redisUrl).on('error', () => {})
      const onError = (error) => errors.push(error)
      const cache = createCache({ store: store ?? redisStore(client), prefix, storeTimeout, onError })
      cleanUps.push(() =>
        cache
          .close()
          .catch(() => {})
          .finally(() => client?.disconnect()),
      )
      const driver = DRIVERS[through].cached(cache, { maxLag: LONGEST_LAG, ...options, ...own })
      return {
        cache,
        errors,
        driver,
        client: (config?) => connect(driver.Client, config),
        pool(config = {}) {
          const pool = new driver.Pool({ connectionString: url, ...config }).on('error', () => {})
          cleanUps.push(() => pool.ending || pool.end())
          return pool
        },
        /** Whether the cache answered the one query that `read` makes. */
        async hits(read) {
          const before = total(driver, 'hits')
          await read()
          return total(driver, 'hits') > before
        },
      }
    }

    const plain = await connect(DRIVERS[through].plain.Client)
    await plain.query(schema)
    const main = instance({ store })
    if (install) {
      await installTriggers(main.cache, { connection: url })
      await ageLog(plain, schemaOf(name))
    }
    const client = await main.client()

    /** The cached connection answers as the plain one does. */
    async function same(text, values?) {
      const answer = await outcome(client.query(text, values))
      assert.deepEqual(answer, await outcome(plain.query(text, values)), text.text ?? text)
      return answer.rows
    }
    const isHit = (text, values?) => main.hits(() => same(text, values))
    const warm = (text, values?) =>
      until(() => isHit(text, values), 20_000).catch((error) => {
        throw error.cause ?? new Error(`Never a hit: ${text}\n${JSON.stringify(main.driver.stats())}\n${main.errors}`)
      })

    return {
      ...main,
      name,
      schema: schemaOf(name),
      url,
      plain,
      client,
      connect,
      instance,
      same,
      isHit,
      warm,
      cleanUp: (step) => cleanUps.push(step),
      /** Runs a statement that changes the session on both connections. */
      both: (text) => same(text),
      /** Each read is cached, and then changed by `write`. */
      async ends(reads, write) {
        const all = [reads].flat()
        for (const read of all) await warm(read)
        const before = []
        for (const read of all) before.push(await same(read))
        await (typeof write === 'string' ? client.query(write) : write())
        for (const [index, read] of all.entries()) assert.notDeepEqual(await same(read), before[index], read)
      },
      async neverHits(text, values?) {
        assert.equal(
          await main.hits(async () => {
            for (let round = 0; round < 3; round++) await client.query(text, values)
          }),
          false,
          text,
        )
      },
    }
  }
  return Object.assign(stage, { postgres, redis })
}
