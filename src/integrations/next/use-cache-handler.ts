import { buffer } from 'node:stream/consumers'
import { LRUCache } from 'lru-cache'
import { extensionOf } from '../../cache/extension.ts'
import type { Cache } from '../../contract/api.ts'
import { collectionReads } from './collection-reads.ts'
import { rendersOf } from './open.ts'
import { type Fence, graceOf, isDue } from './renders.ts'
import { isPathTag, keyOf, receiptTag } from './tags.ts'

interface CacheEntry {
  value: ReadableStream<Uint8Array>
  tags: string[]
  stale: number
  timestamp: number
  expire: number
  revalidate: number
}

/** Fits the `CacheHandler` of `next/cache`. */
export interface UseCacheHandler {
  get(cacheKey: string, softTags: string[]): Promise<CacheEntry | undefined>
  set(cacheKey: string, pendingEntry: Promise<CacheEntry>): Promise<void>
  refreshTags(): Promise<void>
  getExpiration(tags: string[]): Promise<number>
  updateTags(tags: string[], durations?: { expire?: number }): Promise<void>
}

type Payload = Omit<CacheEntry, 'value' | 'tags'> & { readonly bytes: Uint8Array }

/** A render that Next.js may have begun after a `get`. */
interface Expected {
  readonly fence: Fence
  readonly paths: readonly string[]
}

const MAX_EXPECTED = 10_000

/**
 * The handler for `'use cache'`. Export it as the default of the module that `cacheHandlers` names in the Next.js config.
 *
 * @example
 * export default useCacheHandler(cache)
 */
export function useCacheHandler(cache: Cache): UseCacheHandler {
  const extension = extensionOf(cache)
  const renders = rendersOf(extension)
  const uniqueId = (): string => extension.runtime.detached(extension.runtime.uniqueId)
  // In production the key names the build. In development it is the same after a restart with other code.
  const build = process.env.NODE_ENV === 'development' ? uniqueId() : ''
  const expected = new LRUCache<string, Expected>({ max: MAX_EXPECTED })
  /** By a request's list of soft tags. Its later renders may join its earlier ones, so they share the first fence. */
  const fences = new WeakMap<object, Promise<Fence>>()
  const sets = new Map<string, Promise<void>>()
  const reads = collectionReads(extension)

  async function expect(name: string, paths: readonly string[]): Promise<void> {
    const fence = fences.get(paths) ?? renders.fence()
    fences.set(paths, fence)
    expected.set(name, { fence: await fence, paths })
  }

  async function store(cacheKey: string, pendingEntry: Promise<CacheEntry>): Promise<void> {
    const key = keyOf(cacheKey, build)
    const asked = expected.get(key.name)
    expected.delete(key.name)
    const { value, tags, stale, timestamp, expire, revalidate } = await pendingEntry
    const fence = [asked?.fence, renders.lastFence].find((fence) => fence && fence.at <= timestamp)
    const id = uniqueId()
    const allTags = [...tags, ...(asked?.paths ?? [])]
    // Renders that joined this one get these very tags, and so learn whether it was overtaken.
    tags.push(receiptTag({ key, id, beganAt: Math.min(asked?.fence.at ?? timestamp, timestamp) }))
    const payload: Payload = { bytes: await buffer(value as never), stale, timestamp, expire, revalidate }
    await renders.write({ key, id, payload, tags: allTags, expireSeconds: expire, isForced: !asked }, fence)
  }

  return {
    async get(cacheKey, softTags = []) {
      reads.watch()
      await sets.get(cacheKey)
      const key = keyOf(cacheKey, build)
      const lookup = await renders.read<Payload>(key, { paths: softTags, isDue: isOld })
      if (lookup.kind === 'miss') return void (await expect(key.name, softTags))

      const { bytes, ...times } = lookup.payload
      const revalidate = lookup.kind === 'stale' ? -1 : times.revalidate
      // Of all the readers of a stale entry, the first starts the render.
      const startsRender = isOld({ ...times, revalidate }) && !expected.has(key.name)
      if (startsRender) await expect(key.name, softTags)
      const tags = [...lookup.tags.filter((tag) => !isPathTag(tag)), lookup.receipt]
      return { ...times, revalidate, tags, value: streamOf(bytes) }
    },
    set(cacheKey, pendingEntry) {
      reads.watch()
      // A render that failed has already shown its error to the request.
      const set = store(cacheKey, pendingEntry)
        .catch(() => {})
        .then(() => {
          if (sets.get(cacheKey) === set) sets.delete(cacheKey)
        })
      sets.set(cacheKey, set)
      return set
    },
    // Each `get` checks its own tags, the soft ones included.
    refreshTags: async () => {},
    getExpiration: async () => Number.POSITIVE_INFINITY,
    updateTags: (tags, durations) => renders.revalidate(tags, graceOf(durations)),
  }
}

function isOld({ timestamp, revalidate, expire }: Omit<Payload, 'bytes'>): boolean {
  return isDue(timestamp, Math.min(revalidate, expire))
}

function streamOf(bytes: Uint8Array): ReadableStream<Uint8Array> {
  return new ReadableStream({
    start(controller) {
      controller.enqueue(bytes)
      controller.close()
    },
  })
}
