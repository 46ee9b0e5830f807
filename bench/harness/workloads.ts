// Runs in a library's own process.
import assert from 'node:assert/strict'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { tenant } from '../libraries/ids.ts'
import { type LibraryOptions, openLibrary } from '../libraries/library.ts'
import { countAllocation, liveBytes, openCosts } from './costs.ts'
import { Latencies, nowMs, range } from './numbers.ts'
import { profiled, type Span } from './profile.ts'
import type { Turn } from './turns.ts'
import { VALUES, type Value } from './values.ts'

/** Shares no factor with the number of ids, so stepping by it visits each once, out of order. */
const STRIDE = 7919
/** With many callers, reading the clock for every call would show in the rate. */
const TIMED_EVERY = 7
const NOTHING_SPENT = { operations: 0, ms: 0, cpuUs: 0, trips: 0, heapBytes: 0 }

export interface Assignment extends Omit<LibraryOptions, 'load' | 'loadMany'> {
  readonly library: string
  readonly operation:
    | 'hit'
    | 'batch'
    | 'fill'
    | 'invalidate'
    | 'invalidateTag'
    | 'write'
    | 'writeThrough'
    | 'increment'
    | 'arrivals'
  readonly callers: number
  readonly ids?: number
  /** Ids in one call of `batch` or `fill`. */
  readonly batch?: number
  /** Of `arrivals`. */
  readonly perSecond?: number
  readonly withLoadMany?: boolean
  /** Also report the memory that this process has gained. */
  readonly weighed?: boolean
  /** Every server behind `url`. */
  readonly nodes?: readonly string[]
}

