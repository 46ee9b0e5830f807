import assert from 'node:assert/strict'
import { test } from 'node:test'
import { timeForms } from '../../../src/feeds/forms.ts'
import { MAX_TARGETS_PER_COLLECTION } from '../../../src/feeds/invalidations.ts'
import { until } from '../../support/wait.ts'
import { startStage } from './postgres-stage.ts'

// Far from the server's UTC, so that a date read in the wrong zone shows.
process.env.TZ = 'Asia/Kolkata'
const { sql, app, session, simpleTable, afterChange, watching } = await startStage({
  DateStyle: 'German',
  TimeZone: 'America/Lima',
})

test('updates, inserts over "not found", deletes and key changes invalidate their ids and no others', async (t) => {
  const { change, kept, cached, collection, errors } = await watching(t, await simpleTable('plain'))
  await cached(collection, 3)
  assert.deepEqual(await change([1], "update plain set value = 'new' where id = 1"), ['new'])
  assert.deepEqual(await change([4], "insert into plain values (4, 'born')"), ['born'])
  assert.deepEqual(await change([4], 'delete from plain where id = 4'), [null])
  assert.deepEqual(await change([2, 20], 'update plain set id = 20 where id = 2'), [null, 'old'])
  await kept(3)
  assert.deepEqual(await change([1, 3], 'truncate plain'), [null, null])
  assert.deepEqual(errors, [])
})

test('a rolled-back change and an unwatched table invalidate nothing', async (t) => {
  await simpleTable('unwatched')
  const { change, cache } = await watching(t, await simpleTable('undone'))
  await change([1], "update unwatched set value = 'new'; commit; begin; update undone set value = 'new'; rollback")
  assert.equal(cache.stats().undone.loads, 1)
})

test('a lookup by another column loses the old value and the new, even beside an unchanged large one', async (t) => {
  await sql(`create table people (id int primary key, email text, value text, essay text);
    alter table people replica identity full, alter essay set storage external;
    insert into people values (1, 'Ada@a', 'Ada', repeat('x', 50000)), (2, 'bob@b', 'Bob', ''), (3, null, 'Cy', '')`)
  const rules = [{ table: 'people', id: 'email' }]
  const key = (email) => email.toLowerCase()
  const { change, cached, collection, kept } = await watching(t, ({ define }) =>
    define('people', 'select value from people where lower(email) = $1', rules, { key }),
  )
  await cached(collection, 'bob@b')
  assert.deepEqual(await change(['ada@a', 'ADA@b'], "update people set email = 'ada@B' where id = 1"), [null, 'Ada'])
  assert.deepEqual(await change(['cy@c'], "update people set email = 'cy@c' where id = 3"), ['Cy'])
  await kept('bob@b')
})

test('with columns, only an update of those or of the id invalidates', async (t) => {
  await sql(`create table visitors (id int primary key, value text, essay text, last_seen int);
    alter table visitors alter essay set storage external;
    insert into visitors values (1, 'old', repeat('x', 50000), 0)`)
  const shop = app(t)
  const select = 'select concat(value, length(essay)) as value from visitors where id = $1'
  const columns = ['VALUE', 'essay']
  const collections = [
    shop.define('by id', select, [{ table: 'visitors', id: 'id', columns }]),
    shop.define('by tag', select, [{ table: 'visitors', tag: 'v:{id}', columns }], { tags: (id) => [`v:${id}`] }),
    shop.define('whole', select, [{ table: 'visitors', columns: [...columns, 'id'] }]),
  ]
  await assert.rejects(shop.watch(), /old value of "VALUE".*REPLICA IDENTITY FULL/s)
  await sql('alter table visitors replica identity full')
  const feed = await shop.watch()
  async function change(statement, values) {
    for (const collection of collections) for (const id of [1, 2]) await shop.cached(collection, id)
    await sql(statement)
    await feed.sync()
    for (const collection of collections) {
      if (values) assert.deepEqual(await collection.getMany([1, 2]), values, statement)
      else await shop.assertKept(collection, 1)
    }
  }
  await change('update visitors set last_seen = 1, value = value', undefined)
  await change('update visitors set value = null', ['50000', null])
  await change("update visitors set value = ''", ['50000', null])
  await change("update visitors set essay = repeat('y', 60000)", ['60000', null])
  await change('update visitors set id = 2', [null, '60000'])
  await change('delete from visitors', [null, null])
  await change("insert into visitors values (1, 'born')", ['born', null])
  for (const bad of ['value', [1], ['']]) {
    assert.throws(() => shop.define('bad', select, [{ table: 'visitors', columns: bad }]), /columns in dependsOn\[0\]/)
  }
})

