import type { Internals } from '../../core/internals.ts'
import { Alarm } from '../alarm.ts'

const RETRY_MS = 500

/** Repeats a step until it is stopped or the cache closes. A run of faults is reported once. */
export class Loop {
  readonly #alarm: Alarm
  readonly #ended: Promise<void>
  #isStopped = false

  /** `step` returns how long to pause before the next. */
  constructor(internals: Internals, step: () => Promise<number>, keepAlive: boolean) {
    this.#alarm = new Alarm(internals.parts.runtime)
    this.#ended = internals.parts.runtime.detached(() => this.#run(internals, step, keepAlive))
  }

  stop(): Promise<void> {
    this.#isStopped = true
    this.#alarm.ring()
    return this.#ended
  }

  async #run(internals: Internals, step: () => Promise<number>, keepAlive: boolean): Promise<void> {
    let isFailing = false
    while (!this.#isStopped && isOpen(internals)) {
      let pauseMs = RETRY_MS
      try {
        pauseMs = await step()
        isFailing = false
      } catch (error) {
        if (!isFailing && isOpen(internals)) internals.parts.link.report(error as Error)
        isFailing = true
      }
      if (pauseMs > 0) await this.#alarm.pause(pauseMs, keepAlive)
    }
  }
}

function isOpen(internals: Internals): boolean {
  try {
    internals.checkOpen()
    return true
  } catch {
    return false
  }
}
