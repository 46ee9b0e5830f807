import assert from 'node:assert/strict'
import { test } from 'node:test'
import { MAX_VALUE_BYTES } from '../../../src/codec/index.ts'
import { settle, table, world } from '../../support/world.ts'

class Money {
  constructor(cents) {
    this.cents = cents
  }
}
const types = { Money: { is: (value) => value instanceof Money, encode: (m) => m.cents, decode: (c) => new Money(c) } }
const row = () => ({
  at: new Date(5),
  big: 2n ** 70n,
  bytes: Buffer.from('abc'),
  map: new Map([[1, new Set(['x'])]]),
  none: undefined,
  price: new Money(5),
  list: [{ text: '1970-01-01T00:00:00.005Z' }],
})
const spoilers = [
  (value) => value.at.setTime(9),
  (value) => value.bytes.fill(0),
  (value) => value.map.get(1).add('y'),
  (value) => value.map.clear(),
  (value) => value.list.push(1),
  (value) => Object.assign(value.price, { cents: 0 }),
]

for (const frozen of [false, true]) {
  test(`a miss, a store hit and a near hit are equal, and no caller changes another's${frozen ? ' (frozen)' : ''}`, async () => {
    const w = world()
    const original = row()
    const db = table({ 1: original })
    const [a] = w.fleet(1, db, { near: true, frozen }, { types })
    const [b] = w.fleet(1, db, { frozen }, { types })
    await settle()
    const check = (value) => {
      assert.deepEqual(value, row())
      for (const spoil of spoilers) {
        try {
          spoil(value)
        } catch (error) {
          assert.ok(frozen && error instanceof TypeError)
        }
      }
    }
    for (const value of await Promise.all([a.rows.get(1), a.rows.get(1)])) check(value)
    assert.deepEqual(original, row())
    for (const spoil of spoilers) spoil(original)
    for (const { rows } of [a, a, b, b]) check(await rows.get(1))
    assert.deepEqual([a.cache.stats().rows.nearHits, b.cache.stats().rows.hits], [2, 2])
  })
}

test('frozen near hits share one value', async () => {
  const [a] = world().fleet(1, table({ 1: { list: [1] } }), { near: true, frozen: true })
  await settle()
  const first = await a.rows.get(1)
  assert.equal(await a.rows.get(1), first)
  assert.throws(() => first.list.push(2), TypeError)
})

test('an entry that cannot be decoded is a miss, and is replaced', async () => {
  for (const damage of [(data) => data.subarray(0, 3), (data) => data.subarray(0, -4), (data) => data.fill(0xc1)]) {
    const w = world()
    const db = table({ 1: { name: 'Ada Lovelace' } })
    const [a] = w.fleet(1, db)
    await a.rows.get(1)
    const [[{ value }]] = w.store.entries.slots.values()
    value.data = damage(value.data)
    for (let round = 0; round < 2; round++) assert.deepEqual(await a.rows.get(1), { name: 'Ada Lovelace' })
    assert.equal(db.calls.length, 2)
  }
})

test('an oversize value is returned, not stored, and counted', async () => {
  const huge = 'x'.repeat(MAX_VALUE_BYTES)
  const w = world()
  const [a] = w.fleet(1, table({ 1: huge }))
  assert.ok((await a.rows.get(1)) === huge)
  await settle()
  assert.equal(w.store.entries.slots.size, 0)
  assert.equal(a.cache.stats().rows.oversizeValues, 1)
  assert.equal(a.errors[0].code, 'VALUE_TOO_LARGE')
})

test('the memory store keeps within its size, and a flood of values evicts no guard', async () => {
  const w = world({ maxBytes: 100_000 })
  const db = table({ guarded: 'old' })
  const [a] = w.fleet(1, { load: (id) => (id === 'guarded' ? db.load(id) : 'x'.repeat(1_000)) })
  await a.rows.write('guarded', async () => {
    for (let id = 0; id < 500; id++) await a.rows.get(id)
  })
  assert.ok(w.store.entries.slots.size > 50 && w.store.entries.slots.size < 100)
  assert.deepEqual(a.errors, [])
})

test('a hook for console.log is left out of a miss, as it is of a hit', async () => {
  const [{ rows }] = world().fleet(
    1,
    table({ 1: { name: 'Ada', [Symbol.for('nodejs.util.inspect.custom')]: () => '' } }),
  )
  assert.deepEqual([await rows.get(1), await rows.get(1)], [{ name: 'Ada' }, { name: 'Ada' }])
})
