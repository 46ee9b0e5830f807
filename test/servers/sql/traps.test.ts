// Ways in which a query cache serves an old row. In each, the last read must equal an uncached one.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { installTriggers } from '../../../src/sql/index.ts'
import { until } from '../../support/wait.ts'
import { BLOG, DRIVER, startStages } from './stage.ts'

const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id=1'
const trigger = (name, body) =>
  `CREATE FUNCTION ${name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; RETURN NEW; END $$`

test('a cascade', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends('SELECT count(*) FROM comments WHERE post_id=1', 'DELETE FROM users WHERE id=2')
})

test('a write that names another key, of which the old and the new value both count', async (t) => {
  const { ends } = await stage(t, BLOG)
  const byAuthor = (id) => `SELECT * FROM posts WHERE author_id=${id} ORDER BY id`
  await ends([byAuthor(1), byAuthor(2)], 'UPDATE posts SET author_id=1 WHERE id=1')
})

test('a BEFORE trigger that changes a key', async (t) => {
  const { ends } = await stage(
    t,
    `${BLOG}; ${trigger('move', 'NEW.author_id := 2')};
    CREATE TRIGGER move BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION move()`,
  )
  await ends('SELECT * FROM posts WHERE author_id=2 ORDER BY id', "UPDATE posts SET title='z' WHERE id=7")
})

test('an upsert that finds its row by another key', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    'SELECT name FROM users WHERE id=3',
    "INSERT INTO users(email,name) VALUES('u3@x.io','z') ON CONFLICT(email) DO UPDATE SET name='z'",
  )
})

test('a phantom', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends("SELECT * FROM users WHERE email='new@x.io'", "INSERT INTO users(email,name) VALUES('new@x.io','n')")
})

test('a key that is not in the empty result', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    "SELECT p.id FROM posts p JOIN users u ON u.id=p.author_id WHERE p.id=1 AND u.name='n1'",
    "UPDATE users SET name='n1' WHERE id=2",
  )
})

test('an ON that does not filter the preserved side', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    'SELECT u.id,p.id AS post FROM users u LEFT JOIN posts p ON p.author_id=u.id AND u.id=1 ORDER BY 1, 2',
    'DELETE FROM users WHERE id=2',
  )
})

test('a filter above LIMIT or a window', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    [
      'SELECT * FROM (SELECT * FROM posts ORDER BY id DESC LIMIT 1) p WHERE author_id=1',
      'SELECT * FROM (SELECT id, author_id, rank() OVER (ORDER BY id DESC) FROM posts) p WHERE author_id=1 ORDER BY id',
      'SELECT * FROM (SELECT DISTINCT ON (published) * FROM posts ORDER BY published, id DESC) p WHERE author_id=1',
    ],
    "INSERT INTO posts(author_id,title) VALUES(2,'x')",
  )
})

test('a self-join, and OR', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    [
      'SELECT b.* FROM posts a JOIN posts b ON b.author_id=a.author_id WHERE a.id=1 ORDER BY b.id',
      "SELECT * FROM posts WHERE id=1 OR title='x' ORDER BY id",
    ],
    "UPDATE posts SET title='x' WHERE id=201",
  )
})

test('values that are equal in SQL and spelled differently', async (t) => {
  const { ends, warm, same, client } = await stage(
    t,
    `CREATE EXTENSION citext;
    CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TABLE u (id int PRIMARY KEY, email citext UNIQUE, nick text COLLATE loose UNIQUE, token uuid UNIQUE,
      price numeric UNIQUE, code char(4) UNIQUE, word varchar(9) UNIQUE, name text);
    INSERT INTO u VALUES (1, 'Ada@x.io', 'Ada', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.00, 'ab', 'w', 'a')`,
  )
  const conditions = [
    "email='ADA@X.IO'",
    "nick='ADA'",
    "id=' 01'",
    'id=1.0',
    'id=0.6::int',
    "token='{A0EEBC999C0B4EF8BB6D6BB9BD380A11}'",
    'price=1.0',
    "code='ab  '",
    "word='w '::char(2)",
    "word='wx'::varchar(1)",
    "word='W' COLLATE loose",
  ]
  await ends(
    conditions.map((condition) => `SELECT name FROM u WHERE ${condition}`),
    "UPDATE u SET name='x' WHERE email='Ada@x.io'",
  )
  const typedElsewhere = ['SELECT name FROM u WHERE $1::bpchar IS NOT NULL AND word=$1', ['w  ']]
  await warm(...typedElsewhere)
  await client.query("UPDATE u SET name='y'")
  assert.deepEqual(await same(...typedElsewhere), [{ name: 'y' }])
})

