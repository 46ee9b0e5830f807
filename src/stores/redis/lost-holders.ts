import { performance } from 'node:perf_hooks'
import { sleep } from '../../base/real-timers.ts'
import { NEAR_LEASE_MS, type Receipt } from '../../contract/near.ts'
import { infoField } from './info.ts'
import type { Router } from './router.ts'

/** A frozen shard gives no proof, and must not hold up a write to another. */
const PATIENCE_MS = 250

/**
 * Writers wait out the first lease of a new log, in case a lost one had holders. Where nobody uses a near cache, the
 * servers can often prove that needless: a holder subscribes before it takes a lease, and they count subscriptions.
 */
export class LostHolders {
  readonly #router: Router
  #hasSeenHolders = false
  /** By partition. */
  readonly #proofs: { readonly epoch: number; readonly isProven: Promise<unknown> }[] = []

  constructor(router: Router) {
    this.#router = router
  }

  note({ holders }: Receipt): void {
    this.#hasSeenHolders ||= holders.length > 0
  }

  async review(receipt: Receipt): Promise<Receipt> {
    const { partition, epoch, unknownHoldersMs } = receipt
    if (this.#hasSeenHolders) return receipt
    const askedAt = performance.now()
    if (this.#proofs[partition]?.epoch !== epoch)
      this.#proofs[partition] = { epoch, isProven: Promise.race([this.#proveNone(), sleep(PATIENCE_MS, false)]) }
    const isProven = (await this.#proofs[partition].isProven) === true
    return {
      ...receipt,
      unknownHoldersMs: isProven ? 0 : Math.max(0, unknownHoldersMs - (performance.now() - askedAt)),
    }
  }

  async #proveNone(): Promise<boolean> {
    return (await this.#router.infoOfAll('server', 'replication', 'commandstats')).every(hasNeverHadHolders)
  }
}

function hasNeverHadHolders(info: string): boolean {
  const hasCountedEverything = info.includes('cmdstat_eval') && !info.includes('cmdstat_config|resetstat')
  const wasNeverReplica = infoField(info, 'second_repl_offset') === '-1'
  // Uptime is the difference of two times in whole seconds.
  const hasOutlivedEarlierRun = (Number(infoField(info, 'uptime_in_seconds')) - 1) * 1_000 >= NEAR_LEASE_MS
  return hasCountedEverything && wasNeverReplica && hasOutlivedEarlierRun && !/cmdstat_subscribe:calls=[1-9]/.test(info)
}
