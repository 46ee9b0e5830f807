/** Compares a share of the hits with the database. */
import { UnstaleError } from '../base/errors.ts'
import type { Runtime } from '../base/runtime.ts'
import type { Extension } from '../cache/extension.ts'
import type { Result, Sample } from './core/host.ts'

export class Sampler {
  readonly counts = { sampled: 0, stale: 0 }
  readonly #runtime: Runtime
  readonly #extension: Extension | undefined
  readonly #share: number
  readonly #onStale: (error: Error) => void
  #deferred = 0

  constructor(runtime: Runtime, extension: Extension | undefined, share: number, onStale: (error: Error) => void) {
    this.#runtime = runtime
    this.#extension = extension
    this.#share = share
    this.#onStale = onStale
  }

  takesSample(): boolean {
    if (this.#deferred > 0) {
      this.#deferred--
      return true
    }
    return this.#extension?.checksEveryHit === true || (this.#share > 0 && this.#runtime.random() < this.#share)
  }

  /** Takes the next hit, in place of one that could not be compared. */
  defer(): void {
    this.#deferred++
  }

  compare(sample: Sample): void {
    this.counts.sampled++
    const found = findStale(sample).then((error) => {
      if (error) this.counts.stale++
      if (error && !this.#extension?.checksEveryHit) this.#onStale(error)
      return error
    })
    // Under `checkEveryHit`, the error fails the user's test instead.
    if (this.#extension?.checksEveryHit) this.#extension.addCheck(found)
  }
}

/** The error for a copy that differs from the database although the log has named none of its rows. It holds no value. */
export async function findStale({ shape, copy, loaded, confirm }: Sample): Promise<Error | undefined> {
  const fields = differingFields(copy, loaded)
  if (fields.length === 0 || !(await confirm())) return undefined
  const problem = `The cached result of ${JSON.stringify(shape.text)} differs from the database's in ${fields.join(', ')}.`
  const remedy = 'Check that the functions in pureFunctions read nothing, and that no write bypasses the triggers.'
  const details = { collection: '(sql)', statement: shape.text, mismatch: { fields, cause: 'no-invalidation' } }
  return Object.assign(new UnstaleError('STALE_VALUE', problem, remedy), details)
}

function differingFields(one: Result, other: Result): string[] {
  if (one.rowCount !== other.rowCount || one.fields.length !== other.fields.length) return ['value']
  const differIn = (columns: readonly number[]): boolean => sortedRows(one, columns) !== sortedRows(other, columns)
  const all = [...one.fields.keys()]
  if (!differIn(all)) return []
  const differing = all.filter((column) => differIn([column]))
  // Where rows have swapped their values, no column differs by itself.
  if (differing.length === 0) return ['value']
  return differing.map((column) => `value[].${Reflect.get(one.fields[column], 'name')}`)
}

/** Rows may come in any order, unless the statement says otherwise. */
function sortedRows({ fields, values, rowCount }: Result, columns: readonly number[]): string {
  const rowAt = (row: number): string => JSON.stringify(columns.map((column) => values[row * fields.length + column]))
  const rows = Array.from({ length: rowCount }, (_, row) => rowAt(row))
  return rows.sort().join()
}
