import type { Runtime } from './runtime.ts'

/** A timer can fire up to a millisecond early. */
export const TIMER_SLACK_MS = 1

/** For an outcome that has been reported already, or that nothing depends on. */
export function ignore(): undefined {}

/** Waits at least `ms`, on a caller's behalf. */
export function sleep(runtime: Runtime, ms: number): Promise<void> | undefined {
  return ms > 0 ? new Promise((resolve) => runtime.timer(ms + TIMER_SLACK_MS, resolve, true)) : undefined
}

/** Like `Promise.all`, but rejects only once all have settled. Items of one batch share a promise, so there is often just one. */
export function allSettled(promises: readonly Promise<void>[]): Promise<void> {
  if (promises.length > 0 && promises.every((promise) => promise === promises[0])) return promises[0]
  return Promise.allSettled(new Set(promises)).then((outcomes) => {
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
  })
}

/** Rejects if `work` has not settled in time. The work itself goes on. */
export function within<T>(
  runtime: Runtime,
  ms: number,
  work: PromiseLike<T>,
  late = (): Error => new Error(`no answer within ${ms} ms`),
  keepAlive = false,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const deadline = runtime.timer(ms, () => reject(late()), keepAlive)
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => deadline.cancel())
  })
}

/** Callers join the run that is under way, if there is one. */
export function oneAtATime<T>(task: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined
  return () => {
    running ??= task().finally(() => {
      running = undefined
    })
    return running
  }
}
