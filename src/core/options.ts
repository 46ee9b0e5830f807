import type { CacheOptions, CollectionOptions, KeyOptions, Load, LoadContext, LoadMany } from './api.ts'
import {
  badOption,
  checkName,
  checkNames,
  listOf,
  oneOf,
  optionalFunction,
  requiredFunction,
  wholeNumber,
} from './checks.ts'
import { parseDependencies, type Rule } from './dependencies.ts'
import { type Duration, parseDuration } from './duration.ts'
import { UnstaleError } from './errors.ts'
import type { Store } from './store.ts'

export interface CacheSettings {
  readonly store: Store
  readonly prefix: string
  /** The prefix as it starts a key: without `#`. */
  readonly keyPrefix: string
  readonly onError: ((error: Error) => void) | undefined
  readonly storeTimeoutMs: number
  readonly maxConcurrentLoads: number
  readonly whenDown: 'reject' | 'proceed'
  readonly scope: (() => unknown) | undefined
  readonly shape: string
}

/** How one collection, or one `getOrLoad` call, loads and keeps its values. */
export interface Policy {
  readonly load: Load<unknown, unknown> | undefined
  readonly loadMany: LoadMany<unknown, unknown> | undefined
  /** The loader takes no id, so `undefined` is no mistake. */
  readonly mayLackId: boolean
  readonly normalize: ((id: unknown) => unknown) | undefined
  readonly tags: ((id: unknown, value: unknown) => Iterable<string>) | undefined
  /** 0 for a value that is not to be kept. */
  readonly ttlMs: number | ((value: unknown) => number)
  readonly notFoundTtlMs: number
  readonly loadTimeoutMs: number
  readonly onOvertaken: 'return' | 'retry' | 'throw'
  readonly frozen: boolean
  /** 0 without a near cache. */
  readonly nearBytes: number
  readonly shape: string | undefined
  readonly optsOutOfScope: boolean
  readonly rules: readonly Rule[]
  readonly maxLagMs: number
  readonly tracksWrites: boolean
  readonly holdOffMs: number
}

export type AnyCollectionOptions = CollectionOptions<unknown, unknown> & {
  readonly load?: Load<unknown, unknown>
  readonly loadMany?: LoadMany<unknown, unknown>
}

const CACHE_OPTIONS = [
  'store',
  'prefix',
  'onError',
  'storeTimeout',
  'maxConcurrentLoads',
  'whenDown',
  'types',
  'scope',
  'shape',
]
const LOAD_OPTIONS = ['ttl', 'notFoundTtl', 'tags', 'loadTimeout', 'onOvertaken']
const COLLECTION_OPTIONS = [
  'load',
  'loadMany',
  ...LOAD_OPTIONS,
  'key',
  'near',
  'frozen',
  'shape',
  'scope',
  'dependsOn',
  'maxLag',
  'trackWrites',
  'holdOff',
]
const KEY_OPTIONS = [...LOAD_OPTIONS, 'signal']
const DEFAULT_NEAR_BYTES = 64 * 2 ** 20

