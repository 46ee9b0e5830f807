import assert from 'node:assert/strict'
import { RENEW_EVERY_MS } from '../../features/near/lease.ts'
import type { Scenario } from '../scenario.ts'
import { type Cast, inBothLayouts, onOneRow, racing, spread, TAGGED, TTL_MS } from './rows.ts'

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
const HOLD = ['settle', 'get', 'get', 'get']

const near = (name: string, cast: Cast): Scenario =>
  holding(name, { before: { reader: HOLD }, after: { reader: ['get'] }, ...cast })

const untagged = onOneRow(({ process }) => ({ ttl: TTL_MS, near: process === 'reader' }))
const reloading = { before: { reader: [...HOLD, 'invalidate'] }, after: { reader: ['get'] } }

/** Enough reads in an instant to make the id hot. */
const HOT_READS = 200

const heated = onOneRow(
  ({ process }) => ({ ttl: TTL_MS, near: process === 'reader' }),
  ({ cache, rows }) => ({
    reads: { getPage: () => cache.getOrLoad('page', () => rows.get(1), { ttl: TTL_MS }) },
    tasks: { heat: () => rows.getMany(Array(HOT_READS).fill(1)) },
  }),
)

const hot = (name: string, cast: Cast): Scenario =>
  heated(name, { before: { reader: [...HOLD, 'heat'] }, after: { reader: ['get'] }, ...cast })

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
    near('near-hit-clear', { ...racing('clear'), before: { reader: [...HOLD, 'invalidate'], writer: ['get'] } }),
    near('near-own-write', { processes: { reader: [['invalidate', 'get']] } }),
    near('near-fill', { ...racing('invalidate'), before: { reader: [...HOLD, 'invalidate'] } }),
    near('near-fill-clear', { ...racing('clear'), before: { reader: [...HOLD, 'invalidate'] } }),
    untagged('near-early-copy', { ...racing('invalidate'), ...reloading }),
    untagged('near-early-copy-write', { ...racing('write'), ...reloading, promise: 'No gap' }),
    near('near-fill-guarded-tag', {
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
    near('near-ban', {
      before: { reader: HOLD, writer: ['write', 'write', 'write', 'write', 'renew'] },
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
    hot('near-hot', { processes: { reader: [['get', 'get']], writer: ['invalidate'] } }),
    hot('near-hot-write', { processes: { reader: [['get', 'get']], writer: ['write'] }, promise: 'No gap' }),
    hot('near-hot-own-write', { processes: { reader: [['invalidate', 'get'], 'get'] } }),
    hot('near-hot-twice', { processes: { reader: ['get'], writer: ['invalidate', 'invalidate'] } }),
    hot('near-hot-filled', { processes: { reader: ['get'], writer: [['invalidate', 'get'], 'invalidate'] } }),
    hot('near-hot-nested', {
      processes: { reader: ['getPage'], writer: ['invalidate'] },
      after: { reader: ['getPage'] },
    }),
    hot('near-hot-fault', { ...racing('invalidate'), faults: 1 }),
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