test('SELECTs that write run every time, and invalidate', async (t) => {
  const { ends, client } = await stage(t, BLOG)
  const deletion = 'WITH d AS (DELETE FROM posts WHERE id=8 RETURNING id) SELECT count(*) FROM d'
  await ends('SELECT * FROM posts WHERE id=8', deletion)
  assert.deepEqual((await client.query(deletion)).rows, [{ count: '0' }])
  const bump = 'RETURNS int LANGUAGE sql AS $$ UPDATE posts SET views=views+1 WHERE id=2 RETURNING views $$'
  await client.query(`CREATE FUNCTION pg_temp.testfunc() ${bump}; CREATE FUNCTION bump() ${bump}`)
  await client.query('CREATE VIEW bumping AS SELECT bump() FROM users WHERE id=1; PREPARE again AS SELECT bump()')
  const writes = [
    'SELECT * FROM pg_temp.testfunc()',
    'SELECT * FROM bumping',
    'EXECUTE again',
    'EXPLAIN ANALYZE UPDATE posts SET views=views+1 WHERE id=2',
  ]
  for (const write of [...writes, ...writes]) await ends('SELECT views FROM posts WHERE id=2', write)
})

test('a function written as a column, and a false IMMUTABLE', async (t) => {
  const { ends, same, neverHits } = await stage(
    t,
    `${BLOG};
    CREATE FUNCTION nposts(users) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM posts WHERE author_id=$1.id';
    CREATE FUNCTION lie(int) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT title FROM posts WHERE id=$1';
    CREATE OPERATOR !!! (rightarg = int, function = lie)`,
  )
  const read = (call) => `SELECT ${call} FROM users u WHERE id=1`
  await neverHits(read('!!! id'))
  await ends(
    ['u.nposts', '(u).nposts', 'lie(id)'].map(read),
    "INSERT INTO posts(author_id,title) VALUES(1,'c'); UPDATE posts SET title='x' WHERE id=1",
  )
  await same(read('!!! id'))
})

test('the time without a function', async (t) => {
  const { neverHits, warm } = await stage(t, `${BLOG}; UPDATE users SET name='now' WHERE id=1`)
  // postgres.js 3 makes a Date of such a parameter, and refuses these.
  if (DRIVER !== 'postgres.js 3') {
    await neverHits('SELECT $1::timestamptz FROM users WHERE id=1', ['now'])
    await neverHits('SELECT id FROM users WHERE created_at < $1', [' Tomorrow 10:00'])
  }
  await neverHits("SELECT id FROM users WHERE created_at < 'now'")
  await neverHits('SELECT name::timestamptz FROM users WHERE id=1')
  await neverHits('SELECT CURRENT_DATE, age(created_at) FROM users WHERE id=1')
  await warm('SELECT $1::timestamptz, created_at::date FROM users WHERE id=1', ['2020-01-01'])
})

