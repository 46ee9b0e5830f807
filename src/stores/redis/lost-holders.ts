import { performance } from 'node:perf_hooks'
import { sleep } from '../../base/real-timers.ts'
import { ignore } from '../../base/waits.ts'
import { NEAR_LEASE_MS, type Receipt } from '../../contract/near.ts'
import { infoField } from './info.ts'
import { PIN } from './lua/log.ts'
import type { Server } from './server.ts'

/** A frozen shard gives no proof, and must not hold up a write to another. */
const PATIENCE_MS = 250

/**
 * Writers wait out the first lease of a new log, in case a lost one had holders. Where nobody uses a near cache, the
 * servers can often prove that needless: a holder subscribes before it takes a lease, and they count subscriptions.
 */
export function lostHolders(server: Server): (receipt: Receipt) => Receipt | Promise<Receipt> {
  let hasSeenHolders = false
  /** By partition. */
  const proofs: { readonly epoch: number; readonly isProven: Promise<unknown> }[] = []
  const proveNone = async (): Promise<boolean> =>
    (await server.router.infoOfAll('server', 'replication', 'commandstats')).every(hasNeverHadHolders)

  async function shortenWait(receipt: Receipt): Promise<Receipt> {
    const { partition, epoch, unknownHoldersMs } = receipt
    // Each new log has its first second, so let them all have it at once.
    for (const other of proofs.length === 0 ? server.keys.logs.keys() : [])
      if (other !== partition) server.onLog(PIN, other, ['0', '0']).catch(ignore)
    const askedAt = performance.now()
    if (proofs[partition]?.epoch !== epoch)
      proofs[partition] = { epoch, isProven: Promise.race([proveNone(), sleep(PATIENCE_MS, false)]) }
    const isProven = !hasSeenHolders && (await proofs[partition].isProven) === true
    const leftMs = Math.max(0, unknownHoldersMs - (performance.now() - askedAt))
    return { ...receipt, unknownHoldersMs: isProven ? 0 : leftMs }
  }

  return (receipt) => {
    hasSeenHolders ||= receipt.holders.length > 0
    return receipt.unknownHoldersMs > 0 ? shortenWait(receipt) : receipt
  }
}

function hasNeverHadHolders(info: string): boolean {
  const hasCountedEverything = info.includes('cmdstat_eval') && !info.includes('cmdstat_config|resetstat')
  const wasNeverReplica = infoField(info, 'second_repl_offset') === '-1'
  // Uptime is the difference of two times in whole seconds.
  const hasOutlivedEarlierRun = (Number(infoField(info, 'uptime_in_seconds')) - 1) * 1_000 >= NEAR_LEASE_MS
  return hasCountedEverything && wasNeverReplica && hasOutlivedEarlierRun && !/cmdstat_subscribe:calls=[1-9]/.test(info)
}
