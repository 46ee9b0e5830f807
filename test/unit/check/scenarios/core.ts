import assert from 'node:assert/strict'
import type { Queries, Scenario, Transaction } from '../../../../src/check/scenario.ts'
import { GUARD_MS } from '../../../../src/contract/tags.ts'
import { failure, ignore, inBothLayouts, onOneRow, racing, TAGGED, TTL_MS } from './rows.ts'

const plain = onOneRow()

const countingLoads = onOneRow(({ db }) => ({
  ttl: TTL_MS,
  async load() {
    assert.equal(await db.update('loads', (loads) => loads + 1), 1, 'the loader ran twice')
    return 0
  },
}))

const shortLived = onOneRow({ ttl: 3_000 }, ({ sleep }) => ({ tasks: { nap: () => sleep(1_500) } }))

const retrying = onOneRow(undefined, ({ cache, rows, bump, sleep }) => ({
  writes: {
    async untilLanded() {
      await bump()
      await rows.invalidate(1).catch(ignore)
      while (cache.health().pendingInvalidations > 0) await sleep(100)
    },
  },
  tasks: {
    async readAfterFailure() {
      await bump()
      await rows.invalidate(1).catch(ignore)
      // The first read only closes the breaker.
      for (const _ of [1, 2]) assert.equal(await rows.get(1), 1, 'the writer missed its own write')
    },
  },
}))

const joining = onOneRow(undefined, ({ cache, rows, bump }) => ({
  writes: {
    // An invalidation before the commit is safe inside a write, which it joins.
    transaction: () => cache.write(() => rows.invalidate(1).then(bump)),
    unawaited: () => cache.write(() => void rows.write(1, bump)),
  },
}))

const outlastingGuard = onOneRow(undefined, ({ rows, bump, sleep }) => ({
  writes: {
    slowWrite: () =>
      rows.write(1, () =>
        sleep(GUARD_MS + 20)
          .then(bump)
          .then(() => sleep(50)),
      ),
  },
  tasks: { outlastGuard: () => sleep(GUARD_MS + 1) },
}))

/** A loader that is given with its call reads the write's own transaction, which then rolls back. */
const inline = onOneRow(undefined, ({ cache, db }) => {
  const getThrough = (queries: Queries): Promise<number> =>
    cache.getOrLoad('row', () => queries.get('row'), { ttl: TTL_MS })
  async function rollBack(transaction: Transaction): Promise<void> {
    await transaction.set('row', 1)
    await getThrough(transaction)
    await failure('40001')
  }
  return {
    reads: { get: () => getThrough(db) },
    tasks: { rollBack: () => cache.write(() => db.transaction(rollBack)).catch(ignore) },
  }
})

/** The database refuses the second statement of one write. Others give up on a commit that is still on its way. */
const failing = onOneRow(undefined, ({ cache, rows, db, bump, giveUp }) => {
  const refuse = (): Promise<never> => failure('23505')
  return {
    writes: {
      refused: () => rows.write(1, () => bump().then(refuse)).catch(ignore),
      refusedBeside: () => rows.write(1, () => Promise.all([bump(), refuse()])).catch(ignore),
      timedOut: () => rows.write(1, () => giveUp()).catch(ignore),
      inDoubt: () => rows.write(1, () => giveUp('40003')).catch(ignore),
      timedOutThenRefused: () => cache.write(() => rows.write(1, () => giveUp()).catch(refuse)).catch(ignore),
    },
    tasks: {
      async expectHit() {
        await db.set('row', -1)
        assert.equal(await rows.get(1), 1, 'the guard is still there')
      },
    },
  }
})

/** After enough misses in a row, a read asks for its lease at once. */
const missing = onOneRow(TAGGED, ({ rows }) => ({ tasks: { missOften: () => rows.getMany([2, 3, 4, 5]) } }))

const twoReaders = { reader: ['get'], 'second reader': ['get'] }
const readsTwice = { reader: [['get', 'get']] }

export const CORE: readonly Scenario[] = [
  plain('two-by-two', {
    processes: { ...twoReaders, writer: ['write'], 'second writer': ['write'] },
    promise: 'No gap',
  }),
  plain('invalidate', { processes: { ...twoReaders, writer: ['invalidate'] } }),
  plain('shared-load', {
    processes: { readers: ['get', 'get'], writer: ['invalidate'] },
    before: { readers: ['getAnother'] },
  }),
  plain('other-lease', { processes: { readers: ['get', 'get'], writer: [['invalidate', 'get']] } }),
  retrying('retry', {
    processes: { writer: ['untilLanded'] },
    before: { auditor: ['get'] },
    faults: 2,
    faultKinds: ['late-request', 'lost-reply'],
  }),
  plain('own-write', { processes: { both: ['get', 'write'] }, promise: 'No gap' }),
  plain('two-writers', {
    processes: { ...readsTwice, writer: ['write'], 'second writer': ['write'] },
    promise: 'No gap',
  }),
  countingLoads('one-load', { processes: { ...twoReaders, 'third reader': ['get'] } }),
  joining('joined-write', { processes: { ...readsTwice, writer: ['transaction'] }, promise: 'No gap' }),
  joining('unawaited-write', { processes: { ...readsTwice, writer: ['unawaited'] }, promise: 'No gap' }),
  outlastingGuard('long-write', {
    processes: { reader: [['outlastGuard', 'get', 'settle', 'get']], writer: ['slowWrite'] },
    after: { auditor: ['get', 'get'] },
    promise: 'No gap',
  }),
  inline('inline-load', racing('rollBack')),
  plain('guard-fault', {
    ...racing('write'),
    before: { reader: ['get'] },
    promise: 'No gap',
    faults: 1,
    faultKinds: ['late-request'],
  }),
  plain('write-fault', { ...racing('write'), promise: 'No gap', faults: 1 }),
  plain('invalidate-fault', { ...racing('invalidate'), faults: 1 }),
  shortLived('expiry', {
    ...racing('invalidate'),
    maxAge: 3_000,
    faults: 1,
    faultKinds: ['pause'],
    pauses: [2_000],
    after: { auditor: ['get', 'nap', 'get'] },
  }),
  ...inBothLayouts(
    retrying('own-retry', {
      processes: { writer: ['readAfterFailure'] },
      before: { writer: ['get'] },
      after: [],
      faults: 1,
      faultKinds: ['late-request'],
    }),
    failing('refusal', { ...racing('refused'), after: { auditor: ['get', 'expectHit'] }, promise: 'No gap' }),
    failing('refusal-beside-statement', {
      ...racing('refusedBeside'),
      after: { auditor: ['get', 'expectHit'] },
      promise: 'No gap',
    }),
    failing('commit-timeout', { ...racing('timedOut'), promise: 'No gap' }),
    failing('commit-in-doubt', { ...racing('inDoubt'), promise: 'No gap' }),
    failing('refusal-after-timeout', { ...racing('timedOutThenRefused'), promise: 'No gap' }),
    onOneRow(TAGGED)('background-fill', { processes: { ...readsTwice, writer: ['invalidateTags'] } }),
    missing('lease-at-once', {
      ...racing('invalidateTags'),
      before: { auditor: ['get'], reader: ['missOften'] },
    }),
  ),
]
