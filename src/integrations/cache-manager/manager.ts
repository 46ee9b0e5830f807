import { EventEmitter } from 'node:events'
import { checkName, checkNames, listOf, oneOf, requiredFunction } from '../../base/checks.ts'
import { type Duration, parseDuration } from '../../base/duration.ts'
import { UnstaleError } from '../../base/errors.ts'
import { EXTENSION, extensionOf } from '../../cache/extension.ts'
import type { Cache, KeyOptions } from '../../contract/api.ts'
import { classesOf, ORIGIN } from './instances.ts'

type Tuning<T> = Pick<KeyOptions<T>, 'near' | 'sample' | 'equals'>

/** `near`, `sample` and `equals` are those of `getOrLoad`, for calls of `wrap` that give none. */
export interface CacheManagerOptions extends Tuning<unknown> {
  /** For calls that give no TTL, or give 0. Nothing is kept for ever. Default: the cache's `ttl`. */
  readonly ttl?: Duration | undefined
  /** Lets `set` and `mset` store. What they store may be stale. Default: they reject. */
  readonly allowSet?: boolean | undefined
  /** For calls of `wrap` that give none: a hit with less than this many milliseconds left reloads in the background. */
  readonly refreshThreshold?: number | undefined
  /** What `cacheId()` returns. Default: a random text. */
  readonly cacheId?: string | undefined
}

type ByValue<T> = number | ((value: T) => number)
type WrapOptions<T> = Tuning<T> & { ttl?: ByValue<T>; refreshThreshold?: ByValue<T> }
type Item<T> = { key: string; value: T; ttl?: number }
type EventName = 'get' | 'mget' | 'set' | 'mset' | 'ttl' | 'del' | 'mdel' | 'clear' | 'refresh'
// biome-ignore lint/suspicious/noExplicitAny: must accept each listener type of cache-manager's
type Listener = (event: any) => void

/** Fits where cache-manager's own `Cache` is expected. */
export interface CacheManager {
  wrap<T>(
    key: string,
    load: () => T | Promise<T>,
    options: WrapOptions<T> & { raw: true },
  ): Promise<{ value: T; expires: number }>
  wrap<T>(key: string, load: () => T | Promise<T>, ttl?: ByValue<T>, refreshThreshold?: ByValue<T>): Promise<T>
  wrap<T>(key: string, load: () => T | Promise<T>, options: WrapOptions<T>): Promise<T>
  get<T>(key: string): Promise<T | undefined>
  mget<T>(keys: string[]): Promise<(T | undefined)[]>
  /** Rejects without `allowSet`. */
  set<T>(key: string, value: T, ttl?: number): Promise<T>
  mset<T>(items: Item<T>[]): Promise<Item<T>[]>
  del(key: string): Promise<boolean>
  mdel(keys: string[]): Promise<boolean>
  /** Invalidates all that `wrap` and `getOrLoad` have stored. Collections stay. */
  clear(): Promise<boolean>
  /** When the entry expires, on the scale of `Date.now()`. */
  ttl(key: string): Promise<number | undefined>
  on(name: EventName, listener: Listener): EventEmitter
  off(name: EventName, listener: Listener): EventEmitter
  /** Closes the cache. */
  disconnect(): Promise<undefined>
  cacheId(): string
  readonly stores: never[]
}

/** cache-manager's label for its first store. */
const STORE = 'primary'

/**
 * cache-manager's interface to a cache. Keys are those of `cache.getOrLoad` and `cache.invalidateKey`.
 *
 * `refreshThreshold` counts for at most half the TTL, or every hit would reload. The `set` event of `wrap` says that a
 * value was loaded, even if a `del` keeps it from being stored. In `get`, `mget` and `ttl`, a fault of Redis is a miss,
 * and goes to the cache's `onError`. `disconnect` closes the cache, and leaves your Redis client open.
 * @example
 * const manager = cacheManager(cache, { ttl: '10m' })
 * const user = await manager.wrap('user:42', () => db.findUser(42))
 */
