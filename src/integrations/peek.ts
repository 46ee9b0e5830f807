import { CacheCollection } from '../core/collection.ts'
import type { Internals } from '../core/internals.ts'
import { keyPolicy } from '../core/key-policy.ts'
import type { Sighting } from '../core/peeks.ts'

const NEVER_LOADS = keyPolicy(() => undefined, { ttl: 1 })

/**
 * The fresh entries that `getOrLoad` has stored under these keys, with `undefined` for the rest. A loader that returns
 * nothing would not do: other callers would share that load.
 */
export async function peek(internals: Internals, keys: readonly unknown[]): Promise<(Sighting | undefined)[]> {
  internals.checkOpen()
  const collection = new CacheCollection(internals, internals.keys, NEVER_LOADS)
  const lookups = keys.map((key) => collection.lookup(key))
  if (internals.keys.mode !== 'on') return lookups.map(() => undefined)
  const sightings = await Promise.all(lookups.map((lookup) => internals.reader.peeks.peek(lookup)))
  return sightings.map((sighting) => (sighting && sighting.leftMs > 0 ? sighting : undefined))
}
