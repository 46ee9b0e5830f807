import type { Scenario } from '../../../../src/check/scenario.ts'
import { GUARD_MS } from '../../../../src/contract/tags.ts'
import { TRUST_MS } from '../../../../src/tags/versions.ts'
import { ignore, inBothLayouts, onOneRow, racing, slowLoad, spread, TAGGED, TTL_MS } from './rows.ts'

const tagged = onOneRow(TAGGED)

const clearing = onOneRow(undefined, ({ cache, rows, bump }) => ({
  writes: { guardAll: () => cache.write(() => rows.clear().then(bump)) },
}))

/** The reader's load outlasts a guard that its writer has left behind. */
const outlasting = onOneRow(
  (tools) => ({ ...TAGGED, load: slowLoad(tools, GUARD_MS + 1) }),
  ({ cache, giveUp }) => ({
    writes: {
      timedOut: () => cache.write((write) => write.guardTags(['tag']).then(() => giveUp())).catch(ignore),
    },
  }),
)

/** A load outlasts the wait of a `clear`. */
const slow = onOneRow((tools) => ({ ttl: TTL_MS, load: slowLoad(tools, 2 * TRUST_MS) }))

const tags = tagged('tags', { processes: { reader: [['get', 'get']], writer: ['invalidateTags'] } })
const clear = clearing('clear', { processes: { reader: [['get', 'get']], writer: ['clear'] } })

export const TAGS: readonly Scenario[] = [
  ...inBothLayouts(
    tags,
    // The second load moves the process's snapshot on while the first is running.
    tagged('tags-late-snapshot', { processes: { readers: ['get', 'getAnother'], writer: ['invalidateTags'] } }),
    tagged('tags-late-joiner', { processes: { readers: ['get', 'get'], writer: ['invalidateTags'] } }),
    tagged('guarded-tags', { processes: { reader: [['get', 'get']], writer: ['guardTags'] }, promise: 'No gap' }),
    outlasting('lapsed-tag-guard', { ...racing('timedOut'), promise: 'No gap' }),
    tagged('lost-version', {
      processes: { reader: ['getAnother'], writer: ['invalidateTags'] },
      before: { auditor: ['get', 'get'] },
      faults: 1,
      faultKinds: ['eviction'],
    }),
    tagged('lost-log', {
      ...racing('invalidateTags'),
      faults: 1,
      faultKinds: ['eviction'],
    }),
    onOneRow(({ process }) => (process === 'old' ? { ttl: TTL_MS } : TAGGED))('untagged-release', {
      processes: { old: ['get'], writer: ['invalidateTags'] },
      after: { auditor: ['get', 'get'] },
    }),
    tagged('tags-fault', { ...racing('invalidateTags'), faults: 1 }),
    clear,
    slow('clear-late-joiner', { processes: { reader: ['get', 'get'], writer: ['clear'] } }),
    clearing('guarded-clear', { processes: { reader: [['get', 'get']], writer: ['guardAll'] }, promise: 'No gap' }),
    clearing('trusted-generation', {
      ...racing('clear'),
      before: { reader: ['get', 'get'] },
      after: { reader: ['get'] },
    }),
  ),
  spread(tags),
  spread(clear),
]
