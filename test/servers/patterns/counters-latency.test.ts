import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { startSingle } from '../../support/topologies.ts'

const TIMEOUT_MS = 5_000

const { server, address, stop } = await startSingle()
after(stop)

const define = ({ cache }, name, options) =>
  defineCounter(cache, name, { flush() {}, load: () => ({ total: 0, applied: [] }), flushEvery: false, ...options })

/** One process adds to `ids` ids; another, behind a proxy, is to flush them. */
async function startBacklog(t, name, ids, options) {
  const proxy = await startProxy(server.port)
  const adder = define(await startApp(t, CLIENTS[0], address, { load: String }, { storeTimeout: '30s' }), name)
  const app = await startApp(t, CLIENTS[0], { ports: [proxy.port] }, { load: String }, { storeTimeout: TIMEOUT_MS })
  t.after(proxy.stop)
  await Promise.all(Array.from({ length: ids }, (_, id) => adder.increment(id)))
  return { proxy, adder, flusher: define(app, name, options) }
}

test('a backlog is flushed even if its pages together take longer than storeTimeout', async (t) => {
  const batches = new Map()
  const flush = ({ id, increments }) => batches.set(id, increments.length)
  const { proxy, adder, flusher } = await startBacklog(t, 'far', 64_000, { flush })
  // Each shard has eight pages, and each page is delayed in both directions.
  proxy.delay(TIMEOUT_MS / 15)
  await flusher.flush()
  assert.equal(
    [...batches.values()].reduce((sum, size) => sum + size),
    64_000,
  )
  assert.equal((await adder.backlog()).ids, 0)
})

test('a flush does not wait out its own timeout on a store that has stopped answering', {
  timeout: 120_000,
}, async (t) => {
  let hasApplied = false
  const flush = () => {
    hasApplied = true
    proxy.blackHole()
  }
  const { proxy, flusher } = await startBacklog(t, 'silent', 1, { flush, timeout: '1h' })
  await assert.rejects(flusher.flush(), { code: 'STORE_UNAVAILABLE' })
  assert.ok(hasApplied)
})