export function cacheSettings(options: CacheOptions): CacheSettings {
  checkNames(options, CACHE_OPTIONS, 'createCache')
  const { store } = options
  if (typeof store?.open !== 'function' || typeof store.embedded !== 'boolean') {
    throw badOption('store', "redisStore(client) from 'unstale/redis', or memoryStore() for a single process", store)
  }
  const prefix = checkName(options.prefix ?? 'unstale', 'prefix')
  return {
    store,
    prefix,
    keyPrefix: prefix.replace(/[%#]/g, encodeURIComponent),
    onError: optionalFunction(options.onError, 'onError'),
    storeTimeoutMs: parseDuration(options.storeTimeout ?? 1_000, 'storeTimeout'),
    maxConcurrentLoads: wholeNumber(options.maxConcurrentLoads ?? 100, 'maxConcurrentLoads', 1),
    whenDown: oneOf(options.whenDown, ['reject', 'proceed'], 'whenDown'),
    scope: optionalFunction(options.scope, 'scope'),
    shape: shapeText(options.shape, 'shape') ?? '',
  }
}

export function collectionPolicy(name: string, options: AnyCollectionOptions): Policy {
  const owner = `collection ${JSON.stringify(name)}`
  checkNames(options, COLLECTION_OPTIONS, owner)
  if (options.load === undefined && options.loadMany === undefined) {
    throw new UnstaleError('BAD_OPTION', `The ${owner} has no loader.`, 'Pass load, loadMany or both.')
  }
  return policy(options, owner)
}

export function keyPolicy(load: (context: LoadContext) => unknown, options: KeyOptions<unknown>): Policy {
  requiredFunction(load, 'The loader of getOrLoad')
  checkNames(options, KEY_OPTIONS, 'getOrLoad')
  const { ttl, notFoundTtl, loadTimeout, onOvertaken, tags } = options
  const own = { ttl, notFoundTtl, loadTimeout, onOvertaken, load: (_: unknown, context: LoadContext) => load(context) }
  if (tags === undefined) return policy(own, 'getOrLoad')
  if (typeof tags === 'function') return policy({ ...own, tags: (_, value) => tags(value) }, 'getOrLoad')
  const list = listOf(tags, 'Tags', 'BAD_TAG')
  return policy({ ...own, tags: () => list }, 'getOrLoad')
}

function policy(options: AnyCollectionOptions, owner: string): Policy {
  const { ttl, notFoundTtl, dependsOn, maxLag, holdOff } = options
  return {
    load: optionalFunction(options.load, `load of ${owner}`),
    loadMany: optionalFunction(options.loadMany, `loadMany of ${owner}`),
    mayLackId: options.load?.length === 0 && !options.loadMany,
    normalize: optionalFunction(options.key, `key of ${owner}`),
    tags: optionalFunction(options.tags, `tags of ${owner}`),
    ttlMs:
      typeof ttl === 'function'
        ? (value) => computedTtl(ttl(value as object), `The result of ttl of ${owner}`)
        : parseDuration(ttl, `ttl of ${owner}`),
    notFoundTtlMs:
      notFoundTtl === undefined || notFoundTtl === 0 ? 0 : parseDuration(notFoundTtl, `notFoundTtl of ${owner}`),
    loadTimeoutMs: parseDuration(options.loadTimeout ?? 30_000, `loadTimeout of ${owner}`),
    onOvertaken: oneOf(options.onOvertaken, ['return', 'retry', 'throw'], `onOvertaken of ${owner}`),
    frozen: oneOf(options.frozen, [false, true], `frozen of ${owner}`),
    nearBytes: nearBytes(options.near, owner),
    shape: shapeText(options.shape, `shape of ${owner}`),
    optsOutOfScope: !oneOf(options.scope, [true, false], `scope of ${owner}`),
    rules: dependsOn === undefined ? [] : parseDependencies(dependsOn, owner),
    maxLagMs: maxLag === false ? Number.POSITIVE_INFINITY : parseDuration(maxLag ?? 5_000, `maxLag of ${owner}`),
    tracksWrites: oneOf(options.trackWrites, [false, true], `trackWrites of ${owner}`) || holdOff !== undefined,
    holdOffMs: holdOff === undefined ? 0 : parseDuration(holdOff, `holdOff of ${owner}`),
  }
}

function shapeText(shape: unknown, what: string): string | undefined {
  return shape === undefined ? undefined : checkName(typeof shape === 'number' ? String(shape) : shape, what)
}

/** A TTL worked out from a value, such as a token's expiry, may well be over already. */
function computedTtl(ttl: Duration, what: string): number {
  return typeof ttl === 'number' && ttl <= 0 ? 0 : parseDuration(ttl, what)
}

function nearBytes(near: AnyCollectionOptions['near'], owner: string): number {
  if (near === undefined || typeof near === 'boolean') return near ? DEFAULT_NEAR_BYTES : 0
  if (typeof near !== 'object' || near === null)
    throw badOption(`near of ${owner}`, 'true, false or { maxBytes }', near)
  checkNames(near, ['maxBytes'], `near of ${owner}`)
  return wholeNumber(near.maxBytes ?? DEFAULT_NEAR_BYTES, `near.maxBytes of ${owner}`, 1)
}
