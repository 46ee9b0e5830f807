import { Cacheable } from 'cacheable'
import { keysOf } from './ids.ts'
import { keyvTiers } from './keyv.ts'
import { type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { load } = options
  const keyOf = keysOf(options)
  const [primary, secondary] = await keyvTiers(options)
  const sync = options.bus
    ? { qified: new (await import('@qified/redis')).RedisMessageProvider({ uri: options.url }) }
    : undefined
  const cache = new Cacheable({ primary, secondary, sync, ttl: TTL_MS })
  return {
    get: (id) => cache.getOrSet(keyOf(id), () => load(id)),
    getMany: (ids) => cache.getMany(ids.map(keyOf)),
    writeThrough: async (id, commit) => cache.set(keyOf(id), await commit()),
    invalidate: (id) => cache.delete(keyOf(id)),
  }
}
