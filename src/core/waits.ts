import type { Runtime } from './runtime.ts'

/** A timer can fire up to a millisecond early. */
export const TIMER_SLACK_MS = 1

/** Waits at least `ms`, on a caller's behalf. */
export function sleep(runtime: Runtime, ms: number): Promise<void> | undefined {
  return ms > 0 ? new Promise((resolve) => runtime.timer(ms + TIMER_SLACK_MS, resolve, true)) : undefined
}
