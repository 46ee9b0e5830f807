import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { promisify } from 'node:util'
import { startApp } from '../../support/app.ts'
import { startProxy } from '../../support/proxy.ts'
import { startSingle } from '../../support/topologies.ts'
import { table } from '../../support/world.ts'

const moduleAt = (path) => JSON.stringify(new URL(path, import.meta.url).href)

test('close settles when it is all that a script still waits for', async (t) => {
  const { address, stop } = await startSingle()
  t.after(stop)
  const program = `
    import { Redis } from 'ioredis'
    import { createCache } from ${moduleAt('../../../src/index.ts')}
    import { redisStore } from ${moduleAt('../../../src/stores/redis/index.ts')}
    const redis = new Redis({ host: '127.0.0.1', port: ${address.ports[0]}, lazyConnect: true })
    const cache = createCache({ store: redisStore(redis), storeTimeout: '5s' })
    cache.define('rows', { load: (id) => id, ttl: '1m', near: true })
    await cache.close()
    await redis.quit()
    console.log('closed')`
  const flags = ['--import', 'tsx', '--input-type=module', '--eval', program]
  const { stdout } = await promisify(execFile)(process.execPath, flags, { timeout: 120_000 })
  assert.equal(stdout, 'closed\n')
})

test('a process that is blocked past storeTimeout does not take that for an outage', async (t) => {
  const { address, stop } = await startSingle()
  t.after(stop)
  // The proxy is blocked along with the cache, so no reply is waiting when the block ends.
  const proxy = await startProxy(address.ports[0])
  t.after(proxy.stop)
  const db = table({ 1: 'old' })
  const { rows, errors, cached } = await startApp(t, 'ioredis 6', { ports: [proxy.port] }, db, { storeTimeout: '2.5s' })
  await cached(1, 'old')
  // A lone caller's next call starts its deadline at once.
  await rows.invalidate(2)
  const write = rows.write(1, () => 'committed')
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4_800)
  assert.equal(await write, 'committed')
  assert.deepEqual(errors, [])
})
