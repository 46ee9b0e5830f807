/** What worked without the install works with it. */
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { installScript } from '../../../src/sql/postgres/install.ts'
import { startDatabases } from './databases.ts'

const database = await startDatabases(['app', 'other', 'backup', 'member', 'tenant'])

const USERS = 'CREATE TABLE users (id int PRIMARY KEY, name text)'
const EVENTS = `CREATE TABLE events (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
  CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)`

const scalar = async (client, expression) => (await client.query(`SELECT ${expression} AS value`)).rows[0].value

/** Runs pg_dump, and then psql, which stops at the first error. */
async function copy(from: string, to: string, ...flags: string[]) {
  const { run, dir } = database.postgres
  await run('pg_dump', [...flags, '--file', `${dir}/dump.sql`, from])
  await run('psql', ['--no-psqlrc', '--set', 'ON_ERROR_STOP=1', '--file', `${dir}/dump.sql`, to])
}

test('dumps restore, writes to the copy work, and it is cached only where its triggers can log', async (t) => {
  const tables =
    'CREATE SCHEMA shop AUTHORIZATION app; SET ROLE app; CREATE TABLE shop.items (id int PRIMARY KEY); RESET ROLE'
  const source = await database(t, tables)
  await source.install()
  await source.logged(source.admin, 'INSERT INTO shop.items VALUES (1)')
  for (const [flags, isWatched] of [
    [[], true],
    [['--no-owner', '--no-acl'], false],
    [['--no-acl'], false],
    [['--schema', 'shop'], false],
    [['--data-only'], true],
    [['--data-only', '--disable-triggers'], false],
  ] as const) {
    const isDataOnly = flags[0] === '--data-only'
    const target = await database(t, isDataOnly ? tables : '')
    if (isDataOnly) await target.install().then(target.wake)
    await copy(source.urlOf(), target.urlOf(), ...flags)
    const writer = flags[0] === '--no-owner' ? target.admin : await target.as('app')
    await writer.query('INSERT INTO shop.items VALUES (2)')
    if (flags[0] !== '--no-owner') assert.deepEqual(await target.watched(), isWatched ? ['items'] : [], `${flags}`)
    await target.install()
    assert.deepEqual(await target.due(), [], `${flags}`)
    assert.deepEqual(await target.logged(writer, 'INSERT INTO shop.items VALUES (3)'), [['id=3']], `${flags}`)
  }
})

test('a role that could dump the database still can, and a member of it can still be dropped', async (t) => {
  const { admin, install, urlOf } = await database(
    t,
    `SET ROLE app; ${USERS}; CREATE TABLE notes (); ALTER TABLE notes ENABLE ROW LEVEL SECURITY; RESET ROLE;
    ALTER ROLE backup BYPASSRLS; GRANT SELECT ON users, notes TO backup; CREATE ROLE passing BYPASSRLS IN ROLE backup`,
  )
  await install()
  for (const role of ['app', 'backup']) await database.postgres.run('pg_dump', [urlOf(role)])
  await admin.query('DROP ROLE passing')
})

test('keys reach only the roles that may read them, or that the install named', async (t) => {
  const { admin, as, install, wake } = await database(
    t,
    `ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO member; CREATE TABLE secrets (email text PRIMARY KEY); REVOKE ALL ON secrets FROM member;
    ${USERS}; ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE TABLE open (id int PRIMARY KEY); GRANT SELECT ON users, open TO tenant`,
  )
  const [tenant, member] = [await as('tenant'), await as('member')]
  async function keysOfNewRows(id) {
    await wake()
    const [, epoch, snapshot] = await scalar(tenant, 'pgunstale.changes_since(NULL, NULL)')
    await admin.query(
      `INSERT INTO secrets VALUES ('${id}'); INSERT INTO users VALUES (${id}); INSERT INTO open VALUES (${id})`,
    )
    const [, , , , changes] = await scalar(tenant, `pgunstale.changes_since('${snapshot}', '${epoch}')`)
    return changes.map(([, keys]) => keys)
  }
  await install()
  assert.deepEqual(await keysOfNewRows(1), [null, null, ['id=1']])
  await install({ roles: ['tenant'] })
  assert.deepEqual(await keysOfNewRows(2), [['email=2'], ['id=2'], ['id=2']])
  await install()
  assert.deepEqual(await keysOfNewRows(3), [null, null, ['id=3']])
  for (const client of [tenant, member])
    for (const text of ['SELECT keys FROM pgunstale.log', "INSERT INTO pgunstale.log (family) VALUES ('')"])
      await assert.rejects(client.query(text), /permission denied/)
  await assert.rejects(tenant.query("SELECT pgunstale.choose('postgres', true, '{}', '{tenant}')"), { code: '42501' })
})

