import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { Redis } from 'ioredis'

const require = createRequire(import.meta.url)
const load = (name) => import(name)
const redis = new Redis(process.env.REDIS_URL)
assert.notEqual(require('unstale').createCache, (await load('unstale')).createCache)

let row = { name: 'Ada', born: new Date(0) }
let loads = 0

async function instance(forCache, forRest) {
  const { createCache, UnstaleError } = await forCache('unstale')
  const { redisStore } = await forRest('unstale/redis')
  const { cacheManager } = await forRest('unstale/cache-manager')
  assert.throws(() => redisStore('redis://localhost'), UnstaleError)
  const cache = createCache({ store: redisStore(redis), prefix: 'mixed', storeTimeout: '20s' })
  const users = cache.define('user', { load: (_id) => ({ ...row, load: ++loads }), ttl: '1h', near: true })
  return { cache, users, manager: cacheManager(cache, { ttl: '1h' }) }
}

const one = await instance(require, load)
const other = await instance(load, require)
assert.deepEqual(await one.users.get(1), await other.users.get(1))
for (const [reader, writer] of [
  [one, other],
  [other, one],
]) {
  for (const { users } of [reader, writer]) assert.equal((await users.get(1)).name, row.name)
  await writer.users.write(1, () => {
    row = { ...row, name: `${row.name}!` }
  })
  assert.deepEqual(await reader.users.get(1), { ...row, load: loads })

  await reader.manager.wrap('key', () => row)
  // A miss answers before its fill has landed. The same cache's next read waits for that.
  assert.deepEqual(await reader.manager.get('key'), row)
  assert.deepEqual(await writer.manager.get('key'), row)
  await writer.manager.clear()
  assert.equal(await reader.manager.get('key'), undefined)
}
await Promise.all([one.cache.close(), other.cache.close()])
redis.disconnect()
