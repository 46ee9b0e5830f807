import type { Case } from '../harness/case.ts'
import arrivals from './arrivals.ts'
import calls from './calls.ts'
import churn from './churn.ts'
import feeds from './feeds.ts'
import growth from './growth.ts'
import hotKey from './hot-key.ts'
import mixes from './mixes.ts'
import nearHitRatio from './near-hit-ratio.ts'
import nearInvalidation from './near-invalidation.ts'
import patterns from './patterns.ts'
import speed from './speed.ts'
import tagsSize from './tags-size.ts'
import values from './values.ts'

/** Each is a table of docs/performance.md or of the README here. */
export const GROUPS = {
  speed,
  mixes,
  calls,
  values,
  growth: [...growth, churn],
  other: [hotKey, nearInvalidation, ...arrivals, ...nearHitRatio, ...patterns, ...feeds, tagsSize],
} satisfies Record<string, Case[]>

export const ALL_CASES: Case[] = Object.values(GROUPS).flat()
