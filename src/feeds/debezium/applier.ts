/**
 * Carries out work. Calls may overlap, and changes may come twice or in any order, since invalidating commutes. Only a
 * heartbeat has a place: it counts once every call made before it has succeeded or been made good.
 */

import type { UnstaleError } from '../../base/errors.ts'
import { sleep, within } from '../../base/waits.ts'
import type { Extension } from '../../cache/extension.ts'
import { feedFault } from '../faults.ts'
import { type Batch, follow } from '../follow.ts'
import { pollUntil } from '../pipeline.ts'
import type { Visibility } from '../visibility.ts'
import type { Coverage } from './coverage.ts'
import type { Database } from './databases/database.ts'
import type { HeartbeatWriter } from './heartbeats.ts'
import type { Planner } from './planner.ts'
import { Progress, type Transport } from './progress.ts'
import { Work } from './work.ts'

export interface Setup {
  readonly extension: Extension
  readonly coverage: Coverage
  readonly planner: Planner
  readonly database: Database | undefined
  readonly heartbeats: HeartbeatWriter | undefined
  readonly visibility: Visibility | undefined
  /** The feed commits its heartbeats itself, and so can send one through each partition. */
  readonly writesHeartbeats: boolean
  /** Zero for never. */
  readonly repeatMs: number
  readonly timeoutMs: number
  /** Reports each problem only once. */
  explain(error: UnstaleError): void
}

export class Applier {
  readonly #setup: Setup
  readonly #progress: Progress
  /** Settles when every call so far has. */
  #earlier: Promise<unknown> = Promise.resolve()
  /** The work of the calls that failed, which the caller may never repeat. */
  #owed = new Work()

  constructor(setup: Setup) {
    this.#setup = setup
    this.#progress = new Progress(setup, (work) => this.#perform(work))
  }

  /** For work that is still being planned, pass its promise, so that it keeps its place. */
  apply(planned: Work | Promise<Work>, transport: Transport, notePosition?: Batch['notePosition']): Promise<void> {
    const earlier = this.#earlier
    const advance = async ({ beats }: Work): Promise<void> => {
      if (beats.length === 0) return
      await earlier
      const owed = this.#owed
      this.#owed = new Work()
      await this.#perform(owed)
      await this.#progress.advance(beats, transport)
    }
    // Nothing that the feed does is part of a caller's `write`.
    const applied = this.#setup.extension.runtime.detached(async () => {
      const work = await this.#orOwe(planned)
      await this.#perform(work, { notePosition, advance: () => advance(work) })
    })
    this.#earlier = Promise.allSettled([earlier, applied]).then(() => {})
    return applied
  }

  async idle(): Promise<void> {
    await this.#earlier
  }

  async #orOwe(planned: Work | Promise<Work>): Promise<Work> {
    try {
      return await planned
    } catch (error) {
      this.#owed.clear(this.#setup.coverage.watches)
      throw error
    }
  }

  /** Work that fails before its invalidations have landed is owed, and is done before any watermark advances. */
  async #perform(work: Work, { notePosition, advance }: Pick<Batch, 'notePosition' | 'advance'> = {}): Promise<void> {
    const { extension, database, heartbeats, repeatMs } = this.#setup
    const hasExactBarrier = database?.commitsInOrder === true
    const pause = async (): Promise<void> => {
      await heartbeats?.barrier()
      await sleep(extension.runtime, repeatMs)
    }
    let hasLanded = false
    try {
      await follow(extension, {
        targets: work.invalidations.targets(),
        untilVisible: async () => {
          if (work.transactions.size > 0) await this.#awaitVisible(work.transactions)
          if (work.isBlind && hasExactBarrier) await heartbeats?.barrier()
        },
        untilRepeat: work.isBlind && !hasExactBarrier && repeatMs > 0 ? pause : undefined,
        notePosition() {
          hasLanded = true
          if (!work.invalidations.isEmpty) for (const change of work.largeChanges) change.isCleared = true
          return notePosition?.()
        },
        advance,
      })
    } finally {
      if (!hasLanded) this.#owed.absorb(work)
    }
  }

  async #awaitVisible(transactions: ReadonlySet<number>): Promise<void> {
    const { extension, visibility, timeoutMs } = this.#setup
    const areVisible = (): Promise<boolean> =>
      within(extension.runtime, timeoutMs, (visibility as Visibility).areVisible(transactions))
    try {
      if (!(await pollUntil(extension, areVisible, timeoutMs))) throw new Error(`it is hidden after ${timeoutMs} ms`)
    } catch (error) {
      const remedy =
        'Check that postgres is the captured server and that no synchronous standby has stalled; then retry.'
      throw feedFault(error, "The Debezium feed could not see an event's commit", remedy)
    }
  }
}
