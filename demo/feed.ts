import { setTimeout as sleep } from 'node:timers/promises'
import { PATIENCE_MS } from '../src/cli/deadline.ts'
import { describeError } from '../src/cli/terminal.ts'
import { createCache, type Store } from '../src/index.ts'
import type { Database } from './database.ts'
import type { Stage } from './stage.ts'

export type FeedResult =
  { readonly centsBefore: number; readonly centsAfter: number; readonly afterMs: number } | { readonly skipped: string }

/** Caches a product, changes it with a bare UPDATE, and times how long the cache takes to notice. */
export async function bareUpdate(stage: Stage, url: URL, store: Store, database: Database): Promise<FeedResult> {
  const { dropPostgresFeed, watchPostgres } = await import('../src/feeds/postgres/index.ts')
  const cache = createCache({ store, prefix: stage.name, storeTimeout: PATIENCE_MS, onError() {} })
  const products = cache.define('watched', {
    load: (id: number) => database.find(id),
    ttl: '1m',
    dependsOn: [{ table: stage.name, id: 'id' }],
    maxLag: '1m',
  })
  const options = { connection: url }
  stage.defer('close the watched cache', cache.close)
  let mayHaveSlot = true
  stage.defer('drop the replication slot and publication', () => mayHaveSlot && dropPostgresFeed(cache, options))
  try {
    const feed = await watchPostgres(cache, options)
    stage.defer('close the feed', () => feed.close())
    await feed.sync({ timeout: PATIENCE_MS })
  } catch (error) {
    const { code, remedy } = Object(error)
    if (!`${code}`.startsWith('FEED_')) throw error
    mayHaveSlot = code !== 'FEED_SETUP'
    return {
      skipped: describeError(error)
        .replace(remedy, '')
        .replace(/[\p{Cc} ]+/gu, ' ')
        .trim(),
    }
  }

  await products.get(0)
  const before = await products.get(0)
  if (cache.stats().watched.hits === 0) throw new Error('The watched product was not cached.')
  await database.reprice(0, before.cents + 100)
  const committedAt = performance.now()
  while (performance.now() < committedAt + PATIENCE_MS) {
    const { cents, version } = await products.get(0)
    const afterMs = performance.now() - committedAt
    if (version > before.version) return { centsBefore: before.cents, centsAfter: cents, afterMs }
    await sleep(1)
  }
  throw new Error(`A bare UPDATE did not reach the cache within ${PATIENCE_MS} ms.`)
}
