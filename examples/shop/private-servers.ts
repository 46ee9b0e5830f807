// Starts PostgreSQL and Redis, sends their URLs to the parent process, and removes them when that says so or dies.
import { readFileSync } from 'node:fs'
import { startPostgres } from '../../test/support/postgres.ts'
import { startRedis } from '../../test/support/redis.ts'

const stopped = new Promise((stop) => process.once('message', stop).once('disconnect', stop))

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
await postgres.query(readFileSync(new URL('schema.sql', import.meta.url), 'utf8'))
if (process.connected) process.send?.({ DATABASE_URL: postgres.url, REDIS_URL: redis.url })

await stopped
await Promise.all([postgres.stop(), redis.stop()])
if (process.connected) process.disconnect()
