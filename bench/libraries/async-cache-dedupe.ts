import { createCache } from 'async-cache-dedupe'
import { openIoredis } from './clients.ts'
import { type Library, type LibraryOptions, TTL_MS } from './library.ts'

export async function open(options: LibraryOptions): Promise<Library> {
  const { prefix, load } = options
  const storage = { type: 'redis', options: { client: await openIoredis(options) } } as const
  // Text ids skip its stable stringifier.
  const cache = createCache({ ttl: TTL_MS / 1000, storage }).define(prefix, (id: string) => load(Number(id)))
  return { get: (id) => cache[prefix](`${id}`), invalidate: (id) => cache.clear(prefix, `${id}`) }
}