test('roles that are no superusers each install on their own tables', async (t) => {
  const { admin, as, install, uninstall, logged, watched } = await database(t)
  const [app, other] = [await as('app'), await as('other')]
  await app.query(USERS)
  await other.query(`${USERS.replace('users', 'people')}; GRANT INSERT ON people TO member`)
  await assert.rejects(install({}, 'app'), /may not create the schema.*CREATE SCHEMA pgunstale AUTHORIZATION app/s)
  await admin.query('CREATE SCHEMA pgunstale AUTHORIZATION app')
  await assert.rejects(install({}, 'other'), /belongs to app.*Install as that role first/s)
  assert.deepEqual((await install({}, 'app')).skipped, [{ table: 'public.people', reason: 'belongs to another role' }])
  await assert.rejects(install({ roles: ['other'] }, 'other'), /Only app, which owns the log/)
  assert.deepEqual((await install({}, 'other')).changed, ['public.people'])
  assert.deepEqual((await install()).changed, [])
  const member = await as('member')
  assert.deepEqual(await logged(member, 'INSERT INTO people VALUES (1)'), [['id=1']])

  for (const [index, revoked] of [
    'ALL ON pgunstale.log FROM other',
    'ALL ON pgunstale.awake FROM PUBLIC',
    'ALL ON SCHEMA pgunstale FROM PUBLIC',
  ].entries()) {
    await admin.query(`REVOKE ${revoked}`)
    await member.query(`INSERT INTO people VALUES (${index + 2})`)
    assert.deepEqual(await watched(), ['users'], revoked)
    await install()
  }
  await uninstall({}, 'other')
  assert.deepEqual(await watched(), ['users'])
  await uninstall({}, 'app')
  assert.equal(await scalar(admin, "(SELECT count(*)::int FROM pg_proc WHERE proname ~ '^pgunstale|^mend$')"), 0)
})

test('an install that would do harm, or is mistaken, refuses before it changes anything', async (t) => {
  const { admin, install } = await database(t, USERS)
  await assert.rejects(install({ roles: ['nobody'] }), /There is no role nobody/)
  await assert.rejects(install({ tables: ['user'] }), /There is no table user/)
  await admin.query('REVOKE EXECUTE ON FUNCTION set_config FROM PUBLIC')
  await assert.rejects(install(), /writes would fail.*GRANT EXECUTE ON FUNCTION set_config TO PUBLIC/s)
  await assert.rejects(admin.query(installScript('unstale', {})), /writes would fail/)
  assert.equal(await scalar(admin, "to_regnamespace('pgunstale')"), null)
})

test('installs that start together each succeed, and change each table once', async (t) => {
  const { install, due } = await database(t, `${USERS}; ${EVENTS}`)
  const all = await Promise.all([install(), install(), install()])
  assert.deepEqual(all.flatMap(({ changed }) => changed).sort(), ['public.events', 'public.users'])
  assert.deepEqual(await due(), [])
})

test('partitions can be added, attached, truncated and detached', async (t) => {
  const { admin, install, logged, watched, due } = await database(
    t,
    `${EVENTS}; CREATE TABLE staged (LIKE events INCLUDING ALL)`,
  )
  await install()
  await admin.query('CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2); TRUNCATE events_1')
  assert.deepEqual(await due(), [])
  assert.deepEqual(await logged(admin, 'INSERT INTO events_2 VALUES (2, 7)'), [['day=2', 'id=7']])
  assert.deepEqual(await logged(admin, 'UPDATE events SET day = 1'), [
    ['day=2', 'id=7'],
    ['day=1', 'id=7'],
  ])

  await admin.query(
    'ALTER TABLE events ATTACH PARTITION staged FOR VALUES IN (3); ALTER TABLE events DETACH PARTITION events_1',
  )
  assert.deepEqual(await watched(), ['events'])
  await install()
  assert.deepEqual(await logged(admin, 'INSERT INTO staged VALUES (3, 1)'), [['day=3', 'id=1']])

  await admin.query('ALTER TABLE events RENAME TO past; CREATE TABLE events (LIKE past) PARTITION BY LIST (day)')
  await install()
  await admin.query('ALTER TABLE events ATTACH PARTITION past DEFAULT')
  assert.deepEqual(await watched(), ['events', 'events_1'])
})

