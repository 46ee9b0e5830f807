// Runs two instances of the shop on a private PostgreSQL and Redis, which are removed at the end.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { postgresProgram } from '../../test/support/programs.ts'

// Detached, or Ctrl-C would stop the servers before the instances have flushed to them.
const servers = fork(new URL('private-servers.ts', import.meta.url), { detached: true })
const serversExit = once(servers, 'exit')
const [urls] = await Promise.race([once(servers, 'message'), serversExit])
if (!urls?.DATABASE_URL) process.exit(1)

const env = { ...process.env, ...urls, PORT: '0' }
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
  DATABASE_URL=${urls.DATABASE_URL}

Read a product, change it behind the application's back, and read it again:

  curl $A/products/1
  ${postgresProgram('psql')} $DATABASE_URL -c 'update products set price_cents = 500 where id = 1'
  curl $A/products/1
  curl $B/metrics`)
})

await Promise.race(exits)
stop()
if ((await Promise.all(exits)).some(([status]) => status !== 0)) process.exitCode = 1
servers.send('stop')
await serversExit