export function cacheManager(cache: Cache, options: CacheManagerOptions = {}): CacheManager {
  const extension = extensionOf(cache)
  checkNames(options, ['ttl', 'allowSet', 'refreshThreshold', 'cacheId', 'near', 'sample', 'equals'], 'cacheManager')
  const defaultTtlMs = parseDuration(options.ttl ?? extension.defaultTtl, 'ttl of cacheManager')
  const allowsSet = oneOf(options.allowSet, [false, true], 'allowSet of cacheManager')
  const id = checkName(options.cacheId ?? extension.runtime.uniqueId(), 'cacheId of cacheManager')
  const classes = classesOf(extension)
  const events = new EventEmitter()
  // To cache-manager, 0 means "for ever".
  const orDefault = (ttl: number | undefined): number => (ttl === 0 ? defaultTtlMs : (ttl ?? defaultTtlMs))

  async function wrap<T>(
    key: string,
    load: () => T | Promise<T>,
    given?: ByValue<T> | (WrapOptions<T> & { raw?: boolean }),
    threshold?: ByValue<T>,
  ): Promise<unknown> {
    requiredFunction(load, 'The loader of wrap')
    const call: WrapOptions<T> & { raw?: boolean } =
      typeof given === 'object' && given !== null ? given : { ttl: given, refreshThreshold: threshold }
    const { ttl, refreshThreshold = options.refreshThreshold } = call
    const refreshAhead =
      typeof refreshThreshold === 'function' ? await thresholdOf(key, refreshThreshold) : refreshThreshold
    let isAnswered = false
    let answer: T | undefined

    async function loadAndTell(): Promise<T> {
      const isRefresh = (): boolean => isAnswered && Boolean(refreshAhead)
      try {
        const value = await load()
        classes.learn(value, originOf(key, load))
        if (!isAnswered || isRefresh()) tellSet(key, value)
        if (isRefresh()) events.emit('refresh', { key, value })
        return value
      } catch (error) {
        if (isRefresh()) events.emit('refresh', { key, value: answer, error })
        throw error
      }
    }

    answer = await extension.keys.get<T>(key, loadAndTell, {
      ttl: typeof ttl === 'function' ? (value) => orDefault(ttl(value)) : orDefault(ttl),
      refreshAhead: refreshAhead || undefined,
      near: call.near ?? options.near,
      sample: call.sample ?? options.sample,
      equals: call.equals ?? options.equals,
    })
    isAnswered = true
    return call.raw ? { value: answer, expires: (await findRaw(key))?.expires ?? Date.now() } : answer
  }

  async function thresholdOf<T>(key: string, ofValue: (value: T) => number): Promise<number | undefined> {
    const entry = await extension.keys.find(key)
    return entry && ofValue(entry.value as T)
  }

  async function findRaw(key: string): Promise<{ value: unknown; expires: number } | undefined> {
    const entry = await extension.keys.find(key)
    return entry && { value: entry.value, expires: Date.now() + Math.floor(entry.leftMs) }
  }

  /** cache-manager tells of each store's `set`, and then of the whole. */
  function tellSet(key: string, value: unknown): void {
    events.emit('set', { key, value, store: STORE })
    events.emit('set', { key, value })
  }

  async function store<T>({ key, value, ttl }: Item<T>): Promise<void> {
    if (!allowsSet) {
      throw new UnstaleError(
        'BAD_OPTION',
        'set is refused: its value may have been read before a write that has already deleted the key.',
        'Use wrap to fill and del after a write. In NestJS, use freshInterceptor. To accept the risk, pass cacheManager allowSet: true.',
      )
    }
    classes.learn(value, originOf(key))
    await extension.keys.replace(key, value, { ttl: orDefault(ttl) })
  }

  async function announce(name: EventName, event: object, work: Promise<unknown>): Promise<true> {
    try {
      await work
    } catch (error) {
      events.emit(name, name === 'clear' ? error : { ...event, error })
      throw error
    }
    events.emit(name, name === 'clear' ? undefined : event)
    return true
  }

  async function invalidate(keys: unknown[]): Promise<void> {
    await Promise.all(keys.map((key) => cache.invalidateKey(key)))
  }

  const manager: CacheManager = {
    wrap: wrap as CacheManager['wrap'],
    async get<T>(key: string) {
      const entry = await extension.keys.find(key)
      if (entry) events.emit('get', { key, value: entry.value, store: STORE })
      return entry?.value as T | undefined
    },
    async mget<T>(keys: string[]) {
      const entries = await Promise.all(
        listOf(keys, 'The keys of mget', 'BAD_ID').map((key) => extension.keys.find(key)),
      )
      const values = entries.map((entry) => entry?.value)
      events.emit('mget', { keys, values })
      return values as (T | undefined)[]
    },
    async set(key, value, ttl) {
      const stored = store({ key, value, ttl }).then(() => events.emit('set', { key, value, store: STORE }))
      await announce('set', { key, value }, stored)
      return value
    },
    async mset(items) {
      const list = listOf(items, 'The items of mset', 'BAD_OPTION').map((item) => ({
        ...item,
        ttl: orDefault(item.ttl),
      }))
      await announce('mset', { list }, Promise.all(list.map(store)))
      return list
    },
    // Despite its types, cache-manager deletes each key of a list. Here a list is also a key of its own.
    del: (key) => announce('del', { key }, invalidate(Array.isArray(key) ? [key, ...key] : [key])),
    mdel: async (keys) => announce('mdel', { keys }, invalidate(listOf(keys, 'The keys of mdel', 'BAD_ID'))),
    async clear() {
      return announce('clear', {}, extension.invalidate([extension.keys.whole()]))
    },
    async ttl(key) {
      const value = await findRaw(key)
      if (value) events.emit('ttl', { key, value })
      return value?.expires
    },
    on: (name, listener) => events.on(name, listener),
    off: (name, listener) => events.off(name, listener),
    disconnect: () => cache.close().then(() => undefined),
    cacheId: () => id,
    stores: [],
  }
  return Object.defineProperty(manager, EXTENSION, { value: extension })
}

/** The loader's source may be that of a helper for all keys, so the key's first word counts too. */
function originOf(key: unknown, load?: () => unknown): string {
  const origin = (load as { [ORIGIN]?: string } | undefined)?.[ORIGIN]
  return origin ?? `${typeof key === 'string' ? /^\W*[a-z]*/i.exec(key) : ''} ${load}`
}
