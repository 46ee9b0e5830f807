/** The blocks of code whose queries go to the database. */
import type { AsyncContext, Runtime } from '../base/runtime.ts'

/** A block that has made no query for this long is not waiting for a batch. */
const BATCH_MS = 1_000

export class UncachedBlocks {
  readonly #runtime: Runtime
  readonly #context: AsyncContext<object>
  /** Those of which no query has been seen, each with the time at which it began. */
  readonly #unseen = new Map<object, number>()

  constructor(runtime: Runtime) {
    this.#runtime = runtime
    this.#context = runtime.context()
  }

  run<R>(task: () => R): Promise<Awaited<R>> {
    const block = {}
    this.#unseen.set(block, this.#runtime.now())
    return this.#context.run(block, task).finally(() => this.#unseen.delete(block))
  }

  /** A batching layer may send a block's query from another caller's context, so until one is seen any query may be it. */
  covers(): boolean {
    const block = this.#context.current()
    if (block) {
      this.#unseen.delete(block)
      return true
    }
    if (this.#unseen.size === 0) return false
    const now = this.#runtime.now()
    for (const [waiting, beganAt] of this.#unseen) if (now > beganAt + BATCH_MS) this.#unseen.delete(waiting)
    return this.#unseen.size > 0
  }
}