test('a table with a foreign partition, or a child without a trigger, is written as before and not cached', async (t) => {
  const { admin, install, watched, logged } = await database(
    t,
    `${USERS}; CREATE TABLE visits (day int) PARTITION BY LIST (day)`,
  )
  await install()
  await admin.query(`CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER archive FOREIGN DATA WRAPPER nothing;
    CREATE FOREIGN TABLE old_visits PARTITION OF visits FOR VALUES IN (0) SERVER archive; CREATE TABLE admins () INHERITS (users)`)
  assert.ok(!(await watched()).includes('users'))
  assert.deepEqual((await install()).skipped, [{ table: 'public.visits', reason: 'is or has a foreign table' }])
  assert.deepEqual(await watched(), ['admins', 'users'])
  assert.deepEqual(await logged(admin, 'INSERT INTO admins VALUES (1)'), [['id=1']])
})

test('no change of a table is refused or fails a later write, and each that matters makes an install due', async (t) => {
  const { admin, install, logged, due } = await database(
    t,
    'CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.posts (id int PRIMARY KEY, slug text UNIQUE, n int); SET search_path = a, b',
  )
  await admin.query("INSERT INTO posts VALUES (1, 's', 0)")
  await install()
  for (const [change, before, after] of [
    ['RENAME slug TO path', null, ['id=1', 'path=s']],
    ['DROP path', null, ['id=1']],
    ['ALTER n TYPE numeric', null, ['id=1']],
    ['SET SCHEMA b', ['id=1'], ['id=1']],
    ['OWNER TO app', ['id=1'], ['id=1']],
  ] as const) {
    await admin.query(`ALTER TABLE posts ${change}`)
    assert.deepEqual(await logged(admin, 'UPDATE posts SET n = n + 1'), [before], change)
    assert.deepEqual(await due(), ['posts'], change)
    await admin.query('GRANT ALL ON SCHEMA b TO app')
    await install()
    assert.deepEqual(await logged(admin, 'UPDATE posts SET n = n + 1'), [after], change)
  }
  await admin.query('DROP SCHEMA a; DROP TABLE posts')
  await assert.rejects(admin.query('DROP SCHEMA b'), { detail: /^function pgunstale_\w+\(\) depends on schema b$/ })
  await install()
  await admin.query('DROP SCHEMA b')
})

test('an update reports exactly the columns that it changed, and the old keys if they differ', async (t) => {
  const filler = Array.from({ length: 64 }, (_, index) => `c${index + 4} int`)
  const { admin, install, logged } = await database(
    t,
    `CREATE TABLE wide (id int PRIMARY KEY, price numeric, doc json, body text, ${filler}); CREATE INDEX ON wide (c67);
    INSERT INTO wide (id, price, doc, c67) VALUES (1, 1.0, '{}', 5); CREATE TABLE narrow (id int PRIMARY KEY, n int); INSERT INTO narrow VALUES (1, 1)`,
  )
  await install()
  const ANY = 2 ** 29
  for (const [write, bits, keys] of [
    ['narrow SET n = 1', ANY, ['id=1']],
    ['narrow SET n = NULL', ANY + 2, ['id=1']],
    ['narrow SET id = 2', ANY + 1, ['id=1', 'id=2']],
    ['wide SET price = 1.00', ANY + 2, ['c67=5', 'id=1']],
    ["wide SET doc = '{ }', body = ''", ANY + 4 + 8, ['c67=5', 'id=1']],
    ['wide SET c28 = 1, c30 = 1, c63 = 1', ANY + 2 ** 28 + 2 + 32, ['c67=5', 'id=1']],
    ['wide SET c67 = 6', ANY, ['c67=5', 'c67=6', 'id=1']],
    ["wide SET body = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n)", null, ['c67=6', 'id=1']],
  ] as const) {
    assert.deepEqual(await logged(admin, `UPDATE ${write}`), [keys], write)
    assert.equal(await scalar(admin, "(SELECT columns FROM pgunstale.log WHERE xid <> '0')"), bits, write)
  }
})

