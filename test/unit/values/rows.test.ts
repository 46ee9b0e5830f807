import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { test } from 'node:test'
import fc from 'fast-check'
import { Codec } from '../../../src/codec/index.ts'
import { COMPILE_AT_USE } from '../../../src/codec/literals.ts'

const codec = new Codec(undefined)
const HOSTILE = ['__proto__', 'a": globalThis.pwned = 1, "b', '\\', '\u2028', '}); throw 1; ({', '0', '']

test('rows of any field names decode and copy alike before and after their shape is compiled', () => {
  const name = fc.oneof(fc.constantFrom(...HOSTILE), fc.string({ unit: 'binary' }))
  const fields = fc.uniqueArray(fc.tuple(name, fc.oneof(fc.integer(), fc.string(), fc.bigInt())), {
    selector: ([field]) => field,
    minLength: 4,
  })
  const check = (entries) => {
    const row = Object.fromEntries(entries)
    for (let sighting = 0; sighting < COMPILE_AT_USE + 2; sighting++) {
      const { data, copy } = codec.capture(row, 0)
      for (const result of [copy, codec.decode(data, 0), codec.share(codec.decode(data, 0), false)()]) {
        assert.deepEqual(Object.entries(result), Object.entries(row))
        assert.equal(Object.getPrototypeOf(result), Object.prototype)
      }
    }
  }
  fc.assert(fc.property(fields, check), { seed: 7, numRuns: 150 })
  assert.equal(globalThis.pwned, undefined)
})

test('two shapes whose digests start alike keep their own names', () => {
  const byStart = new Map()
  let rows
  for (let n = 0; !rows; n++) {
    const row = { a: 1, b: 2, c: 3, [`d${n}`]: 4 }
    const start = createHash('sha256')
      .update(JSON.stringify(Object.keys(row)))
      .digest('hex')
      .slice(0, 8)
    if (byStart.has(start)) rows = [byStart.get(start), row]
    byStart.set(start, row)
  }
  const [first, second] = rows.map((row) => codec.encode(row, 0))
  assert.deepEqual(first.subarray(1, 5), second.subarray(1, 5))
  assert.deepEqual([codec.decode(first, 0), codec.decode(second, 0), codec.decode(first, 0)], [...rows, rows[0]])
})

test('a row with damaged names cannot be decoded, and does not rename the others', () => {
  const row = { north: 1, east: 2, south: 3, west: 4 }
  const [damaged, whole] = [codec.encode(row, 0), codec.encode(row, 0)]
  damaged.write('mouth', damaged.indexOf('south'))
  assert.throws(() => codec.decode(damaged, 0), RangeError)
  assert.deepEqual(codec.decode(whole, 0), row)
})