test('a partition that the plan does not show', async (t) => {
  const { ends, cache, url, client } = await stage(
    t,
    `CREATE TABLE ev (k int, v int) PARTITION BY LIST (k); CREATE INDEX ON ev (k);
    CREATE TABLE ev1 PARTITION OF ev FOR VALUES IN (1)`,
  )
  const read = 'SELECT * FROM ev WHERE k=3 ORDER BY v'
  await ends(read, async () => {
    await client.query('CREATE TABLE ev3 PARTITION OF ev FOR VALUES IN (3)')
    await client.query(read)
    await client.query('INSERT INTO ev3 VALUES(3,1)')
  })
  await installTriggers(cache, { connection: url })
  await client.query('ALTER TABLE ev ALTER v SET DEFAULT 0')
  await ends(read, 'INSERT INTO ev3 VALUES(3,2)')
  await ends(['SELECT * FROM ev1', 'SELECT * FROM ev3 WHERE k=3'], 'UPDATE ev SET k=1 WHERE v=2')
})

test('changes without row events', async (t) => {
  const { ends } = await stage(
    t,
    `${BLOG}; CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE moods (mood mood); INSERT INTO moods VALUES ('sad');
    CREATE TABLE ev (k int) PARTITION BY LIST (k); CREATE TABLE ev1 PARTITION OF ev DEFAULT; INSERT INTO ev VALUES (1)`,
  )
  await ends(NAME, 'ALTER TABLE users ALTER name TYPE text USING lower(name)')
  await ends('SELECT * FROM ev', 'ALTER TABLE ev DETACH PARTITION ev1')
  await ends('SELECT * FROM moods', "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'")
  await ends('SELECT * FROM comments WHERE id=1', 'TRUNCATE users CASCADE')
})

test('silenced triggers', async (t) => {
  const { ends, warm, same, client, plain } = await stage(t, BLOG)
  await ends(NAME, "SET session_replication_role=replica; UPDATE users SET name='y' WHERE id=1")

  await warm('SELECT title FROM posts WHERE id=1')
  const { rows } = await plain.query(
    "SELECT tgname FROM pg_trigger WHERE tgrelid='posts'::regclass AND NOT tgisinternal",
  )
  await plain.query(`ALTER TABLE posts DISABLE TRIGGER ALL; UPDATE posts SET title='x';
    ${rows.map(({ tgname }) => `ALTER TABLE posts ENABLE ALWAYS TRIGGER ${tgname}`).join(';')}`)
  // Another program's schema change takes a while to show.
  await until(async () => (await client.query('SELECT title FROM posts WHERE id=1')).rows[0].title === 'x')

  await ends(
    NAME,
    "ALTER TABLE users DISABLE TRIGGER ALL; UPDATE users SET name='x'; ALTER TABLE users ENABLE TRIGGER ALL",
  )
  // A replica's session does not fire a trigger that is merely enabled.
  await same(NAME)
  await client.query("UPDATE users SET name='z' WHERE id=1")
  assert.deepEqual(await same(NAME), [{ name: 'z' }])
})

test('a deferred trigger that writes during the commit', async (t) => {
  const { ends, client } = await stage(
    t,
    `${BLOG}; ${trigger('late', 'UPDATE users SET name=NEW.body WHERE id=1')};
    CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON comments INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()`,
  )
  await ends(NAME, async () => {
    for (const text of ['BEGIN', "UPDATE comments SET body='x' WHERE id=1", 'COMMIT']) await client.query(text)
  })
  await ends(NAME, "UPDATE comments SET body='y' WHERE id=1")
})

test('a failed statement that committed', async (t) => {
  const body = "BEGIN INSERT INTO audit VALUES(77); COMMIT; RAISE EXCEPTION 'boom'; END"
  const { ends, client } = await stage(
    t,
    `CREATE TABLE audit (id int); CREATE PROCEDURE fails() LANGUAGE plpgsql AS $$${body}$$;
    CREATE PROCEDURE adds() LANGUAGE sql AS 'INSERT INTO audit VALUES(1)'`,
  )
  for (const write of [`DO $$${body}$$`, 'CALL fails()']) {
    await ends('SELECT count(*) FROM audit', () => assert.rejects(client.query(write), /boom/))
  }
  await ends('SELECT count(*) FROM audit', 'CALL adds()')
})

