import { setTimeout as sleep } from 'node:timers/promises'

/** Polls a real server until `attempt` returns something truthy. A throw counts as "not yet". */
export async function until(attempt, limitMs = 60_000) {
  const deadline = performance.now() + limitMs
  for (;;) {
    let cause
    try {
      const result = await attempt()
      if (result) return result
    } catch (error) {
      cause = error
    }
    if (performance.now() > deadline) throw new Error(`Never came true: ${attempt}`, { cause })
    await sleep(20)
  }
}
