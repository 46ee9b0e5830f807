import assert from 'node:assert/strict'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { inspect } from 'node:util'
import { checkEveryHit } from '../../../src/testing/index.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { unstale } from '../cli/operator.ts'
import { openShop, SCHEMA } from './forgetful-shop.ts'

const [redis, postgres] = await Promise.all([startRedis(), startPostgres()])
after(() => Promise.all([redis.stop(), postgres.stop()]))

const SYMPTOMS = [
  ['logins', 'ada@example.com', 'value.role'],
  ['shelves', 'tea', 'value[].name'],
  ['baskets', 1, 'value.items[].price'],
]
const VALUES = /secret|1234|4321/
const SHOP_FILE = join(import.meta.dirname, 'forgetful-shop.ts')

async function afterForgetfulWrites(t, prefix, options = {}) {
  await postgres.query(SCHEMA)
  const settings = { redisUrl: redis.url, databaseUrl: postgres.url, prefix }
  const shop = openShop({ ...settings, ...options })
  t.after(shop.close)
  await shop.collections.users.get(1)
  for (const [name, id] of SYMPTOMS) {
    await shop.collections[name].get(id)
    assert.equal((await shop.collections[name].inspect(id, { compare: true })).mismatch, null)
  }
  await Promise.all([shop.demote(1), shop.rename(2), shop.reprice(1)])
  return { ...shop, settings }
}

test('inspect finds each, even through an entry that the loader reads, and changes nothing', async (t) => {
  const { collections } = await afterForgetfulWrites(t, 'inspected')
  for (const [name, id, field] of [...SYMPTOMS, ...SYMPTOMS]) {
    const { mismatch } = await collections[name].inspect(id, { compare: true })
    assert.deepEqual(mismatch, { fields: [field], cause: 'no-invalidation' })
  }
  assert.equal('mismatch' in (await collections.users.inspect(1, { compare: true })), false)
  await until(async () => {
    await collections.logins.get('ada@example.com')
    const { near, nearHolders } = await collections.logins.inspect('ada@example.com')
    return near && nearHolders === 1
  })
})

test('the command finds each, and shows what the entry depends on', async (t) => {
  const { collections, settings } = await afterForgetfulWrites(t, 'command')
  const run = (...args) =>
    unstale(['inspect', ...args, '--prefix', 'command', '--redis', redis.url], {
      env: { SHOP: JSON.stringify(settings) },
    }).done
  const outputs = []
  for (const [name, id, field] of SYMPTOMS) {
    const { code, stdout, stderr } = await run(collections[name].name, `${id}`, '--compare', SHOP_FILE)
    assert.deepEqual([code, stderr], [0, ''])
    assert.ok(
      stdout.includes(`loader  differs in ${field}\n        The likeliest cause is that no invalidation was seen.`),
      stdout,
    )
    outputs.push(stdout)
  }
  assert.match(outputs[1], /^tag +category:tea$/m)
  assert.match(outputs[2], /^needs +id product#1$/m)

  const mistaken = await run(
    'basket',
    '1',
    '--scope',
    'acme',
    '--no-check',
    '--compare',
    SHOP_FILE,
    '--export',
    'other',
  )
  assert.equal(mistaken.code, 1)
  assert.match(mistaken.stderr, /exports no cache named other/)
})

test('sampling finds each, and its reports hold no value', async (t) => {
  const errors = []
  const { collections } = await afterForgetfulWrites(t, 'sampled', {
    sample: 1,
    onError: (error) => errors.push(error),
  })
  await until(async () => {
    for (const [name, id] of SYMPTOMS) await collections[name].get(id)
    await collections.products.get(1)
    return errors.length >= 3
  })
  assert.deepEqual(
    errors.map(({ collection, mismatch }) => `${collection} ${mismatch.fields} ${mismatch.cause}`).sort(),
    ['login value.role no-invalidation', 'product value.price no-invalidation', 'shelf value[].name no-invalidation'],
  )
  assert.doesNotMatch(
    errors
      .map(({ message }) => message)
      .join()
      .replace(/\d+ ms/g, ''),
    VALUES,
  )
})

test('checkEveryHit fails the first read of each, and the test even if that is caught', async (t) => {
  const { cache, collections } = await afterForgetfulWrites(t, 'checked')
  const verify = checkEveryHit(cache)
  await collections.users.get(1)
  assert.equal((await collections.users.get(1)).role, 'secret-guest')
  await verify()
  for (const [name, id, field] of SYMPTOMS) {
    const error = await collections[name].get(id).then(assert.fail, (error) => error)
    // The basket is stale because its product is.
    assert.deepEqual(error.mismatch, { fields: [field.replace('.items[]', '')], cause: 'no-invalidation' })
    assert.doesNotMatch(inspect(error, { depth: 9 }), /secret/)
  }
  await assert.rejects(verify, /"login".*\n.*"shelf".*\n.*"product"/)
  for (const [name, id] of [...SYMPTOMS, ...SYMPTOMS]) await collections[name].get(id)
  await verify()
})
