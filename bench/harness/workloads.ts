// Runs in a library's own process. No named closure is made per operation: tsx would spend time naming it.
import assert from 'node:assert/strict'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Library, LibraryOptions } from '../libraries/library.ts'
import { range, timeMs } from './numbers.ts'
import { profiled } from './profile.ts'
import { VALUES, type Value } from './values.ts'

const BATCH_SIZE = 100
const SAMPLE_SIZE = 100
/** Shares no factor with the number of ids, so stepping by it visits each once, out of order. */
const STRIDE = 7919

export interface Workload {
  readonly operation: 'hit' | 'batch' | 'fill' | 'invalidate'
  readonly callers: number
  readonly value?: keyof typeof VALUES
  readonly ids?: number
}

export interface Assignment extends Workload, Omit<LibraryOptions, 'load'> {
  readonly library: string
}

export async function serve(assignment: Assignment) {
  const { operation, callers, ids = 10_000, value = '200 B', near } = assignment
  const rows = range(ids).map(VALUES[value])
  let loads = 0
  const library: Library = await (await import(`../libraries/${assignment.library}.ts`)).open({
    ...assignment,
    async load(id: number) {
      loads++
      return { ...rows[id % ids], id }
    },
  })
  const getMany = library.getMany ?? ((batch: number[]) => Promise.all(batch.map(library.get)))

  function expectId(answer: Value | undefined, id: number): void {
    if (answer?.id !== id) throw new Error(`Reading id ${id} gave another value.`)
  }

  async function expectLoads<T>(expected: () => number, task: () => Promise<T>): Promise<T> {
    const before = loads
    const result = await task()
    if (loads - before !== expected()) throw new Error(`It loaded ${loads - before} times instead of ${expected()}.`)
    return result
  }

  /** Operations a second. `perform` and `check` get the operation's number. */
  async function drive<T>(ms: number, perform: (n: number) => Promise<T>, check: (answer: T, n: number) => void) {
    const checkClockEvery = near ? 1024 : 64
    const startedAt = performance.now()
    let started = 0
    let running = true
    await Promise.all(
      range(callers).map(async () => {
        while (running) {
          const n = started++
          check(await perform(n), n)
          if (n % checkClockEvery !== 0) continue
          running = performance.now() - startedAt < ms
          // Local hits alone would never let timers and sockets run.
          if (near) await nextTurn()
        }
      }),
    )
    return (started * 1000) / (performance.now() - startedAt)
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
  const batches = range(ids / BATCH_SIZE).map((batch) => range(BATCH_SIZE, batch * BATCH_SIZE).map(idOf))
  const none = () => 0
  let nextNewId = ids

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
          (answers, n) => {
            for (let index = 0; index < BATCH_SIZE; index++)
              expectId(answers[index], batches[n % batches.length][index])
          },
        ),
      ),

    async fill(ms: number) {
      const first = nextNewId
      const rate = await expectLoads(
        () => nextNewId - first,
        () =>
          drive(
            ms,
            () => library.get(nextNewId++),
            (answer, n) => expectId(answer, first + n),
          ),
      )
      await expectLoads(none, () => forEachId(Math.max(first, nextNewId - ids), nextNewId, library.get))
      // The next library should find Redis no fuller.
      await forEachId(first, nextNewId, library.invalidate)
      return rate
    },

    /** Every invalidation removes a live entry. The untimed refill proves that it did. */
    async invalidate(ms: number) {
      const passesMs: number[] = []
      for (const endAt = performance.now() + 2 * ms; performance.now() < endAt; ) {
        passesMs.push(await timeMs(() => forEachId(0, ids, library.invalidate, callers)))
        await expectLoads(
          () => ids,
          () => forEachId(0, ids, library.get),
        )
      }
      return (passesMs.length * ids * 1000) / passesMs.reduce((sum, passMs) => sum + passMs)
    },
  }

  async function checkWholeValues(): Promise<void> {
    for (const id of range(SAMPLE_SIZE).map(idOf)) {
      const answer = await library.get(id)
      assert.deepEqual(answer, rows[id], `Reading id ${id} gave a changed value.`)
      if (near !== 'shared') assert.notEqual(await library.get(id), answer, 'Two callers got the same object.')
    }
  }

  // Twice, since some local tiers keep a value only once they have read it from Redis.
  await forEachId(0, ids, library.get)
  await forEachId(0, ids, library.get)

  return {
    async run(ms: number) {
      const rate = await operations[operation](ms)
      await checkWholeValues()
      return rate
    },
    profile: (name: string, ms: number) => profiled(name, () => operations[operation](ms)),
  }
}
