import { CacheCollection } from '../../core/collection.ts'
import { keyPolicy } from '../../core/key-policy.ts'
import type { Target } from '../target.ts'

/** A command never reads, and this loader also allows the entry that has no id. */
const load = (): undefined => undefined

/** A stand-in for the application's collection. `(keys)` is that of `getOrLoad`. */
export function collectionOf({ cache, internals }: Target, name: string): CacheCollection {
  if (name !== internals.keys.name) return cache.define(name, { load, ttl: 1 }) as unknown as CacheCollection
  return new CacheCollection(internals, internals.keys, keyPolicy(load, { ttl: 1 }))
}