test('row-level security and roles', async (t) => {
  const { both, same, warm, client } = await stage(
    t,
    `${BLOG}; CREATE ROLE app; CREATE ROLE guest; CREATE TABLE doc (who text); INSERT INTO doc VALUES ('ada'), ('bob');
    CREATE VIEW docs WITH (security_barrier) AS SELECT * FROM doc WHERE who = current_setting('app.who');
    CREATE TABLE jobs AS SELECT 1 AS id; GRANT ALL ON jobs TO app;
    GRANT SELECT ON doc, docs, users TO app; CREATE POLICY own ON doc USING (who = current_setting('app.who'));
    CREATE FUNCTION become(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('role', $1, false) $$`,
  )
  await warm('SELECT * FROM doc')
  await client.query('ALTER TABLE doc ENABLE ROW LEVEL SECURITY')
  await both("SET ROLE app; SET app.who='ada'")
  for (const read of ['SELECT * FROM doc', 'SELECT * FROM docs']) await warm(read)
  await both("SELECT set_config('app.who','bob',false)")
  for (const read of ['SELECT * FROM doc', 'SELECT * FROM docs']) assert.deepEqual(await same(read), [{ who: 'bob' }])

  for (const change of [
    'SET ROLE guest',
    "SELECT set_config('role','guest',false)",
    "SELECT become('guest')",
    "DELETE FROM jobs WHERE become('guest') = ''",
  ]) {
    await both('SET ROLE app')
    await warm(NAME)
    await both(change)
    await both('SET ROLE missing')
    assert.equal(await same(NAME), undefined)
  }
  await both('SET ROLE app')
  await warm(NAME)
  await client.query('SET LOCAL ROLE postgres; REVOKE SELECT ON users FROM app')
  assert.equal(await same(NAME), undefined)
})

test('one text, another table', async (t) => {
  const { both, same, warm } = await stage(
    t,
    ['a', 'b'].map((name) => `CREATE SCHEMA ${name}; CREATE TABLE ${name}.users AS SELECT '${name}' AS name`).join(';'),
  )
  for (const name of ['a', 'b', 'a']) {
    await both(`SET search_path=${name}`)
    assert.deepEqual(await same('SELECT * FROM users'), [{ name }])
    await warm('SELECT * FROM users')
  }
  await warm('SELECT count(*) FROM users')
  await both('CREATE TEMP TABLE users(id int)')
  assert.deepEqual(await same('SELECT count(*) FROM users'), [{ count: '0' }])
  await both('DISCARD TEMP')
  await warm('SELECT count(*) FROM users')
})

test('output settings', async (t) => {
  const { ends, both } = await stage(t, BLOG)
  const read = "SELECT to_json(created_at), (1/3::float8)::text, 'a'::bytea::text AS b FROM users WHERE id=1"
  for (const setting of ["TimeZone='Asia/Tokyo'", 'extra_float_digits=-3', "bytea_output='escape'"]) {
    await ends(read, () => both(`SET ${setting}`))
  }
  await ends(read, () => both('RESET ALL'))
})

test('a transaction that has written or has a snapshot neither is served nor fills', async (t) => {
  const { warm, same, client, plain, instance, neverHits } = await stage(t, BLOG)
  await warm(NAME)
  await client.query('BEGIN')
  await client.query("UPDATE users SET name='x' WHERE id=1")
  assert.deepEqual((await client.query(NAME)).rows, [{ name: 'x' }])
  await client.query('ROLLBACK')
  assert.deepEqual(await same(NAME), [{ name: 'U1' }])

  await client.query('BEGIN ISOLATION LEVEL REPEATABLE READ')
  await client.query('SELECT 1')
  await (await instance().client()).query("UPDATE users SET name='y' WHERE id=1")
  assert.deepEqual((await client.query(NAME)).rows, [{ name: 'U1' }])
  await client.query('COMMIT')
  assert.deepEqual(await same(NAME), (await plain.query(NAME)).rows)
  await neverHits(`${NAME} FOR UPDATE`)
})

