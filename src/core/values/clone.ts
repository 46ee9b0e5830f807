import { LRUCache } from 'lru-cache'

type Row = Record<string | number, unknown>
export type Clone = (row: Row) => Row

const MAX_FIELDS = 64
/** A dictionary's keys make a new shape each time, which is not worth compiling. */
const COMPILE_AT_SIGHTING = 8

const spread: Clone = (row) => ({ ...row })
const shapes = new LRUCache<string, { sightings: number; clone: Clone }>({
  maxSize: 1_000_000,
  sizeCalculation: (_, names) => 1_000 + names.length,
})

/** A shallow copy of rows with these fields. A literal is three times as fast as a spread that has met many shapes. */
export function cloneFor(names: readonly string[]): Clone {
  // In a literal, `__proto__` would set the prototype.
  if (names.length > MAX_FIELDS || names.includes('__proto__')) return spread
  const name = JSON.stringify(names)
  const shape = shapes.get(name) ?? { sightings: 0, clone: spread }
  if (shape.sightings++ === 0) shapes.set(name, shape)
  if (shape.sightings === COMPILE_AT_SIGHTING) shape.clone = compile(names)
  return shape.clone
}

function compile(names: readonly string[]): Clone {
  // Quoted, so that a name stays text whatever it holds.
  const fields = names.map((name) => JSON.stringify(name)).map((quoted) => `${quoted}: row[${quoted}]`)
  try {
    return new Function('row', `return { ${fields.join(', ')} }`) as Clone
  } catch {
    // The process forbids generated code.
    return spread
  }
}
