/**
 * All that one process has been told so far: replies, messages and timers, each with its time.
 *
 * Deterministic code is in the same state whenever it has the same past, so a past's number stands for that state. Each
 * past also remembers what the process did next, which tests that very assumption on every run.
 */
export class Past {
  readonly id: number
  /** The calls that the process made, and the results that it returned, on reaching this past. */
  reaction: string | undefined
  readonly #counter: { last: number }
  #next: Map<string, Past> | undefined

  constructor(counter = { last: 0 }) {
    this.#counter = counter
    this.id = ++counter.last
  }

  after(input: string): Past {
    this.#next ??= new Map()
    let next = this.#next.get(input)
    if (!next) {
      next = new Past(this.#counter)
      this.#next.set(input, next)
    }
    return next
  }
}
