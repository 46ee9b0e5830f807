/** A holder whose copy a write has invalidated, so that its next read loads without the store. */
import assert from 'node:assert/strict'
import type { Scenario, Tools } from '../../../../src/check/scenario.ts'
import { GUARD_MS } from '../../../../src/contract/tags.ts'
import { HOLD } from './near.ts'
import { type Cast, inBothLayouts, type Options, onOneRow, racing, spread, TAGGED, TTL_MS } from './rows.ts'

/** Longer than a writer waits before it asks the holders again. */
const NAP_MS = 100
const PLAIN = { ttl: TTL_MS }

/** Only the process named `reader` keeps near copies. */
function reloading(optionsOf: (tools: Tools) => Options): (name: string, cast: Cast) => Scenario {
  const scenario = onOneRow(
    (tools) => ({ ...optionsOf(tools), near: tools.process === 'reader' }),
    ({ rows, bump, sleep, now }) => ({
      writes: {
        /** Commits between the reader's first nap and its second. */
        slowWrite: () =>
          rows.write(1, async () => {
            await sleep(NAP_MS + 10)
            await bump()
            await sleep(2 * NAP_MS)
          }),
        lateWrite: () => rows.write(1, () => sleep(NAP_MS + 10).then(bump)),
        async liftAtOnce() {
          const committedAt = await rows.write(1, () => bump().then(now))
          assert.equal(now(), committedAt, 'the lift waited for a holder')
        },
      },
      tasks: { nap: () => sleep(NAP_MS) },
    }),
  )
  return (name, cast) =>
    scenario(name, { before: { reader: [...HOLD, 'invalidate'] }, after: { reader: ['get'] }, ...cast })
}

const plain = reloading(() => PLAIN)
const tagged = reloading(() => TAGGED)
/** The row gets its tag only with the first write. */
const retagged = reloading(() => ({ ...PLAIN, tags: (_, version) => (version > 0 ? ['tag'] : []) }))
/** A load that begins after a nap outlasts a guard. */
const outlasting = reloading(({ db, sleep, now }) => ({
  ...PLAIN,
  async load() {
    const isAfterNap = now() > NAP_MS && now() < GUARD_MS
    const row = await db.get<number>('row')
    if (isAfterNap) await sleep(GUARD_MS)
    return row
  },
}))

/** A page is built from the row, which always has near copies. */
function builtOn(near: boolean, { inOtherCache = false } = {}): typeof plain {
  const scenario = onOneRow(
    ({ process }) => ({ ...PLAIN, near: process === 'reader' && !inOtherCache }),
    ({ cache, createCache, db, rows: ownRows, process }) => {
      const isHolder = process === 'reader'
      const pages = cache.define('page', { ...PLAIN, load: (id: number) => rows.get(id), near: near && isHolder })
      // The later cache subscribes later, and so hears later.
      const load = (_: number): Promise<number> => db.get<number>('row')
      const rows = inOtherCache ? createCache().define('row', { ...PLAIN, load, near: isHolder }) : ownRows
      return { reads: { get: () => pages.get(1), getRow: () => rows.get(1) } }
    },
  )
  return (name, cast) =>
    scenario(name, { before: { reader: [...HOLD, 'invalidate'] }, after: { reader: ['get'] }, ...cast })
}

const guarded = (...writes: string[]): Cast => ({
  processes: {
    reader: [['get', 'get']],
    ...Object.fromEntries(writes.map((write, n) => [`writer ${n + 1}`, [write]])),
  },
  promise: 'No gap',
})
const following = (write: string): Cast => ({ processes: { reader: ['get', 'get'], writer: [write] } })
const duringSlowWrite: Cast = {
  processes: { reader: [['nap', 'get', 'nap', 'get']], writer: ['slowWrite'] },
  promise: 'No gap',
  faults: 1,
}
/** The reader has not held the id, so it hears nothing of the guard. */
const newHolder: Cast = {
  before: { reader: ['settle', 'getAnother'] },
  processes: { reader: [['nap', 'get', 'get', 'get']], writer: ['lateWrite'] },
}
const fault = tagged('local-fault', { ...guarded('write'), faults: 1 })

export const LOCAL: readonly Scenario[] = [
  ...inBothLayouts(
    plain('local', racing('invalidate')),
    plain('local-clear', racing('clear')),
    tagged('local-tags', racing('invalidateTags')),
    plain('local-write', guarded('write')),
    tagged('local-guarded-tag', guarded('guardTags')),
    plain('local-two-writers', {
      ...duringSlowWrite,
      processes: { ...duringSlowWrite.processes, 'second writer': ['write'] },
      faults: 0,
    }),
    outlasting('local-lapsed-guard', { ...duringSlowWrite, faultKinds: ['death'] }),
    plain('local-missed-guard', { ...duringSlowWrite, faultKinds: ['lost-message'] }),
    retagged('local-new-tag', guarded('guardTags')),
    plain('local-follower', following('invalidate')),
    tagged('local-follower-tags', following('invalidateTags')),
    builtOn(true)('local-outer', racing('invalidate')),
    builtOn(true)('local-outer-write', guarded('write')),
    builtOn(false)('local-inner', {
      ...racing('invalidate'),
      before: { reader: ['settle', 'getRow', 'getRow', 'invalidate'] },
    }),
    builtOn(false)('local-inner-waits', {
      before: { reader: ['settle', 'getAnother'] },
      processes: { reader: [['getRow', 'get']], writer: [] },
      after: { writer: ['invalidate'], reader: ['get'] },
    }),
    builtOn(true, { inOtherCache: true })('local-other-cache', {
      before: { reader: [...HOLD, 'getRow'] },
      ...racing('invalidate'),
    }),
    fault,
    plain('lift', {
      before: { reader: HOLD },
      processes: { reader: [], writer: ['liftAtOnce'] },
      faults: 1,
      faultKinds: ['lost-message'],
    }),
    plain('lift-lost-guard', { ...newHolder, faults: 1, faultKinds: ['eviction'] }),
    plain('lift-returned-guard', { ...newHolder, faults: 2, faultKinds: ['duplicate', 'eviction'] }),
  ),
  spread(fault),
]
