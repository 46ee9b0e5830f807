import { createHistogram } from 'node:perf_hooks'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import type { Database } from './database.ts'
import type { Instance } from './instances.ts'

export const WORKLOAD = { instances: 4, shoppers: 32, products: 100, writeShare: 0.05, maxLoadDelayMs: 5 }

export interface Tally {
  reads: number
  staleReads: number
  writes: number
  databaseLoads: number
  requestsPerSecond: number
  /** Of a request, read or write. */
  latencyMs: { p50: number; p99: number }
}

export interface ShopRun {
  readonly database: Database
  readonly openInstance: (database: Database, index: number) => Instance
  readonly durationMs: number
  readonly signal: AbortSignal
  readonly onProgress: (share: number, tally: Tally) => void
}

const PROGRESS_EVERY_MS = 100

/** Park and Miller's generator, so that a shopper makes the same requests in every run. */
function seededRandom(seed: number): () => number {
  let state = seed * 7_919_993
  return () => {
    state = (state * 48_271) % 2_147_483_647
    return state / 2_147_483_647
  }
}

/** Shoppers read and reprice products through several instances, and every read is checked. */
export async function runShop({ database, openInstance, durationMs, signal, onProgress }: ShopRun): Promise<Tally> {
  const tally: Tally = {
    reads: 0,
    staleReads: 0,
    writes: 0,
    databaseLoads: 0,
    requestsPerSecond: 0,
    latencyMs: { p50: 0, p99: 0 },
  }
  const latenciesUs = createHistogram()
  /** By product, the newest version whose write, cache upkeep included, has finished. */
  const finished = new Array<number>(WORKLOAD.products).fill(0)
  const faults: unknown[] = []

  const counted: Database = {
    reprice: database.reprice,
    async find(id) {
      tally.databaseLoads++
      const product = await database.find(id)
      // Stands for the rest of a real load: more queries, rendering, a busy event loop.
      await sleep(Math.random() * WORKLOAD.maxLoadDelayMs)
      return product
    },
  }
  const instances = Array.from({ length: WORKLOAD.instances }, (_, index) => openInstance(counted, index))

  async function request(instance: Instance, random: () => number): Promise<void> {
    // Squaring makes some products popular.
    const id = Math.floor(random() ** 2 * WORKLOAD.products)
    if (random() < WORKLOAD.writeShare) {
      const version = await instance.reprice(id, 500 + Math.floor(random() * 1000))
      finished[id] = Math.max(finished[id], version)
      tally.writes++
    } else {
      const oldestAllowed = finished[id]
      const { version } = await instance.find(id)
      if (version < oldestAllowed) tally.staleReads++
      tally.reads++
    }
  }

  const startedAt = performance.now()
  const elapsedMs = () => performance.now() - startedAt

  async function shop(shopper: number): Promise<void> {
    const random = seededRandom(shopper + 1)
    while (elapsedMs() < durationMs && !signal.aborted && faults.length === 0) {
      const sentAt = performance.now()
      await request(instances[shopper % instances.length], random)
      latenciesUs.record(Math.max(1, Math.round((performance.now() - sentAt) * 1000)))
      await nextTurn()
    }
  }

  const noteFault = (error: unknown) => faults.push(error)
  const ticker = setInterval(() => onProgress(elapsedMs() / durationMs, tally), PROGRESS_EVERY_MS).unref()
  await Promise.all(Array.from({ length: WORKLOAD.shoppers }, (_, shopper) => shop(shopper).catch(noteFault)))
  tally.requestsPerSecond = Math.round(((tally.reads + tally.writes) * 1000) / elapsedMs())
  tally.latencyMs = { p50: latenciesUs.percentile(50) / 1000, p99: latenciesUs.percentile(99) / 1000 }
  clearInterval(ticker)

  await Promise.all(instances.map((instance) => instance.close().catch(noteFault)))
  if (faults.length > 0) throw faults[0]
  return tally
}
