import { createCache } from 'cache-manager'
import { keyvTiers } from './keyv.ts'
import { type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { prefix, load } = options
  const cache = createCache({ stores: await keyvTiers(options), ttl: TTL_MS })
  return {
    get: (id) => cache.wrap(`${prefix}:${id}`, () => load(id)),
    getMany: (ids) => cache.mget(ids.map((id) => `${prefix}:${id}`)),
    invalidate: (id) => cache.del(`${prefix}:${id}`),
  }
}
