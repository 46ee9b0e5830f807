import type { EntryRef, LeaseResult } from '../contract/entries.ts'
import type { StoreClient } from '../transport/client.ts'
import { LEASE_MS } from './loads.ts'

/** Stores data over whatever value the entry has. False if it is guarded, or someone else is filling it. */
export async function replaceValue(
  client: StoreClient,
  { key, shape }: EntryRef,
  data: Buffer,
  ttlMs: number,
): Promise<boolean> {
  const shard = client.shardOfEntry(key)
  const lease = async (rejected?: string): Promise<LeaseResult> => {
    const options = { nonce: client.runtime.uniqueId(), leaseMs: LEASE_MS }
    const wanted = [{ key, shape, rejected, awaited: undefined }]
    return (await client.call(shard, (store) => store.acquire(wanted, [], options))).results[0]
  }
  let result = await lease()
  if (result.kind === 'value') result = await lease(result.stored.token)
  if (result.kind !== 'leased') return false
  const fill = { key, shape, token: result.token, data, ttlMs, handoff: false }
  return (await client.call(shard, (store) => store.fill([fill])))[0]
}
