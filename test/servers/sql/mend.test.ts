import assert from 'node:assert/strict'
import { test } from 'node:test'
import { startDatabases } from './databases.ts'

const database = await startDatabases(['app', 'other', 'backup'])

const mend = async (client, ...names) => {
  const tables = names.map((name) => ({ schema: 'public', name }))
  return (await client.query('SELECT pgunstale.mend($1)', [JSON.stringify(tables)])).rows[0].mend
}

test('a role brings its own new and changed tables up to date, and no others', async (t) => {
  const { admin, as, install, watched, logged } = await database(t, 'CREATE TABLE first (id int)')
  await install()
  const [app, other] = [await as('app'), await as('other')]
  await app.query(`CREATE TABLE "it's $new?" (id int PRIMARY KEY, n int); CREATE UNLOGGED TABLE scratch (id int);
    CREATE TABLE events (day int) PARTITION BY LIST (day); CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
    CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent)`)
  await admin.query('CREATE TABLE foreign_owner (id int)')
  const names = ["it's $new?", 'scratch', 'events_1', 'parent', 'foreign_owner', 'missing']
  assert.equal(await mend(other, ...names), 0)
  assert.equal(await mend(app, ...names), 4)
  assert.equal(await mend(app, ...names), 0)
  assert.deepEqual(await watched(), ['child', 'events', 'first', "it's $new?", 'parent'])

  await app.query(`CREATE INDEX ON "it's $new?" (n)`)
  assert.equal(await mend(app, ...names), 1)
  assert.deepEqual(await logged(app, `INSERT INTO "it's $new?" VALUES (1, 2)`), [['id=1', 'n=2']])
})

test('it keeps to what installs and uninstalls chose', async (t) => {
  const { admin, as, install, uninstall, watched } = await database(
    t,
    'CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE c ()',
  )
  const all = ['a', 'b', 'c', 'later', 'queue', 'theirs']
  await install({ tables: ['a'] })
  assert.equal(await mend(admin, ...all), 0)

  await install({ exclude: ['b', 'queue'] })
  await uninstall({ tables: ['c'] })
  await admin.query('CREATE TABLE later (); CREATE TABLE queue (); ALTER TABLE a DISABLE TRIGGER USER')
  const other = await as('other')
  await other.query('CREATE TABLE theirs ()')
  await install({ exclude: ['theirs'] }, 'other')
  assert.equal(await mend(admin, ...all), 1)
  assert.deepEqual(await watched(), ['later'])

  await admin.query('ALTER TABLE a ENABLE TRIGGER USER')
  assert.equal(await mend(admin, ...all), 1)
  await uninstall({ exclude: ['a'] })
  assert.equal(await mend(admin, ...all), 0)
  assert.deepEqual(await watched(), ['a'])
})

test('it gives way to a migration, and leaves nothing that stops one', async (t) => {
  const { admin, as, install, watched } = await database(t, 'CREATE TABLE users (id int)')
  await install()
  const migration = await as('postgres')
  await migration.query(`ALTER TABLE users RENAME TO users_old; CREATE TABLE users (id int) PARTITION BY LIST (id);
    CREATE TABLE users_1 PARTITION OF users FOR VALUES IN (1); CREATE TABLE free ()`)
  await migration.query('BEGIN; LOCK users_1')
  assert.equal(await mend(admin, 'users', 'free'), 1)
  await migration.query('LOCK users NOWAIT')
  assert.equal(await mend(admin, 'users'), null)
  await migration.query('COMMIT')
  assert.equal(await mend(admin, 'users'), 1)
  await migration.query('ALTER TABLE users ATTACH PARTITION users_old DEFAULT')
  assert.deepEqual(await watched(), ['free', 'users'])

  await migration.query('CREATE SCHEMA gone; CREATE TABLE gone.notes ()')
  await install()
  await migration.query('DROP TABLE gone.notes')
  await mend(admin)
  await migration.query('DROP SCHEMA gone')
  await admin.query('BEGIN READ ONLY')
  await migration.query('CREATE TABLE last ()')
  assert.equal(await mend(admin, 'last'), 0)
})

test('a role may read the log only while it may read every watched table', async (t) => {
  const { admin, as, install } = await database(t, 'CREATE TABLE open (); GRANT SELECT ON open TO backup')
  await install()
  const [app, backup] = [await as('app'), await as('backup')]
  await backup.query('TABLE pgunstale.log')
  await app.query('CREATE TABLE secret ()')
  await mend(app, 'secret')
  await assert.rejects(backup.query('TABLE pgunstale.log'), /permission denied/)
  await admin.query('GRANT SELECT ON secret TO backup')
  await mend(app, 'secret')
  await backup.query('TABLE pgunstale.log')
})

test('it is not waiting for a lock by the time that a migration would look for a deadlock', async (t) => {
  const { admin, as, install } = await database(t)
  await install()
  await admin.query('CREATE TABLE posts (id int)')
  await (await as('postgres')).query('BEGIN; LOCK posts IN SHARE UPDATE EXCLUSIVE MODE')
  const waits = []
  admin.on('notice', ({ message }) => waits.push(message))
  await admin.query("SET deadlock_timeout = '1ms'; SET log_lock_waits = on; SET client_min_messages = log")
  assert.equal(await mend(admin, 'posts'), null)
  assert.deepEqual(waits, [])
})
