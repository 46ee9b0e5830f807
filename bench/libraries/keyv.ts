import KeyvRedis, { createCluster } from '@keyv/redis'
import { Keyv } from 'keyv'
import type { LibraryOptions } from './library.ts'

// Keyv's own serializer, which also handles buffers, is far slower.
const JSON_CODEC = { serialize: JSON.stringify, deserialize: JSON.parse }

/** The stores of cache-manager and cacheable, nearest first. */
export async function keyvTiers({ url, cluster, near }: LibraryOptions): Promise<Keyv[]> {
  const store = new KeyvRedis(cluster ? createCluster({ rootNodes: [{ url }] }) : url)
  await store.getClient()
  const tiers = (near ? [new Map(), store] : [store]).map(
    (tier) => new Keyv({ store: tier, useKeyPrefix: false, ...JSON_CODEC }),
  )
  for (const tier of tiers) tier.namespace = undefined
  if (near === 'shared') Object.assign(tiers[0], { serialize: undefined, deserialize: undefined })
  return tiers
}
