import { Cacheable } from 'cacheable'
import { keyvTiers } from './keyv.ts'
import { type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { prefix, load } = options
  const [primary, secondary] = await keyvTiers(options)
  const cache = new Cacheable({ primary, secondary, ttl: TTL_MS })
  return {
    get: (id) => cache.getOrSet(`${prefix}:${id}`, () => load(id)),
    getMany: (ids) => cache.getMany(ids.map((id) => `${prefix}:${id}`)),
    invalidate: (id) => cache.delete(`${prefix}:${id}`),
  }
}
