import { Fifo } from './fifo.ts'
import { MAX_BATCH } from './store.ts'

/** More would only queue at the server, with their deadlines running. */
const MAX_WEIGHT_IN_FLIGHT = 8 * MAX_BATCH

class Batch<T> {
  readonly items: T[] = []
  weight = 0
  resolve!: () => void
  reject!: (error: unknown) => void
  readonly sent = new Promise<void>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })
}

/** Gathers one turn's items into calls of bounded size. */
export class Batcher<T> {
  /** Items added whose call has not ended. */
  size = 0
  readonly #defer: (task: () => void) => void
  readonly #send: (items: T[]) => Promise<void>
  readonly #refuse: ((items: T[], cause: unknown) => unknown) | undefined
  readonly #ready = new Fifo<Batch<T>>()
  #open: Batch<T> | undefined
  #weightInFlight = 0
  readonly #unsettled = new Set<Promise<void>>()

  /** `refuse` makes the error for a failed batch. Batches queued behind one fail with it, not a deadline later. */
  constructor(
    defer: (task: () => void) => void,
    send: (items: T[]) => Promise<void>,
    refuse?: (items: T[], cause: unknown) => unknown,
  ) {
    this.#refuse = refuse
    this.#defer = defer
    this.#send = send
  }

  /** The promise is that of the item's whole batch. */
  add(item: T, weight = 1): Promise<void> {
    if (!this.#open) this.#defer(this.#endTurn)
    else if (this.#open.weight >= MAX_BATCH) this.#seal()
    if (!this.#open) {
      this.#open = new Batch()
      this.#unsettled.add(this.#open.sent)
    }
    this.#open.items.push(item)
    this.#open.weight += weight
    this.size++
    return this.#open.sent
  }

  /** Resolves when the calls for all items added so far have ended. */
  async idle(): Promise<void> {
    await Promise.allSettled(this.#unsettled)
  }

  #seal(): void {
    if (this.#open) this.#ready.push(this.#open)
    this.#open = undefined
  }

  readonly #endTurn = (): void => {
    this.#seal()
    this.#sendReady()
  }

  #sendReady(): void {
    while (this.#weightInFlight < MAX_WEIGHT_IN_FLIGHT) {
      const batch = this.#ready.shift()
      if (!batch) return
      this.#weightInFlight += batch.weight
      this.#send(batch.items).then(
        () => {
          this.#weightInFlight -= batch.weight
          this.#forget(batch)
          batch.resolve()
          this.#sendReady()
        },
        (cause: unknown) => {
          for (let queued = this.#ready.shift(); queued; queued = this.#ready.shift()) this.#failed(queued, cause)
          this.#weightInFlight -= batch.weight
          this.#failed(batch, cause)
        },
      )
    }
  }

  #failed(batch: Batch<T>, cause: unknown): void {
    this.#forget(batch)
    batch.reject(this.#refuse?.(batch.items, cause) ?? cause)
  }

  #forget(batch: Batch<T>): void {
    this.#unsettled.delete(batch.sent)
    this.size -= batch.items.length
  }
}
