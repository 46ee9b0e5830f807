import assert from 'node:assert/strict'
import { test } from 'node:test'
import { inspect } from 'node:util'
import { tableFingerprint } from '../../../src/base/table-fingerprint.ts'
import { dropPostgresFeed } from '../../../src/feeds/postgres/index.ts'
import { freePort } from '../../support/ports.ts'
import { until } from '../../support/wait.ts'
import { startPgBouncer } from './postgres-pgbouncer.ts'
import { openPool, startStage } from './postgres-stage.ts'

const { postgres, pool, sql, app, simpleTable, afterChange, watching, session, configure } = await startStage()
const isFrom18 = (await sql('show server_version_num'))[0].server_version_num >= 180_000

const names = async (select, values?) => (await sql(select, values)).map(({ name }) => name).sort()
const published = (slot) => names('select tablename as name from pg_publication_tables where pubname = $1', [slot])
const everything = () =>
  names(
    'select slot_name as name from pg_replication_slots union all select pubname from pg_publication union all select evtname from pg_event_trigger',
  )

/** Returns the SQL that the error offers. */
async function assertRefused(watch, cause) {
  const before = await everything()
  const error = await watch().then(
    () => assert.fail('The feed started.'),
    (error) => error,
  )
  assert.equal(error.code, 'FEED_SETUP', error.message)
  assert.match(error.message, cause)
  assert.deepEqual(await everything(), before)
  return error.remedy
}

async function assertInvalidates({ cached }, feed, items, id = 1) {
  await feed.sync()
  const value = `${await cached(items, id)}+`
  await sql(`update ${items.name} set value = $1`, [value])
  await feed.sync()
  assert.equal(await items.get(id), value)
}

test('the publication holds the named tables only, and follows the rules', async (t) => {
  const [first, second] = [await simpleTable('first'), await simpleTable('second'), await simpleTable('third')]
  const old = app(t)
  first(old)
  const feed = await old.watch()
  const { slot } = await feed.status()
  assert.deepEqual(await published(slot), ['first'])
  await assertInvalidates(old, feed, second(old))
  assert.deepEqual(await published(slot), ['first', 'second'])
  await feed.close()

  const next = app(t)
  second(next)
  // It is a standby until the server has noticed the other's end.
  await (await next.watch({ connection: pool })).sync()
  assert.deepEqual(await published(slot), ['second'])
})

test('a collection that is defined again is followed under its new key and rules', async (t) => {
  const [define, defineSteady] = [
    await simpleTable('reloaded'),
    await simpleTable('steady'),
    await simpleTable('moved'),
  ]
  const shop = app(t)
  const steady = defineSteady(shop, { key: Number })
  define(shop)
  const feed = await shop.watch()
  await shop.cached(steady, 1)
  await assertInvalidates(shop, feed, define(shop))

  // The feed may read this change before it has seen the new key.
  const keyed = define(shop, { key: (id) => [id].flat(), params: (id) => id })
  const value = `${await shop.cached(keyed, 1)}+`
  await sql('update reloaded set value = $1', [value])
  await feed.sync()
  assert.equal(await keyed.get(1), value)

  const moved = shop.define('reloaded', 'select value from moved where id = $1', [{ table: 'moved', id: 'id' }])
  assert.deepEqual(await afterChange(shop, feed, moved, [1], "update moved set value = 'new'"), ['new'])
  assert.deepEqual(await published((await feed.status()).slot), ['moved', 'steady'])
  await shop.assertKept(steady, 1)
})

test('a table without a replica identity is refused, stays writable, and the offered SQL fixes it', async (t) => {
  await sql("create table keyless (id int, value text); insert into keyless values (1, 'old')")
  const shop = app(t)
  const items = shop.define('keyless', 'select value from keyless where id = $1', [{ table: 'keyless', id: 'id' }])
  const fix = await assertRefused(shop.watch, /keyless has no replica identity/)
  await sql("update keyless set value = 'written'")
  await sql(fix)
  await assertInvalidates(shop, await shop.watch(), items)
})

test('every problem with tables and columns is named at once', async (t) => {
  await simpleTable('sound')
  await sql(`create view seen as select * from sound; create unlogged table scratch (id int primary key);
    create table derived (id int primary key, twice int generated always as (id * 2) stored);
    create table deferred (id int primary key deferrable)`)
  const shop = app(t)
  const rules = [
    [{ table: 'absent' }, /depends on absent, which does not exist/],
    [{ table: 'sound', id: 'uid' }, /sound has no column "uid", only id, value/],
    [{ table: 'sound', id: 'value' }, /do not carry the old value of "value".*sound REPLICA IDENTITY FULL;/s],
    [{ table: 'seen' }, /seen is not an ordinary table/],
    [{ table: 'scratch' }, /scratch is unlogged.*scratch SET LOGGED;/s],
    [{ table: 'derived', id: 'twice' }, isFrom18 ? /old value of "twice"/ : /"twice" of public.derived is generated/],
    [{ table: 'deferred' }, /deferred has no replica identity/],
  ]
  shop.define(
    'broken',
    'select',
    rules.map(([rule]) => rule),
  )
  for (const [, cause] of rules) await assertRefused(shop.watch, cause)
})

