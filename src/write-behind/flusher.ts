import { sleep } from '../base/waits.ts'
import type { Extension } from '../cache/extension.ts'
import type { CounterStore, TakenBatch } from '../contract/counters.ts'
import type { CallStore } from './calls.ts'
import type { Sink } from './sink.ts'

const LEASE_MS = 3_000
const RENEW_EVERY_MS = 1_000
const POLL_MS = 20
const KEPT = 'Its increments are kept and tried again; check the database.'

function letLeaseLapse(): void {}

/**
 * Takes a batch, hands it to the user's function, and only then drops it. A flusher that dies in between leaves the
 * batch to the next, under the same id. The lease only makes such repeats rare.
 */
export class Flusher {
  readonly #extension: Extension
  readonly #call: CallStore
  readonly #sink: Sink
  readonly #timeoutMs: number

  constructor(extension: Extension, call: CallStore, sink: Sink, timeoutMs: number) {
    this.#extension = extension
    this.#call = call
    this.#sink = sink
    this.#timeoutMs = timeoutMs
  }

  /** Flushes the batches that the shard has now. Where another process is at work, waits for it if `isPatient`. */
  async flush(key: string, isPatient: boolean): Promise<void> {
    const { runtime } = this.#extension
    const due = new Set((await this.#call((store) => store.readCounts(key, ''))).map(({ id }) => id))
    const flusher = runtime.uniqueId()
    const take = (leaseMs: number): Promise<TakenBatch | undefined> =>
      this.#walk(key, (store) => store.takeCounts(key, flusher, leaseMs))
    const giveUpAt = runtime.now() + this.#timeoutMs + LEASE_MS
    while (due.size > 0) {
      const batch = await take(LEASE_MS)
      if (batch?.amounts) await this.#handOver(key, batch.id, batch.amounts, take)
      if (!batch || !due.has(batch.id)) return
      if (batch.amounts) due.delete(batch.id)
      else if (!isPatient) return
      else if (runtime.now() < giveUpAt) await sleep(runtime, POLL_MS)
      else throw this.#sink.failed(KEPT, new Error('Another process keeps failing to flush it'))
    }
  }

  async #handOver(
    key: string,
    id: string,
    amounts: NonNullable<TakenBatch['amounts']>,
    take: (leaseMs: number) => Promise<unknown>,
  ): Promise<void> {
    const { runtime } = this.#extension
    let isRenewing = false
    const renew = async (): Promise<void> => {
      renewal = runtime.timer(RENEW_EVERY_MS, renew)
      // A renewal reads the batch again, which may take longer than that.
      if (isRenewing) return
      isRenewing = true
      await take(LEASE_MS).catch(letLeaseLapse)
      isRenewing = false
    }
    let renewal = runtime.timer(RENEW_EVERY_MS, renew)
    try {
      await /* @apply-batch */ this.#sink.apply(id, amounts)
    } catch (cause) {
      await take(0).catch(letLeaseLapse)
      throw this.#sink.failed(KEPT, cause)
    } finally {
      renewal.cancel()
    }
    await /* @drop-batch */ this.#walk(key, (store) => store.dropCounts(key, id))
  }

  /**
   * For a call that takes a round trip for each page of a shard. Failing it at `storeTimeout` would leave a large backlog
   * stuck for ever, so it has the counter's own timeout for as long as the store answers other calls.
   */
  async #walk<T>(key: string, operation: (store: CounterStore) => Promise<T>): Promise<T> {
    const { runtime } = this.#extension
    const giveUpAt = runtime.now() + this.#timeoutMs
    let walking: Promise<T> | undefined
    let hasFailed = false
    const join = (store: CounterStore): Promise<T> =>
      (walking ??= operation(store).catch((error) => {
        hasFailed = true
        throw error
      }))
    for (;;) {
      try {
        return await this.#call(join)
      } catch (error) {
        if (!walking || hasFailed || runtime.now() >= giveUpAt) throw error
        await this.#call((store) => store.readCounts(key, ''))
      }
    }
  }
}
