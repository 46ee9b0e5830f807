import { isRefusal } from '../base/database-errors.ts'
import type { Runtime, Tally, WorkWatch } from '../base/runtime.ts'

/** The callback was waiting for these itself, so they end, unless they were waiting for the refused statement. */
const MAX_GATHERED_MS = 600_000
/**
 * Other promises may stay open though no statement runs: that of a new connection, or of a timeout that was cleared. So
 * the guards wait only this long for them, and whatever ends later is followed by an invalidation.
 */
const MAX_GUARDED_MS = 2_000
const MAX_WATCHED_MS = 60_000

/** The work that a write's callbacks have started and that has not ended. Any of it may be a statement. */
export class Unfinished implements Tally {
  count = 0
  readonly #runtime: Runtime
  readonly #watch: WorkWatch
  /** The open members of each `Promise.all`, by the promises that follow them. */
  #gathered: Map<object, Promise<unknown>> | undefined
  #settlements = 0
  #onSettled: (() => void) | undefined

  constructor(runtime: Runtime, watch: WorkWatch) {
    this.#runtime = runtime
    this.#watch = watch
  }

  /** It costs every promise in the process some time, until `stop`. */
  watch(): void {
    this.#watch.start()
  }

  started(): void {
    this.count++
  }

  gathered(follower: object, member: Promise<unknown>): void {
    this.#gathered ??= new Map()
    this.#gathered.set(follower, member)
  }

  settled(promise?: object): void {
    this.count--
    this.#settlements++
    if (promise) this.#gathered?.delete(promise)
    this.#onSettled?.()
  }

  stop(): void {
    this.#watch.stop()
  }

  /** Ends the guards of a write that was refused, each time in the way that is safe by then. Then stops. */
  follow(end: (ending: 'keep' | 'lapse' | 'lift') => Promise<unknown>): Promise<unknown> {
    const members = [...(this.#gathered?.values() ?? [])]
    const invalidating = end(/* @renew-for-members */ members.length > 0 ? 'keep' : 'lapse')
    // Inside the write, this wait would count as unfinished itself.
    void this.#runtime.detached(async () => {
      const isInDoubt = this.#mayStillCommit(members)
      await invalidating
      if (await isInDoubt) await end('lapse')
      else await this.#liftAfterEach(() => end('lift'))
      this.stop()
    })
    return invalidating
  }

  /** Waits for the members. One that fails with anything but a refusal, such as a timeout, may still be running. */
  #mayStillCommit(members: readonly Promise<unknown>[]): Promise<boolean> | boolean {
    if (members.length === 0) return false
    return new Promise((resolve) => {
      const deadline = this.#runtime.timer(MAX_GATHERED_MS, () => resolve(true))
      void Promise.allSettled(members).then((outcomes) => {
        deadline.cancel()
        resolve(
          outcomes.some(
            (outcome) => outcome.status === 'rejected' && /* @member-in-doubt */ !isRefusal(outcome.reason),
          ),
        )
      })
    })
  }

  /** Lifts when all of it has ended or the guards have waited enough, and again after each later end. */
  async #liftAfterEach(lift: () => Promise<unknown>): Promise<void> {
    const watchedUntil = this.#runtime.now() + MAX_WATCHED_MS
    await this.#until(() => this.count === 0, MAX_GUARDED_MS)
    let lifted: number | undefined
    while (lifted !== this.#settlements) {
      lifted = this.#settlements
      await /* @lift-when-finished */ lift()
      await this.#until(() => this.count === 0 || lifted !== this.#settlements, watchedUntil - this.#runtime.now())
    }
  }

  #until(isDone: () => boolean, limitMs: number): Promise<void> | undefined {
    if (isDone() || limitMs <= 0) return undefined
    return new Promise((resolve) => {
      const deadline = this.#runtime.timer(limitMs, resolve)
      this.#onSettled = () => isDone() && resolve(deadline.cancel())
    })
  }
}
