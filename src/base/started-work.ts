/** Counts the promises that some code has made and that have not settled, which is all that shows of a running statement. */
import { promiseHooks } from 'node:v8'
import type { Tally, WorkWatch } from './runtime.ts'

/** A promise counts in the tally that `current` gives where it is made. */
export function watchWork(current: () => Tally | undefined): WorkWatch {
  const tallies = new WeakMap<object, Tally>()
  let gatherings = new Gatherings()
  const init = (promise: Promise<unknown>, awaited: Promise<unknown> | undefined): void => {
    const tally = current()
    if (!tally) return
    tallies.set(promise, tally)
    tally.started()
    gatherings.note(promise, awaited, tally)
  }
  const settled = (promise: object): void => tallies.get(promise)?.settled(promise)
  let users = 0
  let stop: () => void
  return {
    start() {
      if (users++ === 0) stop = promiseHooks.createHook({ init, settled }) as () => void
    },
    stop() {
      if (--users > 0) return
      stop()
      gatherings = new Gatherings()
    },
  }
}

/**
 * Finds the members of each `Promise.all`. It makes its own promise and then, for each member in a row, a wrapper if that
 * is no promise, and a promise that follows it. So does `Promise.race`, and only the stack tells them apart. A look at
 * the stack costs as much as fifty awaits, so it is taken only at the second member.
 */
class Gatherings {
  /** The last two that follow no other, since the last that does. */
  #made: object | undefined
  #madeBefore: object | undefined
  #first: { combined: object; follower: object; member: Promise<unknown> } | undefined
  #isGathering = false

  note(promise: object, awaited: Promise<unknown> | undefined, tally: Tally): void {
    if (!awaited) {
      this.#madeBefore = this.#made
      this.#made = promise
      return
    }
    const combined = awaited === this.#made ? this.#madeBefore : this.#made
    const first = this.#first
    const mayBeSecond = first !== undefined && awaited !== first.combined && awaited !== first.follower
    this.#isGathering = !combined && (mayBeSecond || this.#isGathering) && /* @all-not-race */ isRunning(Promise.all)
    if (this.#isGathering && first) /* @first-member */ tally.gathered(first.follower, first.member)
    if (this.#isGathering) /* @later-member */ tally.gathered(promise, awaited)
    this.#first = combined && { combined, follower: promise, member: awaited }
    this.#made = this.#madeBefore = undefined
  }
}

/** A trace holds only the frames below the function that it is given, and so none unless that is running. */
function isRunning(call: (...args: never[]) => unknown): boolean {
  const trace = { stack: '' }
  const { stackTraceLimit } = Error
  Reflect.set(Error, 'stackTraceLimit', 1)
  Error.captureStackTrace(trace, call)
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit)
  return String(trace.stack).includes('\n')
}
