// One application process of a realistic mix.
import { setImmediate as nextTurn } from 'node:timers/promises'
import pg from 'pg'
import { type LibraryOptions, openLibrary } from '../libraries/library.ts'
import { countAllocation } from './costs.ts'
import { Latencies, nowMs, range, zipf } from './numbers.ts'
import { startProfile } from './profile.ts'
import type { Value } from './values.ts'

export const IDS = 10_000
/** The default of `pg`. */
export const POOL_SIZE = 10
const CALLERS = 32
const DRAWS = 2 ** 18
/** A request arrives through the event loop, so no caller keeps it for long. */
const OPERATIONS_PER_TURN = 32

const clock = () => performance.now()

export interface Application extends Omit<LibraryOptions, 'load' | 'loadMany'> {
  readonly library: string
  readonly postgresUrl: string
  readonly writeShare: number
  readonly alpha: number
  readonly seed: number
  /** Use `write`, instead of invalidating after the commit. */
  readonly guarded?: boolean
  readonly withLoadMany?: boolean
}

/** `at` is when its invalidation had resolved. */
export type Finished = [id: number, version: number, at: number]

export async function serve(application: Application) {
  const { writeShare, guarded } = application
  const pool = new pg.Pool({ connectionString: application.postgresUrl, max: POOL_SIZE, idleTimeoutMillis: 0 })
  const prepared = (name: string, text: string) => async (value: unknown) =>
    (await pool.query({ name, text, values: [value] })).rows
  const selectOne = prepared('one', 'select * from items where id = $1')
  const selectMany = prepared('many', 'select * from items where id = any($1)')
  const update = prepared('update', 'update items set version = version + 1 where id = $1 returning version')
  const rowsById = async (ids: number[]) => new Map((await selectMany(ids)).map((row) => [row.id, row]))
  /** Only while the cache is first filled, which it shortens. */
  let prefetched: Map<number, Value> | undefined
  let loads = 0
  const library = await openLibrary(application.library, {
    ...application,
    async load(id) {
      loads++
      return prefetched?.get(id) ?? (await selectOne(id))[0]
    },
    loadMany: application.withLoadMany
      ? async (ids) => {
          loads += ids.length
          return prefetched ? new Map(ids.map((id) => [id, prefetched.get(id)])) : rowsById(ids)
        }
      : undefined,
  })
  const draws = Uint16Array.from(range(DRAWS), zipf(IDS, application.alpha, application.seed))
  const drawPercent = zipf(100, 0, application.seed + 100)
  const isWrite = Uint8Array.from(range(DRAWS), () => Number(drawPercent() < writeShare * 100))
  // Errs early, so that no read seems to have begun later than it did.
  const clockOffset = nowMs() - performance.now()
  const writesById: Finished[][] = range(IDS).map(() => [])
  /** Id, version and starting time of each read. */
  let reads: number[] = []
  let next = 0
  let endProfile: (name: string) => Promise<void>
  const latencies = new Latencies()
  const { nearHits = () => Number.NaN } = library

  async function write(id: number): Promise<Finished> {
    const [{ version }] = await (guarded ? library.write(id, update.bind(null, id)) : update(id))
    if (!guarded) await library.invalidate(id)
    return [id, version, nowMs()]
  }

  async function run(ms: number) {
    const writes: Finished[] = []
    const [first, loadsBefore, nearHitsBefore] = [next, loads, nearHits()]
    const allocated = countAllocation()
    const startedAt = performance.now()
    reads = []
    await Promise.all(
      range(CALLERS).map(async () => {
        for (let done = 1, at = startedAt; at < startedAt + ms; done++) {
          const n = next++ % DRAWS
          const id = draws[n]
          if (isWrite[n]) writes.push(await write(id))
          else {
            const row = await library.get(id)
            if (row?.id !== id) throw new Error(`Reading id ${id} gave another value.`)
            reads.push(id, row.version as number, at)
          }
          const endedAt = performance.now()
          latencies.record(endedAt - at)
          at = done % OPERATIONS_PER_TURN === 0 ? await nextTurn().then(clock) : endedAt
        }
      }),
    )
    const operations = next - first
    const rate = (operations * 1000) / (performance.now() - startedAt)
    const counts = {
      operations,
      reads: reads.length / 3,
      loads: loads - loadsBefore,
      nearHits: nearHits() - nearHitsBefore,
    }
    return { rate, writes, heapBytes: allocated(), ...counts, latencies: latencies.take() }
  }

  return {
    run,
    async startProfile() {
      endProfile = await startProfile()
    },
    endProfile: (name: string) => endProfile(name),
    /** Twice, since some local tiers keep a value only once they have read it from Redis. */
    async fill() {
      prefetched = await rowsById(range(IDS))
      for (const _pass of range(application.near ? 2 : 1)) {
        for (const ids = range(IDS); ids.length > 0; )
          await Promise.all(ids.splice(0, 500).map((id) => library.get(id)))
      }
      prefetched = undefined
    },
    /** Reads of the last run that gave a version older than a write that had finished before they began. */
    countStale(writes: Finished[]): number {
      // Each list keeps the writes that raised the highest finished version, in order of both version and time.
      for (const write of writes.toSorted((a, b) => a[2] - b[2])) {
        if (write[1] > (writesById[write[0]].at(-1)?.[1] ?? 0)) writesById[write[0]].push(write)
      }
      let stale = 0
      for (let index = 0; index < reads.length; index += 3) {
        const known = writesById[reads[index]]
        let low = 0
        for (let high = known.length; low < high; ) {
          const middle = (low + high) >> 1
          if (known[middle][1] > reads[index + 1]) high = middle
          else low = middle + 1
        }
        if (low < known.length && known[low][2] < reads[index + 2] + clockOffset) stale++
      }
      return stale
    },
  }
}
