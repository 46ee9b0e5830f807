import { encodeChoices } from '../../../src/check/result.ts'
import { planOf } from '../../../src/check/scenario.ts'
import { searchAtRandom } from '../../../src/check/search.ts'
import { whileSearching } from '../../../src/check/simulation/context.ts'
import { modelOf } from '../../../src/check/simulation/model.ts'

/**
 * Runs random schedules, one for each seed from `firstSeed` on, and stops at the first violation. After each of the
 * others, `isEnough` gets its server events, what the library has been seen to do so far, and the number of runs.
 */
export function runAtRandom(scenario, { maxRuns, firstSeed = 1, isEnough = () => false }) {
  const seen = new Set()
  let events
  const model = modelOf(planOf(scenario), seen, (event) => events.push(event))
  return whileSearching(async () => {
    for (let runs = 1; runs <= maxRuns; runs++) {
      const seed = firstSeed + runs - 1
      events = []
      const { shortest } = await searchAtRandom(model, Math.imul(seed, 0x85ebca6b), 1, Infinity)
      if (shortest) return { seed, replay: encodeChoices(shortest.choices) }
      if (isEnough(events, seen, runs)) return undefined
    }
  })
}