test('a large id that an update leaves out of the new row is not taken for null', async (t) => {
  await sql(`create table pages (path text, value text);
    alter table pages replica identity full, alter path set storage external;
    insert into pages values (repeat('x', 50000), 'old'), ('other', 'old')`)
  const { change, cached, collection, kept } = await watching(t, ({ define }) =>
    define('pages', 'select value from pages where path = $1', [{ table: 'pages', id: 'path' }]),
  )
  await cached(collection, 'other')
  assert.deepEqual(await change(['x'.repeat(50_000)], "update pages set value = 'new' where path <> 'other'"), ['new'])
  await kept('other')
})

test('composite ids, tags, whole-table rules and cascades', async (t) => {
  await sql(`create table orgs (id int primary key, name text);
    create table members (org_id int references orgs on delete cascade, user_id text, role text, primary key (org_id, user_id));
    create table teams (id int primary key);
    create table seats (id int primary key, team int references teams on delete cascade);
    create table settings (suffix text primary key);
    insert into orgs values (1, 'a'), (2, 'b'); insert into settings values ('.');
    insert into members values (1, 'x', '1'), (1, 'y', '2'), (2, 'x', '3');
    insert into teams values (1); insert into seats values (7, 1)`)
  const shop = app(t)
  const members = shop.define(
    'members',
    'select name || role || suffix as value from members join orgs on id = org_id, settings where id = $1 and user_id = $2',
    [
      { table: 'members', id: { org: 'org_id', user: 'user_id' } },
      { table: 'orgs', tag: 'org:{id}' },
      { table: 'settings' },
    ],
    { params: ({ org, user }) => [org, user], tags: ({ org }) => [`org:${org}`] },
  )
  const seats = shop.define('seats', 'select team as value from seats where id = $1', [{ table: 'seats', id: 'id' }])
  const feed = await shop.watch()
  const [x1, y1, x2] = [
    { org: 1, user: 'x' },
    { user: 'y', org: 1 },
    { org: 2, user: 'x' },
  ]
  const change = (ids, statement) => afterChange(shop, feed, members, ids, statement)
  await shop.cached(members, x2)
  assert.deepEqual(await change([x1], "update members set role = '9' where role = '1'"), ['a9.'])
  assert.deepEqual(await change([x1, y1], "update orgs set name = 'A' where id = 1"), ['A9.', 'A2.'])
  await shop.assertKept(members, x2)
  assert.deepEqual(await change([x1, x2], "update settings set suffix = '!'"), ['A9!', 'b3!'])
  assert.deepEqual(await afterChange(shop, feed, seats, [7], 'delete from teams'), [null])
})

