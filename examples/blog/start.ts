// Runs two instances of the blog on a private PostgreSQL and, with --redis, a private Redis.
import { startRedis } from '../../test/support/redis.ts'
import { startDatabase, startInstance } from './instance.ts'

const [postgres, redis] = await Promise.all([
  startDatabase(),
  process.argv.includes('--redis') ? startRedis() : undefined,
])
const variables = { DATABASE_URL: postgres.url, REDIS_URL: redis?.url ?? '' }
const [a, b] = await Promise.all([startInstance(variables), startInstance(variables)])

console.log(`The blog is up. Ctrl-C ends it.

  A=${a.url}
  B=${b.url}
  DATABASE_URL=${postgres.url}

Read a post on one instance, rename its author on the other, and read it again:

  curl $A/posts/1
  curl $B/authors/2 -X PATCH -H 'content-type: application/json' -d '{"name": "Ada"}'
  curl $A/posts/1
  curl $A/stats`)
