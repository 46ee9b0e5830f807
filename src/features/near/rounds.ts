/**
 * Keeps the readers of a hot id from all stopping at each write. A write has not finished until this process has answered
 * its notice, so until then the old copy may be served. The notice is held back for a moment, while the copy is reloaded
 * behind its readers. To the rest of the protocol, such a notice is just slow to arrive.
 */
import type { Timer } from '../../base/runtime.ts'
import type { Notice } from '../../contract/near.ts'
import type { StoreClient } from '../../transport/client.ts'
import type { Kept } from './kept.ts'

/** A copy is reloaded by its next reader, in whose context the loader may have to run. That reader must come this soon. */
const READER_WAIT_MS = 1
const RELOAD_WAIT_MS = 20

export interface Heard {
  readonly notice: Notice
  /** The near cache's mark from when it arrived. What was read after it is newer than the notice's write. */
  readonly mark: number
}

/** Notices that wait for the same reloads. */
interface Round {
  readonly heard: Heard[]
  readonly due: Kept[]
  readonly reloaded: Kept[]
  running: number
  /** Its reloads have gone out, too early for any further notice. */
  isSent: boolean
  timer: Timer
  readonly openedAt: number
}

export class Rounds {
  readonly #client: StoreClient
  readonly #hotCopies: (notice: Notice) => Kept[]
  readonly #apply: (heard: Heard) => void
  readonly #next: Heard[] = []
  #round: Round | undefined

  constructor(client: StoreClient, hotCopies: (notice: Notice) => Kept[], apply: (heard: Heard) => void) {
    this.#client = client
    this.#hotCopies = hotCopies
    this.#apply = apply
  }

  /** Notices are applied in the order that they came, since an answer covers all earlier ones. */
  take(heard: Heard): void {
    const hot = this.#round?.isSent ? [] : this.#hotCopies(heard.notice)
    const round = this.#round ?? (hot.length > 0 ? this.#open() : undefined)
    if (!round) this.#apply(heard)
    else if (round.isSent) this.#next.push(heard)
    else {
      round.heard.push(heard)
      for (const kept of hot) kept.beginReload = () => this.#beginReload(round, kept)
      round.due.push(...hot)
    }
  }

  /** Applies every notice now. */
  finish(): void {
    while (this.#round) this.#end(this.#round)
  }

  #open(): Round {
    const { runtime, defer } = this.#client
    // Timers run before the turn's requests are read.
    const timer = runtime.timer(READER_WAIT_MS, () => defer(() => round.running > 0 || this.#end(round)), true)
    const round: Round = { heard: [], due: [], reloaded: [], running: 0, isSent: false, timer, openedAt: runtime.now() }
    this.#round = round
    return round
  }

  #beginReload(round: Round, kept: Kept): () => void {
    kept.beginReload = undefined
    round.running++
    if (round.reloaded.push(kept) === 1) {
      round.timer.cancel()
      round.timer = this.#client.runtime.timer(RELOAD_WAIT_MS, () => this.#end(round), true)
      this.#client.defer(() => this.#close(round))
    }
    return () => --round.running > 0 || this.#end(round)
  }

  #close(round: Round): void {
    round.isSent = true
    for (const kept of round.due.splice(0)) kept.beginReload = undefined
  }

  #end(round: Round): void {
    if (this.#round !== round) return
    this.#round = undefined
    round.timer.cancel()
    this.#close(round)
    const now = this.#client.runtime.now()
    const isInTime = now <= round.openedAt + 2 * RELOAD_WAIT_MS
    for (const kept of round.reloaded) kept.copies.reloads.note(isInTime && !kept.queue, now)
    for (const heard of round.heard) this.#apply(heard)
    for (const heard of this.#next.splice(0)) this.take(heard)
  }
}
