import type { Core } from '../cache/core.ts'
import type { Policy } from '../read/policy.ts'
import type { LoadRecord, Seams } from '../read/request.ts'
import { privateTag } from '../tags/names.ts'

/** For loaders that read replicas: dates the last change of ids and tags by this process's copy of the log. */
export function trackWrites(
  { runtime, parts: { fence } }: Core,
  { holdOffMs }: Policy,
): Required<Pick<Seams, 'addDependencies' | 'afterLoad' | 'writtenWithin'>> {
  fence.isFollowed = true
  const lastChange = ({ first }: LoadRecord, tags: readonly string[] = []): number =>
    tags.reduce(
      (last, tag) => Math.max(last, fence.lastChange(tag)),
      Math.max(fence.lastChange(first.key), fence.lastChange(first.generation)),
    )

  return {
    addDependencies({ key }, _, dependencies) {
      // On a sharded store an id is logged a moment after its entry has changed.
      dependencies.add(key)
      // Writers guard this one too, so that the lapse of a dead writer's guard is logged.
      dependencies.add(privateTag(key))
    },
    writtenWithin(loads, ms) {
      const since = runtime.now() - ms
      const isQuiet = (load: LoadRecord): boolean =>
        load.isLeased &&
        load.requests.every(({ needsPrimary }) => !needsPrimary) &&
        /* @last-change */ lastChange(load) <= since
      if (!loads.every(isQuiet)) return true
      for (const load of loads) load.quietSince = Math.min(load.quietSince ?? since, since)
      return false
    },
    // The value's own tags were not known when the loader asked.
    afterLoad(load, tags, isFenced) {
      const changedAt = isFenced ? lastChange(load, tags) : Number.POSITIVE_INFINITY
      if (/* @was-quiet */ load.quietSince !== undefined && changedAt > load.quietSince) return 'again'
      return holdOffMs > 0 && changedAt > load.startedAt - holdOffMs ? 'return' : 'keep'
    },
  }
}
