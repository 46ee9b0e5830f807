// Runs two instances of the shop on a private PostgreSQL and Redis, which are removed at the end.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { startPostgres } from '../../test/support/postgres.ts'
import { postgresProgram } from '../../test/support/programs.ts'
import { startRedis } from '../../test/support/redis.ts'

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
await postgres.query(readFileSync(new URL('schema.sql', import.meta.url), 'utf8'))

const env = { ...process.env, DATABASE_URL: postgres.url, REDIS_URL: redis.url, PORT: '0' }
const instances = [1, 2].map(() => fork(new URL('src/server.ts', import.meta.url), { env }))
const exits = instances.map((instance) => once(instance, 'exit'))

function stop(): void {
  for (const instance of instances) instance.kill()
}
process.on('SIGINT', stop).on('SIGTERM', stop)

void Promise.all(instances.map((instance) => once(instance, 'message'))).then(([[a], [b]]) => {
  console.log(`The shop is open. Ctrl-C closes it.

  A=${a}
  B=${b}
  DATABASE_URL=${postgres.url}

Read a product, change it behind the application's back, and read it again:

  curl $A/products/1
  ${postgresProgram('psql')} $DATABASE_URL -c 'update products set price_cents = 500 where id = 1'
  curl $A/products/1
  curl $B/metrics`)
})

await Promise.race(exits)
stop()
if ((await Promise.all(exits)).some(([status]) => status !== 0)) process.exitCode = 1
await Promise.all([postgres.stop(), redis.stop()])
