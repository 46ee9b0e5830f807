import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { Named, nameOf } from '../../../src/local/named.ts'

test('items are found exactly as in a map, whichever share a slot', () => {
  const crowded = fc.integer({ min: -4, max: 4 }).chain((n) => fc.constantFrom(64 * n, 2 ** 32 * n, `x${n}`, `0${n}`))
  const id = fc.oneof(fc.integer({ min: -200, max: 200 }), crowded)
  const step = fc.tuple(fc.constantFrom('add', 'add', 'add', 'delete'), id, fc.boolean())
  const check = (steps) => {
    const [named, model] = [new Named(), new Map()]
    for (const [action, id, asText] of steps) {
      const item = { name: nameOf(asText ? `${id}` : id) }
      if (action === 'add') {
        named.add(item)
        model.set(`${id}`, item)
      } else {
        named.delete(item.name)
        model.delete(`${id}`)
      }
      assert.equal(named.get(item.name), model.get(`${id}`))
    }
    for (const [, id] of steps) assert.equal(named.get(nameOf(id)), model.get(`${id}`))
  }
  fc.assert(fc.property(fc.array(step, { minLength: 500, maxLength: 600 }), check), { seed: 11, numRuns: 40 })
})
