import assert from 'node:assert/strict'
import { test } from 'node:test'
import { importExplorer } from './bundle.ts'
import { EDITS, VARIANTS } from './variants.ts'

const { explore, SHIPPED } = await importExplorer(EDITS)

for (const [name, scenarioName] of VARIANTS) {
  test(`the explorer catches it if ${name}`, async () => {
    globalThis.brokenVariant = name
    const scenario = SHIPPED.find(({ name }) => name === scenarioName)
    // Random schedules find most flaws sooner than the ordered search does.
    let result = await explore(scenario, { maxRuns: 0, randomRuns: 30, timeLimit: '200s' })
    if (!result.violation) result = await explore(scenario, { maxRuns: 0, randomRuns: 5_000, timeLimit: '200s' })
    assert.equal(result.verdict, 'violated')
    assert.equal((await explore(scenario, { replay: result.violation.replay })).verdict, 'violated')
  })
}

test('a variant whose text has gone from the source is an error', async () => {
  const edit = { name: 'gone', file: 'core/board.ts', text: 'no such text', replacement: '0' }
  await assert.rejects(importExplorer([edit]), /"gone" needs `no such text` once in src\/core\/board.ts, not 0 times/)
})
