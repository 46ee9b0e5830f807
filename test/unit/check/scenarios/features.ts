import assert from 'node:assert/strict'
import type { App, Scenario, Tools } from '../../../../src/check/scenario.ts'
import { SETTLING_MS } from '../../../../src/features/filter/build.ts'
import { defineCounter } from '../../../../src/write-behind/index.ts'
import { type Cast, failure, inBothLayouts, type Options, onOneRow, racing, TAGGED, TTL_MS } from './rows.ts'

const LAG_MS = 300
const WINDOW_MS = 30_000

function writingThrough(options?: Partial<Options>): ReturnType<typeof onOneRow> {
  const scenario = onOneRow({ ttl: TTL_MS, ...options }, ({ cache, rows, bump }) => ({
    writes: {
      writeThrough: () => rows.writeThrough(1, bump),
      thenChangeAgain: () => cache.write(() => rows.writeThrough(1, bump).then(bump)),
      changeAgainWithin: () => rows.writeThrough(1, () => bump().then((row) => rows.write(1, bump).then(() => row))),
    },
    tasks: { 'loadAs auditor': () => rows.get(2), 'loadAs reader': () => rows.get(3) },
  }))
  // A process serves written values only once it has run the loader.
  const readers = (cast: Cast): string[] => ['auditor', ...(cast.processes?.reader ? ['reader'] : [])]
  return (name, cast) =>
    scenario(name, {
      before: Object.fromEntries(readers(cast).map((reader) => [reader, [`loadAs ${reader}`]])),
      ...cast,
    })
}

const versioned = writingThrough({ rowVersion: (version) => version })

const tombstoned = onOneRow(
  ({ db }) => ({ ttl: TTL_MS, rowVersion: (version) => version, load: () => db.replica(LAG_MS).get('row') }),
  ({ rows, bump, sleep }) => ({
    writes: { tombstone: () => bump().then((rowVersion) => rows.invalidate(1, { rowVersion })) },
    // While the replica lags its answers are old, so they are not judged. None may stay in the cache.
    tasks: { load: () => rows.get(1), catchUp: () => sleep(LAG_MS) },
  }),
)

const revalidating = onOneRow({ ttl: TTL_MS, staleWhileRevalidate: WINDOW_MS })
const refreshing = onOneRow({ ttl: TTL_MS, refreshAhead: 2_000 }, ({ sleep }) => ({
  tasks: { almostExpire: () => sleep(TTL_MS - 1_000) },
}))

const staleIfError = onOneRow(
  ({ db, now }) => ({
    ttl: TTL_MS,
    staleIfError: WINDOW_MS,
    load: () => (now() > TTL_MS ? failure('ECONNREFUSED') : db.get('row')),
  }),
  ({ rows, db }) => ({
    // The one stale answer that is allowed is 0, and a failure is no answer at all.
    reads: { get: () => rows.get(1).catch(() => db.get('row')) },
  }),
)

const filtered = onOneRow(
  ({ db }) => ({
    ttl: TTL_MS,
    filter: { notFound: null as never, ids: async () => ((await db.get('row')) === null ? [2] : [1, 2]) },
  }),
  ({ sleep }) => ({ tasks: { wait: () => sleep(SETTLING_MS + 100) } }),
)

/** Each process is a release of its own, and reads the row with its own name on it. */
function releases({ process, db, createCache }: Tools): App {
  const load = async (_: number): Promise<string> => `${process} ${await db.get('row')}`
  const rows = createCache({ shape: process }).define('row', { load, ttl: TTL_MS })
  return {
    reads: { get: () => rows.get(1) },
    writes: { write: () => rows.write(1, () => db.update('row', (version) => version + 1)) },
  }
}

function tenants({ db, createCache }: Tools): App {
  const cache = createCache({ scope: () => undefined })
  const rows = cache.define('row', { load: (_: number, { scope = '' }) => db.get(scope), ttl: TTL_MS })
  const get = (scope: string) => () => cache.withScope(scope, () => rows.get(1))
  return {
    reads: { getA: get('a'), getB: get('b') },
    writes: { writeA: () => cache.withScope('a', () => db.set('a', 'a1').then(() => rows.invalidate(1))) },
  }
}

/** One increment of 1 is acknowledged before the callers start, and `add` makes one of 10. */
function counting({ db, createCache }: Tools): App {
  type Totals = { total: number; applied: string[] }
  const counter = defineCounter(createCache(), 'views', {
    flushEvery: false,
    load: () => db.get<Totals>('views'),
    flush: ({ id, increments: [{ by }] }) =>
      db.update<Totals>('views', (row) =>
        row.applied.includes(id) ? row : { total: row.total + by, applied: [...row.applied, id] },
      ),
  })
  const expect = (total: number, allowed: number[]): void => assert(allowed.includes(total), `the count is ${total}`)
  return {
    tasks: {
      first: () => counter.increment(1),
      add: () => counter.increment(1, 10).then(() => db.set('acknowledged', true)),
      flush: () => counter.flush(),
      count: async () => expect(await counter.get(1), [1, 11]),
      async audit() {
        await counter.flush()
        expect((await db.get<Totals>('views')).total, (await db.get('acknowledged')) ? [11] : [1, 11])
      },
    },
  }
}

