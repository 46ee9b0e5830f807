import { UnstaleError } from '../../../base/errors.ts'
import { within } from '../../../base/waits.ts'
import { feedFault } from '../../faults.ts'
import type { Applier, Setup } from '../applier.ts'
import { readBatch } from '../batch.ts'
import type { Event } from '../events.ts'
import type { Beat } from '../heartbeats.ts'
import { MAX_BEATS, Work } from '../work.ts'
import { PAGE_SIZE, type Page, type Streams } from './pages.ts'

const IDLE_MS = 25

/**
 * Applies the streams' entries, a page of each at a time. A heartbeat may be read before an earlier change in another
 * stream, so it is held until a later pass has reached the end of them all.
 */
export class StreamConsumer {
  readonly #setup: Setup
  readonly #applier: Applier
  readonly #streams: Streams
  #held: Beat[] = []
  #hasStarted = false

  constructor(setup: Setup, applier: Applier, streams: Streams) {
    this.#setup = setup
    this.#applier = applier
    this.#streams = streams
  }

  /** Returns how long to pause before the next pass. */
  async pass(): Promise<number> {
    const { planner, coverage } = this.#setup
    await coverage.ready()
    const pages = await this.#ask(this.#streams.read())
    const events = pages.flatMap((page) => this.#eventsOf(page))
    const isAtEnd = pages.every(({ entries }) => entries.length < PAGE_SIZE)
    const work = planner.plan(events, new Work(), 0)
    const arrived = work.beats
    work.beats = isAtEnd ? this.#held : []
    await this.#applier.apply(work, { destinations: pages.map(({ stream }) => stream) }, async () => {
      this.#held = [...(isAtEnd ? [] : this.#held), ...arrived].slice(-MAX_BEATS)
      await this.#ask(this.#streams.advance(pages))
      this.#hasStarted = true
    })
    return events.length > 0 || !isAtEnd ? 0 : IDLE_MS
  }

  #eventsOf({ stream, entries, hasGap, isUnused }: Page): Event[] {
    const { report } = this.#setup.extension
    const name = JSON.stringify(stream)
    if (isUnused && !this.#hasStarted) {
      const remedy = 'Check its name, unless its table has had no rows so far.'
      report(new UnstaleError('FEED_SETUP', `Debezium has never written to stream ${name}.`, remedy))
    }
    const records = entries.map(({ record }) => record)
    const { events, fault } = readBatch(records, (index) => `Entry ${entries[index].id} of stream ${name}`)
    if (fault) report(fault)
    return hasGap ? [{ kind: 'gap' }, ...events] : events
  }

  async #ask<T>(answer: Promise<T>): Promise<T> {
    try {
      return await within(this.#setup.extension.runtime, this.#setup.timeoutMs, answer)
    } catch (error) {
      throw feedFault(error, "Debezium's Redis Streams cannot be read", "Check the server and the streams' names.")
    }
  }
}
