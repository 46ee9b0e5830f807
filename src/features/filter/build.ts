import { foldedIdText } from '../../base/ids.ts'
import type { Core } from '../../cache/core.ts'
import { GUARD_MS } from '../../contract/tags.ts'
import type { FilterPolicy, Policy } from '../../read/policy.ts'
import { BloomBuilder } from './bloom.ts'
import { type BuiltFilter, kindMarker, newTagFilter } from './built-filter.ts'
import type { Journals } from './journal.ts'

/** A guard from before the journal's position has by then lapsed, or been announced again. */
export const SETTLING_MS = GUARD_MS + 500
const IDS_BETWEEN_PAUSES = 2_000
const CATCH_UP_EVERY_MS = 1_000
/** A scan that gives no id for this long is given up. */
const STALL_MS = 300_000

/** Scans the user's ids, and calls `renew` for as long as that takes. Undefined if a clear or the close came between. */
export async function buildFilter(
  core: Core,
  { filter, normalize, tags }: Policy,
  journals: Journals,
  renew: () => Promise<void>,
): Promise<BuiltFilter | undefined> {
  const { runtime } = core
  const inBackground = (ms: number): Promise<void> => new Promise((resolve) => runtime.timer(ms, resolve))
  const builder = new BloomBuilder()
  const follower = { ids: builder, tags: newTagFilter(tags !== undefined), positions: await journals.open() }
  await inBackground(SETTLING_MS)
  if (core.isClosed) return undefined

  let hasEnded = false
  let progressAt = runtime.now()
  const scan = async (): Promise<true> => {
    const markers = new Set<string>()
    let scanned = 0
    for await (const given of await (filter as FilterPolicy).ids()) {
      if (hasEnded) break
      const id = normalize ? normalize(given) : given
      builder.add(foldedIdText(id))
      markers.add(kindMarker(id))
      progressAt = runtime.now()
      if (++scanned % IDS_BETWEEN_PAUSES === 0) await inBackground(0)
    }
    for (const marker of markers) builder.add(marker)
    return true
  }

  // Beside the scan rather than in it, since the user's query may be silent for long.
  const scanning = scan()
  try {
    for (let isScanned = false; !isScanned; ) {
      isScanned = (await Promise.race([scanning, inBackground(CATCH_UP_EVERY_MS)])) === true
      if (core.isClosed) return undefined
      if (runtime.now() > progressAt + STALL_MS) throw new Error(`It gave no id for ${STALL_MS} ms`)
      await renew()
      if (!(await journals.follow(follower))) return undefined
    }
  } finally {
    hasEnded = true
  }
  return { ...follower, ids: await builder.finish(() => inBackground(0)) }
}