test('no advice and no publication makes a write fail', async (t) => {
  const stored = 'twice int generated always as (id * 2) stored'
  const version = Number((await sql('show server_version_num'))[0].server_version_num)
  const cases = [
    // The table's columns, more set-up, and why a full identity is not advised.
    [`id int primary key, ${stored}`, ''],
    [`id int, ${stored}`, 'alter table $ replica identity full'],
    [
      `id int primary key, ${stored}`,
      'create publication $ for table $',
      isFrom18 && /lacks publish_generated_columns/,
    ],
    ['id int', 'alter table $ set unlogged'],
    ...(version >= 150_000
      ? [['id int primary key', 'create publication $ for table $ (id)', /has a column list/]]
      : []),
    ...(isFrom18
      ? [
          ['id int primary key, twice int generated always as (id * 2)', '', /"twice" is generated and not STORED/],
          ['id int, twice int generated always as (id * 2)', 'alter table $ replica identity full', /not STORED/],
        ]
      : []),
  ]
  await sql('create role outsider login replication')
  for (const [index, [columns, more, obstacle]] of cases.entries()) {
    for (const role of ['postgres', 'outsider']) {
      const table = `advised_${role}${index}`
      await sql(`create table ${table} (${columns}, email text, value text); ${more.replaceAll('$', table)};
        insert into ${table} (id, email, value) values (1, 'a', 'old')`)
      const shop = app(t, { prefix: table })
      const items = shop.define(table, `select value from ${table} where email = $1`, [{ table, id: 'email' }])
      const connection = postgres.url.replace('postgres@', `${role}@`)
      let feed = await shop.watch({ connection }).catch((error) => error)
      if (feed.code) {
        for (const statement of feed.remedy.split('\n')) {
          await sql(statement)
          await sql(`update ${table} set email = email; delete from ${table} where id = 2`)
        }
        if (obstacle) assert.match(feed.remedy, obstacle)
        else feed = await shop.watch({ connection })
      }
      assert.equal(Boolean(feed.code), Boolean(obstacle), table)
      if (!obstacle) await assertInvalidates(shop, feed, items, 'a')
      await shop.cache.close()
    }
  }
})

test('a generated column can be added to a watched table, and be an id', { skip: !isFrom18 }, async (t) => {
  const define = await simpleTable('grown')
  await sql('alter table grown replica identity full')
  const shop = app(t)
  const items = define(shop, { maxLag: 400 })
  const feed = await shop.watch()
  await sql("alter table grown add twice int generated always as (id * 2) stored; update grown set value = 'new'")
  const doubles = shop.define('doubles', 'select value from grown where twice = $1', [{ table: 'grown', id: 'twice' }])
  await feed.sync()
  for (const id of [2, 4]) await shop.cached(doubles, id)
  await sql("update grown set value = 'newer' where id = 1")
  await feed.sync()
  assert.equal(await doubles.get(2), 'newer')
  await shop.assertKept(doubles, 4)

  await sql('alter table grown add thrice int generated always as (id * 3) virtual')
  await sql("update grown set value = 'newest'")
  await shop.reported(/holds a virtual generated column/)
  await until(async () => (await items.get(1)) === 'newest')
})

// PostgreSQL refuses this change on a published table, so no feed can meet it.
test("a virtual column's expression is part of a table's fingerprint", { skip: !isFrom18 }, async () => {
  await sql('create table virtuals (id int primary key, value int generated always as (id * 2))')
  const read = () => sql(`select ${tableFingerprint("'virtuals'::regclass")}`)
  const before = await read()
  assert.deepEqual(await read(), before)
  await sql('alter table virtuals alter value set expression as (id * 3)')
  assert.notDeepEqual(await read(), before)
})

test('a pooler that shares sessions is refused before any setting reaches them', async (t) => {
  const shop = app(t)
  ;(await simpleTable('pooled'))(shop)
  for (const roundRobin of [0, 1]) {
    const connection = await startPgBouncer(t, postgres, { pool_mode: 'transaction', server_round_robin: roundRobin })
    const pooled = openPool(connection)
    const timeouts = () =>
      Promise.all([1, 2, 3].map(() => pooled.query("select current_setting('lock_timeout'), pg_sleep(0.05)")))
    await timeouts()
    await assertRefused(() => shop.watch({ connection }), /leads to a pooler/)
    for (const { rows } of await timeouts()) assert.equal(rows[0].current_setting, '0')
  }
})

