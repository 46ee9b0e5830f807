import { createCache } from 'cache-manager'
import { keysOf } from './ids.ts'
import { keyvTiers } from './keyv.ts'
import { FRESH_MS, type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { load } = options
  const keyOf = keysOf(options)
  const refreshThreshold = options.feature === 'stale' ? TTL_MS - FRESH_MS : undefined
  const cache = createCache({ stores: await keyvTiers(options), ttl: TTL_MS, refreshThreshold })
  return {
    get: (id) => cache.wrap(keyOf(id), () => load(id)),
    getMany: (ids) => cache.mget(ids.map(keyOf)),
    writeThrough: async (id, commit) => cache.set(keyOf(id), await commit()),
    invalidate: (id) => cache.del(keyOf(id)),
  }
}
