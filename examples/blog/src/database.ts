// All of the application's cache code is in this file.
import { drizzle } from 'drizzle-orm/node-postgres'
import { Redis } from 'ioredis'
import plainPg from 'pg'
import { createCache } from 'unstale'
import { redisStore } from 'unstale/redis'
import { cachedPg, installTriggers } from 'unstale/sql'
import * as schema from './schema.ts'

const { DATABASE_URL, REDIS_URL, CACHE } = process.env
if (!DATABASE_URL) throw new Error('Set DATABASE_URL.')

// Redis is optional. With it, several instances get their hits without asking PostgreSQL whether those are fresh.
const redis = REDIS_URL ? new Redis(REDIS_URL) : undefined
const cache = redis && createCache({ store: redisStore(redis) })
if (CACHE !== 'off') await installTriggers(cache, { connection: DATABASE_URL })
export const pg = cachedPg(cache)

const { Pool } = CACHE === 'off' ? plainPg : pg
const pool = new Pool({ connectionString: DATABASE_URL })
pool.on('error', (error) => console.error(`An idle connection was lost: ${error.message}`))
export const db = drizzle(pool, { schema })

export async function close(): Promise<void> {
  await pool.end()
  await cache?.close().finally(() => redis?.disconnect())
}
