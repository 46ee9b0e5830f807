import {
  badOption,
  checkName,
  checkNames,
  oneOf,
  optionalFunction,
  requiredFunction,
  share,
  wholeNumber,
} from '../base/checks.ts'
import { type Duration, parseDuration } from '../base/duration.ts'
import { UnstaleError } from '../base/errors.ts'
import { parseDependencies } from '../base/rules.ts'
import type { CacheOptions, CollectionOptions, Load, LoadMany } from '../contract/api.ts'
import type { FilterPolicy, Policy } from '../read/policy.ts'
import type { ClientSettings } from '../transport/client.ts'

export interface CacheSettings extends ClientSettings {
  readonly prefix: string
  readonly ttl: Duration | undefined
  readonly maxConcurrentLoads: number
  readonly whenDown: 'reject' | 'proceed'
  readonly scope: (() => unknown) | undefined
  readonly shape: string
}

export type AnyCollectionOptions = Partial<CollectionOptions<unknown, unknown>> & {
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
  'ttl',
]
export const LOAD_OPTIONS = [
  'ttl',
  'notFoundTtl',
  'tags',
  'loadTimeout',
  'onOvertaken',
  'staleWhileRevalidate',
  'staleIfError',
  'refreshAhead',
  'near',
  'sample',
  'equals',
]
const COLLECTION_OPTIONS = [
  'load',
  'loadMany',
  ...LOAD_OPTIONS,
  'key',
  'frozen',
  'shape',
  'scope',
  'dependsOn',
  'maxLag',
  'trackWrites',
  'holdOff',
  'rowVersion',
  'filter',
]
const MAX_WINDOW_MS = 30 * 86_400_000
const MIN_REBUILD_MS = 10_000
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
    ttl: options.ttl === undefined ? undefined : parseDuration(options.ttl, 'ttl of createCache'),
  }
}

export function collectionPolicy(name: string, options: AnyCollectionOptions, settings: CacheSettings): Policy {
  const owner = `collection ${JSON.stringify(name)}`
  checkNames(options, COLLECTION_OPTIONS, owner)
  if (options.load === undefined && options.loadMany === undefined) {
    throw new UnstaleError('BAD_OPTION', `The ${owner} has no loader.`, 'Pass load, loadMany or both.')
  }
  return parsePolicy(options, owner, settings)
}

export function parsePolicy(options: AnyCollectionOptions, owner: string, settings: CacheSettings): Policy {
  const { ttl = settings.ttl, notFoundTtl, dependsOn, maxLag, holdOff } = options
  const policy: Omit<Policy, 'mayReloadLocally'> = {
    load: optionalFunction(options.load, `load of ${owner}`),
    loadMany: optionalFunction(options.loadMany, `loadMany of ${owner}`),
    isInline: false,
    mayLackId: options.load?.length === 0 && !options.loadMany,
    normalize: optionalFunction(options.key, `key of ${owner}`),
    tags: optionalFunction(options.tags, `tags of ${owner}`),
    ttlMs:
      typeof ttl === 'function'
        ? (value) => computedTtl(ttl(value as object), `The result of ttl of ${owner}`)
        : parseDuration(ttl, `ttl of ${owner}`),
    notFoundTtlMs: optionalDuration(notFoundTtl, `notFoundTtl of ${owner}`),
    loadTimeoutMs: parseDuration(options.loadTimeout ?? 30_000, `loadTimeout of ${owner}`),
    onOvertaken: oneOf(options.onOvertaken, ['return', 'retry', 'throw'], `onOvertaken of ${owner}`),
    frozen: oneOf(options.frozen, [false, true], `frozen of ${owner}`),
    nearBytes: nearBytes(options.near, owner),
    shape: shapeText(options.shape, `shape of ${owner}`),
    optsOutOfScope: !oneOf(options.scope, [true, false], `scope of ${owner}`),
    rules: dependsOn === undefined ? [] : parseDependencies(dependsOn, owner),
    maxLagMs: maxLag === false ? Number.POSITIVE_INFINITY : parseDuration(maxLag ?? 5_000, `maxLag of ${owner}`),
    tracksWrites: oneOf(options.trackWrites, [false, true], `trackWrites of ${owner}`) || holdOff !== undefined,
    holdOffMs: optionalDuration(holdOff, `holdOff of ${owner}`),
    rowVersion: optionalFunction(options.rowVersion as Policy['rowVersion'], `rowVersion of ${owner}`),
    staleWhileRevalidateMs: staleWindow(options.staleWhileRevalidate, `staleWhileRevalidate of ${owner}`),
    staleIfErrorMs: staleWindow(options.staleIfError, `staleIfError of ${owner}`),
    refreshAheadMs: optionalDuration(options.refreshAhead, `refreshAhead of ${owner}`),
    sample: share(options.sample ?? 0, `sample of ${owner}`),
    equals: optionalFunction(options.equals as Policy['equals'], `equals of ${owner}`),
    filter: options.filter === undefined ? undefined : filterPolicy(options.filter, `filter of ${owner}`),
  }
  const hasWindow = policy.staleWhileRevalidateMs + policy.staleIfErrorMs + policy.refreshAheadMs > 0
  // The store dates writes for replicas, compares row versions, and keeps what a window serves.
  const needsStore = policy.tracksWrites || policy.rowVersion || hasWindow || policy.onOvertaken !== 'return'
  return { ...policy, mayReloadLocally: !needsStore }
}

function optionalDuration(duration: Duration | undefined, what: string): number {
  return duration === undefined || duration === 0 ? 0 : parseDuration(duration, what)
}

function staleWindow(duration: Duration | undefined, what: string): number {
  const ms = optionalDuration(duration, what)
  if (ms > MAX_WINDOW_MS) throw badOption(what, 'a duration of up to 30 days', ms)
  return ms
}

function filterPolicy(filter: NonNullable<AnyCollectionOptions['filter']>, what: string): FilterPolicy {
  checkNames(filter, ['ids', 'notFound', 'rebuildEvery'], what)
  const { notFound } = filter
  if (!('notFound' in filter) || (notFound !== null && notFound !== undefined)) {
    const remedy = 'Pass notFound: null or notFound: undefined, whichever the loader gives.'
    throw new UnstaleError('BAD_OPTION', `${what} does not say what an id that is not found reads as.`, remedy)
  }
  const rebuildEveryMs = parseDuration(filter.rebuildEvery ?? '1h', `rebuildEvery in ${what}`)
  if (rebuildEveryMs < MIN_REBUILD_MS) throw badOption(`rebuildEvery in ${what}`, "at least '10s'", rebuildEveryMs)
  return { ids: requiredFunction(filter.ids, `ids in ${what}`), notFound, rebuildEveryMs }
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