test("a table's next owner can add partitions, and cannot make the trigger run its code or miss a change", async (t) => {
  const { admin, as, install, logged } = await database(
    t,
    `${EVENTS}; CREATE TABLE items (id int PRIMARY KEY, n int, name text); INSERT INTO items VALUES (1, 1, 'a')`,
  )
  await install()
  await admin.query('ALTER TABLE events OWNER TO app; ALTER TABLE items OWNER TO app')
  const app = await as('app')
  await app.query('CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2)')
  const changedColumns = () => scalar(admin, "(SELECT columns FROM pgunstale.log WHERE xid <> '0')")

  // Some builds have no ICU, and so no collation in which different texts are equal.
  if (await scalar(admin, "EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')")) {
    await app.query(`CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    ALTER TABLE items ALTER name TYPE text COLLATE loose`)
    await logged(await as('app'), "UPDATE items SET name = 'A'")
    assert.equal(await changedColumns(), 2 ** 29 + 4)
  }

  await app.query(`CREATE TYPE digit AS ENUM ('1', '2');
    CREATE FUNCTION as_int(digit) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 0'; CREATE CAST (digit AS int) WITH FUNCTION as_int AS IMPLICIT;
    ALTER TABLE items ALTER n TYPE digit USING n::text::digit`)
  assert.deepEqual(await logged(await as('app'), "UPDATE items SET n = '2'"), [['id=1']])
  assert.equal(await changedColumns(), null)
})

test('a bulk write logs one row, spills nothing, and leaves other tables and later transactions their keys', async (t) => {
  const { admin, install, logged } = await database(t, `${USERS}; ${EVENTS}`)
  await install()
  const bulk = "INSERT INTO users SELECT n, repeat('x', 500) FROM generate_series(1, 5000) n"
  await admin.query("SET work_mem = '64kB'")
  assert.deepEqual(await logged(admin, `${bulk}; INSERT INTO events VALUES (1, 1)`), [null, ['day=1', 'id=1']])
  await admin.query('SET temp_file_limit = 0')
  assert.deepEqual(await logged(admin, "UPDATE users SET name = 'y'; DELETE FROM users WHERE id = 1"), [null])
  assert.deepEqual(
    await logged(admin, 'BEGIN; SAVEPOINT s; DELETE FROM users; ROLLBACK TO s; DELETE FROM users WHERE id = 2; COMMIT'),
    [['id=2']],
  )
})

test('a publication of all tables gains none, and serializable writers share no lock', async (t) => {
  const { admin, as, install, wake } = await database(
    t,
    `${USERS}; ${EVENTS}; CREATE PUBLICATION everything FOR ALL TABLES`,
  )
  await install()
  await wake()
  assert.equal(await scalar(admin, "(SELECT count(*)::int FROM pg_publication_tables WHERE schemaname <> 'public')"), 0)
  const writer = await as('postgres')
  await writer.query('BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO users VALUES (1)')
  assert.equal(await scalar(writer, '(SELECT count(*)::int FROM pg_locks WHERE mode = $$SIReadLock$$)'), 0)
})

test('odd names work in any encoding, and the script has nothing that Knex or a dollar quote would take', async (t) => {
  const odd = `é $install$ $body$ $pattern$ %s ? ' \\ "\n--`
  const quoted = (name) => `"${name.replaceAll('"', '""')}"`
  const table = `${quoted(odd)}.${quoted(odd)}`
  for (const encoding of ['UTF8', 'LATIN1', 'SQL_ASCII']) {
    const { admin, logged, watched, due, uninstall } = await database(
      t,
      `CREATE SCHEMA ${quoted(odd)}; CREATE TABLE ${table} (${quoted(odd)} text PRIMARY KEY, new int, row_keys int, changed int, "TG_OP" int);
      CREATE TABLE ${quoted(`not ${odd}`)} ()`,
      `ENCODING '${encoding}' TEMPLATE template0`,
    )
    const script = installScript('unstale', { exclude: [`not ${odd}`] })
    assert.doesNotMatch(script, /\?/)
    const settings =
      "concat(current_setting('search_path'), current_setting('lock_timeout'), current_setting('enable_seqscan'), current_setting('role'))"
    const before = await scalar(admin, settings)
    await admin.query(`BEGIN; SET LOCAL standard_conforming_strings = off`)
    await admin.query(script)
    assert.equal(await scalar(admin, settings), before)
    await admin.query('COMMIT')
    assert.deepEqual([await watched(), await due()], [[odd], [`not ${odd}`]])
    const keys = encoding === 'SQL_ASCII' ? [] : [`${odd}=é`]
    assert.deepEqual(await logged(admin, `INSERT INTO ${table} VALUES ('é'); UPDATE ${table} SET new = 1`), [
      keys,
      keys,
    ])
    assert.deepEqual((await uninstall()).changed, [`${odd}.${odd}`])
  }
})
