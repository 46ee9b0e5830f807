// What must be a hit, what must stay one, and what a miss may cost.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { until } from '../../support/wait.ts'
import { probed } from './probed.ts'
import { BLOG, startStages } from './stage.ts'

const stage = await startStages({ timezone: 'UTC' })
const NAME = 'SELECT name FROM users WHERE id=1'

/** Says which of the reads are still hits after `write`. */
async function kept(app, reads, write) {
  for (const read of reads) await app.warm(...[read].flat())
  await probed(app)
  for (const text of [write].flat()) await app.client.query(text)
  const hits = []
  for (const read of reads) hits.push(await app.isHit(...[read].flat()))
  return hits
}

test('a transaction of hits sends nothing to the server, and one that has done more is not served', async (t) => {
  const { client, plain, warm, hits, instance } = await stage(
    t,
    `${BLOG}; CREATE ROLE reader; GRANT ALL ON users TO reader`,
  )
  const [{ pid }] = (await client.query('SELECT pg_backend_pid() AS pid')).rows
  const lastStatement = async () =>
    (await plain.query('SELECT query_start::text FROM pg_stat_activity WHERE pid = $1', [pid])).rows[0].query_start
  const run = async (texts) => {
    for (const text of texts) await client.query(text)
  }
  await warm(NAME)
  for (const script of [
    ['BEGIN', NAME, NAME, 'COMMIT'],
    ['START TRANSACTION READ ONLY', NAME, 'ROLLBACK'],
    ['BEGIN', 'SET LOCAL ROLE reader', "SELECT set_config('app.user', '1', true)", NAME, 'COMMIT'],
  ]) {
    for (let round = 0; round < 3; round++) await run(script)
    const before = await lastStatement()
    await run(script)
    assert.equal(await lastStatement(), before, script.join('; '))
  }

  await run(['BEGIN', NAME, 'SELECT title FROM posts WHERE id=1'])
  assert.ok(await hits(() => client.query(NAME)))
  await (await instance().client()).query("UPDATE users SET name='new' WHERE id=1")
  assert.deepEqual((await client.query(NAME)).rows, [{ name: 'new' }])
  await run(['COMMIT'])

  for (const start of [
    ['BEGIN ISOLATION LEVEL REPEATABLE READ'],
    ['BEGIN', 'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE'],
    ['BEGIN', 'UPDATE posts SET views=1 WHERE id=1'],
    ['BEGIN', 'SELECT FROM posts WHERE id=1 FOR UPDATE'],
  ]) {
    for (let round = 0; round < 2; round++) {
      await warm(NAME)
      assert.equal(await hits(() => run([...start, NAME, 'ROLLBACK'])), false, start.join('; '))
    }
  }
  await assert.rejects(run(['BEGIN', NAME, 'SELECT 1/0']), { code: '22012' })
  await assert.rejects(client.query(NAME), { code: '25P02' })
})

test('comments and generated aliases do not count, and the names of columns do', async (t) => {
  const { warm, isHit } = await stage(t, BLOG)
  await warm(NAME)
  for (const text of [`${NAME} /*traceparent='00-4bf92f35-01'*/`, `-- request 7\n${NAME}`]) assert.ok(await isHit(text))
  const aliased = (id, column = 'name') =>
    `SELECT "${id}".*, "${id}".name AS "${column}" FROM users "${id}" WHERE "${id}".id=1`
  await warm(aliased('3f2b8c1e_9d4a_4e7b_a1c5_0b6d2e8f7a90'))
  assert.ok(await isHit(aliased('a81d07c4_52fe_4b39_8e60_c7f19d3b2a55')))
  await warm(aliased('t_0a1b2c3d', 'c_0a1b2c3d'))
  assert.equal(await isHit(aliased('t_0a1b2c3d', 'c_4e5f6a7b')), false)
})

test('a foreign key with no index narrows a result, and so do the columns that it reads', async (t) => {
  const app = await stage(t, `${BLOG}; DROP INDEX posts_author_id_idx`)
  const reads = ['title', 'views', 'count(*)'].map((list) => `SELECT ${list} FROM posts WHERE author_id=1 ORDER BY 1`)
  for (const [write, expected] of [
    ["INSERT INTO posts(author_id, title) VALUES (2, 'x')", [true, true, true]],
    ['UPDATE posts SET views=views+1 WHERE author_id=1', [true, false, true]],
    ['UPDATE posts SET title=title, published=false', [false, false, false]],
    ['UPDATE posts SET title=title, published=true WHERE author_id=1', [true, true, true]],
    ['UPDATE posts SET author_id=1 WHERE id=1', [false, false, false]],
    ["INSERT INTO posts(author_id, title) VALUES (1, 'x')", [false, false, false]],
  ]) {
    assert.deepEqual(await kept(app, reads, write), expected, write)
  }
})

