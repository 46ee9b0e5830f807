import assert from 'node:assert/strict'
import { test } from 'node:test'
import { timelinePage } from '../../../src/check/page.ts'
import { runFaults } from '../../faults/run.ts'
import { describe, objections, sum } from '../../faults/verdict.ts'

// On a busy machine, faults this close together leave the cache little time to warm up, hence the grace.
const SHORT = {
  topology: 'single',
  seed: 1,
  clients: ['ioredis 6', 'node-redis'],
  readsPerSecond: 4_000,
  writesPerSecond: 20,
  calmMs: 600,
  slack: 5,
  graceMs: 120_000,
}

test('unstale keeps its promises through a short fault run', async () => {
  const result = await runFaults({ ...SHORT, seconds: 12 })
  const drawn = result.judge.timelines.slice(0, 1).flatMap(({ steps }) => steps)
  const story = drawn.map(({ state, lane, text }) => `${state.time} ${lane}: ${text}`)
  assert.deepEqual(objections(result), [], [...objections(result), describe(result), ...story].join('\n'))
  assert.ok(sum(Object.values(result.faults)) >= 3, describe(result))
})

test('textbook cache-aside fails the same run, and the violation is drawn', async () => {
  const result = await runFaults({
    ...SHORT,
    subject: 'textbook',
    seconds: 6,
    hasShown: ({ violations }) => violations.Fresh,
  })
  assert.match(objections(result).join('\n'), /Violations: .*Fresh/, describe(result))
  assert.match(timelinePage(result.judge.timelines), /had finished before the read began/)
})
