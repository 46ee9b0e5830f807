import { performance } from 'node:perf_hooks'
import { PatternRun } from './pattern-run.ts'
import type { Pattern } from './patterns.ts'
import { type CheckResult, resultOf } from './result.ts'
import { type Model, searchAll } from './search.ts'
import type { Step, Timeline } from './timeline.ts'

const UNLIMITED = Number.POSITIVE_INFINITY

/** Counts a pattern's schedules by plain enumeration. */
export async function checkPattern(pattern: Pattern, replay?: string): Promise<CheckResult> {
  const startedAt = performance.now()
  const model: Model = (steps) => new PatternRun(pattern, steps)
  const findings = await searchAll(model, {
    reduction: 'none',
    maxRuns: UNLIMITED,
    timeLimitMs: UNLIMITED,
    countsAll: true,
  })
  const facts = { name: pattern.name, bounds: pattern.model, seen: [], ms: performance.now() - startedAt }
  const result = await resultOf(facts, findings, model, replay)
  return result.timeline || !pattern.example ? result : { ...result, timeline: exampleOf(pattern, pattern.example) }
}

function exampleOf(pattern: Pattern, { order, point }: NonNullable<Pattern['example']>): Timeline {
  const steps: Step[] = []
  const run = new PatternRun(pattern, steps)
  for (const next of order) run.take(run.ready.findIndex(({ lane }) => lane === next))
  return { title: pattern.name, summary: `No schedule is stale. ${point}`, steps }
}
