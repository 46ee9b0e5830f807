/** The process's one query cache, and how each driver is put on it. */
import type Module from 'node:module'
import { isMainThread, threadId } from 'node:worker_threads'
import type pg from 'pg'
import { UnstaleError } from '../base/errors.ts'
import { parseSettings } from '../sql/options.ts'
import { wrapPg } from '../sql/pg/index.ts'
import { wrapPostgres } from '../sql/postgres-js/wrap.ts'
import { Shared } from '../sql/shared.ts'
import { sayAgain } from './lines.ts'
import { readVariables } from './variables.ts'

const OLDEST_PG = '8.11'
const REPEAT_MS = 60_000

const saidAt = new Map<string, number>()

function onError(error: Error): void {
  // The query cache says each fault of its set-up once, and they share a code.
  const kind = error instanceof UnstaleError && error.code !== 'SQL_SETUP' ? error.code : error.message
  if (performance.now() < (saidAt.get(kind) ?? -REPEAT_MS) + REPEAT_MS) return
  saidAt.set(kind, performance.now())
  sayAgain(error.message)
}

let shared: Shared | undefined

function start(): Shared {
  const { prefix, redisUrl, report, options } = readVariables(process.env)
  const own = { prefix, onError }
  const extension = redisUrl
    ? (require('./redis.js') as typeof import('./redis.ts')).openCache(redisUrl, own)
    : undefined
  // With a cache, the prefix and onError are the cache's.
  const settings = parseSettings(extension, extension ? options : { ...options, ...own }, 'register')
  const started = new Shared(extension, settings)
  if (report) {
    // Each thread has a cache of its own.
    const file = isMainThread ? report : report.replace(/(\.html?)?$/, `.thread-${threadId}$&`)
    started.reporter.keep(file)
  }
  return started
}

/**
 * Replaces the class in pg's `lib/client.js`, so that a tracer finds one `Client` wherever it looks, and traces each
 * query once. The result is for pg's own exports, once they have been made.
 */
export function cachePg(clientModule: Module, version: string): (exports: typeof pg) => void {
  if (version.localeCompare(OLDEST_PG, 'en', { numeric: true }) < 0)
    throw new UnstaleError('SQL_SETUP', `pg ${version} is too old.`, `Upgrade it to ${OLDEST_PG} or later.`)
  shared ??= start()
  const Plain = clientModule.exports
  class BoundPool extends clientModule.require('pg-pool') {
    constructor(options: unknown) {
      super(options, Plain)
    }
  }
  const parts = { Client: Plain, Pool: BoundPool, Query: Plain.Query } as unknown as typeof pg
  const { Client, Pool, uncached, stats, report } = wrapPg(shared, parts, clientModule.require('./utils'))
  clientModule.exports = Client
  return (exports) => {
    // NODE_PG_FORCE_NATIVE chooses another.
    if (exports.Client === Client || exports.Client === Plain)
      Object.assign(exports, { Client, Pool, uncached, stats, report })
  }
}

export function cachePostgres(postgres: object): object {
  shared ??= start()
  return wrapPostgres(shared, postgres)
}
