import assert from 'node:assert/strict'
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { after, test } from 'node:test'
import pg from 'pg'
import { binOf, ROOT } from '../../support/manifest.ts'
import { until } from '../../support/wait.ts'

const shop = spawn(process.execPath, ['--import', 'tsx', 'examples/shop/start.ts'], {
  cwd: ROOT,
  stdio: ['ignore', 'pipe', 'inherit'],
})
const exit = once(shop, 'exit')
process.on('exit', () => shop.kill())
after(() => shop.kill())

let greeting = ''
shop.stdout.on('data', (text) => {
  greeting += text
})
await until(() => shop.exitCode !== null || greeting.includes('/metrics'), 120_000)
assert.equal(shop.exitCode, null)
const [a, b, databaseUrl] = ['A', 'B', 'DATABASE_URL'].map((name) => new RegExp(` ${name}=(.+)`).exec(greeting)[1])

async function ask(instance, route, { token, body } = {}) {
  const [method, path] = route.split(' ')
  const headers = { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) }
  const response = await fetch(instance + path, { method, headers, body: JSON.stringify(body) })
  const text = await response.text()
  return { status: response.status, caching: response.headers.get('cache-control'), body: text && JSON.parse(text) }
}

async function sql(text) {
  const client = new pg.Client(databaseUrl)
  await client.connect()
  return (await client.query(text).finally(() => client.end())).rows
}

async function hits(instance) {
  const lines = (await (await fetch(`${instance}/metrics`)).text()).matchAll(
    /^unstale_hits_total.*collection="(\w+)".* (\d+)$/gm,
  )
  return Object.fromEntries([...lines].map(([, collection, count]) => [collection, Number(count)]))
}

/** Asks until the answer comes from the cache, so that a missed invalidation would show afterwards. */
function cached(instance, collection, route, options?) {
  return until(async () => {
    const before = await hits(instance)
    const answer = await ask(instance, route, options)
    return (await hits(instance))[collection] > before[collection] && answer
  })
}

const signUp = async (email) => (await ask(a, 'POST /users', { body: { email, name: 'Ada' } })).body
const stockOf = (products) => products.map(({ name, stock }) => `${name} ${stock}`)

test('a new user and a changed email are found at once on the other instance', async () => {
  const { token: friend } = await signUp('friend@example.com')
  const find = (email) => ask(b, `GET /users?email=${email}`, { token: friend })
  assert.equal((await cached(b, 'email', 'GET /users?email=ada@example.com', { token: friend })).status, 404)
  const { id, token } = await signUp('Ada@Example.com')
  assert.deepEqual((await find('ADA@example.com')).body, { id, name: 'Ada' })

  await cached(b, 'email', 'GET /users?email=ada@example.com', { token: friend })
  assert.equal((await ask(a, 'PUT /me', { token, body: { email: 'grace@example.com', name: 'Grace' } })).status, 204)
  assert.deepEqual((await find('grace@example.com')).body, { id, name: 'Grace' })
  assert.equal((await find('ada@example.com')).status, 404)
})

test('an order changes products, lists and credit at once on the other instance', async () => {
  const { token } = await signUp('buyer@example.com')
  const lists = ['GET /categories/tea', 'GET /categories/tea?sort=price_cents', 'GET /categories/ware']
  for (const list of lists) await cached(b, 'listing', list)
  await cached(b, 'product', 'GET /products/3')
  await cached(b, 'user', 'GET /me', { token })

  const lines = [
    { productId: 3, quantity: 1 },
    { productId: 1, quantity: 2 },
  ]
  assert.equal((await ask(a, 'POST /orders', { token, body: { lines } })).body.total_cents, 5000)
  assert.equal((await ask(b, 'GET /products/3')).body.stock, 2)
  assert.equal((await ask(b, 'GET /me', { token })).body.credit_cents, 5000)
  const listed = await Promise.all(lists.map(async (list) => stockOf((await ask(b, list)).body)))
  assert.deepEqual(listed, [['Assam 20', 'Sencha 18'], ['Assam 20', 'Sencha 18'], ['Teapot 2']])

  const tooMany = await ask(a, 'POST /orders', { token, body: { lines: [lines[1], { productId: 3, quantity: 9 }] } })
  assert.deepEqual([tooMany.status, tooMany.body.error], [409, 'There is not enough in stock.'])
  assert.equal((await ask(b, 'GET /products/1')).body.stock, 18)
})

test('a write in SQL reaches both instances through the feed', async () => {
  for (const instance of [a, b]) await cached(instance, 'product', 'GET /products/2')
  await cached(a, 'listing', 'GET /categories/tea')
  await sql("update products set category = 'sale' where id = 2")
  for (const instance of [a, b])
    await until(async () => (await ask(instance, 'GET /products/2')).body.category === 'sale')
  await until(async () => !(await ask(a, 'GET /categories/tea')).body.some(({ id }) => id === 2))
})

test('views from both instances are counted at once, and reach PostgreSQL', async () => {
  const { views } = (await ask(a, 'GET /products/1/views')).body
  await Promise.all([a, b, a, b, a].map((instance) => ask(instance, 'GET /products/1')))
  assert.deepEqual((await ask(b, 'GET /products/1/views')).body, { views: views + 5 })
  await until(async () => (await sql("select total::int from unstale_counters where id = '1'"))[0].total === views + 5)
})

test('personal responses are private, and need their token', async () => {
  const { id, token } = await signUp('private@example.com')
  assert.match((await ask(b, 'GET /me', { token })).caching, /^private/)
  assert.equal((await ask(b, 'GET /products/1')).caching, 'no-cache')
  assert.equal((await ask(b, 'GET /me', { token: `${id}.wrong` })).status, 401)
})

test('bad requests are refused with a reason', async () => {
  const { token } = await signUp('twice@example.com')
  for (const [status, route, body] of [
    [400, 'GET /products/tea'],
    [404, 'GET /products/99'],
    [400, 'GET /categories/%00'],
    [400, 'GET /categories/tea?sort=stock'],
    [400, 'POST /users', { email: 'no address', name: 'Ada' }],
    [409, 'POST /users', { email: 'TWICE@example.com', name: 'Ada' }],
    [400, 'POST /orders', { lines: [{ productId: 1, quantity: -1 }] }],
    [404, 'POST /orders', { lines: [{ productId: 99, quantity: 1 }] }],
  ]) {
    const answer = await ask(a, route, { token, body })
    assert.deepEqual([answer.status, typeof answer.body.error], [status, 'string'], route)
  }
})

test('Ctrl-C ends the instances and their servers', async () => {
  shop.kill('SIGINT')
  assert.deepEqual(await exit, [0, null])
  for (const instance of [a, b]) await assert.rejects(fetch(instance))
  await assert.rejects(sql('select 1'))
})

test('the example type-checks', () => {
  const tsc = spawnSync(process.execPath, [binOf('typescript'), '-p', 'examples/shop'], { cwd: ROOT, encoding: 'utf8' })
  assert.deepEqual([tsc.stdout, tsc.status], ['', 0])
})
