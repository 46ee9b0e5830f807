import { getOrAdd } from '../base/group.ts'
import type { RunningLoads } from '../base/runtime.ts'
import { MAX_BATCH } from '../contract/layout.ts'
import type { StoreClient } from './client.ts'

/** More would only queue at the server, with their deadlines running. */
const MAX_WEIGHT_IN_FLIGHT = 8 * MAX_BATCH
/** A smaller call costs more than is gained by having server and process work at the same time. */
const MIN_EAGER_ITEMS = 32
const MIN_EAGER_WEIGHT = 64
/** Of an item that the server has to run a script for, or soon will. */
export const WRITE_WEIGHT = 2
const BYTES_PER_WEIGHT = 2_048

/** Of an item that carries `data`. */
export const weightOf = (data: Buffer | undefined): number =>
  data ? 1 + Math.floor(data.length / BYTES_PER_WEIGHT) : 1

interface BatcherOptions<T> {
  /** Send a lone caller's item at once, and a busy turn's items in parts, so that neither side waits for the other. */
  readonly isEager?: boolean
  /** Makes the error for a failed batch. Batches queued behind one fail with it, not a deadline later. */
  readonly refuse?: (items: T[], cause: unknown) => unknown
}

class Batch<T> {
  readonly items: T[] = []
  weight = 0
  settle: { resolve(): void; reject(error: unknown): void } | undefined
  readonly #loads: RunningLoads
  #ended: Promise<void> | undefined

  constructor(loads: RunningLoads) {
    this.#loads = loads
  }

  /** Made only if someone asks. It is shared by callers that have nothing else in common. */
  get ended(): Promise<void> {
    this.#ended ??= this.#loads.untraced(
      () =>
        new Promise((resolve, reject) => {
          this.settle = { resolve, reject }
        }),
    )
    return this.#ended
  }
}

interface Lane<T> {
  readonly ready: Batch<T>[]
  open: Batch<T> | undefined
  weightInFlight: number
}

const newLane = <T>(): Lane<T> => ({ ready: [], open: undefined, weightInFlight: 0 })

/** Gathers one turn's items into calls of bounded size. Each lane, such as a shard, has its own calls and queue. */
export class Batcher<T, Name = undefined> {
  /** Items added whose call has not ended. */
  size = 0
  readonly #client: StoreClient
  readonly #send: (items: T[], lane: Name) => Promise<void>
  readonly #options: BatcherOptions<T>
  readonly #lanes = new Map<Name, Lane<T>>()
  #lastBatchSize = 0
  #awaitsEndOfTurn = false
  readonly #onIdle: (() => void)[] = []

  constructor(client: StoreClient, send: (items: T[], lane: Name) => Promise<void>, options: BatcherOptions<T> = {}) {
    this.#client = client
    this.#send = send
    this.#options = options
  }

  /** `ended` of the result settles with the item's whole batch. Ask for it at once, or never. */
  add(item: T, name: Name, weight = 1): { readonly ended: Promise<void> } {
    const lane = getOrAdd(this.#lanes, name, newLane<T>)
    lane.open ??= new Batch(this.#client.runtime.loads)
    const batch = lane.open
    batch.items.push(item)
    batch.weight += weight
    this.size++
    if (this.#isWorthSending(batch, lane)) this.#client.runtime.detached(() => this.#flush(lane, name))
    else {
      if (batch.weight >= MAX_BATCH) this.#seal(lane)
      if (!this.#awaitsEndOfTurn) this.#client.defer(this.#endTurn)
      this.#awaitsEndOfTurn = true
    }
    return batch
  }

  /** What is added next is not to be taken for a lone caller's. */
  gather(): void {
    this.#lastBatchSize = 0
  }

  /** Sends what has gathered, without waiting for the turn to end. */
  flush(): void {
    if (this.#awaitsEndOfTurn) this.#lanes.forEach(this.#flush)
  }

  /** Resolves when no item is left. */
  idle(): Promise<void> | undefined {
    return this.size === 0 ? undefined : new Promise((resolve) => this.#onIdle.push(resolve))
  }

  #isWorthSending({ items, weight }: Batch<T>, lane: Lane<T>): boolean {
    if (!this.#options.isEager) return false
    if (items.length < MIN_EAGER_ITEMS && weight < MIN_EAGER_WEIGHT)
      return this.#lastBatchSize === 1 && this.#client.isIdle
    return !this.#client.isEmbedded && weight >= Math.min(lane.weightInFlight / 2, MAX_BATCH)
  }

  #seal(lane: Lane<T>): void {
    if (!lane.open) return
    this.#lastBatchSize = lane.open.items.length
    lane.ready.push(lane.open)
    lane.open = undefined
  }

  readonly #endTurn = (): void => {
    this.#awaitsEndOfTurn = false
    this.#lanes.forEach(this.#flush)
  }

  readonly #flush = (lane: Lane<T>, name: Name): void => {
    this.#seal(lane)
    this.#sendReady(lane, name)
  }

  #sendReady(lane: Lane<T>, name: Name): void {
    while (lane.weightInFlight < MAX_WEIGHT_IN_FLIGHT && lane.ready.length > 0) {
      const batch = lane.ready.shift() as Batch<T>
      lane.weightInFlight += batch.weight
      const ended = (batches: Batch<T>[]): void => {
        lane.weightInFlight -= batch.weight
        for (const { items } of batches) this.size -= items.length
        if (this.size === 0) while (this.#onIdle.length > 0) this.#onIdle.pop()?.()
        this.#sendReady(lane, name)
      }
      this.#send(batch.items, name).then(
        () => {
          batch.settle?.resolve()
          ended([batch])
        },
        (cause: unknown) => {
          const failed = [...lane.ready.splice(0), batch]
          for (const { items, settle } of failed) {
            const error = this.#options.refuse?.(items, cause) ?? cause
            settle?.reject(error)
          }
          ended(failed)
        },
      )
    }
  }
}
