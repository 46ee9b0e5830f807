// A client may drop a command on a reconnect without ever settling it. Whatever waited for it must not wait for ever.
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { startApp } from '../../support/app.ts'
import { startProxy } from '../../support/proxy.ts'
import { startBehindProxy, startSentinel, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { table } from '../../support/world.ts'

describe('caching resumes', { concurrency: 3 }, () => {
  for (const clientName of ['ioredis 6', 'ioredis 5', 'iovalkey']) {
    test(`${clientName}: after a connection closes before it is ready, with the check of the primary on it`, async (t) => {
      const { address, servers, stop } = await startSentinel({ start: startBehindProxy })
      t.after(stop)
      const [{ proxy }] = servers
      const app = await startApp(t, clientName, address, table({ 1: 'old' }))
      await app.cached(1, 'old')
      proxy.delay(2_000)
      const connected = new Promise((resolve) => app.client.once('connect', resolve))
      proxy.cut()
      await connected
      // Sentinel's word runs out, so the read asks the server who it is.
      await sleep(600)
      const read = app.rows.get(1)
      await sleep(100)
      proxy.delay(0)
      proxy.cut()
      await read
      await app.cached(1, 'old')
    })

    test(`${clientName}: after a cut, with a client that does not send commands again`, async (t) => {
      const { server, stop } = await startSingle()
      const proxy = await startProxy(server.port)
      t.after(() => Promise.all([stop(), proxy.stop()]))
      const options = { client: { autoResendUnfulfilledCommands: false } }
      const app = await startApp(t, clientName, { ports: [proxy.port] }, table({ 1: 'old' }), options)
      await until(() => app.client.status === 'ready')
      proxy.blackHole()
      const read = app.rows.get(1)
      await until(() => app.client.commandQueue.length > 0)
      proxy.cut()
      await read
      await app.cached(1, 'old')
    })
  }
})
