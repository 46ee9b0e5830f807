import type { Change } from './invalidator.ts'
import type { Parts } from './parts.ts'
import type { Timer } from './runtime.ts'

const MAX_QUEUED_CHANGES = 10_000
/** Of the tags that share one mark. */
const MAX_EVENTS = 16
const FIRST_PAUSE_MS = 50
const LONGEST_PAUSE_MS = 1_000

/** Invalidations that failed. Until they have all landed, this process serves nothing from cache. */
export class Retries {
  readonly #parts: Parts
  readonly #apply: (changes: Change[]) => Promise<void>
  readonly #entries = new Map<string, Change>()
  /** Bounded by the number of tag buckets and collections. */
  readonly #marks = new Map<string, Change>()
  #timer: Timer | undefined
  #running: Promise<void> | undefined
  #pauseMs = FIRST_PAUSE_MS

  constructor(parts: Parts, apply: (changes: Change[]) => Promise<void>) {
    this.#parts = parts
    this.#apply = apply
  }

  get size(): number {
    return this.#entries.size + this.#marks.size
  }

  add({ key, parent, space, release, version, events = [] }: Change): void {
    const { link, near } = this.#parts
    if (!link.behind) near.empty()
    link.behind = true
    if (parent === undefined) {
      const earlier = space ? [] : (this.#marks.get(key)?.events ?? [])
      this.#marks.set(key, {
        key,
        parent,
        release,
        mustLand: false,
        events: [...earlier, ...events].slice(-MAX_EVENTS),
      })
    } else if (this.#entries.size < MAX_QUEUED_CHANGES || this.#entries.has(key)) {
      this.#entries.set(key, { key, parent, release, version, mustLand: false, events })
    } else {
      const event = space?.whole().event
      this.#marks.set(parent, { key: parent, parent: undefined, mustLand: false, events: event && [event] })
    }
    this.#schedule()
  }

  /** One attempt at all that is queued. Never rejects. */
  run(): Promise<void> {
    this.#timer?.cancel()
    this.#timer = undefined
    this.#running ??= this.#attempt().finally(() => {
      this.#running = undefined
      this.#parts.link.behind = this.size > 0
      this.#schedule()
    })
    return this.#running
  }

  #schedule(): void {
    if (this.size > 0 && !this.#running) this.#timer ??= this.#parts.runtime.timer(this.#pauseMs, () => this.run())
  }

  async #attempt(): Promise<void> {
    const changes = [...this.#entries.values(), ...this.#marks.values()]
    try {
      await this.#apply(changes)
    } catch {
      this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS)
      return
    }
    this.#pauseMs = FIRST_PAUSE_MS
    this.#parts.link.up = true
    for (const change of changes) {
      const queue = change.parent === undefined ? this.#marks : this.#entries
      // A change queued again since this attempt began stands for a later write.
      if (queue.get(change.key) === change) queue.delete(change.key)
    }
  }
}
