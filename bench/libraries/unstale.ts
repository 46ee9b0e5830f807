import type { Cache } from '../../dist/index.js'
import { CLIENTS } from './clients.ts'
import { ID_KINDS, keysOf, tenant } from './ids.ts'
import { type Connection, FRESH_MS, type Library, type LibraryOptions, TTL_MS, tagsOf } from './library.ts'

export const BUILD = new URL('../../dist/', import.meta.url).href

type CacheSetUp = Connection & Pick<LibraryOptions, 'client' | 'prefix' | 'memory' | 'idKind' | 'build'>

/** The built package with default settings. It batches by itself, so its client does not. */
export async function openCache({ url, cluster, client, prefix, memory, idKind, build = BUILD }: CacheSetUp) {
  const { createCache, memoryStore } = await import(`${build}index.js`)
  const { redisStore } = await import(`${build}stores/redis/index.js`)
  const redis = await CLIENTS[client]({ url, cluster })
  const scope = idKind === 'scoped' ? () => tenant.getStore() : undefined
  const cache: Cache = createCache({ store: memory ? memoryStore() : redisStore(redis), prefix, scope })
  async function close(): Promise<void> {
    await cache.close()
    await redis.quit()
  }
  return { cache, redis, close }
}

/** Holds every id of a workload, as the peers' local tiers do. */
const NEAR_BYTES = 2 ** 28

const FEATURES = {
  tags: { tags: tagsOf },
  stale: { ttl: FRESH_MS, staleWhileRevalidate: TTL_MS },
  sample: { sample: 0.01 },
  shape: { shape: 'release-2' },
}

/** Flushes to a table in memory. */
async function openCounter(cache: Cache): Promise<Library['counter']> {
  const { defineCounter } = await import('../../dist/write-behind/index.js')
  const totals = new Map<string, number>()
  const applied = new Set<string>()
  return defineCounter(cache, 'views', {
    flush(batch) {
      if (!applied.has(batch.id)) for (const { id, by } of batch.increments) totals.set(id, (totals.get(id) ?? 0) + by)
      applied.add(batch.id)
    },
    load: async (id, { batches }) => ({
      total: totals.get(id) ?? 0,
      applied: batches.filter((batch) => applied.has(batch)),
    }),
  })
}

export async function open(options: LibraryOptions): Promise<Library> {
  const { near, feature, idKind, load, loadMany } = options
  const { cache } = await openCache(options)
  if (feature === 'getOrLoad') {
    const keyOf = keysOf(options)
    return {
      get: (id) => cache.getOrLoad(keyOf(id), load.bind(null, id), { ttl: TTL_MS }),
      invalidate: (id) => cache.invalidateKey(keyOf(id)),
    }
  }
  const kind = idKind && ID_KINDS[idKind]
  const items = cache.define('item', {
    load: kind ? (id) => load(kind.number(id)) : load,
    loadMany,
    ttl: TTL_MS,
    near: near !== undefined && { maxBytes: NEAR_BYTES },
    frozen: near === 'shared',
    ...(feature && FEATURES[feature]),
  })
  if (kind) return { get: (n) => items.get(kind.id(n)), invalidate: (n) => items.invalidate(kind.id(n)) }
  return {
    get: (id) => items.get(id),
    getMany: (ids) => items.getMany(ids),
    loadsBatches: true,
    invalidate: (id) => items.invalidate(id),
    invalidateTag: (id) => cache.invalidateTags([`item:${id}`]),
    write: (id, commit) => items.write(id, commit),
    writeThrough: (id, commit) => items.writeThrough(id, commit),
    counter: feature === 'counter' ? await openCounter(cache) : undefined,
  }
}
