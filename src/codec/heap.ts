import { MAX_LITERAL_FIELDS } from './literals.ts'

/** What V8 takes for each, in bytes, where a pointer takes eight. They err on the high side. */
const SLOT = 8
const BOXED_NUMBER = 16
const STRING = 24
const ARRAY = 48
const OBJECT = 56
/** With the name, and the hidden class or hash table that holds it. */
const FIELD_OF_NEW_FIELD_LIST = 140
const MAP_ENTRY = 56
const NATIVE_OBJECT = 320
/** The closures and lists that `planCopy` keeps for each object. */
const PLAN = 440
const PLAN_FOR_CHILDREN = 320
const MAX_KNOWN_NAMES = 10_000
const MAX_KNOWN_NAME_LENGTH = 64
const BEYOND_LATIN_1 = /[^\0-\xff]/

/** Rows share their names and hidden classes, and a dictionary's keys are its own. */
const knownNames = new Set<string>()

/** Estimates what a decoded value and its copier keep on the heap. Its encoded size says little: `[0]` takes 500 bytes. */
export function heapBytesOf(value: unknown, isFrozen: boolean): number {
  if (typeof value === 'string') return STRING + value.length * (BEYOND_LATIN_1.test(value) ? 2 : 1)
  if (typeof value === 'number') return (value | 0) === value ? 0 : BOXED_NUMBER
  if (typeof value === 'bigint') return STRING + value.toString(16).length / 2
  if (typeof value !== 'object' || value === null) return 0

  let bytes = 0
  let hasChildren = false
  const add = (item: unknown, slotBytes: number): void => {
    hasChildren ||= typeof item === 'object' && item !== null
    bytes += slotBytes + heapBytesOf(item, isFrozen)
  }
  const tag = Object.prototype.toString.call(value)
  if (Array.isArray(value)) {
    bytes = ARRAY
    for (const item of value) add(item, SLOT)
  } else if (tag === '[object Object]') {
    bytes = OBJECT
    const names = Object.keys(value)
    for (const name of names) {
      const isShared = names.length <= MAX_LITERAL_FIELDS && noteName(name)
      add((value as Record<string, unknown>)[name], isShared ? 2 * SLOT : FIELD_OF_NEW_FIELD_LIST + 2 * name.length)
    }
  } else if (tag === '[object Map]' || tag === '[object Set]') {
    // Its copies are decoded from bytes, so its members need no plan.
    for (const [key, item] of (value as Map<unknown, unknown>).entries())
      bytes += MAP_ENTRY + heapBytesOf(item, true) + (key === item ? 0 : heapBytesOf(key, true))
    return NATIVE_OBJECT + PLAN + bytes
  } else return NATIVE_OBJECT + PLAN + ((value as ArrayBufferView).byteLength ?? 0)
  return isFrozen ? bytes : bytes + PLAN + (hasChildren ? PLAN_FOR_CHILDREN : 0)
}

/** Remembers a field's name, and says whether it had been seen before. */
function noteName(name: string): boolean {
  if (knownNames.has(name)) return true
  if (knownNames.size >= MAX_KNOWN_NAMES) knownNames.clear()
  if (name.length <= MAX_KNOWN_NAME_LENGTH) knownNames.add(name)
  return false
}
