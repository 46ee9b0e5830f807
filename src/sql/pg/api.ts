import type pg from 'pg'
import type { TriggerOptions as AnyTriggerOptions, QueryCache, QueryCacheOptions } from '../api.ts'

/** The options of `cachedPg`. */
export interface CachedPgOptions extends QueryCacheOptions {
  /** The `pg` module to wrap, if your ORM has another copy than this package finds. */
  readonly driver?: typeof pg | undefined
}

/**
 * The `pg` module, with a `Client` and a `Pool` that cache.
 *
 * A hit of `pool.query` takes no connection, and so has no span of a tracer, unless you may set each connection up for
 * its caller: in an `acquire` listener, or by replacing the pool's `connect` or a client's `query`. A `Client` class of
 * your own that overrides `query` must extend this one, or its queries pass through.
 */
export type CachedPg = Omit<typeof pg, 'native'> & QueryCache & { readonly native: null }

/** The options of `installTriggers` and `uninstallTriggers`. */
export type TriggerOptions = AnyTriggerOptions<pg.Pool | pg.ClientConfig>
