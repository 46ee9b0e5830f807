/**
 * A row as two JSON arrays, so that its names are parsed once and not on every hit:
 *
 *     digest of the names (12 bytes), their length in bytes (u32), the names; the values follow
 */
import { createHash } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { COMPILE_AT_USE, compileLiteral, MAX_LITERAL_FIELDS, type MakeRow, type Row } from './literals.ts'

/** Long enough to stand for the names, so that a hit need not compare them. */
const DIGEST_BYTES = 12
const NAMES_AT = DIGEST_BYTES + 4
const MIN_FIELDS = 4
const MAX_FIELD_LISTS = 4_096
const MAX_HEADING_BYTES = 2_048

interface FieldList {
  readonly digest: Uint8Array
  readonly names: readonly string[]
  uses: number
  make: MakeRow | undefined
}

const fieldLists = new Map<number, FieldList>()
const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest().subarray(0, DIGEST_BYTES)
const headings = new LRUCache<string, Buffer>({ max: MAX_FIELD_LISTS })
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
  const heading = headings.get(text) ?? newHeading(text)
  if (!heading) return undefined
  lastEncoded = { names, heading }
  return heading
}

function newHeading(text: string): Buffer | undefined {
  const length = Buffer.byteLength(text)
  if (NAMES_AT + length > MAX_HEADING_BYTES) return undefined
  const heading = Buffer.alloc(NAMES_AT + length)
  heading.set(digestOf(text))
  heading.writeUInt32LE(length, DIGEST_BYTES)
  heading.write(text, NAMES_AT)
  headings.set(text, heading)
  return heading
}

export const headingEnd = (data: Buffer, at: number): number => at + NAMES_AT + data.readUInt32LE(at + DIGEST_BYTES)

export function makeRow(data: Buffer, headingAt: number, values: unknown[]): Row {
  const fieldList = fieldListAt(data, headingAt)
  if (++fieldList.uses === COMPILE_AT_USE) fieldList.make = compileLiteral(fieldList.names, [...fieldList.names.keys()])
  if (fieldList.make) return fieldList.make(values as unknown as Row)
  return Object.fromEntries(fieldList.names.map((name, index) => [name, values[index]]))
}

function fieldListAt(data: Buffer, at: number): FieldList {
  const hash = data.readInt32LE(at)
  const known = fieldLists.get(hash)
  if (known && startsWith(data, at, known.digest)) return known
  const text = data.toString('utf8', at + NAMES_AT, headingEnd(data, at))
  const fieldList = { digest: digestOf(text), names: JSON.parse(text), uses: 0, make: undefined }
  // Or one damaged entry would give its names to all the others.
  if (!startsWith(data, at, fieldList.digest)) throw new RangeError('Damaged names')
  if (fieldLists.size >= MAX_FIELD_LISTS) fieldLists.clear()
  fieldLists.set(hash, fieldList)
  return fieldList
}

function startsWith(data: Buffer, at: number, digest: Uint8Array): boolean {
  for (let index = 0; index < DIGEST_BYTES; index++) if (data[at + index] !== digest[index]) return false
  return true
}
