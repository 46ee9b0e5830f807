import KeyvRedis, { createCluster } from '@keyv/redis'
import { Keyv } from 'keyv'
import type { LibraryOptions } from './library.ts'

// Keyv's own serializer, which also handles buffers, is far slower.
const JSON_CODEC = { serialize: JSON.stringify, deserialize: JSON.parse }

/** Written for the one row that it carries, which is faster than any general codec. */
const TYPED_CODEC = {
  serialize: ({ value, expires }) =>
    JSON.stringify({ value: { ...value, credit: `${value.credit}`, createdAt: +value.createdAt }, expires }),
  deserialize(text: string) {
    const entry = JSON.parse(text)
    entry.value.credit = BigInt(entry.value.credit)
    entry.value.createdAt = new Date(entry.value.createdAt)
    return entry
  },
}

/** The stores of cache-manager and cacheable, nearest first. */
export async function keyvTiers({ url, cluster, near, memory, value }: LibraryOptions): Promise<Keyv[]> {
  const store = new KeyvRedis(cluster ? createCluster({ rootNodes: [{ url }] }) : url)
  await store.getClient()
  const tiers = (memory ? [new Map()] : near ? [new Map(), store] : [store]).map(
    (tier) => new Keyv({ store: tier, useKeyPrefix: false, ...(value === 'typed' ? TYPED_CODEC : JSON_CODEC) }),
  )
  for (const tier of tiers) tier.namespace = undefined
  if (near === 'shared') Object.assign(tiers[0], { serialize: undefined, deserialize: undefined })
  return tiers
}
