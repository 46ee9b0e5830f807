import type { Runtime } from './runtime.ts'

/** A timer can fire up to a millisecond early. */
export const TIMER_SLACK_MS = 1

/** Waits at least `ms`, on a caller's behalf. */
export function sleep(runtime: Runtime, ms: number): Promise<void> | undefined {
  return ms > 0 ? new Promise((resolve) => runtime.timer(ms + TIMER_SLACK_MS, resolve, true)) : undefined
}

/** Like `Promise.all`, but rejects only once all have settled. */
export async function allSettled(promises: Iterable<Promise<unknown>>): Promise<void> {
  for (const outcome of await Promise.allSettled(promises)) if (outcome.status === 'rejected') throw outcome.reason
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
