/**
 * Gathers a stream's changes into batches, and follows one at a time. After a fault nothing more is acknowledged and no
 * watermark advances, and the source delivers the rest again.
 */

import { sleep } from '../base/waits.ts'
import type { Extension, Moment } from '../cache/extension.ts'
import { follow } from './follow.ts'
import { Invalidations } from './invalidations.ts'

export interface Source<Position> {
  /** Whether a query that starts now sees all of these transactions. */
  areVisible(transactions: ReadonlySet<number>): Promise<boolean>
  acknowledge(position: Position): Promise<void>
  /** Asks for no more changes for now, or for more again. */
  setPaused(isPaused: boolean): void
}

export interface Heartbeat {
  /** Taken before the heartbeat was committed. */
  readonly moment: Moment
  readonly watermarks: readonly string[]
}

class Gathered<Position> {
  readonly transactions = new Set<number>()
  readonly invalidations = new Invalidations()
  position: Position | undefined
  heartbeat: Heartbeat | undefined
}

/** The source is paused while this many transactions wait for the batch before them. */
export const MAX_WAITING = 10_000
const ACKNOWLEDGE_EVERY_MS = 1_000
const LONGEST_POLL_PAUSE_MS = 50

export class Pipeline<Position> {
  readonly #extension: Extension
  readonly #source: Source<Position>
  readonly #onFault: (error: unknown) => void
  #next: Gathered<Position> | undefined
  #isRunning = false
  #isStopped = false
  #acknowledgedAt = Number.NEGATIVE_INFINITY

  constructor(extension: Extension, source: Source<Position>, onFault: (error: unknown) => void) {
    this.#extension = extension
    this.#source = source
    this.#onFault = onFault
  }

  changed(transaction: number, invalidations: Invalidations): void {
    if (invalidations.isEmpty) return
    const batch = this.#batch()
    batch.transactions.add(transaction)
    batch.invalidations.absorb(invalidations)
    if (batch.transactions.size >= MAX_WAITING) this.#source.setPaused(true)
  }

  /** Every change up to `position` has been passed to `changed`. */
  reached(position: Position, heartbeat?: Heartbeat): void {
    const batch = this.#batch()
    batch.position = position
    batch.heartbeat = heartbeat ?? batch.heartbeat
  }

  stop(): void {
    this.#isStopped = true
  }

  #batch(): Gathered<Position> {
    this.#next ??= new Gathered()
    if (!this.#isRunning) {
      this.#isRunning = true
      // A fault leaves it marked as running, so that nothing overtakes the batch that failed.
      this.#extension.runtime.detached(() => this.#run().catch(this.#onFault))
    }
    return this.#next
  }

  async #run(): Promise<void> {
    // Lets the source hand over the rest of what it has read.
    await undefined
    for (let batch = this.#next; batch && !this.#isStopped; batch = this.#next) {
      this.#next = undefined
      this.#source.setPaused(false)
      await this.#apply(batch)
    }
    this.#isRunning = false
  }

  #apply({ transactions, invalidations, position, heartbeat }: Gathered<Position>): Promise<void> {
    const extension = this.#extension
    const areVisible = async (): Promise<boolean> => {
      this.#checkRunning()
      return this.#source.areVisible(transactions)
    }
    return follow(extension, {
      targets: invalidations.targets(),
      untilVisible: () => pollUntil(extension, areVisible),
      notePosition: () => position !== undefined && this.#acknowledge(position, heartbeat !== undefined),
      advance: () =>
        heartbeat?.watermarks.length && extension.watermarks.advance(heartbeat.watermarks, heartbeat.moment),
    })
  }

  async #acknowledge(position: Position, isUrgent: boolean): Promise<void> {
    const now = this.#extension.runtime.now()
    this.#checkRunning()
    if (!isUrgent && now < this.#acknowledgedAt + ACKNOWLEDGE_EVERY_MS) return
    this.#acknowledgedAt = now
    await this.#source.acknowledge(position)
  }

  #checkRunning(): void {
    if (this.#isStopped) throw new Error('The feed has stopped.')
  }
}

/** Asks again at once, then at growing intervals. False if `limitMs` ran out first. */
export async function pollUntil(
  { runtime }: Extension,
  isDone: () => Promise<boolean>,
  limitMs = Number.POSITIVE_INFINITY,
): Promise<boolean> {
  const deadline = runtime.now() + limitMs
  for (let pauseMs = 0; !(await isDone()); pauseMs = Math.min(pauseMs * 2 || 1, LONGEST_POLL_PAUSE_MS)) {
    if (runtime.now() >= deadline) return false
    await sleep(runtime, pauseMs)
  }
  return true
}
