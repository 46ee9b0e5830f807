import assert from 'node:assert/strict'
import { test } from 'node:test'
import { importExplorer } from './bundle.ts'
import { AT_THE_SERVER, sightsOf } from './sights.ts'
import { SEEDS } from './variants.ts'

const { check, explore, formatResult, randomScript, runAtRandom, SHIPPED } = await importExplorer()

const MIN_RUNS = 20
const MAX_RUNS = 5_000
/** These are searched to the end here. `npm run check:deep` does that for larger ones. */
const SMALL =
  /^(retry|tags|(refusal|untagged-release|trusted-generation|nested-(hit|hit-tags|miss|clear|deep|error))(-sharded)?)$/

for (const scenario of SHIPPED) {
  test(`${scenario.name} survives random schedules, and shows what it is for`, async () => {
    let missing = sightsOf(scenario)
    const isEnough = (events, seen, runs) => {
      missing = missing.filter((sight) => !seen.has(sight) && !AT_THE_SERVER[sight]?.(events))
      return runs >= MIN_RUNS && missing.length === 0
    }
    // The rare schedules that catch broken variants come first.
    const rare = Object.values(SEEDS[scenario.name] ?? {}).map((firstSeed) => ({ firstSeed, maxRuns: 1 }))
    for (const limits of [...rare, { maxRuns: MAX_RUNS }]) {
      const violation = await runAtRandom(scenario, { ...limits, isEnough })
      if (violation) assert.fail(formatResult(await explore(scenario, { replay: violation.replay })))
    }
    assert.deepEqual(missing, [])
  })
  if (SMALL.test(scenario.name)) test(`${scenario.name} holds`, () => check(scenario, { timeLimit: '200s' }))
}

test('the query cache survives scripts that are drawn at random', async () => {
  const [first, last] = (process.env.SQL_SCRIPTS ?? '1-50').split('-').map(Number)
  const sights = new Set()
  const isEnough = (_, seen) => seen.forEach(sights.add, sights)
  for (let seed = first; seed <= last; seed++) {
    const { script, scenario } = randomScript(seed)
    const violation = await runAtRandom(scenario, { maxRuns: 1, firstSeed: seed, isEnough })
    if (!violation) continue
    const result = await explore(scenario, { replay: violation.replay })
    assert.fail(`${JSON.stringify(script, undefined, 2)}\n${formatResult(result)}`)
  }
  for (const sight of ['checked query hit', 'unchecked query hit', 'delayed write', 'hit', 'near hit'])
    assert(sights.has(sight), sight)
})