test('each column of a wide table invalidates the results that read it', async (t) => {
  const columns = Array.from({ length: 70 }, (_, index) => `c${index} int DEFAULT 0`)
  const { ends } = await stage(t, `CREATE TABLE wide (${columns}); INSERT INTO wide DEFAULT VALUES`)
  for (const index of [0, 28, 29, 30, 63, 64, 69])
    await ends(`SELECT c${index} FROM wide`, `UPDATE wide SET c${index}=1`)
})

test('a comparison with a time holds until the next row crosses the line', async (t) => {
  const app = await stage(
    t,
    `CREATE TABLE events (id int PRIMARY KEY, at timestamptz, naive timestamp); CREATE INDEX ON events (at);
    INSERT INTO events VALUES (1, '2020-01-01 00:01Z', '2020-01-01 00:01'), (2, '2020-01-01 00:02:00.0005Z', '2020-01-01 00:02:00.0005'),
      (3, 'infinity', 'infinity'), (4, NULL, NULL);
    CREATE VIEW recent AS SELECT id FROM events WHERE at > now() - interval '5 minutes' ORDER BY id`,
  )
  const { warm, isHit, same, client } = app
  for (const column of ['at', 'naive']) {
    const read = `SELECT id FROM events WHERE ${column} <= $1 ORDER BY id`
    const at = (time) => [`2020-01-01T00:${time}Z`]
    for (const [time, isExpected] of [
      ['01:00.001', true],
      ['01:59.999', true],
      ['01:00.000', false],
      ['00:59.999', false],
      ['02:00.001', false],
    ]) {
      await warm(read, at('01:30.000'))
      await probed(app)
      assert.equal(await isHit(read, at(time)), isExpected, `${column} ${time}`)
    }
  }

  const reads = ['at > now()', 'naive > CURRENT_TIMESTAMP'].map(
    (filter) => `SELECT id FROM events WHERE ${filter} ORDER BY id`,
  )
  for (const read of [...reads, 'TABLE recent']) await warm(read)
  const soon = "now() + interval '0.5 s'"
  await client.query(`INSERT INTO events VALUES (5, ${soon}, ${soon}), (6, ${soon} - interval '5 minutes', NULL)`)
  const ids = async (connection, read) => (await connection.query(read)).rows.map(({ id }) => id).join()
  await until(async () => {
    for (const read of [...reads, 'TABLE recent']) await ids(client, read)
    return (await ids(app.plain, reads[0])) === '3'
  })
  for (const read of reads) assert.deepEqual(await same(read), [{ id: 3 }])
  assert.deepEqual(await same('TABLE recent'), [{ id: 3 }, { id: 5 }])
})

test('immutable overloads of built-in functions are cached, and the others are not', async (t) => {
  const { warm, neverHits } = await stage(t, BLOG)
  const read = (value) => `SELECT ${value} FROM users WHERE id=1`
  for (const value of [
    "to_tsvector('english', name) @@ websearch_to_tsquery('english', 'u1')",
    "ts_rank(to_tsvector(name), plainto_tsquery('u1'))",
    'age(created_at, created_at)',
    'to_timestamp(id)',
    "created_at AT TIME ZONE 'Asia/Tokyo'",
  ]) {
    await warm(read(value))
  }
  for (const value of ['age(created_at)', "timetz '10:00+02' AT TIME ZONE 'Europe/Paris'"]) await neverHits(read(value))
  await warm('SELECT name FROM users WHERE email=$1', ['x3now7@x.io'])
})

test('nothing invalidates results that it cannot have changed', async (t) => {
  const app = await stage(t, `${BLOG}; CREATE TABLE jobs (id int, state text)`)
  const other = await app.connect(app.driver.Client)
  const reads = [NAME, 'SELECT count(*) FROM posts']
  for (const read of reads) await app.warm(read)
  for (const write of [
    "BEGIN; SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_xact_lock(1); INSERT INTO jobs VALUES (1); COMMIT",
    "DO $$ BEGIN UPDATE jobs SET state = 'done'; END $$",
    'CREATE TEMP TABLE scratch AS TABLE users; UPDATE scratch SET id = 0; DROP TABLE scratch',
    'CREATE TABLE IF NOT EXISTS users (); CREATE SCHEMA IF NOT EXISTS public',
    'ALTER TABLE jobs ADD note text; TRUNCATE jobs; CREATE INDEX ON jobs (id)',
    "CREATE FUNCTION unrelated() RETURNS int RETURN 1; CREATE TYPE unused AS ENUM ('a')",
    'CREATE ROLE newcomer',
    'SET ROLE newcomer; CREATE TEMP TABLE scratch (); RESET ROLE',
    'VACUUM ANALYZE users',
  ]) {
    await other.query(write)
    for (const read of reads) assert.ok(await app.isHit(read), write)
  }
})