test('commits in disguise', async (t) => {
  const { warm, same, instance } = await stage(t, BLOG)
  const writer = await instance().client()
  const update = "UPDATE users SET name=name||'x' WHERE id=1"
  const scripts = [
    ['BEGIN', update, 'END'],
    ['BEGIN', update, 'COMMIT AND CHAIN'],
    [update, 'COMMIT'],
    ['BEGIN', update, "PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"],
    [`BEGIN; ${update}; COMMIT; SELECT 1/0`],
    [`BEGIN; ${update}`, '/* done */ commit;'],
    ['BEGIN', update, 'SELECT 1; COMMIT'],
    ['BEGIN', update, 'RESET ALL', 'COMMIT'],
    ['BEGIN', 'SAVEPOINT s', update, 'ROLLBACK TO s', update, 'COMMIT'],
    ['BEGIN', update, 'SAVEPOINT s', 'SELECT 1/0; COMMIT', 'ROLLBACK TO s', 'COMMIT'],
  ]
  for (const [index, script] of scripts.entries()) {
    await warm(NAME)
    for (const text of script) await writer.query(text).catch((error) => assert.match(error.message, /by zero/))
    assert.deepEqual(await same(NAME), [{ name: `U1${'x'.repeat(index + 1)}` }])
  }
})

test('maintenance and migrations still work', async (t) => {
  const { client, ends } = await stage(t, BLOG)
  for (const text of ['VACUUM users', 'CREATE INDEX CONCURRENTLY i ON users(name)', 'DROP INDEX CONCURRENTLY i']) {
    await client.query(text)
  }
  await client.query('ALTER TABLE posts RENAME author_id TO a')
  await ends(['SELECT * FROM posts WHERE id=1', 'SELECT * FROM posts WHERE a=2'], 'UPDATE posts SET views=1 WHERE id=1')
  await client.query('ALTER TABLE users DROP email; ALTER TABLE comments ALTER id TYPE text')
  await ends(NAME, "UPDATE users SET name='x' WHERE id=1")
  await ends("SELECT * FROM comments WHERE id='1'", "UPDATE comments SET body='x' WHERE id='1'")
})

test('changes that are no write', async (t) => {
  const { neverHits } = await stage(t, BLOG)
  for (const value of ['xmax', "nextval('users_id_seq')", 'pg_advisory_lock(1)', 'random()']) {
    await neverHits(`SELECT ${value} FROM users WHERE id=1`)
  }
  await neverHits('SELECT 1 FROM (SELECT 1 FROM users WHERE id=1 FOR UPDATE) locked')
  await neverHits('SELECT * FROM users TABLESAMPLE SYSTEM (50)')
  await neverHits('SELECT last_value FROM users_id_seq')
})

test('a writer that tells nobody, as when it dies after its commit', async (t) => {
  const { ends, plain } = await stage(t, BLOG, { maxLag: '50ms' })
  await ends('SELECT count(*) FROM comments c JOIN posts p ON p.id=c.post_id WHERE p.author_id=7', async () => {
    await plain.query('DELETE FROM users WHERE id=7')
    await sleep(60)
  })
})

test('one fingerprint or one text, two results', async (t) => {
  const { warm, isHit } = await stage(t, BLOG)
  const text = 'SELECT id, name FROM users WHERE id=1'
  await warm(text)
  assert.equal(await isHit({ text: 'SELECT name, id FROM users WHERE id=1', rowMode: 'array' }), false)
  assert.ok(await isHit({ text, rowMode: 'array' }))
  assert.ok(await isHit({ text, types: { getTypeParser: (type) => (value) => `${type}:${value}` } }))
})

test('columns that are read under other names', async (t) => {
  const { ends } = await stage(t, BLOG)
  await ends(
    [
      'SELECT c FROM (users JOIN generate_series(1, 1) n ON users.id = 1) j(a, b, c)',
      'SELECT u FROM users u WHERE id=1',
      'SELECT to_json(u.*) FROM users u WHERE id=1',
      'SELECT (u).name FROM users u WHERE id=1',
      "SELECT id FROM users NATURAL JOIN (SELECT 'U1' AS name) named",
      "SELECT id FROM users JOIN unnest('{U1}'::text[]) name USING (name)",
      'SELECT id FROM users ORDER BY name LIMIT 1',
    ],
    "UPDATE users SET name='x' WHERE id=1",
  )
})