test('partitions: rows, moves, truncating one, and adding, attaching and dropping one', async (t) => {
  await sql(`create table parts (id int primary key, value text) partition by range (id);
    create table parts_a partition of parts for values from (0) to (10);
    create table parts_b partition of parts for values from (10) to (20);
    insert into parts values (1, 'old'), (2, 'old'), (11, 'old')`)
  const { change, cached, collection, kept } = await watching(t, ({ define }) =>
    define('parts', 'select value from parts where id = $1', [{ table: 'parts', id: 'id' }]),
  )
  await cached(collection, 11)
  assert.deepEqual(await change([1], "update parts set value = 'new' where id = 1"), ['new'])
  assert.deepEqual(await change([2, 12], 'update parts set id = 12 where id = 2'), [null, 'old'])
  await kept(11)
  assert.deepEqual(await change([11], 'truncate parts_b'), [null])
  const add =
    "create table parts_c partition of parts for values from (20) to (30); insert into parts values (21, 'added')"
  assert.deepEqual(await change([21], add), ['added'])
  await sql("create table parts_d (value text, id int primary key); insert into parts_d values ('attached', 31)")
  assert.deepEqual(await change([31], 'alter table parts attach partition parts_d for values from (30) to (40)'), [
    'attached',
  ])
  assert.deepEqual(await change([31], "update parts set value = 'new' where id = 31"), ['new'])
  assert.deepEqual(await change([21], 'drop table parts_c'), [null])
})

test('quoted, schema-qualified and mixed-case names', async (t) => {
  const tables = {
    '"Order ""Lines""; --"': '"Order ""Lines""; --"',
    'billing.invoices': 'billing.invoices',
    '"My.Schema"."größe"': '"My.Schema"."größe"',
    User: '"User"',
    SHOUTED: 'shouted',
  }
  await sql('create schema billing; create schema "My.Schema"; create table invoices (id int)')
  const shop = app(t)
  const collections = []
  for (const [table, name] of Object.entries(tables)) {
    await sql(`create table ${name} ("Line Id" int primary key, value text); insert into ${name} values (1, 'old')`)
    const select = `select value from ${name} where "Line Id" = $1`
    collections.push([name, shop.define(table, select, [{ table, id: 'Line Id' }])])
  }
  const feed = await shop.watch()
  for (const [name, collection] of collections) {
    assert.deepEqual(await afterChange(shop, feed, collection, [1], `update ${name} set value = 'new'`), ['new'], name)
  }
})

test('ids of each column type, as applications spell them', async (t) => {
  const uuid = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
  const kinds = [
    // The type, the row that changes, its spellings, and a row that stays.
    ['bigint', '9007199254740993', ['9007199254740993', 9007199254740993n], '9007199254740992'],
    ['uuid', uuid, [uuid, uuid.toUpperCase()], uuid.replace('a0', 'b0')],
    ['text', "~it's {ü} 🎉\n", ["~it's {ü} 🎉\n"], ''],
    ['boolean', true, [true, 'true', 1], false],
    ['date', '2024-02-29', ['2024-02-29', new Date(2024, 1, 29), new Date('2024-02-29')], '2024-03-01'],
    ['timestamptz', '2024-02-29 12:00:00.5+00', [new Date('2024-02-29T12:00:00.5Z')], '2024-03-01 00:00:00+00'],
    ['numeric(5, 2)', '1.50', ['1.50', 1.5], '2.25'],
  ]
  const shop = app(t)
  const collections = []
  for (const [index, [type, changed, , other]] of kinds.entries()) {
    const table = `typed${index}`
    await sql(`create table ${table} (id ${type} primary key, value text)`)
    await sql(`insert into ${table} values ($1, 'old'), ($2, 'other')`, [changed, other])
    const select = `select value from ${table} where id = $1`
    collections.push(shop.define(table, select, [{ table, id: ['id'] }], { params: (id) => id }))
  }
  const feed = await shop.watch()
  for (const [index, [type, , spellings, other]] of kinds.entries()) {
    await shop.cached(collections[index], [other])
    const update = `update typed${index} set value = 'new' where value = 'old'`
    const ids = spellings.map((spelling) => [spelling])
    assert.deepEqual(
      await afterChange(shop, feed, collections[index], ids, update),
      spellings.map(() => 'new'),
      type,
    )
    await shop.assertKept(collections[index], [other])
  }
})

