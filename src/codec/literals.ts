/** An object literal is several times as fast as a spread or a loop, so one is compiled for each common list of fields. */
import { LRUCache } from 'lru-cache'

export type Row = Record<string | number, unknown>
export type MakeRow = (source: Row) => Row

export const MAX_LITERAL_FIELDS = 64
/** A dictionary's keys make a new list of fields each time, which is not worth compiling. */
export const COMPILE_AT_USE = 8

const spread: MakeRow = (row) => ({ ...row })
const clones = new LRUCache<string, { uses: number; clone: MakeRow }>({
  maxSize: 1_000_000,
  sizeCalculation: (_, names) => 1_000 + names.length,
})

/** A shallow copy of rows with these fields. */
export function cloneFor(names: readonly string[]): MakeRow {
  if (names.length > MAX_LITERAL_FIELDS) return spread
  const name = JSON.stringify(names)
  const fieldList = clones.get(name) ?? { uses: 0, clone: spread }
  if (fieldList.uses++ === 0) clones.set(name, fieldList)
  if (fieldList.uses === COMPILE_AT_USE) fieldList.clone = compileLiteral(names, names) ?? spread
  return fieldList.clone
}

/** Makes `{ [names[0]]: source[from[0]], … }`, unless that cannot be done safely. */
export function compileLiteral(names: readonly string[], from: readonly (string | number)[]): MakeRow | undefined {
  // In a literal, `__proto__` would set the prototype.
  if (names.includes('__proto__')) return undefined
  // Quoted, so that a name stays text whatever it holds.
  const fields = names.map((name, index) => `${JSON.stringify(`${name}`)}: source[${JSON.stringify(from[index])}]`)
  try {
    return new Function('source', `return { ${fields.join(', ')} }`) as MakeRow
  } catch {
    // The process forbids generated code.
    return undefined
  }
}
