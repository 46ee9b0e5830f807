import { type Cache, cachified } from '@epic-web/cachified'
import { openIoredis, openNodeRedis } from './clients.ts'
import { keysOf } from './ids.ts'
import { FRESH_MS, type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { load } = options
  const keyOf = keysOf(options)
  // It brings no client, so it gets the faster one for the case.
  const redis = await (options.pipelining ? openNodeRedis(options) : openIoredis(options))
  const setWithTtl = 'pSetEx' in redis ? redis.pSetEx.bind(redis) : redis.psetex.bind(redis)
  const cache: Cache = {
    get: async (key) => JSON.parse((await redis.get(key)) ?? 'null'),
    set: (key, entry) => setWithTtl(key, TTL_MS, JSON.stringify(entry)),
    delete: (key) => redis.del(key),
  }
  const [ttl, swr] = options.feature === 'stale' ? [FRESH_MS, TTL_MS] : [TTL_MS, 0]
  return {
    get: (id) => cachified({ cache, key: keyOf(id), ttl, swr, getFreshValue: load.bind(null, id) }),
    invalidate: (id) => cache.delete(keyOf(id)) as Promise<unknown>,
  }
}