test('a miss reads few rows more than its query does, whatever the indexes', async (t) => {
  const ROWS = 10_000
  const layouts = {
    composite: ['', '(region, owner)'],
    partial: ['', '(owner) WHERE region = 1'],
    hashed: ['', 'USING hash (owner)'],
    computed: ['', '((owner + 0))'],
    skewed: ['', '(owner)'],
    dated: ['', '(owner, at)'],
    parted: [
      'PARTITION BY LIST (region); CREATE TABLE parted1 PARTITION OF parted FOR VALUES IN (1); CREATE TABLE parted2 PARTITION OF parted DEFAULT',
      '(owner)',
    ],
  }
  const tables = Object.entries(layouts).map(
    ([name, [parts, index]]) => `CREATE TABLE ${name} (region int, owner int, target int, at timestamptz) ${parts};
      CREATE INDEX ON ${name} ${index};
      INSERT INTO ${name} SELECT n % 2, ${/skewed|dated/.test(name) ? 1 : 'n'}, n % 10, to_timestamp(n * 60) FROM generate_series(1, ${ROWS}) n`,
  )
  const app = await stage(t, `CREATE TABLE targets (id int PRIMARY KEY); ${tables.join(';')}; ANALYZE`)
  const { client, plain, hits } = app
  await client.query('INSERT INTO targets SELECT generate_series(0, 9)')
  for (const name of Object.keys(layouts)) {
    const filter = `region = 1 AND ${name === 'computed' ? 'owner + 0 = 1 AND' : ''} owner = 1 AND at > $1`
    const read = `SELECT (SELECT id FROM targets WHERE id = target) FROM ${name} WHERE ${filter} LIMIT 1`
    await until(() => hits(() => client.query(read, [new Date(30_000)])))
  }
  await probed(app)

  // A connection reports its counts when it ends.
  await client.end()
  await app.cache.close()
  const others =
    'SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL'
  await until(async () => (await plain.query(others)).rowCount === 0)
  const counts = `SELECT relname, seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid) AS read
    FROM pg_stat_user_tables t WHERE schemaname = 'public' AND relname NOT IN ('parted', 'parted2')`
  await until(async () => (await plain.query(counts)).rows.every(({ read }) => read > 0))
  for (const { relname, read } of (await plain.query(counts)).rows) {
    // With no index on its times, an owner's rows are searched until they prove too many.
    assert.ok(read < (relname === 'skewed' ? 1_200 : 200), `${relname}: ${read} rows`)
  }
})

test("an extension's setting that can change a result is in the key, or the result passes through", async (t) => {
  const { both, same, warm, isHit, neverHits, client } = await stage(
    t,
    `CREATE EXTENSION pg_trgm; CREATE EXTENSION citext; CREATE TABLE words (word text, folded citext);
    CREATE TABLE more () INHERITS (words); CREATE INDEX ON words USING gist (word gist_trgm_ops);
    INSERT INTO words VALUES ('cache', 'A'), ('caches', 'B'), ('cash', 'C')`,
  )
  const similar = "SELECT word FROM words WHERE word % 'cache' ORDER BY 1"
  const scored = "SELECT similarity(word, 'cache') FROM words ORDER BY 1"
  await both("SELECT similarity('a', 'b')")
  for (const [threshold, count] of [
    [0.2, 3],
    [0.9, 1],
  ]) {
    await both(`SET pg_trgm.similarity_threshold = ${threshold}`)
    await neverHits(similar)
    assert.equal((await same(similar)).length, count)
    assert.equal(await isHit(scored), false)
    await warm(scored)
  }

  // An index method of an extension's, as pgvector's are, may give more or fewer rows by its settings.
  const found = "SELECT word FROM words WHERE folded = 'a'"
  await warm(found)
  await client.query(`CREATE ACCESS METHOD approximate TYPE INDEX HANDLER hashhandler;
    CREATE OPERATOR CLASS nearly DEFAULT FOR TYPE citext USING approximate AS OPERATOR 1 =, FUNCTION 1 citext_hash(citext)`)
  await warm(found)
  await client.query('CREATE INDEX ON more USING approximate (folded)')
  await until(async () => !(await isHit(found)))
  await neverHits(found)
})
