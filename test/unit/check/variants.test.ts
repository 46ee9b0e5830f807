import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { after, test } from 'node:test'
import { importExplorer } from './bundle.ts'
import { EDITS, SEEDS, SEEDS_FILE, VARIANTS } from './variants.ts'

const MAX_RUNS = 20_000
const QUICK_RUNS = 10
const found = {}
after(() => process.env.SAVE_SEEDS && writeFileSync(SEEDS_FILE, `${JSON.stringify(found, null, 2)}\n`))

const { runAtRandom, SHIPPED } = await importExplorer(EDITS)

for (const [name, scenarioNames] of VARIANTS) {
  test(`the explorer catches it if ${name}`, async () => {
    globalThis.brokenVariant = name
    for (const wanted of scenarioNames) {
      // Random schedules find most flaws sooner than the ordered search does.
      const violation = await runAtRandom(
        SHIPPED.find(({ name }) => name === wanted),
        { maxRuns: MAX_RUNS, firstSeed: SEEDS[wanted]?.[name] },
      )
      assert(violation, `${wanted} passes`)
      if (violation.seed > QUICK_RUNS) found[wanted] = { ...found[wanted], [name]: violation.seed }
    }
  })
}
