import assert from 'node:assert/strict'
import { test } from 'node:test'
import { findStale } from '../../../src/sql/samples.ts'

const resultOf = (rows) => ({ fields: [{ name: 'id' }, { name: 'rank' }], values: rows.flat(), rowCount: rows.length })

async function staleFields(copy, loaded) {
  const shape = { text: 'SELECT id, rank(id) FROM players' }
  const error = await findStale({ shape, copy: resultOf(copy), loaded: resultOf(loaded), confirm: async () => true })
  return error?.mismatch.fields
}

const ROWS = [
  ['1', 'first'],
  ['2', 'second'],
]

test('a sample accepts the same rows in another order', async () => {
  assert.equal(await staleFields(ROWS, ROWS.toReversed()), undefined)
})

test('a sample names the column that differs', async () => {
  assert.deepEqual(await staleFields(ROWS, [ROWS[0], ['2', null]]), ['value[].rank'])
})

test('a sample notices that two rows have swapped their values', async () => {
  const swapped = [
    ['1', 'second'],
    ['2', 'first'],
  ]
  assert.deepEqual(await staleFields(ROWS, swapped), ['value'])
})