test('a time is matched as a session or a process in any zone writes it', async (t) => {
  const client = await session(t)
  await client.query('set datestyle = iso')
  const { rows: zones } = await client.query("select name from pg_timezone_names where name !~ '^(posix|right)/'")
  await client.query(`create function pg_temp.spelled(zones text[], at timestamptz) returns setof text as $$
    declare zone text; begin foreach zone in array zones loop
      perform set_config('timezone', zone, true); return next at::text; return next to_json(at) #>> '{}';
    end loop; end $$ language plpgsql`)
  const spellings = async (at) =>
    (
      await client.query('select distinct pg_temp.spelled($1, $2) as text', [zones.map(({ name }) => name), at])
    ).rows.map(({ text }) => text)
  for (const year of [1980, 1981, 1985, 1988, 1995, 2010, 2016, 2030]) {
    for (const at of [`${year}-01-01 00:00:00+00`, `${year}-07-01 23:59:59.12345+00`]) {
      const forms = timeForms(at)
      assert.deepEqual(
        (await spellings(at)).filter((text) => !forms.includes(text)),
        [],
        at,
      )
    }
  }

  await sql(`create table slots (at timestamptz primary key, day date, value text); alter table slots replica identity full;
    insert into slots values ('2024-02-29 12:00:00.5+00', '2024-02-29', 'old'), ('2025-01-01 00:00+00', null, 'other'),
      ('1900-01-01 00:00+00', null, 'early')`)
  const shop = app(t)
  const slots = shop.define('slots', 'select value from slots where at = $1', [{ table: 'slots', id: 'at' }])
  const days = shop.define('days', 'select value from slots where day is not null', [{ table: 'slots', id: ['day'] }], {
    params: () => [],
  })
  const feed = await shop.watch()
  const change = (ids, value, old) =>
    afterChange(shop, feed, slots, ids, `update slots set value = '${value}' where value = '${old}'`)
  const midnightInLima = [new Date('2024-02-29T00:00-05:00')]
  await Promise.all([shop.cached(slots, '2025-01-01 00:00:00+00'), shop.cached(days, midnightInLima)])
  const ids = ['2024-02-29 07:00:00.5-05', '2024-02-29 17:45:00.5+05:45', '2024-03-01T01:00:00.5+13:00']
  assert.deepEqual(await change(ids, 'new', 'old'), ['new', 'new', 'new'])
  assert.equal(await days.get(midnightInLima), 'new')
  await shop.assertKept(slots, '2025-01-01 00:00:00+00')
  assert.deepEqual(await change(['1899-12-31 18:51:24-05:08:36'], 'later', 'early'), ['later'])
})

test('an id that its column compares loosely is refused with a key, and works with that key', async (t) => {
  await sql(`create extension citext; create domain email as citext;
    create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    create collation loosest (provider = icu, locale = 'und-u-ks-level1-ka-shifted-kn', deterministic = false)`)
  const kinds = [
    // The type, what it ignores, and spellings of the row 'Zoé 7'.
    ['email', /ignores case,/, ['zoé 7', 'ZOé 7']],
    ['char(8)', /ignores trailing spaces,/, ['Zoé 7', 'Zoé 7 ', 'Zoé 7          ']],
    ['text collate caseless', /width and case,/, ['ZOÉ 7', 'zoe\u0301 7', 'ｚoé 7']],
    ['text collate loosest', /accents and case and punctuation and leading zeros/, ['zoe7', 'Z-O-È 007']],
  ]
  for (const [index, [type, cause, spellings]] of kinds.entries()) {
    const table = `loose${index}`
    await sql(`create table ${table} (id ${type}, n int, value text, primary key (id, n));
      insert into ${table} values ('Zoé 7', 1, 'old'), ('other', 1, 'old')`)
    const define = (shop, key?) =>
      shop.define(
        table,
        `select value from ${table} where id = $1 and n = 1`,
        [{ table, id: { 'the id': 'id', n: 'n' } }],
        {
          key,
          params: (id) => [id['the id']],
        },
      )
    const idOf = (text) => ({ 'the id': text, n: 1 })
    let remedy: string
    for (const key of [undefined, (id) => id]) {
      const refused = app(t)
      define(refused, key)
      const error = await refused.watch().catch((error) => error)
      assert.equal(error.code, 'FEED_SETUP')
      assert.match(error.message, cause)
      remedy = error.remedy
    }
    const key = new Function(`return ${remedy.split('key: ')[1]}`)()
    const { change, cached, collection, kept, feed } = await watching(t, (shop) => define(shop, key))
    await cached(collection, idOf('other'))
    const values = await change(spellings.map(idOf), `update ${table} set value = 'new' where id <> 'other'`)
    assert.deepEqual(new Set(values), new Set(['new']), type)
    await kept(idOf('other'))
    await feed.close()
  }
})

