/**
 * A row as two JSON arrays, so that its names are parsed once and not on every hit:
 *
 *     hash of the names (u32), their length in bytes (u32), the names; the values follow
 */
import { readI32, readU32 } from '../bytes.ts'
import { hashText } from '../tags.ts'
import { COMPILE_AT_SIGHTING, compileLiteral, MAX_LITERAL_FIELDS, type MakeRow, type Row } from './literals.ts'

const NAMES_AT = 8
const MIN_FIELDS = 4
const MAX_SHAPES = 4_096
const MAX_HEADING_BYTES = 2_048

interface Shape {
  readonly heading: Uint8Array
  readonly names: readonly string[]
  sightings: number
  make: MakeRow | undefined
}

const shapes = new Map<number, Shape>()
let lastEncoded: { readonly names: readonly string[]; readonly heading: Buffer } | undefined

/** Undefined for a tree that is better stored as it is. */
export function headingOf(tree: unknown): Buffer | undefined {
  if (typeof tree !== 'object' || tree === null || Array.isArray(tree)) return undefined
  const names = Object.keys(tree)
  if (names.length < MIN_FIELDS || names.length > MAX_LITERAL_FIELDS) return undefined
  const last = lastEncoded
  if (last?.names.length === names.length && names.every((name, index) => name === last.names[index]))
    return last.heading
  const text = JSON.stringify(names)
  const heading = Buffer.from(' '.repeat(NAMES_AT) + text)
  if (heading.length > MAX_HEADING_BYTES) return undefined
  heading.writeUInt32LE(hashText(text), 0)
  heading.writeUInt32LE(heading.length - NAMES_AT, 4)
  lastEncoded = { names, heading }
  return heading
}

export const headingEnd = (data: Buffer, at: number): number => at + NAMES_AT + readU32(data, at + 4)

export function makeRow(data: Buffer, headingAt: number, values: unknown[]): Row {
  const shape = shapeAt(data, headingAt)
  if (++shape.sightings === COMPILE_AT_SIGHTING) shape.make = compileLiteral(shape.names, [...shape.names.keys()])
  if (shape.make) return shape.make(values as unknown as Row)
  return Object.fromEntries(shape.names.map((name, index) => [name, values[index]]))
}

function shapeAt(data: Buffer, at: number): Shape {
  const hash = readI32(data, at)
  const known = shapes.get(hash)
  // Two shapes may share a hash.
  if (known && startsWith(data, at, known.heading)) return known
  const end = headingEnd(data, at)
  const names = JSON.parse(data.toString('utf8', at + NAMES_AT, end))
  const shape = { heading: new Uint8Array(data.subarray(at, end)), names, sightings: 0, make: undefined }
  if (shapes.size >= MAX_SHAPES) shapes.clear()
  shapes.set(hash, shape)
  return shape
}

function startsWith(data: Buffer, at: number, heading: Uint8Array): boolean {
  for (let index = 0; index < heading.length; index++) if (data[at + index] !== heading[index]) return false
  return true
}
