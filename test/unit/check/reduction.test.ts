import assert from 'node:assert/strict'
import { test } from 'node:test'
import { checkPattern } from '../../../src/check/catalogue.ts'
import { PatternRun } from '../../../src/check/pattern-run.ts'
import { PATTERNS } from '../../../src/check/patterns.ts'
import { planOf } from '../../../src/check/scenario.ts'
import { searchAll } from '../../../src/check/search.ts'
import { whileSearching } from '../../../src/check/simulation/context.ts'
import { modelOf, withProcesses } from '../../../src/check/simulation/model.ts'
import { cacheAside, invalidatesBeforeCommit } from './apps.ts'
import { SHIPPED } from './scenarios/index.ts'

async function count(model, reduction) {
  const limits = { reduction, maxRuns: Infinity, timeLimitMs: Infinity, countsAll: true }
  const { schedules, stale, runs } = await whileSearching(() => searchAll(model, limits))
  return { counts: { schedules, stale }, runs }
}

/** Stale only if the read begins after the write has returned. Nothing but their order tells the two cases apart. */
const onlyTheOrderDiffers = {
  name: 'a value kept in the process',
  rows: { row: 0 },
  async app({ db }) {
    const kept = await db.get('row')
    return { reads: { get: () => db.get('other').then(() => kept) }, writes: { set: () => db.set('row', 1) } }
  },
  after: [],
}

const shipped = (name) => SHIPPED.find((scenario) => scenario.name === name)
const warm = (scenario) => ({ ...scenario, before: ['getUser'] })

for (const [scenario, isStale] of [
  [onlyTheOrderDiffers, true],
  [cacheAside, true],
  [{ ...cacheAside, name: 'one process', processes: { both: ['getUser', 'rename'] } }, true],
  [{ ...warm(cacheAside), name: 'with a fault', faults: 1, faultKinds: ['eviction'] }, true],
  [warm(invalidatesBeforeCommit), true],
  [{ ...shipped('lost-version'), processes: { writer: ['invalidateTags'], auditor: [] }, faults: 2 }, false],
]) {
  test(`reductions agree with plain enumeration: ${scenario.name}`, async () => {
    const model = modelOf(await whileSearching(() => withProcesses(planOf(scenario))), new Set())
    const [none, states, full] = [await count(model, 'none'), await count(model, 'states'), await count(model, 'full')]
    assert.deepEqual(states.counts, none.counts)
    assert.equal(none.counts.stale > 0, isStale)
    assert.equal(full.counts.stale > 0, isStale)
    assert(full.runs <= states.runs && states.runs < none.runs)
  })
}

test('merging states keeps the counts of every pattern', async () => {
  for (const pattern of PATTERNS) {
    const { schedules, stale } = await checkPattern(pattern)
    assert.deepEqual((await count(() => new PatternRun(pattern), 'states')).counts, { schedules, stale }, pattern.name)
  }
})
