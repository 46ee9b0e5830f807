import type { Runtime } from '../../core/runtime.ts'

/** Users' clients wait for as long as their server does. The work itself goes on. */
export function within<T>(runtime: Runtime, ms: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = runtime.timer(ms, () => reject(new Error(`no answer within ${ms} ms`)))
    work.then(resolve, reject).finally(() => timer.cancel())
  })
}
