/**
 * A token is a moment that went through the database and the connector and came back: everything committed before it
 * came first, whatever the clocks say. A pulse, the connector's own heartbeat, proves only that the connector was alive
 * when it sent it.
 */
import { type Internals, type Moment, moment } from '../../core/internals.ts'
import type { Runtime } from '../../core/runtime.ts'
import type { Beat } from './events.ts'

/** How much faster this process's clock may run than the connector's. */
const DRIFT = 0.001

export async function newToken(internals: Internals): Promise<string> {
  const { epoch, at } = await moment(internals)
  return `unstale:${epoch}:${Math.floor(at)}`
}

export class Heartbeats {
  readonly #runtime: Runtime
  readonly #takesPulses: boolean
  /** Of the quickest pulse so far: its arrival on this process's clock, less its departure on the connector's. */
  #leastOffset = Number.POSITIVE_INFINITY
  #lastPulseAt = 0

  constructor(runtime: Runtime, takesPulses: boolean) {
    this.#runtime = runtime
    this.#takesPulses = takesPulses
  }

  /** The latest time on the board that these vouch for. `present` was taken after they arrived. */
  latest(beats: readonly Beat[], present: Moment): number | undefined {
    const pulses = this.#takesPulses ? beats.filter((beat) => beat.kind === 'pulse') : []
    const sentAt = pulses.reduce((last, pulse) => Math.max(last, pulse.sentAt), 0)
    let latest = sentAt > 0 ? present.at - this.#age(sentAt) : undefined
    for (const beat of beats) {
      const [, epoch, at] = (beat.kind === 'token' && /^unstale:([\d.]+):(\d+)\s*$/.exec(beat.token)) || []
      // Other caches may share the table.
      if (Number(epoch) === present.epoch && Number(at) <= present.at) latest = Math.max(latest ?? 0, Number(at))
    }
    return latest
  }

  /** The wall clock can only add to the age, so a replayed or delayed pulse looks old even where clocks disagree. */
  #age(sentAt: number): number {
    const now = this.#runtime.now()
    this.#leastOffset = Math.min(this.#leastOffset + (now - this.#lastPulseAt) * DRIFT, now - sentAt)
    this.#lastPulseAt = now
    return Math.max(now - sentAt - this.#leastOffset, Date.now() - sentAt)
  }
}
