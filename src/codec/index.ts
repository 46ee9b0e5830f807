import { type Copier, planCopy } from './copy.ts'
import { type CustomTypes, customTypes, type ValueType } from './custom.ts'
import { ASCII, parse, ROW, stringify } from './json.ts'
import { Lowering } from './lower.ts'
import { pack, unpack } from './packing.ts'
import { revive } from './revive.ts'

export type { ValueTypes } from './custom.ts'

/** The type of a `frozen` collection's values. */
export type DeepReadonly<T> = T extends ((...args: never[]) => unknown) | Date | ArrayBufferView | ArrayBuffer
  ? T
  : T extends ReadonlyMap<infer K, infer V>
    ? ReadonlyMap<DeepReadonly<K>, DeepReadonly<V>>
    : T extends ReadonlySet<infer V>
      ? ReadonlySet<DeepReadonly<V>>
      : T extends object
        ? { readonly [K in keyof T]: DeepReadonly<T[K]> }
        : T

/** Of one encoded value. */
export const MAX_VALUE_BYTES = 16 * 2 ** 20

/** The first byte of an encoded value is `FORMAT` with these flags. */
const FORMAT = 0x40
const PACKED = 1
const MARKED = 2
const PACK_FROM_RECORDS_PER_FIELD_LIST = 5
const PACK_FROM_TEXT_LENGTH = 1_000
const PACK_FROM_TEXT_PER_OBJECT = 100

export interface Captured {
  readonly copy: unknown
  readonly data: Buffer | undefined
  /** Of the data or, without that, of the value's text and bytes. */
  readonly bytes: number
}

export class Codec {
  #types: CustomTypes

  constructor(option: unknown, types: CustomTypes = customTypes(option)) {
    this.#types = types
  }

  addType(name: string, type: ValueType): void {
    this.#types = new Map(this.#types).set(name, type)
  }

  /** Leaves the first `headroom` bytes to the caller. */
  encode(value: unknown, headroom: number): Buffer {
    const lowering = new Lowering(this.#types)
    return serialize(lowering.run(value), lowering, headroom)
  }

  /** Gives what encoding and decoding would, which is cheaper than doing so. It encodes only if it is given `headroom`. */
  capture(value: unknown, headroom: number | undefined): Captured {
    const lowering = new Lowering(this.#types)
    const tree = lowering.run(value)
    const data = headroom === undefined ? undefined : serialize(tree, lowering, headroom)
    const copy = lowering.hasMarks ? revive(tree, this.#types) : tree
    return { data, bytes: data?.length ?? lowering.contentLength, copy }
  }

  /** Throws on data that it cannot read. */
  decode(data: Buffer, offset: number): unknown {
    const flags = data[offset] ^ FORMAT
    if (flags > (PACKED | MARKED | ASCII | ROW)) throw new RangeError('Unknown value format')
    const tree = flags & PACKED ? unpack(data, offset + 1) : parse(data, offset + 1, flags)
    return flags & MARKED ? revive(tree, this.#types) : tree
  }

  /** Takes over a decoded value, and returns the way to hand it out so that no caller can change another's. */
  share(decoded: unknown, frozen: boolean): Copier {
    const copyOther = (value: object): Copier => {
      const data = Buffer.from(new Uint8Array(this.encode(value, 0)).buffer)
      return () => this.decode(data, 0)
    }
    return (
      planCopy(decoded, { types: this.#types, frozen, copyOther }) ??
      Object.assign(() => decoded, { direct: { copy: undefined, source: decoded } })
    )
  }
}

function serialize(tree: unknown, lowering: Lowering, headroom: number): Buffer {
  const packs = lowering.hasBytes || packsFaster(lowering)
  const data = packs ? pack(tree, headroom + 1) : stringify(tree, headroom + 1)
  data[headroom] = FORMAT | (packs ? PACKED : data[headroom]) | (lowering.hasMarks ? MARKED : 0)
  return data
}

/** JSON decodes faster until a value repeats its lists of fields often, or is mostly text that needs no scanning. */
function packsFaster({ records, fieldLists, objects, contentLength }: Lowering): boolean {
  if (records >= PACK_FROM_RECORDS_PER_FIELD_LIST * Math.max(fieldLists.size, 1)) return true
  return contentLength >= Math.max(PACK_FROM_TEXT_LENGTH, PACK_FROM_TEXT_PER_OBJECT * objects)
}
