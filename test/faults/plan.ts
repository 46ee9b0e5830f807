/** What the run and its application processes agree on. */
import { createHash } from 'node:crypto'

/** Milliseconds on the monotonic clock, which all processes of a machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6

export const TTL_MS = 15_000
export const MAX_LAG_MS = 5_000
export const ROWS = 120
export const TAG_GROUPS = 30

/**
 * What a call may take under the default `storeTimeout` of a second, not counting a write's own callback or the time
 * that its process was stopped. A read may also sit out the leases of dead loaders.
 */
export const DEADLINE_MS = { read: 10_000, invalidation: 5_000, write: 10_000 }

const BY_ID = ['write', 'writeThrough', 'invalidate']
const BY_TAG = ['tag', 'guardTags']

/** Each has a table of its name, and is changed in each of its `ways`. */
export const COLLECTIONS = [
  { name: 'plain', ways: BY_ID },
  { name: 'near', ways: BY_ID, near: true, batches: true },
  { name: 'tagged', ways: [...BY_ID, ...BY_TAG], tagged: true, batches: true },
  { name: 'tagged_near', ways: [...BY_ID, ...BY_TAG], tagged: true, near: true, batches: true },
  { name: 'fed', ways: ['bare'], fed: true, near: true, batches: true },
  { name: 'replicated', ways: BY_ID, replicated: true, batches: true },
]

/** Textbook cache-aside has no answer to a change feed or a standby, and is not held to one. */
export const collectionsOf = (subject) =>
  COLLECTIONS.filter(({ fed, replicated }) => subject === 'unstale' || !(fed || replicated))

export const GUARDED_WAYS = ['write', 'writeThrough', 'guardTags']

/** Reads travel as rows of numbers, since there are millions. */
export const READ_FIELDS = ['collection', 'id', 'beganAt', 'endedAt', 'version', 'loadedAt']
/** In place of a read's version. */
export const FAILED = -1
export const FOREIGN = -2
export const UNSETTLED = -3

/** A stream of choices that depends only on `labels`, the seed among them. */
export function seeded(...labels) {
  let state = createHash('sha256').update(labels.join()).digest().readUInt32LE()
  const next = () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0
    return state / 2 ** 32
  }
  const between = (least, most) => least + next() * (most - least)
  return {
    between,
    fork: () => seeded(next()),
    chance: (share) => next() < share,
    pick: (list) => list[Math.floor(next() * list.length)],
    shuffled: (list) =>
      list
        .map((item) => [next(), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item),
    /** Below `limit`, and mostly small, so that readers and writers meet. */
    skewed: (limit) => Math.floor(next() ** 3 * limit),
  }
}
