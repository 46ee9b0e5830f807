const FIRST_CREDIT = 8
const MAX_CREDIT = 32
const FIRST_PAUSE_MS = 1_000
const LONGEST_PAUSE_MS = 60_000

/** Whether a collection's hot copies are worth reloading. A reload that meets a guard, fails or is slow only delays writers. */
export class ReloadRecord {
  pausedUntil = Number.NEGATIVE_INFINITY
  #credit = FIRST_CREDIT
  #pauseMs = FIRST_PAUSE_MS

  note(hasHelped: boolean, now: number): void {
    if (now < this.pausedUntil) return
    this.#credit = Math.min(this.#credit + (hasHelped ? 1 : -1), MAX_CREDIT)
    if (this.#credit === MAX_CREDIT) this.#pauseMs = FIRST_PAUSE_MS
    if (this.#credit > 0) return
    this.#credit = FIRST_CREDIT
    this.pausedUntil = now + this.#pauseMs
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS)
  }
}
