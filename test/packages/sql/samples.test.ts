import assert from 'node:assert/strict'
import { test } from 'node:test'
import { checkEveryHit } from '../../../src/testing/index.ts'
import { startStages } from '../../servers/sql/stage.ts'
import { until } from '../../support/wait.ts'

const stage = await startStages()

// The function reads a table, so listing it as pure is the mistake to find.
const SCHEMA = `
  CREATE TABLE rates (rate int); INSERT INTO rates VALUES (2);
  CREATE TABLE products (id int PRIMARY KEY, price int); INSERT INTO products VALUES (7, 10);
  CREATE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT rate FROM rates'`
const OPTIONS = { pureFunctions: ['rate'], maxLag: '5s' }
const QUERY = 'SELECT id, price * rate() AS gross FROM products WHERE id = 7'

async function withStaleResult(t, options) {
  const { instance, plain } = await stage(t, SCHEMA)
  const app = instance({ ...OPTIONS, ...options })
  const pool = app.pool()
  const read = async () => (await pool.query(QUERY)).rows[0].gross
  await until(async () => (await app.hits(read)) || app.cache.stats()['(sql)'].sampled > 0)
  return { ...app, read, change: () => plain.query('UPDATE rates SET rate = 3') }
}

function isExplained({ code, statement, mismatch, message }) {
  assert.deepEqual([code, mismatch], ['STALE_VALUE', { fields: ['value[].gross'], cause: 'no-invalidation' }])
  assert.match(statement, /^SELECT id, price \* rate\(\) AS gross FROM products WHERE id = [^7]+$/)
  return message.includes(statement)
}

test('a sample names the shape of the statement and the column, and the result is replaced', async (t) => {
  const { read, change, errors, cache } = await withStaleResult(t, { sample: 1 })
  await change()
  const error = await until(() => read().then(() => errors.find(({ code }) => code === 'STALE_VALUE')))
  assert.ok(isExplained(error))
  const { sampled } = cache.stats()['(sql)']
  await until(async () => (await read()) && cache.stats()['(sql)'].sampled > sampled + 1)
  assert.deepEqual([await read(), cache.stats()['(sql)'].stale], [30, 1])
})

test('checkEveryHit covers queries', async (t) => {
  const { read, change, cache } = await withStaleResult(t)
  const verify = checkEveryHit(cache)
  await until(async () => (await read()) === 20 && cache.stats()['(sql)'].sampled > 0)
  await verify()
  await change()
  assert.ok(
    isExplained(
      await until(() =>
        read()
          .then(verify)
          .catch((error) => error),
      ),
    ),
  )
})

test("a pool's hits are sampled at the given rate, and not drawn for again on their connection", async (t) => {
  const { read, cache } = await withStaleResult(t, { sample: 0.1 })
  for (let round = 0; round < 1_000; round++) await read()
  // A hundred are expected, and ten of two draws. Either is more than five deviations away.
  assert.ok(cache.stats()['(sql)'].sampled > 35)
})
