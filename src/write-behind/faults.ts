import { UnstaleError } from '../base/errors.ts'
import type { Extension } from '../cache/extension.ts'

/** A fault that comes again within this time is the same one, still lasting. */
const SAME_FAULT_MS = 10_000
const LOSS_REMEDY = 'Look for a FLUSHALL, a restart, a failover or a new eviction policy.'

/** Tells `onError` of one counter's faults. */
export class Faults {
  lastLoss: UnstaleError | undefined
  readonly #extension: Extension
  readonly #owner: string
  readonly #seenAt = new Map<string, number>()

  constructor(extension: Extension, owner: string) {
    this.#extension = extension
    this.#owner = owner
  }

  /** Once while it lasts. */
  readonly report = (error: UnstaleError): void => {
    const now = this.#extension.runtime.now()
    const isNews = now - (this.#seenAt.get(error.code) ?? Number.NEGATIVE_INFINITY) > SAME_FAULT_MS
    this.#seenAt.set(error.code, now)
    if (isNews) this.#extension.report(error)
  }

  /** The cache itself tells of a store that is down. */
  readonly reportOfFlush = (error: UnstaleError): void => {
    if (error.code === 'FLUSH_FAILED') this.#extension.report(error)
    else if (this.#extension.isStoreUp) this.report(error)
  }

  readonly reportLoss = (count: number): void => {
    this.lastLoss = new UnstaleError(
      'INCREMENTS_LOST',
      `The store has lost data, with up to ${count} of the increments that this process acknowledged for ${this.#owner}.`,
      LOSS_REMEDY,
    )
    this.#extension.report(this.lastLoss)
  }

  /** A process that has ended cannot report its own loss. */
  readonly reportDoubt = (): void => {
    const problem = `The store has lost data or begun a new replication history, and may lack increments that other processes acknowledged for ${this.#owner}.`
    this.report(
      new UnstaleError('INCREMENTS_IN_DOUBT', problem, `${LOSS_REMEDY} A first replica or backup does no harm.`),
    )
  }
}
