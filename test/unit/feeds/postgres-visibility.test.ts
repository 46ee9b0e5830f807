import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { lowBits, readSnapshot } from '../../../src/feeds/visibility.ts'

test("the stream's 32-bit transaction ids are judged as their full ids would be, across wraparound", () => {
  const offset = fc.integer({ min: -50, max: 50 })
  const edge = fc.constantFrom(1_000n, 2n ** 31n, 2n ** 32n, 2n ** 32n + 2n ** 31n, 2n ** 55n)
  const property = fc.property(edge, offset, fc.uniqueArray(offset), offset, (base, end, others, asked) => {
    const full = (distance) => base + BigInt(distance)
    const running = others.filter((other) => other < end).sort((a, b) => a - b)
    const sees = readSnapshot(`${full(running[0] ?? end)}:${full(end)}:${running.map(full)}`)
    assert.equal(sees(lowBits(full(asked))), asked < end && !running.includes(asked))
  })
  fc.assert(property, { seed: 1, numRuns: 1_000 })
})
