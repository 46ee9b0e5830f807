import { type Command, Option } from 'commander'
import { checkName } from '../base/checks.ts'
import { type Internals, internalsOf } from '../cache/internals.ts'
import { Reports } from '../features/fleet.ts'
import { type Cache, createCache, UnstaleError } from '../index.ts'
import { connectRedis, type RedisConnection } from './connect.ts'
import { inTime, PATIENCE_MS } from './deadline.ts'
import { scanKeys } from './scan.ts'
import { counted, describeError, printable } from './terminal.ts'
import { addressOf, serverUrl } from './urls.ts'

/** Every cache stores the number of its layout, or only a log if all it caches is queries. On Cluster they have a hash tag. */
const TELLTALE_KEY = /:#(\{.*\})?(layout|log)$/
const SEARCH_MS = 2_000
const MAX_LISTED = 10

export interface TargetFlags {
  redis?: string
  prefix: string
  scope?: string
  check?: boolean
  json?: boolean
}

/** The application's cache, as a command sees it: through a cache of its own on the same store and prefix. */
export interface Target {
  readonly cache: Cache
  readonly internals: Internals
  readonly reports: Reports
  readonly address: string
  /** Shows `visit` the matching keys for a short while, or until it returns true. Resolves with whether it saw all. */
  search(pattern: string, visit: (keys: string[]) => unknown): Promise<boolean>
}

/** What the operator typed does not fit what is there. */
export class Mistake extends Error {}

export function addTargetOptions(command: Command): Command {
  return command
    .addOption(new Option('--redis <url>', 'the server, or any node of a Cluster').env('REDIS_URL'))
    .option('--prefix <text>', "the cache's prefix, after the client's keyPrefix if it has one", 'unstale')
}

export function listed(names: Iterable<string>): string {
  const all = [...new Set(names)].sort().map((name) => printable(JSON.stringify(name)))
  const rest = all.length > MAX_LISTED ? [counted(all.length - MAX_LISTED, 'other')] : []
  return [...all.slice(0, MAX_LISTED), ...rest].join(', ')
}

export async function withTarget<T>(flags: TargetFlags, use: (target: Target) => Promise<T>): Promise<T> {
  if (flags.redis === undefined) throw new Error('Name the server with --redis or REDIS_URL.')
  const url = serverUrl('redis', flags.redis)
  const prefix = checkName(flags.prefix, '--prefix')
  const { scope } = flags
  if (scope === '') throw new Error("--scope is empty. Check the shell's variables.")
  const redis = await connectRedis(url)
  const cache = createCache({
    store: redis.store(),
    prefix,
    storeTimeout: PATIENCE_MS,
    scope: scope === undefined ? undefined : () => scope,
    // Each fault also rejects a call.
    onError() {},
  })
  const internals = internalsOf(cache)
  const address = addressOf(url)
  const target = { cache, internals, address, reports: new Reports(internals), search: searchIn(redis, url) }
  // A command must not answer other commands as if it were a process of the application.
  internals.parts.watermarks.onUpdate = undefined
  try {
    if (flags.check !== false) await checkPrefix(redis, target)
    return await use(target)
  } catch (error) {
    throw explain(error, address)
  } finally {
    // Not `cache.close()`: a failure has been reported, and retrying it would only delay the exit.
    internals.parts.client.session.close()
    redis.close()
  }
}

function searchIn(redis: RedisConnection, url: URL): Target['search'] {
  return async (pattern, visit) => {
    const deadline = performance.now() + SEARCH_MS
    try {
      for await (const keys of scanKeys(redis, url, pattern)) {
        if (visit(keys) === true || performance.now() > deadline) return false
      }
      return true
    } catch {
      // The cache itself needs no SCAN, so its user may not have it.
      return false
    }
  }
}

/** Comes before any call of the store, since each would create the key that it looks for. */
async function checkPrefix(redis: RedisConnection, { internals, address, search }: Target): Promise<void> {
  const { prefix, keyPrefix } = internals.settings
  for (const key of [`${keyPrefix}:#layout`, `${keyPrefix}:#{${keyPrefix}:#board}layout`])
    if (((await inTime(redis.sendForKey('MGET', key))) as unknown[])[0]) return
  if (await inTime(redis.sendForKey('EXISTS', `${keyPrefix}:#log`)).catch(() => 0)) return
  const found: string[] = []
  await search('*:#*l*', (keys) => found.push(...keys.filter((key) => TELLTALE_KEY.test(key))))
  const others = found.map((key) => key.replace(TELLTALE_KEY, '').replace(/%2[35]/g, decodeURIComponent))
  if (others.includes(prefix)) return
  const remedy =
    others.length > 0 ? `Pass --prefix: it has ${listed(others)}.` : 'Check --prefix and the database number.'
  throw new Mistake(`Redis at ${address} has no cache with the prefix ${listed([prefix])}. ${remedy}`)
}

/** The library's remedies speak of loaders and of retries in the background, and a command has neither. */
function explain(error: unknown, address: string): unknown {
  if (error instanceof Mistake || (error instanceof UnstaleError && error.code.startsWith('BAD_'))) return error
  const isInvalidation = error instanceof UnstaleError && error.code === 'INVALIDATION_FAILED'
  const fault = isInvalidation ? error.cause : error
  const reason = describeError(fault).replace(fault instanceof UnstaleError ? fault.remedy : '', '')
  const remedy = isInvalidation ? ' Old values may still be served; run the command again.' : ''
  return new Error(`Cannot use Redis at ${address}: ${reason.trim().replace(/\.?$/, '.')}${remedy}`)
}
