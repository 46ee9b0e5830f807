import { inspect, types } from 'node:util'
import { UnstaleError } from '../base/errors.ts'
import { BINARY_KINDS, className, hasSymbolField, isPlainObject, Kind, MARK } from '../base/kinds.ts'
import { type CustomTypes, customTypeOf } from './custom.ts'

const MAX_DEPTH = 500
/** An object that is referred to twice is stored twice, so a small graph can make a huge tree. */
const MAX_OBJECTS = 2_000_000
const MAX_MEMBERS = 20_000_000
/** A little below the longest string that V8 can make. */
const MAX_CONTENT_LENGTH = 500_000_000
/** Past this an object is a dictionary, whose keys are not worth a record definition. */
const MAX_RECORD_FIELDS = 200

class Unsupported {
  readonly path: string[] = []
  readonly what: string
  readonly remedy: string

  constructor(what: string, remedy: string) {
    this.what = what
    this.remedy = remedy
  }
}

const tooLarge = (limit: string): Unsupported => new Unsupported(`past ${limit}`, 'Cache smaller values.')

/** Turns one value into a tree of JSON's types and bytes, and notes what the choice of format depends on. */
export class Lowering {
  hasMarks = false
  hasBytes = false
  objects = 0
  /** Of its text and bytes. */
  contentLength = 0
  records = 0
  /** Records are told apart by their first field, which is cheap and only guides the choice of format. */
  readonly fieldLists = new Set<string>()
  readonly #types: CustomTypes
  #members = 0

  constructor(customTypes: CustomTypes) {
    this.#types = customTypes
  }

  run(value: unknown): unknown {
    try {
      return this.#lower(value, 0)
    } catch (error) {
      if (!(error instanceof Unsupported)) throw error
      const steps = error.path.reverse()
      const path = `value${steps.slice(0, 12).join('')}${steps.length > 12 ? '…' : ''}`
      throw new UnstaleError('BAD_VALUE', `A loaded value cannot be cached: ${path} is ${error.what}.`, error.remedy)
    }
  }

