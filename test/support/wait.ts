import { AssertionError } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'

/**
 * Polls a real server until `attempt` returns something truthy. A throw counts as "not yet", but a failed assertion is
 * final: a wrong answer must not be asked for again until it is right.
 */
export async function until(attempt, limitMs = 60_000) {
  const deadline = performance.now() + limitMs
  for (;;) {
    let cause
    try {
      const result = await attempt()
      if (result) return result
    } catch (error) {
      if (error instanceof AssertionError) throw error
      cause = error
    }
    if (performance.now() > deadline) throw new Error(`Never came true: ${attempt}`, { cause })
    await sleep(20)
  }
}