export async function serve(assignment: Assignment) {
  const { operation, callers, ids = 10_000, batch, value = '200 B', near, memory, feature } = assignment
  const rows: Value[] = range(ids).map(VALUES[value])
  const isLocal = near !== undefined || memory
  let loads = 0
  function rowOf(id: number): Value {
    loads++
    return { ...rows[id % ids], id }
  }
  const library = await openLibrary(assignment.library, {
    ...assignment,
    load: async (id) => rowOf(id),
    loadMany: assignment.withLoadMany ? async (wanted) => new Map(wanted.map((id) => [id, rowOf(id)])) : undefined,
  })
  const getEach = (wanted: number[]) => Promise.all(wanted.map(library.get))
  const getMany = (operation === 'batch' || library.loadsBatches ? library.getMany : undefined) ?? getEach
  const { write = (id: number, commit: () => Promise<unknown>) => commit().then(library.invalidate.bind(null, id)) } =
    library
  const costs = await openCosts(assignment.nodes ?? [assignment.url])
  let total = { ...NOTHING_SPENT }
  const latencies = new Latencies()
  const timedEvery = callers === 1 ? 1 : TIMED_EVERY
  const timedSpans: Span[] = []

  /** Adds a task, which returns its number of operations, to the turn's total. */
  async function timed(task: () => Promise<number>): Promise<void> {
    const before = await costs.spent()
    const allocated = countAllocation()
    const from = nowMs()
    total.operations += await task()
    const to = nowMs()
    total.ms += to - from
    total.heapBytes += allocated()
    timedSpans.push({ from, to })
    const after = await costs.spent()
    total.cpuUs += after.cpuUs - before.cpuUs
    total.trips += after.trips - before.trips
  }

  function expectId(answer: Value | undefined, id: number): void {
    if (answer?.id !== id) throw new Error(`Reading id ${id} gave another value.`)
  }

  function expectIds(answers: (Value | undefined)[], wanted: number[]): void {
    for (let index = 0; index < wanted.length; index++) expectId(answers[index], wanted[index])
  }

  async function expectLoads(expected: () => number, task: () => Promise<unknown>): Promise<void> {
    const before = loads
    await task()
    const loaded = loads - before
    if (feature === 'stale' || feature === 'sample') {
      assert.ok(loaded < total.operations / 2, 'Most reads were loaded.')
      assert.ok(loads > ids, 'Nothing was loaded in the background.')
    } else if (loaded !== expected()) throw new Error(`It loaded ${loaded} times instead of ${expected()}.`)
  }

  /** A closed loop. `perform` and `check` get the operation's number. */
  function drive<T>(ms: number, perform: (n: number) => Promise<T>, check: (answer: T, n: number) => void) {
    const checkClockEvery = isLocal ? 1024 : batch || ids < 1000 || callers === 1 ? 1 : 64
    return timed(async () => {
      const startedAt = performance.now()
      let started = 0
      let running = true
      await Promise.all(
        range(callers).map(async () => {
          while (running) {
            const n = started++
            // A local hit takes less time than the clock does.
            const calledAt = isLocal || n % timedEvery !== 0 ? 0 : performance.now()
            check(await perform(n), n)
            if (calledAt) latencies.record(performance.now() - calledAt)
            if (n % checkClockEvery !== 0) continue
            running = performance.now() - startedAt < ms
            // Local hits alone would never let timers and sockets run.
            if (isLocal) await nextTurn()
          }
        }),
      )
      return started
    })
  }

  async function forEachId(from: number, to: number, perform: (id: number) => Promise<unknown>, concurrency = 64) {
    let next = from
    await Promise.all(
      range(concurrency).map(async () => {
        while (next < to) await perform(next++)
      }),
    )
  }

  const idOf = (n: number) => ((n % ids) * STRIDE) % ids
  const batches = batch ? range(ids / batch).map((n) => range(batch, n * batch).map(idOf)) : []
  const none = () => 0
  let nextNewId = ids
  let version = 0
  const nextGapMs = () => (-1000 * Math.log(1 - Math.random())) / assignment.perSecond

  async function commit(id: number): Promise<Value> {
    rows[id].version = version
    return rows[id]
  }

  async function changeAll(change: (id: number) => Promise<unknown>): Promise<number> {
    let next = 0
    await Promise.all(
      range(callers).map(async () => {
        while (next < ids) {
          const calledAt = next % timedEvery === 0 ? performance.now() : 0
          await change(next++)
          if (calledAt) latencies.record(performance.now() - calledAt)
        }
      }),
    )
    return ids
  }

  /** Every change hits a live entry. The untimed reads after each pass prove that it took effect. */
  const passes = (change: (id: number) => Promise<unknown>, reloads: number) => async (ms: number) => {
    for (const endAt = performance.now() + 2 * ms; performance.now() < endAt; ) {
      version++
      await timed(() => changeAll(change))
      // bentocache compares a tag's time with an entry's, in milliseconds.
      if (operation === 'invalidateTag') await sleep(2)
      await expectLoads(
        () => reloads,
        () =>
          forEachId(0, ids, async (id) =>
            assert.equal((await library.get(id))?.version, rows[id].version, 'A read was stale.'),
          ),
      )
      if (operation === 'invalidateTag') await sleep(2)
    }
  }

  const operations = {
    hit: (ms: number) =>
      expectLoads(none, () =>
        drive(
          ms,
          (n) => library.get(idOf(n)),
          (answer, n) => expectId(answer, idOf(n)),
        ),
      ),

    batch: (ms: number) =>
      expectLoads(none, () =>
        drive(
          ms,
          (n) => getMany(batches[n % batches.length]),
          (answers, n) => expectIds(answers, batches[n % batches.length]),
        ),
      ),

    async fill(ms: number) {
      const first = nextNewId
      const wanted = (n: number) => range(batch ?? 1, first + n * (batch ?? 1))
      const fillBatches = () =>
        drive(
          ms,
          (n) => getMany(wanted(n)),
          (answers, n) => expectIds(answers, wanted(n)),
        )
      const fillEach = () =>
        drive(
          ms,
          (n) => library.get(first + n),
          (answer, n) => expectId(answer, first + n),
        )
      await expectLoads(() => total.operations * (batch ?? 1), batch ? fillBatches : fillEach)
      nextNewId += total.operations * (batch ?? 1)
      await expectLoads(none, () => forEachId(Math.max(first, nextNewId - ids), nextNewId, library.get))
      // The next library should find Redis no fuller.
      await forEachId(first, nextNewId, library.invalidate, 256)
    },

    invalidate: passes(library.invalidate, ids),
    invalidateTag: passes((id) => library.invalidateTag(id), ids),
    write: passes((id) => write(id, commit.bind(null, id)), ids),
    writeThrough: passes((id) => library.writeThrough(id, commit.bind(null, id)), 0),

    async increment(ms: number) {
      const { counter } = library
      const sum = async () => (await Promise.all(range(ids).map((id) => counter.get(id)))).reduce((a, b) => a + b)
      const before = await sum()
      await drive(ms, (n) => counter.increment(idOf(n)), none)
      assert.equal((await sum()) - before, total.operations, 'Increments were lost or counted twice.')
    },

    /** An open loop: Poisson arrivals, each timed from when it was due. */
    arrivals: (ms: number) =>
      expectLoads(none, () =>
        timed(async () => {
          const reads: Promise<unknown>[] = []
          const startedAt = performance.now()
          for (let dueAt = startedAt; dueAt < startedAt + ms; await nextTurn()) {
            for (const now = performance.now(); dueAt <= now; dueAt += nextGapMs()) {
              const id = idOf(reads.length)
              const from = dueAt
              reads.push(
                library.get(id).then((answer) => {
                  latencies.record(performance.now() - from)
                  expectId(answer, id)
                }),
              )
            }
          }
          return (await Promise.all(reads)).length
        }),
      ),
  }

  async function checkWholeValues(): Promise<void> {
    for (const id of range(Math.ceil(Math.min(ids, 10_000) / 100)).map(idOf)) {
      const answer = await library.get(id)
      assert.deepEqual(answer, rows[id], `Reading id ${id} gave a changed value.`)
      if (near !== 'shared') assert.notEqual(await library.get(id), answer, 'Two callers got the same object.')
    }
  }

  // Only where it is needed: on Node 20, a context slows every promise.
  const inContext = <T>(task: () => Promise<T>) => (assignment.idKind === 'scoped' ? tenant.run('acme', task) : task())
  const emptyBytes = assignment.weighed ? liveBytes() : 0
  // Twice, since some local tiers keep a value only once they have read it from Redis, and a fill may lag its read.
  for (const _pass of range(2)) await inContext(() => forEachId(0, ids, library.get, Math.max(callers, 64)))
  let storedBytes: number | undefined

  async function run(ms: number): Promise<Turn> {
    if (!assignment.cluster && !memory && feature !== 'counter')
      storedBytes ??= await costs.bytesOf(`*${assignment.prefix}*`)
    total = { ...NOTHING_SPENT }
    timedSpans.length = 0
    await operations[operation](ms)
    await checkWholeValues()
    const details = {
      ...latencies.take(),
      'heap B/op': total.heapBytes / total.operations,
      ...(!isLocal && { 'Redis µs/op': total.cpuUs / total.operations, 'trips/op': total.trips / total.operations }),
      ...(storedBytes && { 'B/entry': storedBytes / ids }),
      ...(assignment.weighed && { 'MiB here': (liveBytes() - emptyBytes) / 2 ** 20 }),
    }
    return { rate: (total.operations * 1000) / total.ms, details }
  }

  return {
    run: (ms: number) => inContext(() => run(ms)),
    profile: (name: string, ms: number) => profiled(name, () => inContext(() => run(ms)), timedSpans),
  }
}