const counter = (name: string, cast: Partial<Scenario>): Scenario => ({
  name,
  rows: { views: { total: 0, applied: [] } },
  app: counting,
  before: { auditor: ['first'] },
  after: { auditor: ['count', 'audit'] },
  ...cast,
  processes: { ...cast.processes, auditor: [] },
})

const twoWriters = { reader: ['get'], writer: ['writeThrough'], 'second writer': ['writeThrough'] }
const readerAndWriter = { reader: ['get'], writer: ['invalidate'] }
const withFilter = { rows: {}, before: { reader: ['get', 'wait'] }, after: { reader: ['get'] } }

export const FEATURES: readonly Scenario[] = [
  writingThrough()('write-through-race', { processes: twoWriters, promise: 'No gap' }),
  writingThrough()('write-through-overlap', {
    processes: { writer: ['writeThrough'], 'second writer': ['writeThrough'] },
  }),
  writingThrough()('enclosed-write-through', racing('thenChangeAgain')),
  writingThrough()('changed-write-through', racing('changeAgainWithin')),
  versioned('write-through-versions', {
    processes: { writer: ['writeThrough'], 'second writer': ['writeThrough'] },
  }),
  versioned('row-version', { processes: twoWriters, promise: 'No gap' }),
  versioned('write-through-mixed', {
    processes: { writer: ['writeThrough'], 'second writer': ['invalidate'] },
  }),
  versioned('write-through-fault', {
    processes: { writer: ['writeThrough'], 'second writer': ['writeThrough'] },
    faults: 1,
  }),
  ...inBothLayouts(
    writingThrough(TAGGED)('write-through-tags', {
      processes: { writer: ['writeThrough'], 'second writer': ['invalidateTags'] },
    }),
    writingThrough()('write-through-clear', { processes: { writer: ['writeThrough'], 'second writer': ['clear'] } }),
  ),
  tombstoned('tombstone', {
    processes: { reader: ['load'], writer: ['tombstone'] },
    after: { reader: ['catchUp', 'get', 'get'] },
  }),
  revalidating('stale-while-revalidate', {
    processes: { ...readerAndWriter, 'second reader': ['get'] },
    before: { reader: ['get', 'expire'] },
    maxAge: TTL_MS + WINDOW_MS,
  }),
  refreshing('refresh-ahead', {
    processes: readerAndWriter,
    before: { reader: ['get', 'almostExpire'] },
    maxAge: TTL_MS,
  }),
  staleIfError('stale-if-error', {
    processes: { ...readerAndWriter, 'second writer': ['clear'] },
    before: { reader: ['get', 'expire'] },
  }),
  onOneRow({ ttl: TTL_MS, staleIfError: WINDOW_MS })('stale-window', {
    processes: readerAndWriter,
    before: { reader: ['get', 'expire'] },
    maxAge: TTL_MS,
  }),
  ...inBothLayouts(
    filtered('filter', { ...withFilter, processes: readerAndWriter }),
    filtered('filter-clear', { ...withFilter, ...racing('clear') }),
  ),
  filtered('filter-build', {
    ...withFilter,
    processes: { reader: [['wait', 'get']], writer: ['write'] },
    before: { reader: ['get'] },
    promise: 'No gap',
  }),
  filtered('filter-fault', { ...withFilter, processes: readerAndWriter, faults: 1 }),
  {
    name: 'shapes',
    rows: { row: 0 },
    app: releases,
    processes: { old: ['get'], new: ['get'], next: ['write'] },
    promise: 'No gap',
  },
  {
    name: 'scopes',
    rows: { a: 'a0', b: 'b0' },
    app: tenants,
    processes: { readers: ['getA', 'getB'], writer: ['writeA'] },
  },
  counter('counter', { processes: { adder: ['add'], flusher: ['flush'] } }),
  counter('counter-read', { processes: { flusher: ['flush'], reader: ['count'] } }),
  counter('counter-resend', { processes: { adder: ['add'] }, faults: 2, faultKinds: ['duplicate', 'late-request'] }),
  counter('counter-death', { processes: { flusher: ['flush'] }, faults: 1, faultKinds: ['death'] }),
  counter('counter-two-flushers', { processes: { flusher: ['flush'], 'second flusher': ['flush'] } }),
  counter('counter-fault', {
    processes: { adder: ['add'], flusher: ['flush'] },
    faults: 1,
    faultKinds: ['death', 'duplicate', 'lost-reply', 'late-request'],
  }),
]
