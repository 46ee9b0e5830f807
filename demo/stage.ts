import { randomBytes } from 'node:crypto'
import { connectPostgres, connectRedis, type RedisConnection } from '../src/cli/connect.ts'
import { inTime } from '../src/cli/deadline.ts'
import { scanKeys } from '../src/cli/scan.ts'
import { describeError } from '../src/cli/terminal.ts'
import { addressOf } from '../src/cli/urls.ts'
import type { Store } from '../src/index.ts'
import { type Database, postgresDatabase } from './database.ts'
import type { Strings } from './instances.ts'
import { WORKLOAD } from './shop.ts'
import { SIMULATED_TRIP_MS, simulatedCacheServer, simulatedDatabase } from './simulated.ts'

const POSTGRES_CONNECTIONS = 8

export interface StagedCache {
  readonly title: string
  /** What each instance is connected to. */
  readonly links: readonly { readonly strings: Strings; store(): Store }[]
}

export interface StagedDatabase {
  readonly title: string
  readonly database: Database
}

function redisStrings(redis: RedisConnection): Strings {
  return {
    get: (key) => redis.sendForKey('GET', key) as Promise<string | null>,
    set: (key, text, seconds) => redis.sendForKey('SET', key, text, 'EX', `${seconds}`),
    delete: (key) => redis.sendForKey('DEL', key),
  }
}

async function removeKeys(url: URL, prefix: string): Promise<void> {
  // A new connection, since a broken one may be why the demo is ending.
  const redis = await connectRedis(url)
  try {
    for await (const keys of scanKeys(redis, url, `*${prefix}*`)) {
      await inTime(Promise.all(keys.map((key) => redis.sendForKey('UNLINK', key))))
    }
  } finally {
    redis.close()
  }
}

/** The servers that the demo runs on, and the removal of all that it puts there. */
export class Stage {
  /** Both the key prefix and the table. */
  readonly name = `unstale_demo_${randomBytes(6).toString('hex')}`
  readonly #undo: { what: string; run(): unknown }[] = []

  async openCache(url: URL | undefined): Promise<StagedCache> {
    if (!url) {
      const title = `simulated: in this process, with each reply held back about ${SIMULATED_TRIP_MS} ms for both caches`
      return { title, links: new Array(WORKLOAD.instances).fill(simulatedCacheServer()) }
    }
    const connections: RedisConnection[] = []
    while (connections.length < WORKLOAD.instances) {
      const redis = await connectRedis(url)
      if (connections.push(redis) === 1) {
        this.defer(`remove the Redis keys of ${this.name}`, () => removeKeys(url, this.name))
      }
      this.defer('close a Redis connection', redis.close)
    }
    return {
      title: `Redis at ${addressOf(url)}, through ${connections[0].driver}`,
      links: connections.map((redis) => ({ strings: redisStrings(redis), store: redis.store })),
    }
  }

  async openDatabase(url: URL | undefined): Promise<StagedDatabase> {
    if (!url) {
      const title = `simulated: in this process, with each query taking about ${SIMULATED_TRIP_MS} ms`
      return { title, database: simulatedDatabase(WORKLOAD.products) }
    }
    const pool = await connectPostgres(url, POSTGRES_CONNECTIONS)
    this.defer('close the PostgreSQL connections', () => inTime(pool.end()))
    const database = await postgresDatabase(pool, this.name, WORKLOAD.products).catch((error) => {
      throw new Error(`Cannot create the demo's table: ${describeError(error)}. Use a role that may create tables.`)
    })
    this.defer(`drop the table ${this.name}`, () => pool.query(`drop table ${this.name}`))
    return { title: `PostgreSQL at ${addressOf(url)}`, database }
  }

  /** Adds a step to `close`. `what` completes "Could not ...". */
  defer(what: string, run: () => unknown): void {
    this.#undo.unshift({ what, run })
  }

  /** Runs every deferred step, last first, and returns a sentence for each that failed. */
  async close(): Promise<string[]> {
    const problems: string[] = []
    for (const { what, run } of this.#undo.splice(0)) {
      try {
        await run()
      } catch (error) {
        problems.push(`Could not ${what}: ${describeError(error)}`)
      }
    }
    return problems
  }
}
