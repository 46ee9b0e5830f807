import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Judge } from '../../faults/judge.ts'
import { COLLECTIONS, DEADLINE_MS, MAX_LAG_MS } from '../../faults/plan.ts'
import { objections, trend } from '../../faults/verdict.ts'

const WRITE = { key: 'plain:1', way: 'write', version: 2, beganAt: 100, committedAt: 110, endedAt: 130, ownMs: 0 }
const DIED = { outcome: 'unknown', endedAt: Number.POSITIVE_INFINITY }
const flushAt = (at) => ({ at, endedAt: at + 1, lane: 'faults', text: 'FLUSHALL', losesData: true })

/** Judges one write of version 2, and a read of `version` in a later window. */
function judged(write, beganAt, { incidents = [], version = 1, tookMs = 1, stoppedMs = 0 } = {}) {
  const judge = new Judge(incidents)
  const app = { lane: 'app', stoppedMs: () => stoppedMs }
  judge.add(app, { at: 140, reads: [], writes: [{ outcome: 'ok', ...WRITE, ...write }], errors: {} })
  judge.judgeUntil(beganAt)
  const endedAt = beganAt + tookMs
  judge.add(app, { at: endedAt, reads: [0, 1, beganAt, endedAt, version, beganAt], writes: [], errors: {} })
  judge.judgeUntil(endedAt)
  return judge.excusedReads > 0 ? 'excused' : Object.keys(judge.violations).join() || 'fine'
}

test('an old read is excused only by evidence about the very write that it missed', () => {
  assert.equal(judged({}, 105), 'fine')
  assert.equal(judged({}, 120), 'No gap')
  assert.equal(judged({}, 120, { incidents: [flushAt(105)] }), 'No gap')
  assert.equal(judged({ guardLost: true }, 120), 'excused')
  assert.equal(judged({ guardLost: true }, 135), 'Fresh')
  for (const blind of [DIED, { cleanupFailed: true }]) {
    assert.equal(judged(blind, 135), 'No gap')
    assert.equal(judged(blind, 135, { incidents: [flushAt(50), flushAt(115)] }), 'No gap')
    assert.equal(judged(blind, 135, { incidents: [flushAt(105)] }), 'excused')
  }
})

test('a write still binds reads long after its window', () => {
  assert.equal(judged({ way: 'invalidate' }, 500_000), 'Fresh')
})

test('a bare write may stay hidden for maxLag and no longer', () => {
  assert.equal(judged({ way: 'bare' }, MAX_LAG_MS), 'fine')
  assert.equal(judged({ way: 'bare' }, MAX_LAG_MS + 111), 'Every writer counts')
})

test('a late call is a violation, unless its process was stopped meanwhile', () => {
  const late = { version: 2, tookMs: DEADLINE_MS.read + 1 }
  assert.equal(judged({}, 200, late), 'Bounded')
  assert.equal(judged({}, 200, { ...late, stoppedMs: 2 }), 'fine')
})

test('a run that hardly hit the cache is no pass', () => {
  const judge = Object.assign(new Judge([]), { operations: { writes: 1 } })
  const verdict = (hits) => {
    const stats = Object.fromEntries(COLLECTIONS.map(({ name }) => [name, { hits, nearHits: hits, misses: 100 }]))
    const settings = { subject: 'unstale', seconds: 1 }
    return objections({
      settings,
      judge,
      stats: { ...stats, standby: { replicaReads: 1 } },
      breakdowns: [],
      lastingKeys: [],
    })
  }
  assert.deepEqual(verdict(100), [])
  assert.match(verdict(10)[0], /hardly hit the cache/)
})

test('memory that keeps growing is told from memory that has warmed up', () => {
  const samples = (mibAt) => Array.from({ length: 30 }, (_, at) => mibAt(at) * 2 ** 20)
  assert.ok(trend(samples((at) => Math.min(15, 10 + at))).isFlat)
  assert.ok(!trend(samples((at) => 15 + at / 5)).isFlat)
})
