import assert from 'node:assert/strict'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { PrismaPg } from '@prisma/adapter-pg'
import { Prisma, PrismaClient } from '@prisma/client'
import { Redis } from 'ioredis'
import pg from 'pg'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { moduleOf, readPage } from '../../support/pages.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { scratchDir } from '../types/compile.ts'

const [postgres, redisServer] = await Promise.all([startPostgres(), startRedis()])
const redis = new Redis(redisServer.url)
// Ending a pool does not wait for its connections, which then hear of the server's end.
const pool = new pg.Pool({ connectionString: postgres.url }).on('error', () => {})
const prisma = new PrismaClient({
  adapter: new PrismaPg({ connectionString: postgres.url }),
  transactionOptions: { maxWait: 60_000, timeout: 60_000 },
})
const caches = []
after(async () => {
  await Promise.all([...caches.map((cache) => cache.close()), prisma.$disconnect(), pool.end()])
  redis.disconnect()
  await Promise.all([postgres.stop(), redisServer.stop()])
})

// The trigger lets a test hold a transaction in its commit, after the application's last statement.
await postgres.query(`
  create table users (id int primary key, name text not null check (name <> ''), balance numeric(30, 10) not null);
  insert into users select id, 'Ada', 12345678901234567890.0123456789 from generate_series(1, 20) id;
  create function wait_for_test() returns trigger language plpgsql as
    'begin perform pg_advisory_xact_lock(1); return null; end';
  create constraint trigger held after update on users initially deferred for each row execute function wait_for_test()`)

function open(options?) {
  const cache = createCache({ store: redisStore(redis), storeTimeout: '20s', ...options })
  caches.push(cache)
  const load = async (id) => (await pool.query('select name from users where id = $1', [id])).rows[0].name
  return { cache, users: cache.define('user', { load, ttl: '1h' }) }
}

const writer = open()
const reader = open()

// The recipes are run as the page has them.
Object.assign(globalThis, { ...writer, pool, prisma })
const dir = scratchDir()
writeFileSync(join(dir, 'recipes.ts'), moduleOf(readPage('docs/transactions.md')))
const recipes = await import(pathToFileURL(join(dir, 'recipes.ts')).href).finally(() =>
  rmSync(dir, { recursive: true }),
)

let lastId = 0

async function readAfterHeldCommit(id, rename, beforeRead?) {
  const holder = await pool.connect()
  await holder.query('select pg_advisory_lock(1)')
  const renaming = rename(id, 'Grace')
  try {
    await until(
      async () => (await pool.query("select from pg_locks where locktype = 'advisory' and not granted")).rowCount,
    )
    await beforeRead?.()
    assert.equal(await reader.users.get(id), 'Ada')
  } finally {
    holder.release(true)
  }
  await renaming
  return reader.users.get(id)
}

test('without the outer write, a read just before the commit stays stale', async () => {
  const unwrapped = (id, name) =>
    prisma.$transaction(async (tx) => {
      await tx.user.update({ where: { id }, data: { name } })
      await writer.users.invalidate(id)
    })
  assert.equal(await readAfterHeldCommit(++lastId, unwrapped), 'Ada')
})

for (const library of ['Pg', 'Drizzle', 'Kysely', 'Prisma']) {
  const rename = recipes[`renameWith${library}`]
  const transaction = recipes[`${library.toLowerCase()}Transaction`]

  test(`${library}: a read just before the commit is not kept, and caching resumes after it`, async () => {
    const id = ++lastId
    assert.equal(await readAfterHeldCommit(id, rename), 'Grace')
    const { hits } = reader.cache.stats().user
    await reader.users.get(id)
    assert.equal(reader.cache.stats().user.hits, hits + 1)
  })

  test(`${library}: a failure reaches the caller, and the next transaction returns its result`, async () => {
    const id = ++lastId
    await assert.rejects(rename(id, ''), (error) => /users_name_check/.test(`${error} ${error.cause}`))
    assert.equal(await reader.users.get(id), 'Ada')
    await until(async () => (await reader.users.inspect(id)).state !== 'guarded', 5_000)
    assert.equal(await transaction(async () => 'result'), 'result')
  })
}

test('a refusal leaves the guard until the statement beside it has ended, and no longer', async () => {
  const id = ++lastId
  let update
  const rename = async (_id, name) => {
    const both = () => {
      update = pool.query('update users set name = $1 where id = $2', [name, id])
      return Promise.all([update, pool.query("insert into users values (20, 'twin', 0)")])
    }
    await assert.rejects(writer.users.write(id, both), { code: '23505' })
  }
  let refused
  const seen = await readAfterHeldCommit(
    id,
    async (...given) => {
      refused = rename(...given)
      await refused
      await update
    },
    () => refused,
  )
  assert.equal(seen, 'Grace')
  await until(async () => (await reader.users.inspect(id)).state !== 'guarded', 5_000)
})

test("Prisma's Decimal is the same from a miss, the store and the near cache", async () => {
  const options = { load: (id) => prisma.user.findUnique({ where: { id } }), ttl: '1h', near: true }
  await assert.rejects(open().cache.define('account', options).get(20), { code: 'BAD_VALUE', message: /balance/ })

  const instances = [open({ types: recipes.types }).cache, open({ types: recipes.types }).cache]
  for (const cache of instances) {
    const accounts = cache.define('account', options)
    const seen = []
    await until(async () => seen.push(await accounts.get(20)) && cache.stats().account.nearHits > 0)
    for (const { balance } of seen) {
      assert.ok(balance instanceof Prisma.Decimal)
      assert.equal(balance.toFixed(), '12345678901234567890.0123456789')
    }
  }
  assert.equal(instances[1].stats().account.loads, 0)
})