test('spellings that no key brings together clear the collection, and a tag takes a UUID in either case', async (t) => {
  const uuid = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'
  await sql(`create extension if not exists citext;
    create table logins (name citext, org uuid, value text, primary key (name, org));
    insert into logins values ('Ada', '${uuid}', 'old')`)
  const shop = app(t)
  const select = 'select value from logins where name = $1'
  const onlyLetters = (id) => /^[a-z]+$/i.exec(id)[0]
  const tags = (id) => [`login:${id}`]
  const collections = [
    [shop.define('checked', select, [{ table: 'logins', id: 'name' }], { key: onlyLetters }), 'aDa'],
    [shop.define('tagged', select, [{ table: 'logins', tag: 'login:{name}' }], { tags }), 'aDa'],
    [shop.define('orgs', select, [{ table: 'logins', tag: 'org:{org}' }], { tags: () => [`org:${uuid}`] }), 'Ada'],
  ]
  const feed = await shop.watch()
  for (const [collection, id] of collections) {
    const update = `update logins set value = '${collection.name}'`
    assert.deepEqual(await afterChange(shop, feed, collection, [id], update), [collection.name])
  }
})

test('a change that does not reveal its id clears the collection', async (t) => {
  await sql("create table blobs (id bytea primary key, value text); insert into blobs values ('\\xff', 'old')")
  const params = (hex) => [Buffer.from(hex, 'hex')]
  const { change } = await watching(t, ({ define }) =>
    define('blobs', 'select value from blobs where id = $1', [{ table: 'blobs', id: 'id' }], { params }),
  )
  assert.deepEqual(await change(['ff'], "update blobs set value = 'new'"), ['new'])
})

test('a change made while the replica identity hid the old id clears the collection', async (t) => {
  await sql(`create table handles (id int primary key, handle text, value text);
    alter table handles replica identity full; insert into handles values (1, 'before', 'old')`)
  const { change } = await watching(t, ({ define }) =>
    define('handles', 'select value from handles where handle = $1', [{ table: 'handles', id: 'handle' }]),
  )
  const hidden = `alter table handles replica identity default; update handles set handle = 'after';
    alter table handles replica identity full`
  assert.deepEqual(await change(['before'], hidden), [null])
})

test('a scoped collection takes the scope from its column, and is cleared without one', async (t) => {
  await sql(`create table notes (tenant text, id int, value text, primary key (tenant, id));
    insert into notes values ('a', 1, 'old'), ('b', 1, 'old')`)
  let tenant = 'b'
  const shop = app(t, { scope: () => tenant })
  const select = 'select value from notes where id = $1 and tenant = $2'
  const params = (id, scope) => [id, scope]
  const exact = shop.define('exact', select, [{ table: 'notes', id: 'id', scope: 'tenant' }], { params })
  const rough = shop.define('rough', select, [{ table: 'notes', id: 'id' }], { params })
  const feed = await shop.watch()
  await shop.cached(exact, 1)
  tenant = 'a'
  await shop.cached(rough, 1)
  assert.deepEqual(await afterChange(shop, feed, exact, [1], "update notes set value = 'new' where tenant = 'a'"), [
    'new',
  ])
  assert.equal(await rough.get(1), 'new')
  tenant = 'b'
  await shop.assertKept(exact, 1)
})

