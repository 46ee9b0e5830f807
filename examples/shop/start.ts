// Runs two instances of the shop on a private PostgreSQL and Redis, which are removed at the end.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { postgresProgram } from '../../test/support/programs.ts'

// All are detached, so that Ctrl-C reaches only this process, which stops the instances before their servers.
const servers = fork(new URL('private-servers.ts', import.meta.url), { detached: true })
const serversExit = once(servers, 'exit')
const [urls] = await Promise.race([once(servers, 'message'), serversExit])
if (!urls?.DATABASE_URL) process.exit(1)

const env = { ...process.env, ...urls, PORT: '0' }
const instances = [1, 2].map(() => fork(new URL('src/server.ts', import.meta.url), { env, detached: true }))
const exits = instances.map((instance) => once(instance, 'exit'))

/** Signals each once: a process that has begun to exit has no handlers left, and a second signal would kill it. */
function stop(): void {
  for (const instance of instances) if (!instance.killed) instance.kill()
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
for (const [status, signal] of await Promise.all(exits)) {
  if (status === 0) continue
  console.error(`An instance ended with ${signal ?? `status ${status}`}.`)
  process.exitCode = 1
}
servers.send('stop')
await serversExit
