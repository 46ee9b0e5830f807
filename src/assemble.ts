import type { Cache, CacheOptions } from './core/api.ts'
import { buildCache } from './core/cache.ts'
import type { Runtime } from './core/runtime.ts'
import { Near } from './near/near.ts'

/** `createCache` on a given runtime. */
export function assembleCache(options: CacheOptions, runtime: Runtime): Cache {
  return buildCache(options, runtime, (link, board) => new Near(runtime, link, board))
}