test('a transaction that arrives in parts holds nothing up, and counts only if it commits', async (t) => {
  const [defineParted, defineBeside] = [await simpleTable('parted'), await simpleTable('passing')]
  await sql('create table ballast (id int, filler text); alter table ballast alter filler set storage plain')
  const shop = app(t)
  const [parted, passing] = [defineParted(shop), defineBeside(shop)]
  const feed = await shop.watch()
  const { slot } = await feed.status()
  const writer = await session(t)
  const parts = async () =>
    Number(
      (await sql('select stream_count from pg_stat_replication_slots where slot_name = $1', [slot]))[0]?.stream_count ??
        0,
    )
  async function sendPart(statement) {
    const before = await parts()
    await writer.query(`${statement}; insert into ballast select generate_series(1, 700), repeat('x', 7000)`)
    // A commit flushes the log, which the stream does not read before that.
    await until(() => feed.sync().then(async () => (await parts()) > before))
  }
  for (const id of [1, 2, 3]) await shop.cached(parted, id)

  await sendPart("begin; update parted set value = 'undone' where id = 3")
  await writer.query('rollback')
  await sendPart("begin; update parted set value = 'new' where id = 1")
  assert.deepEqual(await afterChange(shop, feed, passing, [1], "update passing set value = 'new'"), ['new'])
  await shop.assertKept(parted, 1)
  await sendPart("savepoint s; alter table passing drop id; insert into passing values ('undone')")
  await sendPart("rollback to s; insert into parted values (4, 'born')")
  await writer.query('commit')
  await feed.sync()
  assert.deepEqual(await parted.getMany([1, 4]), ['new', 'born'])
  for (const id of [2, 3]) await shop.assertKept(parted, id)

  // The server described the table only inside the parts.
  assert.deepEqual(await afterChange(shop, feed, parted, [2], "update parted set value = 'new' where id = 2"), ['new'])
  await shop.assertKept(parted, 3)
  await shop.cached(passing, 2)
  const update = "update passing set value = 'newer' where id = 1"
  assert.deepEqual(await afterChange(shop, feed, passing, [1], update), ['newer'])
  await shop.assertKept(passing, 2)
  assert.deepEqual(shop.errors, [])
})

test('a large transaction invalidates exactly its rows, and a larger one clears its own collection only', async (t) => {
  const [defineBulk, defineBeside] = [await simpleTable('bulk'), await simpleTable('beside')]
  const last = MAX_TARGETS_PER_COLLECTION + 1
  await sql(`insert into bulk select generate_series(4, ${last}), 'old'`)
  const shop = app(t)
  const [bulk, beside] = [defineBulk(shop), defineBeside(shop)]
  const feed = await shop.watch()
  const change = (ids, statement) => afterChange(shop, feed, bulk, ids, statement)
  await shop.cached(bulk, 1)
  assert.deepEqual(await change([2, last], "update bulk set value = 'new' where id > 1"), ['new', 'new'])
  await shop.assertKept(bulk, 1)

  for (const id of [1, 2]) await shop.cached(beside, id)
  const before = shop.cache.stats().bulk.invalidations
  const both = "update bulk set value = 'newer'; update beside set value = 'new' where id = 1"
  assert.deepEqual(await change([1, last], both), ['newer', 'newer'])
  assert.ok(shop.cache.stats().bulk.invalidations - before <= 1)
  assert.equal(await beside.get(1), 'new')
  await shop.assertKept(beside, 2)
})

