import { createCache } from '../../dist/index.js'
import { redisStore } from '../../dist/stores/redis/index.js'
import { openIoredis, openNodeRedis } from './clients.ts'
import { type Connection, type Library, type LibraryOptions, TTL_MS } from './library.ts'

/** The built package with default settings. It batches by itself, so its client does not. */
export async function openCache({
  url,
  cluster,
  client,
  prefix,
}: Connection & Pick<LibraryOptions, 'client' | 'prefix'>) {
  const redis = await (client === 'redis' ? openNodeRedis : openIoredis)({ url, cluster })
  const cache = createCache({ store: redisStore(redis), prefix })
  async function close(): Promise<void> {
    await cache.close()
    await redis.quit()
  }
  return { cache, redis, close }
}

export async function open(options: LibraryOptions): Promise<Library> {
  const { near, tagged, load } = options
  const { cache } = await openCache(options)
  const items = cache.define('item', {
    load,
    ttl: TTL_MS,
    near: near !== undefined,
    frozen: near === 'shared',
    tags: tagged ? (id) => [`item:${id}`, `group:${id % 100}`] : undefined,
  })
  return { get: (id) => items.get(id), getMany: (ids) => items.getMany(ids), invalidate: (id) => items.invalidate(id) }
}
