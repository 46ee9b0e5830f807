import { UnstaleError } from './errors.ts'
import { Invalidator } from './invalidator.ts'
import { OpenWrite, type Subject, withCompanions } from './open-write.ts'
import type { Parts } from './parts.ts'
import type { AsyncContext } from './runtime.ts'
import { GUARD_MS } from './store.ts'

/** Sends each invalidation either to the store or, inside a `write`, to that write. */
export class Writer {
  readonly #parts: Parts
  readonly #invalidator: Invalidator
  readonly #writing: AsyncContext<OpenWrite>
  readonly #running = new Set<Promise<unknown>>()

  constructor(parts: Parts) {
    this.#parts = parts
    this.#invalidator = new Invalidator(parts)
    this.#writing = parts.runtime.context()
  }

  invalidate(subject: Subject): Promise<void> {
    if (subject.companion) return this.invalidateAll([subject])
    return this.#openWrite()?.guard([subject]) ?? this.#invalidator.apply(afterCommit(subject))
  }

  invalidateAll(subjects: readonly Subject[]): Promise<void> {
    return this.#openWrite()?.guard(subjects) ?? this.#invalidator.applyAll(withCompanions(subjects).map(afterCommit))
  }

  /** Guards `subjects`, then runs `commit` as a write of its own or as part of the one that the caller is in. */
  async write<R>(subjects: readonly Subject[], commit: (write: OpenWrite) => R): Promise<Awaited<R>> {
    const write = this.#openWrite() ?? new OpenWrite(this.#parts, this.#invalidator)
    const result = write.run(subjects, () => this.#writing.run(write, () => commit(write)))
    this.#running.add(result)
    try {
      return await result
    } finally {
      this.#running.delete(result)
    }
  }

  /** Waits for the writes and invalidations under way, and rejects if any has not landed. */
  async drain(): Promise<void> {
    if (this.#running.size > 0) {
      await new Promise<void>((resolve) => {
        const deadline = this.#parts.runtime.timer(GUARD_MS, resolve, true)
        void Promise.allSettled(this.#running).then(() => {
          deadline.cancel()
          resolve()
        })
      })
    }
    const { retries } = this.#invalidator
    await this.#invalidator.idle()
    // The first attempt may have begun before the store came back.
    for (let attempt = 0; attempt < 2 && retries.size > 0; attempt++) await retries.run()
    const pending = retries.size + this.#running.size
    if (pending === 0) return
    const problem = `The cache was closed with ${pending} invalidations or writes pending.`
    throw new UnstaleError('INVALIDATION_FAILED', problem, 'Call close() again once the store answers.')
  }

  /** Whether the caller is inside a write that has not ended. */
  get isWriting(): boolean {
    return this.#openWrite() !== undefined
  }

  #openWrite(): OpenWrite | undefined {
    const write = this.#writing.current()
    return write?.isOpen ? write : undefined
  }
}

function afterCommit({ key, parent, stats }: Subject): { key: string; parent: string | undefined; mustLand: true } {
  if (stats) stats.invalidations++
  return { key, parent, mustLand: true }
}
