import { AsyncLocalStorage } from 'node:async_hooks'
import { now, UNSETTLED } from './plan.ts'

/** A write has renewed its guard by then, outside its own context. */
const FIRST_RENEWAL_MS = 2_900

/** An application's record of its own calls, which it hands to the run piece by piece. */
export class Recorder {
  #reads = []
  #writes = []
  #errors = {}
  readonly #openReads = new Set()
  readonly #openWrites = new Set()
  readonly #writing = new AsyncLocalStorage()

  /** Returns the function that ends the read. */
  beginRead(collection, id) {
    const beganAt = now()
    const end = (version, loadedAt = 0) => {
      this.#openReads.delete(end)
      this.#reads.push(collection, id, beganAt, now(), version, loadedAt)
    }
    this.#openReads.add(end)
    return end
  }

  async write(description, perform) {
    const write = { ...description, beganAt: now(), endedAt: Number.POSITIVE_INFINITY, outcome: 'unknown', ownMs: 0 }
    this.#openWrites.add(write)
    try {
      await this.#writing.run(write, perform, write)
      write.outcome = 'ok'
    } catch (error) {
      // Only a refused guard proves that nothing was committed.
      write.outcome = error.code === 'GUARD_FAILED' ? 'failed' : 'unknown'
      this.noteRejection(error)
    }
    write.endedAt = now()
    this.#openWrites.delete(write)
    this.#writes.push(write)
  }

  noteRejection(error) {
    this.#count(`rejected ${error.name === 'UnstaleError' ? error.code : (error.source ?? `unexpectedly: ${error}`)}`)
  }

  /** The cache's `onError`. What it says during a write is the evidence for excusing that write, and no other. */
  readonly onError = ({ code }) => {
    this.#count(`reported ${code}`)
    const write = this.#writing.getStore()
    if (code === 'INVALIDATION_FAILED' && write) write.cleanupFailed = true
    if (code !== 'GUARD_LOST') return
    const renewing = () => [...this.#openWrites].filter(({ beganAt }) => now() - beganAt > FIRST_RENEWAL_MS)
    for (const loser of write ? [write] : renewing()) loser.guardLost = true
  }

  abandonReads() {
    for (const end of this.#openReads) end(UNSETTLED)
  }

  take() {
    const taken = {
      at: now(),
      reads: Float64Array.from(this.#reads),
      writes: this.#writes,
      openWrites: [...this.#openWrites],
      errors: this.#errors,
    }
    this.#reads = []
    this.#writes = []
    this.#errors = {}
    return taken
  }

  #count(what) {
    this.#errors[what] = (this.#errors[what] ?? 0) + 1
  }
}