test('what only the type of an argument or a result says', async (t) => {
  const { ends, neverHits, warm, client } = await stage(
    t,
    `${BLOG}; UPDATE users SET name='now' WHERE id=1; CREATE TYPE pair AS (id int, name text);
    CREATE FUNCTION pair_of(int) RETURNS pair LANGUAGE sql AS 'SELECT id, name FROM users WHERE id=$1';
    CREATE FUNCTION time_of(text) RETURNS timestamptz LANGUAGE sql AS 'SELECT $1::timestamptz';
    CREATE TABLE days (at timestamp); INSERT INTO days VALUES ('2020-01-01 12:00')`,
  )
  await neverHits('SELECT time_of(name) FROM users WHERE id=1')
  await ends('SELECT * FROM pair_of(2)', 'ALTER TYPE pair RENAME ATTRIBUTE name TO title')

  // A timestamp would ignore the zone.
  const zoned = 'WITH unused AS (SELECT $1::timestamptz) SELECT count(*) FROM days WHERE at < $1'
  for (const zone of ['+01:00', '-01:00']) await warm(zoned, [`2020-01-01T12:00:00${zone}`])
  await client.query('CREATE TABLE gone ()')
  await ends('WITH unused AS (TABLE gone) SELECT name FROM users WHERE id=2', 'DROP TABLE gone')
})

test('an overload that writes, in the shape of one that does not', async (t) => {
  const { ends, client, driver } = await stage(
    t,
    `${BLOG}; CREATE FUNCTION named(int) RETURNS text LANGUAGE sql AS 'SELECT name FROM users WHERE id=$1';
    CREATE FUNCTION named(int, text) RETURNS void LANGUAGE sql AS 'UPDATE users SET name=$2 WHERE id=$1'`,
  )
  await ends(NAME, async () => {
    await client.query('SELECT named(1)')
    await driver.uncached(() => client.query("SELECT named(1, 'x')"))
  })
})

test('texts that differ by more than a comment or an alias', async (t) => {
  const { warm, same } = await stage(t, BLOG)
  for (const textOf of [
    (word) => `SELECT t_${word}.*::text FROM users t_${word} WHERE id=1`,
    (word) => `SELECT t_${word} FROM users t_${word} WHERE id=1`,
    (word) => `SELECT name AS t_${word} FROM users t_${word} WHERE id=1`,
    (word) => `SELECT T_ABCD1234.name FROM users t_${word} WHERE id=1`,
    (word) => `SELECT E''\n'\\' --${word}\n' FROM users WHERE id=1`,
    (word) => `SELECT $$/* ${word} */$$, 1 AS "--${word}" FROM users WHERE id=1`,
    (word) => `SELECT /* /* */ ' */ '--${word}\n' FROM users WHERE id=1`,
  ]) {
    await warm(textOf('abcd1234'))
    await same(textOf('abcd5678'))
  }
})

test('what cannot be analysed passes through', async (t) => {
  const { warm, same, neverHits } = await stage(
    t,
    `${BLOG}; CREATE VIEW marked AS WITH RECURSIVE loop(id) AS (SELECT id FROM users WHERE id=1 UNION ALL SELECT id FROM loop)
      CYCLE id SET seen TO 'Y' DEFAULT 'N' USING path SELECT seen FROM loop`,
  )
  await warm(NAME)
  await neverHits('TABLE marked')
  assert.deepEqual(await same('TABLE marked'), [{ seen: 'N' }, { seen: 'Y' }])
  for (const depth of [1_500, 3_000, 50_000])
    await same(`SELECT t_abcd1234.id ${'+1'.repeat(depth)} FROM users t_abcd1234 WHERE id=1`)
  await warm('SELECT name FROM users WHERE id=2')
})
