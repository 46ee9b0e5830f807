/** Joins each feature to the collections whose options ask for it. */
import type { Attachment, Core, FeatureMakers } from '../cache/core.ts'
import type { Policy } from '../read/policy.ts'
import type { State } from '../read/request.ts'
import { FeedGate } from './feed-gate.ts'
import { IdFilter } from './filter/filter.ts'
import { Reports } from './fleet.ts'
import { inspect } from './inspect.ts'
import { Checks } from './mismatch/checks.ts'
import { inspectAndCompare } from './mismatch/inspect.ts'
import { NearTier } from './near/tier.ts'
import { guardRuleTags } from './rule-tags.ts'
import { Sampler } from './sampler.ts'
import { shadowRoute } from './shadow.ts'
import { failOrServeStale, refresher } from './stale-windows.ts'
import { writeThrough } from './write-through.ts'
import { trackWrites } from './write-tracking.ts'

export const FEATURES: FeatureMakers = {
  near: (client, watermarks, prefix) => new NearTier(client, watermarks, prefix),
  others(core) {
    const reports = new Reports(core)
    core.parts.watermarks.onUpdate = () => reports.answer()
    const checks = new Checks(core)
    return {
      attach: (state, policy) => attach(core, state, policy, new Sampler(core, state)),
      checks,
      refresh: refresher(core),
      rescue: (request, error) => void failOrServeStale(core, request, error),
      writeThrough: (lookup, target, commit) => writeThrough(core, lookup, target, commit),
      inspect: (lookup, compares) => (compares ? inspectAndCompare(core, checks, lookup) : inspect(core, lookup)),
      hotIds: (collection) => reports.hotIds(collection),
    }
  },
}

function attach(core: Core, state: State, policy: Policy, sampler: Sampler): Attachment {
  const { seams } = state
  const gate = state.feeds.length > 0 ? new FeedGate(core, state) : undefined
  const filter = policy.filter && new IdFilter(core, state, policy)
  const tracking = policy.tracksWrites ? trackWrites(core, policy) : undefined
  const ruleTags = policy.tags && policy.rules.some(({ tag }) => tag) ? guardRuleTags(core, state, policy) : undefined
  seams.onHit = sampler.offer
  seams.mayServe = gate?.mayServe
  seams.beforeLease = filter?.answer
  seams.afterLoad = tracking?.afterLoad
  seams.writtenWithin = tracking?.writtenWithin
  if (tracking || ruleTags) {
    seams.addDependencies = (...given) => {
      tracking?.addDependencies?.(...given)
      ruleTags?.(...given)
    }
  }
  if (tracking) state.hasTags = true
  return {
    shadow: shadowRoute(core, sampler),
    stats: () => ({ ...(gate && { feedLagMs: gate.shownLagMs() }), ...(filter && { filterReady: filter.isReady }) }),
  }
}