test('where the server would keep log without limit, the slot ends with the feed', async (t) => {
  await configure('max_slot_wal_keep_size', '-1')
  t.after(() => configure('max_slot_wal_keep_size', '10GB'))
  const { feed, cached, collection, watch, cache } = await watching(t, await simpleTable('unlimited'))
  const { slot, isTemporary } = await feed.status()
  const isGone = async () => !(await names('select slot_name as name from pg_replication_slots')).includes(slot)
  assert.equal(isTemporary, true)
  await cached(collection, 1)
  await feed.close()
  await until(isGone)
  await sql("update unlimited set value = 'new'")
  const next = await watch()
  await next.sync()
  assert.equal(await collection.get(1), 'new')
  assert.equal(await watch(), next, 'A second call started a second feed.')
  await cache.close()
  await assert.rejects(next.sync(), { code: 'CLOSED' })
  await until(isGone)
})

test('a role without privileges gets the SQL that lets it watch tables it does not own', async (t) => {
  const shop = app(t)
  const items = (await simpleTable('owned'))(shop)
  await sql('create role "App User" login')
  const watch = () => shop.watch({ connection: postgres.url.replace('postgres@', 'App%20User@') })
  await sql(await assertRefused(watch, /may not replicate.*may not create the publication/s))
  await assertInvalidates(shop, await watch(), items)
})

test('a feed that could become the synchronous standby is refused, or stops', async (t) => {
  const shop = app(t)
  ;(await simpleTable('starred'))(shop)
  await configure('synchronous_standby_names', '*')
  t.after(() => configure('synchronous_standby_names', ''))
  await assertRefused(shop.watch, /synchronous_standby_names matches the feed/)

  await configure('synchronous_standby_names', '')
  await shop.watch()
  await configure('synchronous_standby_names', '*')
  await shop.reported(/synchronous_standby_names matches the feed/)
})

for (const [name, breaks, mends] of [
  ['rekeyed', 'alter table rekeyed drop constraint rekeyed_pkey', 'alter table rekeyed add primary key (id)'],
  ['nameless', 'alter table nameless replica identity nothing', 'alter table nameless replica identity default'],
  [
    'reindexed',
    'create unique index own on reindexed (id); alter table reindexed replica identity using index own; drop index own',
    'alter table reindexed replica identity default',
  ],
]) {
  test(`a migration can write to a table that it has ${name}, and the write shows`, async (t) => {
    const shop = app(t)
    const items = (await simpleTable(name))(shop)
    const feed = await shop.watch()
    await shop.cached(items, 1)
    await sql(`create role ${name}; alter table ${name} owner to ${name}; grant create on schema public to ${name}`)
    await sql(`create table ${name}_audit (); create function ${name}_audit() returns event_trigger language plpgsql as $$
      begin insert into ${name}_audit default values; end $$; grant all on ${name}_audit to public;
      create event trigger ${name} on ddl_command_end execute function ${name}_audit()`)
    await sql(`set local role ${name}; ${breaks}; update ${name} set value = 'migrated'; ${mends}`)
    await sql(`drop event trigger ${name}`)
    await feed.sync()
    assert.equal(await items.get(1), 'migrated')
    await assertInvalidates(shop, feed, items)
  })
}

test('without the event trigger, the feed withdraws a table that loses its key, which is then not cached', async (t) => {
  const shop = app(t)
  const items = (await simpleTable('unkeyed'))(shop, { maxLag: 400 })
  const feed = await shop.watch()
  await shop.cached(items, 1)
  await sql(`drop event trigger ${(await feed.status()).slot}`)
  await sql('alter table unkeyed drop constraint unkeyed_pkey')
  await shop.reported(/unkeyed has no replica identity/)
  await sql("update unkeyed set value = 'new'")
  await until(async () => (await items.get(1)) === 'new')
  await sql('alter table unkeyed add primary key (id)')
  await assertInvalidates(shop, feed, items)
})

test('a new partition without a replica identity is not published, so it stays writable', async (t) => {
  await sql('create table logs (id int, value text) partition by list (id)')
  const shop = app(t)
  shop.define('logs', 'select', [{ table: 'logs' }])
  await shop.watch()
  await sql("create table logs_1 partition of logs for values in (1); insert into logs values (1, 'old')")
  await sql("update logs set value = 'new'")
  await shop.reported(/logs_1 has no replica identity/)
  await sql('delete from logs')
})

test('a rule added during an open write is covered only after that write', async (t) => {
  const [early, late] = [await simpleTable('early'), await simpleTable('late')]
  const shop = app(t)
  early(shop)
  const feed = await shop.watch()
  const writer = await session(t)
  await writer.query("begin; update late set value = 'new'")
  const items = late(shop, { maxLag: false })
  await assert.rejects(feed.sync({ timeout: 300 }), { code: 'FEED_BEHIND' })
  await until(async () => (await published((await feed.status()).slot)).includes('late'))
  assert.equal(await shop.cached(items, 1), 'old')
  await writer.query('commit')
  await feed.sync()
  assert.equal(await items.get(1), 'new')
})

