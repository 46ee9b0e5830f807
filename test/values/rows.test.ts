import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { Codec } from '../../src/core/values/index.ts'
import { COMPILE_AT_SIGHTING } from '../../src/core/values/literals.ts'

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
    for (let sighting = 0; sighting < COMPILE_AT_SIGHTING + 2; sighting++) {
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

test('two shapes that share a hash keep their own names', () => {
  const rows = [
    { a: 1, b: 2, c: 3, d: 4 },
    { w: 1, x: 2, y: 3, z: 4 },
  ]
  const [first, second] = rows.map((row) => codec.encode(row, 0))
  first.copy(second, 1, 1, 5)
  assert.deepEqual([codec.decode(first, 0), codec.decode(second, 0), codec.decode(first, 0)], [...rows, rows[0]])
})
