import assert from 'node:assert/strict'
import type { Scenario } from '../../../../src/check/scenario.ts'
import { MAX_UNREAD_WRITES } from '../../../../src/features/near/interests.ts'
import { RENEW_EVERY_MS } from '../../../../src/features/near/lease.ts'
import { type Cast, inBothLayouts, type Options, onOneRow, racing, spread, TAGGED, TTL_MS } from './rows.ts'

/** Long enough for a notice to count as late, and too short for a lease to lapse. */
const LATE_MS = 150

/** Only the process named `reader` keeps near copies. */
const holding = onOneRow(
  ({ process }) => ({ ...TAGGED, near: process === 'reader' }),
  ({ cache, rows, sleep, now }) => ({
    tasks: {
      invalidateAnother: () => rows.invalidate(2),
      async invalidateAnotherAtOnce() {
        const beganAt = now()
        await rows.invalidate(2)
        assert.equal(now(), beganAt, 'the writer waited for a holder of another id')
      },
      renew: () => sleep(RENEW_EVERY_MS),
      leaveAndReturn: () => cache.setMode('off').then(() => cache.setMode('on')),
    },
  }),
)

/** An entry with tags is kept on its second read, and the third is a near hit. */
export const HOLD = ['settle', 'get', 'get', 'get']

const near = (name: string, cast: Cast): Scenario =>
  holding(name, { before: { reader: HOLD }, after: { reader: ['get'] }, ...cast })

/** A stale window needs the store, so these holders reload under a lease. */
const leasing = (options: Options): ReturnType<typeof onOneRow> =>
  onOneRow(({ process }) => ({ ...options, staleIfError: 1, near: process === 'reader' }))
const [tagged, untagged] = [leasing(TAGGED), leasing({ ttl: TTL_MS })]
const reloading = { before: { reader: [...HOLD, 'invalidate'] }, after: { reader: ['get'] } }

const idle = { processes: { reader: [], writer: ['invalidate'] } }
const thenInvalidate = { after: { writer: ['invalidate'], reader: ['get'] } }

const nearTags = near('near-tags', racing('invalidateTags'))
const nearFault = near('near-fault', { ...racing('invalidate'), faults: 1 })

export const NEAR: readonly Scenario[] = [
  ...inBothLayouts(
    near('near', racing('invalidate')),
    near('near-write', { ...racing('write'), promise: 'No gap' }),
    nearTags,
    near('near-clear', racing('clear')),
    tagged('near-hit-clear', {
      ...racing('clear'),
      ...reloading,
      before: { reader: [...HOLD, 'invalidate'], writer: ['get'] },
    }),
    near('near-own-write', { processes: { reader: [['invalidate', 'get']] } }),
    tagged('near-fill', { ...racing('invalidate'), ...reloading }),
    tagged('near-fill-clear', { ...racing('clear'), ...reloading }),
    untagged('near-early-copy', { ...racing('invalidate'), ...reloading }),
    untagged('near-early-copy-write', { ...racing('write'), ...reloading, promise: 'No gap' }),
    tagged('near-fill-guarded-tag', {
      processes: { reader: [['get', 'get']], writer: ['guardTags'] },
      ...reloading,
      promise: 'No gap',
    }),
    near('near-twice', {
      ...racing('invalidate'),
      before: { reader: [...HOLD, 'getAnother'], writer: ['invalidateAnother'] },
    }),
    near('near-expiry', { processes: { reader: [['get', 'expire', 'get']] }, maxAge: TTL_MS }),
    near('near-new-interest', {
      ...racing('invalidate'),
      before: { writer: ['get'], reader: ['settle', 'getAnother'] },
    }),
    near('near-new-tag', {
      processes: { reader: [['get', 'get']], writer: ['invalidateTags'] },
      before: { writer: ['get'], reader: ['settle'] },
    }),
    near('near-other-id', {
      processes: { reader: [], writer: ['invalidateAnotherAtOnce'] },
      faults: 1,
      faultKinds: ['lost-message'],
    }),
    near('near-unread', {
      before: { reader: HOLD, writer: [...Array(MAX_UNREAD_WRITES).fill('invalidate'), 'renew'] },
      processes: { reader: [['get', 'get']], writer: ['invalidate'] },
    }),
    near('near-late-hold', {
      before: { reader: ['settle'] },
      processes: { reader: [['getAnother', 'get', 'get']], writer: [] },
      ...thenInvalidate,
      faults: 1,
      faultKinds: ['duplicate'],
    }),
    near('near-late-leave', {
      processes: { reader: [['leaveAndReturn', 'get', 'settle', 'get', 'get']], writer: [] },
      ...thenInvalidate,
      faults: 1,
      faultKinds: ['duplicate'],
    }),
    near('near-back-off', {
      before: { reader: [...HOLD, 'getAnother'] },
      processes: { reader: [], writer: ['invalidateAnother'] },
      ...thenInvalidate,
      faults: 1,
      faultKinds: ['pause'],
      pauses: [LATE_MS],
    }),
    near('near-deaf', { ...idle, faults: 1, faultKinds: ['lost-message'] }),
    near('near-deaf-flush', { ...idle, faults: 2, faultKinds: ['lost-message', 'flush'] }),
    near('near-unsubscribed', {
      ...idle,
      after: { reader: ['get', 'settle', 'get'] },
      faults: 1,
      faultKinds: ['lost-subscription'],
    }),
    near('near-pause', { ...racing('invalidate'), faults: 1, faultKinds: ['pause'] }),
    near('near-flush', { ...racing('invalidate'), faults: 1, faultKinds: ['flush'] }),
    nearFault,
  ),
  spread(nearTags),
  spread(nearFault),
]
