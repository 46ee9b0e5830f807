import assert from 'node:assert/strict'
import type { Scenario } from '../scenario.ts'
import { inBothLayouts, onOneRow, TTL_MS } from './rows.ts'

const plain = onOneRow()

const countingLoads = onOneRow(({ db }) => ({
  ttl: TTL_MS,
  async load() {
    assert.equal(await db.update('loads', (loads) => loads + 1), 1, 'the loader ran twice')
    return 0
  },
}))

const tagged = onOneRow(
  { ttl: TTL_MS, tags: (_, value) => (value === undefined ? [] : ['tag']) },
  ({ cache, rows, bump }) => ({
    writes: {
      invalidateTags: () => bump().then(() => cache.invalidateTags(['tag'])),
      guardTags: () => cache.write((write) => write.guardTags(['tag']).then(bump)),
      clear: () => bump().then(() => rows.clear()),
    },
  }),
)

const joining = onOneRow(undefined, ({ cache, rows, bump }) => ({
  writes: {
    // An invalidation before the commit is safe inside a write, which it joins.
    transaction: () => cache.write(() => rows.invalidate(1).then(bump)),
  },
}))

const near = onOneRow({ ttl: TTL_MS, near: true, tags: () => ['tag'] }, ({ cache, rows, bump, sleep }) => ({
  writes: {
    invalidateTags: () => bump().then(() => cache.invalidateTags(['tag'])),
    clear: () => bump().then(() => rows.clear()),
  },
  tasks: { wait: () => sleep(30) },
}))

/** Only the process named `holder` keeps near copies. */
function nearHolder(name: string, cast: Parameters<typeof near>[1]): Scenario {
  const holder = near(name, { before: { holder: ['wait', 'get'] }, after: { holder: ['get'] }, ...cast })
  const { app } = tagged(name, cast)
  return { ...holder, app: (tools) => (tools.process.startsWith('holder') ? holder.app(tools) : app(tools)) }
}

export const HEADLINE: Scenario = plain('unstale', {
  processes: { reader: ['get'], 'second reader': ['get'], writer: ['write'], 'second writer': ['write'] },
  promise: 'No gap',
})

export const CORE: readonly Scenario[] = [
  plain('invalidate', { processes: { reader: ['get'], 'second reader': ['get'], writer: ['invalidate'] } }),
  plain('shared-load', { processes: { readers: ['get', 'get'], writer: ['invalidate'] } }),
  plain('own-write', { processes: { both: ['get', 'write'] }, promise: 'No gap' }),
  plain('two-writers', {
    processes: { reader: [['get', 'get']], writer: ['write'], 'second writer': ['write'] },
    promise: 'No gap',
  }),
  countingLoads('one-load', { processes: { readers: ['get', 'get'], 'third reader': ['get'] } }),
  joining('joined-write', { processes: { reader: [['get', 'get']], writer: ['transaction'] }, promise: 'No gap' }),
  plain('write-fault', { processes: { reader: ['get'], writer: ['write'] }, promise: 'No gap', faults: 1 }),
  plain('invalidate-fault', { processes: { reader: ['get'], writer: ['invalidate'] }, faults: 1 }),
  plain('expiry', {
    processes: { reader: [['get', 'get']], writer: ['invalidate'] },
    maxAge: TTL_MS,
    faults: 1,
    faultKinds: ['pause'],
    pauses: [TTL_MS - 1_000],
    after: { reader: ['get', 'expire', 'get'] },
  }),
  ...inBothLayouts(
    tagged('tags', { processes: { reader: [['get', 'get']], writer: ['invalidateTags'] } }),
    tagged('tags-shared-load', { processes: { readers: ['get', 'get'], writer: ['invalidateTags'] } }),
    tagged('guarded-tags', { processes: { reader: [['get', 'get']], writer: ['guardTags'] }, promise: 'No gap' }),
    tagged('clear', { processes: { reader: [['get', 'get']], writer: ['clear'] } }),
    tagged('tags-fault', { processes: { reader: ['get'], writer: ['invalidateTags'] }, faults: 1 }),
    nearHolder('near', { processes: { holder: ['get'], writer: ['invalidate'] } }),
    nearHolder('near-write', { processes: { holder: ['get'], writer: ['write'] }, promise: 'No gap' }),
    nearHolder('near-fill', { processes: { holder: ['get'], writer: ['invalidate'] }, before: { holder: ['wait'] } }),
    nearHolder('near-tags', { processes: { holder: ['get'], writer: ['invalidateTags'] } }),
    nearHolder('near-fault', { processes: { holder: ['get'], writer: ['invalidate'] }, faults: 1 }),
  ),
]