test('slot lag is reported, and falls while only other tables are written', async (t) => {
  const shop = app(t)
  ;(await simpleTable('quiet'))(shop)
  const feed = await shop.watch()
  const writer = await session(t)
  await writer.query('begin; create table noisy as select generate_series(1, 100000)')
  const [{ lsn }] = await sql('select pg_current_wal_insert_lsn() - 1000000 as lsn')
  const { slot, role, lagMs, retainedBytes } = await feed.status()
  await writer.query('commit')
  assert.equal(role, 'active')
  assert.ok(lagMs >= 0 && lagMs < Number.POSITIVE_INFINITY && retainedBytes > 1_000_000)
  const passed = 'select from pg_replication_slots where slot_name = $1 and confirmed_flush_lsn > $2'
  await until(async () => (await sql(passed, [slot, lsn])).length)
  await until(async () => (await feed.status()).lagBytes < 1_000_000)
})

test('the slot and publication can be dropped, but not from under a running feed', async (t) => {
  const before = await everything()
  const shop = app(t)
  ;(await simpleTable('dropped'))(shop)
  const feed = await shop.watch({ name: 'Billing API' })
  const drop = () => dropPostgresFeed(shop.cache, { connection: postgres.url, name: 'Billing API' })
  await assert.rejects(drop(), /still reading slot unstale_billing_api_/)
  await feed.close()
  await assert.rejects(feed.sync(), { code: 'CLOSED' })
  await until(drop)
  assert.deepEqual(await everything(), before)
  await drop()
})

test('a feed closed while its slot waits for an open transaction can be dropped', async (t) => {
  const before = await everything()
  const shop = app(t)
  ;(await simpleTable('waiting'))(shop)
  await (await session(t)).query('begin; select pg_current_xact_id()')
  const starting = shop.watch().then(
    (feed) => feed.close(),
    ({ code }) => assert.equal(code, 'CLOSED'),
  )
  await until(async () => (await everything()).length === before.length + 3)
  await shop.cache.close()
  await starting
  await until(() => dropPostgresFeed(shop.cache, { connection: postgres.url }))
  assert.deepEqual(await everything(), before)
})

test('two feeds share the rules of one collection between two databases', async (t) => {
  await simpleTable('here')
  await sql('create database elsewhere')
  const connection = `${postgres.url.slice(0, -'postgres'.length)}elsewhere`
  const elsewhere = openPool(connection)
  await elsewhere.query('create table there (id int primary key)')
  const shop = app(t)
  const items = shop.define('here', 'select value from here where id = $1', [
    { table: 'here', id: 'id' },
    { table: 'there', id: 'id' },
  ])
  const first = await shop.watch({ tables: ['here'] })
  await items.get(1)
  assert.equal((await shop.look(items, 1)).isHit, false)
  const second = await shop.watch({ connection, tables: ['there'] })
  await assertInvalidates(shop, first, items)
  await elsewhere.query('insert into there values (1)')
  await second.sync()
  assert.equal((await shop.look(items, 1)).isHit, false)
})

test('bad options are named, and no error holds the password', async (t) => {
  const shop = app(t)
  await assert.rejects(shop.watch(), /No collection of this cache has a dependsOn rule/)
  shop.define('any', 'select', [{ table: 'any' }])
  for (const connection of [undefined, '', {}, 'localhost', await session(t)]) {
    await assert.rejects(shop.watch({ connection }), { code: 'BAD_OPTION', message: /^connection is/ })
  }
  await assert.rejects(shop.watch({ conection: '' }), /no option "conection"/)
  await assert.rejects(shop.watch({ tables: ['other'] }), /for the given tables/)
  const error = await shop
    .watch({ connection: `postgres://me:hunter2@127.0.0.1:${await freePort()}/db` })
    .catch((e) => e)
  assert.match(error.message, /ECONNREFUSED/)
  assert.doesNotMatch(inspect(error), /hunter2/)
})

test('a server without logical decoding or a free slot is refused with the SQL that fixes it', async (t) => {
  const shop = app(t)
  ;(await simpleTable('last'))(shop)
  await until(() => sql('select pg_drop_replication_slot(slot_name) from pg_replication_slots'))
  await postgres.restart({ wal_level: 'replica', max_replication_slots: 0 })
  const fix = await assertRefused(shop.watch, /wal_level is replica.*No replication slot is free/s)
  assert.match(fix, /ALTER SYSTEM SET wal_level = logical;.*ALTER SYSTEM SET max_replication_slots/s)
})