  #lower(value: unknown, depth: number): unknown {
    if (typeof value === 'string') {
      this.#countContent(value.length)
      return value.isWellFormed() ? value : this.#mark(Kind.utf16, Buffer.from(value, 'utf16le').toString('base64'))
    }
    if (typeof value === 'number') {
      if (Object.is(value, -0)) return this.#mark(Kind.number, '-0')
      return Number.isFinite(value) ? value : this.#mark(Kind.number, `${value}`)
    }
    if (typeof value === 'boolean' || value === null) return value
    if (typeof value === 'object') return this.#object(value, depth + 1)
    if (value === undefined) return this.#mark(Kind.undefined, 0)
    if (typeof value === 'bigint') return this.#mark(Kind.bigint, `${value}`)
    throw new Unsupported(`a ${typeof value}`, 'Leave it out of what the loader returns.')
  }

  #object(value: object, depth: number): unknown {
    if (depth > MAX_DEPTH) {
      throw new Unsupported(
        `circular, or nested more than ${MAX_DEPTH} deep`,
        'Return ids in place of back references.',
      )
    }
    if (++this.objects > MAX_OBJECTS) throw tooLarge(`${MAX_OBJECTS} objects`)
    const custom = customTypeOf(this.#types, value)
    if (custom) return this.#mark(Kind.custom, [custom[0], this.#lower(custom[1].encode(value), depth)])
    if (Array.isArray(value)) return this.#array(value, depth)
    if (isPlainObject(value)) return this.#record(value, depth)

    // Fake timers replace Date with a subclass, whose instances are still just dates. One with a time zone is not.
    if (types.isDate(value) && Object.keys(value).length === 0) {
      return this.#mark(Kind.date, Number.isNaN(value.getTime()) ? null : value.getTime())
    }
    const name = className(value)
    if (name === 'Map' && types.isMap(value)) return this.#mark(Kind.map, this.#pairs(value, depth))
    if (name === 'Set' && types.isSet(value)) {
      this.#countMembers(value.size)
      return this.#mark(Kind.set, this.#items([...value], depth))
    }
    if (types.isArrayBuffer(value)) return this.#bytes('ArrayBuffer', Buffer.from(value))
    if (ArrayBuffer.isView(value) && (Buffer.isBuffer(value) || Object.hasOwn(BINARY_KINDS, name))) {
      const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength)
      return this.#bytes(Buffer.isBuffer(value) ? 'Buffer' : name, bytes)
    }
    const remedy = `Return a plain object, or pass createCache types: { ${name}: { is, encode, decode } }.`
    throw new Unsupported(`an instance of ${name}`, types.isPromise(value) ? 'Await it in the loader.' : remedy)
  }

  #array(array: unknown[], depth: number): unknown {
    for (let index = 0; index < array.length; index++) {
      if (array[index] !== undefined || index in array) continue
      throw at(`[${index}]`, new Unsupported('a hole in a sparse array', 'Return Array.from(array), or a Map.'))
    }
    this.#countMembers(array.length)
    if (Object.values(array).length > array.length) {
      throw new Unsupported('an array with properties of its own', 'Return [...rows], or an object with both.')
    }
    const items = this.#items(array, depth)
    return items[0] === MARK ? this.#mark(Kind.array, items) : items
  }

  #items(items: unknown[], depth: number): unknown[] {
    const lowered: unknown[] = []
    try {
      for (let index = 0; index < items.length; index++) lowered.push(this.#lower(items[index], depth))
    } catch (error) {
      throw at(`[${lowered.length}]`, error)
    }
    return lowered
  }

  #pairs(map: Map<unknown, unknown>, depth: number): unknown[] {
    this.#countMembers(map.size)
    const lowered: unknown[] = []
    try {
      for (const pair of map) for (const member of pair) lowered.push(this.#lower(member, depth))
    } catch (error) {
      throw at(`.${lowered.length % 2 ? 'values' : 'keys'}()[${lowered.length >> 1}]`, error)
    }
    return lowered
  }

  #record(record: Record<string, unknown>, depth: number): unknown {
    if (hasSymbolField(record)) throw new Unsupported('an object with a symbol as a key', 'Use string keys.')
    // Getters run once, here, so that what is checked is what is stored.
    // Without the prototype in front, V8 would give each copy that is frozen a hidden class of its own.
    const lowered: Record<string | symbol, unknown> = { __proto__: Object.prototype, ...record }
    if (inspect.custom in lowered) delete lowered[inspect.custom]
    const names = Object.keys(lowered)
    this.#countMembers(names.length)
    let name = ''
    try {
      if (names.length <= MAX_RECORD_FIELDS && !names.some(isAwkwardName)) {
        const fields = Object.values(lowered)
        for (let index = 0; index < names.length; index++) {
          name = names[index]
          const field = this.#lower(fields[index], depth)
          if (field !== fields[index]) lowered[name] = field
        }
        this.records++
        if (depth > 1) this.fieldLists.add(names[0])
        return lowered
      }
      const entries: unknown[] = []
      for (name of names) entries.push(this.#lower(name, depth), this.#lower(lowered[name], depth))
      return this.#mark(Kind.entries, entries)
    } catch (error) {
      throw at(/^[\w$]+$/.test(name) ? `.${name}` : `[${JSON.stringify(name.slice(0, 60))}]`, error)
    }
  }

  #bytes(kind: string, bytes: Buffer): unknown {
    this.hasBytes = true
    this.#countContent(bytes.length)
    return this.#mark(Kind.binary, [kind, bytes])
  }

  #countMembers(count: number): void {
    this.#members += count
    if (this.#members > MAX_MEMBERS) throw tooLarge(`${MAX_MEMBERS} items and fields`)
  }

  #countContent(length: number): void {
    this.contentLength += length
    if (this.contentLength > MAX_CONTENT_LENGTH) throw tooLarge(`${MAX_CONTENT_LENGTH} characters and bytes`)
  }

  #mark(kind: number, content: unknown): unknown {
    this.hasMarks = true
    return [MARK, kind, content]
  }
}

/** Names that a serializer would act on or alter, instead of just storing. */
function isAwkwardName(name: string): boolean {
  return (
    name === '__proto__' ||
    name === 'constructor' ||
    name === 'hasOwnProperty' ||
    name === 'toJSON' ||
    !name.isWellFormed()
  )
}

function at(step: string, error: unknown): unknown {
  if (error instanceof Unsupported) error.path.push(step)
  return error
}
