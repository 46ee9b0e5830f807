import { UnstaleError } from '../base/errors.ts'
import type { Result, Sample } from './core/host.ts'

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
