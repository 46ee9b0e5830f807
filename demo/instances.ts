import { PATIENCE_MS } from '../src/cli/deadline.ts'
import { createCache, type Store } from '../src/index.ts'
import type { Database, Product } from './database.ts'

const TTL_SECONDS = 60

/** One application instance: a database with a cache in front of it. */
export interface Instance extends Database {
  close(): Promise<void>
}

/** The plain commands that cache-aside needs. */
export interface Strings {
  get(key: string): Promise<string | null | undefined>
  set(key: string, text: string, seconds: number): Promise<unknown>
  delete(key: string): Promise<unknown>
}

/** On a miss, load and store. After a write, delete. */
export function textbookInstance(database: Database, strings: Strings, prefix: string): Instance {
  const keyOf = (id: number) => `${prefix}:textbook:${id}`
  return {
    async find(id) {
      const cached = await strings.get(keyOf(id))
      if (cached) return JSON.parse(cached) as Product
      const product = await database.find(id)
      await strings.set(keyOf(id), JSON.stringify(product), TTL_SECONDS)
      return product
    },
    async reprice(id, cents) {
      const version = await database.reprice(id, cents)
      await strings.delete(keyOf(id))
      return version
    },
    async close() {},
  }
}

/** The same steps as the textbook's, and like it without a copy in the process. */
export function unstaleInstance(database: Database, store: Store, prefix: string): Instance {
  let fault: Error | undefined
  const cache = createCache({
    store,
    prefix,
    storeTimeout: PATIENCE_MS,
    onError(error) {
      fault ??= error
    },
  })
  const products = cache.define('product', { load: (id: number) => database.find(id), ttl: TTL_SECONDS * 1000 })
  return {
    find: (id) => products.get(id),
    async reprice(id, cents) {
      const version = await database.reprice(id, cents)
      await products.invalidate(id)
      return version
    },
    async close() {
      await cache.close()
      // Without its store a cache only reads the database, and having no stale read would show nothing.
      if (fault) throw fault
    },
  }
}