test('migrations that the stream does not tell of clear the collection', async (t) => {
  const { change } = await watching(t, await simpleTable('migrated'))
  assert.deepEqual(await change([1], 'alter table migrated alter value type text using upper(value)'), ['OLD'])
  const swap = `create table fresh (id int primary key, value text); insert into fresh values (1, 'swapped');
    alter table migrated rename to retired; alter table fresh rename to migrated`
  assert.deepEqual(await change([1], swap), ['swapped'])
  assert.deepEqual(await change([1], "update migrated set value = 'new'"), ['new'])
})

test('so do changes to the types, policies and views through which a table is read', async (t) => {
  await sql(`create type direct as enum ('a'); create type listed as enum ('a'); create type deep as enum ('a');
    create type ranged as enum ('a'); create type span as range (subtype = ranged);
    create domain named as deep; create type pair as (one named[], two int);
    create table shown (id int primary key, d direct, l listed[], p pair, s span_multirange, at timestamp);
    insert into shown values (1, 'a', '{a}', ('{a}', 2), '{[a,a]}', '2024-01-01');
    create role viewer; grant select on shown to viewer; create policy visible on shown using (true);
    create view inner_view as select id, to_json(shown)::text as text from shown; alter view inner_view owner to viewer;
    create view outer_view as select id, text as value from inner_view`)
  const select = 'select value from outer_view where id = $1'
  const { change, cached, collection, cache } = await watching(t, ({ define }) =>
    define('shown', select, [{ table: 'shown', id: 'id' }]),
  )
  for (const migration of [
    ...['direct', 'listed', 'deep', 'ranged'].map((type) => `alter type ${type} rename value 'a' to 'b'`),
    'alter type pair rename attribute two to second',
    'alter type pair add attribute third int',
    "alter table shown add extra text default 'filled'",
    'alter table shown rename extra to more',
    'alter table shown drop more',
    "set local timezone = 'UTC'; alter table shown alter at type timestamptz",
    'create or replace view outer_view as select id, upper(text) as value from inner_view',
    'alter table shown enable row level security; alter policy visible on shown using (false)',
    'alter policy visible on shown using (true)',
  ]) {
    const before = await cached(collection, 1)
    const [after] = await change([1], migration)
    assert.notEqual(after, before, migration)
    assert.equal(after, (await sql(select, [1]))[0]?.value ?? null, migration)
  }
  for (const upkeep of [
    'vacuum (freeze, analyze) shown',
    'create index on shown (d)',
    'create temp view mine as table shown',
  ]) {
    const { loads } = await cached(collection, 1).then(() => cache.stats().shown)
    await change([1], upkeep)
    assert.equal(cache.stats().shown.loads, loads, upkeep)
  }
})

test('a migration that is undone before the feed looks still clears the collection', async (t) => {
  await sql("create type mood as enum ('old'); create table moods (id int primary key, value mood)")
  await sql("insert into moods values (1, 'old')")
  const { feed, collection, cached, watch } = await watching(t, ({ define }) =>
    define('moods', 'select value from moods where id = $1', [{ table: 'moods', id: 'id' }]),
  )
  await feed.close()
  await sql("alter type mood rename value 'old' to 'brief'")
  assert.equal(await cached(collection, 1), 'brief')
  await sql("alter type mood rename value 'brief' to 'old'")
  await (await watch()).sync()
  assert.equal(await collection.get(1), 'old')
})

// Last: once Redis has had a near cache, each new prefix waits out one lease.
test('a change arrives without sync, in the near cache of another process too', async (t) => {
  const define = await simpleTable('nearby')
  await watching(t, define)
  const other = app(t)
  const items = define(other, { near: true })
  await until(async () => (await items.get(1)) && other.cache.stats().nearby.nearHits > 0)
  await sql("update nearby set value = 'new'")
  await until(async () => (await items.get(1)) === 'new')
})
