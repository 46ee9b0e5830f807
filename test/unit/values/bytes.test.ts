import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { readF64, readI32, readU16, readU32 } from '../../../src/base/bytes.ts'

test("the quick reads agree with Buffer's own", () => {
  const agree = (array, at) => {
    const bytes = Buffer.from(array)
    assert.deepEqual(
      [readU16, readI32, readU32, readF64].map((read) => read(bytes, at)),
      [bytes.readUInt16LE(at), bytes.readInt32LE(at), bytes.readUInt32LE(at), bytes.readDoubleLE(at)],
    )
  }
  fc.assert(fc.property(fc.uint8Array({ minLength: 12 }), fc.nat(4), agree), { seed: 3 })
})
