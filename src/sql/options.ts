import { badOption, checkName, checkNames, listOf, optionalFunction, share } from '../base/checks.ts'
import { parseDuration } from '../base/duration.ts'
import { UnstaleError } from '../base/errors.ts'
import { EXTENSION, type Extension, extensionOf } from '../cache/extension.ts'
import type { Cache } from '../contract/api.ts'
import type { QueryCacheOptions } from './api.ts'
import type { Settings } from './core/host.ts'
import { DEFAULT_LAG_MS, LONGEST_LAG_MS } from './core/server.ts'
import { DEFAULT_PREFIX } from './names.ts'

const DEFAULT_BYTES = 64 * 2 ** 20
const OPTIONS = [
  'ttl',
  'maxLag',
  'near',
  'sample',
  'exclude',
  'pureFunctions',
  'primary',
  'prefix',
  'onError',
  'driver',
]

export interface AllSettings extends Settings {
  readonly prefix: string
  /** Zero to keep no results. */
  readonly maxBytes: number
  readonly sample: number
  readonly primary: string | undefined
  readonly onError: ((error: Error) => void) | undefined
}

/** Without the quotes that SQL would need. */
export function names(given: Iterable<string> | undefined, what: string): string[] {
  return listOf(given ?? [], what, 'BAD_OPTION').map((name) => {
    if (typeof name === 'string' && name.trim() !== '') return name.trim().replaceAll('"', '')
    throw badOption(`A name in ${what}`, 'text', name)
  })
}

/** For the calls that take a cache as an optional first argument. */
export function splitArguments<Options extends object>(
  first: Cache | Options | undefined,
  second: Options | undefined,
): [Extension | undefined, Options] {
  if (first === undefined) return [undefined, second ?? ({} as Options)]
  const isCache = second !== undefined || Object(first)[EXTENSION] !== undefined
  return isCache ? [extensionOf(first as Cache), second ?? ({} as Options)] : [undefined, first as Options]
}

export function prefixOf(
  extension: Extension | undefined,
  options: Pick<QueryCacheOptions, 'prefix' | 'onError'>,
): string {
  if (!extension) return checkName(options.prefix ?? DEFAULT_PREFIX, 'The prefix')
  if (options.prefix === undefined && options.onError === undefined) return extension.prefix
  throw new UnstaleError(
    'BAD_OPTION',
    'The query cache takes prefix and onError from its cache.',
    'Pass them to createCache.',
  )
}

export function parseSettings(
  extension: Extension | undefined,
  options: QueryCacheOptions,
  caller: string,
): AllSettings {
  checkNames(options, OPTIONS, caller)
  return {
    prefix: prefixOf(extension, options),
    ttlMs: parseDuration(options.ttl ?? '1h', `The ttl of ${caller}`),
    lagMs: lagOf(options.maxLag, caller),
    maxBytes: bytesOf(options.near ?? true, caller),
    sample: share(options.sample ?? 0, `The sample of ${caller}`),
    exclude: new Set(names(options.exclude, 'exclude')),
    pureFunctions: new Set(names(options.pureFunctions, 'pureFunctions')),
    primary: primaryOf(options.primary, caller),
    onError: optionalFunction(options.onError, 'onError'),
  }
}

function lagOf(maxLag: QueryCacheOptions['maxLag'], caller: string): number {
  if (maxLag === undefined) return DEFAULT_LAG_MS
  // No other duration may be zero, so `parseDuration` refuses it.
  const isZero = maxLag === 0 || (typeof maxLag === 'string' && /^\s*0\s*(m?s)?\s*$/.test(maxLag))
  return isZero ? 0 : Math.min(LONGEST_LAG_MS, parseDuration(maxLag, `The maxLag of ${caller}`))
}

function primaryOf(primary: unknown, caller: string): string | undefined {
  if (primary === undefined || (typeof primary === 'string' && /^\s*postgres(ql)?:\/\//i.test(primary)))
    return primary?.trim()
  throw badOption(`The primary of ${caller}`, 'a postgres:// URL', primary)
}

function bytesOf(near: NonNullable<QueryCacheOptions['near']>, caller: string): number {
  if (typeof near === 'boolean') return near ? DEFAULT_BYTES : 0
  checkNames(near, ['maxBytes'], `The near option of ${caller}`)
  const { maxBytes = DEFAULT_BYTES } = near
  if (Number.isFinite(maxBytes) && maxBytes >= 1) return maxBytes
  throw badOption(`The near.maxBytes of ${caller}`, 'a number of bytes above zero', maxBytes)
}
