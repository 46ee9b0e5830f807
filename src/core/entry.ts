/**
 * The data that the core stores for a value, little-endian:
 *
 *     version (u8), epoch (f64), counter (u48), number of buckets (u16), buckets (u16 each), the codec's bytes
 */
import type { Basis } from './board.ts'
import { NO_BUCKETS } from './tags.ts'
import type { Codec } from './values/index.ts'

const VERSION = 1
const EPOCH_AT = 1
const COUNTER_AT = 9
const COUNT_AT = 15
const BUCKETS_AT = 17

export const valueOffset = (basis: Basis): number => BUCKETS_AT + 2 * basis.buckets.length

export function encodeEntry(codec: Codec, value: unknown, basis: Basis): Buffer {
  const data = codec.encode(value, valueOffset(basis))
  data[0] = VERSION
  data.writeDoubleLE(basis.epoch, EPOCH_AT)
  data.writeUIntLE(basis.counter, COUNTER_AT, 6)
  data.writeUInt16LE(basis.buckets.length, COUNT_AT)
  for (let index = 0; index < basis.buckets.length; index++) {
    data.writeUInt16LE(basis.buckets[index], BUCKETS_AT + 2 * index)
  }
  return data
}

/** Throws on data that this release did not write. */
export function readBasis(data: Buffer): Basis {
  if (data[0] !== VERSION) throw new RangeError('Unknown entry version')
  const count = data.readUInt16LE(COUNT_AT)
  const buckets = count === 0 ? NO_BUCKETS : readBuckets(data, count)
  return { epoch: data.readDoubleLE(EPOCH_AT), counter: data.readUIntLE(COUNTER_AT, 6), buckets }
}

function readBuckets(data: Buffer, count: number): number[] {
  const buckets: number[] = []
  for (let index = 0; index < count; index++) buckets.push(data.readUInt16LE(BUCKETS_AT + 2 * index))
  return buckets
}
