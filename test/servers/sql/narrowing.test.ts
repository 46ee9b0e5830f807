import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'
import { probed } from './probed.ts'
import { BLOG, startStages } from './stage.ts'

const stage = await startStages()

/** Replaces user 150 and post 149, which no statement here reads. An update would spare results by its columns. */
const ELSEWHERE = `DELETE FROM users WHERE id=150;
  INSERT INTO users VALUES (150, 'u150@x.io', 'U150'); INSERT INTO posts VALUES (149, 150, 'P149');
  INSERT INTO comments VALUES (148, 149, 'C148')`

/** The reads that are still hits after a write to other rows of every table. */
async function survivors(blog, reads, write = ELSEWHERE) {
  const { warm, isHit, client } = blog
  const kept = []
  for (const read of reads) await warm(...[read].flat())
  await probed(blog)
  await client.query(write)
  for (const read of reads) if (await isHit(...[read].flat())) kept.push(read)
  return kept
}

test("three quarters of the ORMs' cacheable reads depend on rows", async (t) => {
  const blog = await stage(t, BLOG)
  const reads = readdirSync('test/servers/sql/statements')
    .filter((name) => name.endsWith('.json'))
    .flatMap((name) => JSON.parse(readFileSync(`test/servers/sql/statements/${name}`, 'utf8')))
    .filter(({ label, text }) => !/^(w_|connect)/.test(label) && !/version\(/.test(text))
    .map(({ text, values }) => [text, values])
    // A repeated read would be a hit whatever it depends on.
    .filter((read, index, all) => all.findIndex((other) => isDeepStrictEqual(other, read)) === index)
  const kept = await survivors(blog, reads)
  t.diagnostic(`${kept.length} of ${reads.length} depend on rows`)
  assert.ok(kept.length >= 0.75 * reads.length, `${kept.length} of ${reads.length}`)
})

test('lookups, lists, joins, subqueries and views depend on rows, and end with them', async (t) => {
  const blog = await stage(
    t,
    `${BLOG}; CREATE TYPE kind AS ENUM ('a', 'b'); CREATE DOMAIN handle AS varchar(20);
    ALTER TABLE users ADD kind kind DEFAULT 'b', ADD handle handle UNIQUE, ADD token uuid UNIQUE, ADD "Odd ""name""" bigint;
    CREATE INDEX ON users (kind, "Odd ""name""");
    UPDATE users SET kind='a', handle='o''hara\\', token='a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', "Odd ""name"""=-9007199254740993 WHERE id=2;
    CREATE VIEW authors AS SELECT p.id AS post, u.name FROM posts p JOIN users u ON u.id=p.author_id;
    CREATE VIEW hara AS SELECT name FROM users WHERE handle='o''hara\\'`,
  )
  const reads = [
    ['SELECT name FROM users WHERE id = ANY($1)', [[2, null, '3']]],
    ['SELECT name FROM users WHERE id = ANY($1::bigint[])', ['{2,3}']],
    ['SELECT name FROM users WHERE handle = ANY($1)', [["o'hara\\", '"', 'NULL']]],
    ['SELECT name FROM users WHERE token = $1', ['A0EEBC999C0B4EF8BB6D6BB9BD380A11']],
    ['SELECT name FROM users WHERE kind = CAST($1::text AS kind)', ['a']],
    ['SELECT name FROM users WHERE "Odd ""name""" = $1', [-9007199254740993n]],
    ['SELECT name FROM posts p JOIN users u ON u.id=p.author_id WHERE handle=$1', ["o'hara\\"]],
    'SELECT name FROM users WHERE 2 = id',
    'SELECT name FROM users WHERE id = ANY(ARRAY[1, 2])',
    'SELECT name FROM users u(n) WHERE n = 2',
    'SELECT name FROM posts p, users u WHERE u.id=p.author_id AND p.id=1',
    'SELECT name FROM users JOIN posts USING (id) WHERE id=2',
    'SELECT name FROM users u RIGHT JOIN posts p ON u.id=p.author_id WHERE p.id=1',
    'SELECT name FROM comments c JOIN posts p ON p.id=c.post_id JOIN users u ON u.id=p.author_id WHERE c.id=1000',
    'SELECT name FROM users u LEFT JOIN posts p ON p.author_id=u.id LEFT JOIN comments c ON c.post_id=p.id WHERE c.id=1000',
    'SELECT name FROM users WHERE id IN (SELECT author_id FROM posts WHERE id=1)',
    'SELECT name FROM users u WHERE id=2 AND EXISTS (SELECT FROM posts WHERE author_id=u.id)',
    'WITH everyone AS (SELECT * FROM users) SELECT name FROM everyone WHERE id=2',
    'SELECT name FROM users WHERE id=2 UNION ALL SELECT title FROM posts WHERE id=1',
    'SELECT name FROM authors WHERE post=1',
    'SELECT name FROM hara',
  ]
  assert.deepEqual(await survivors(blog, reads), reads)
  for (const read of reads) await blog.warm(...[read].flat())
  await blog.client.query("UPDATE users SET name='changed' WHERE id=2")
  for (const read of reads) assert.ok((await blog.same(...[read].flat())).some(({ name }) => name === 'changed'))
})

test('too many keys, rows or statements widen to the table', async (t) => {
  const blog = await stage(t, `${BLOG}; UPDATE comments SET post_id=1 WHERE id > 2800`)
  const ids = (count) => ['SELECT id FROM users WHERE id = ANY($1)', [Array.from({ length: count }, (_, id) => id)]]
  const crowded = 'SELECT count(*) FROM comments a JOIN comments b ON b.id=a.id WHERE a.post_id=1'
  assert.deepEqual(await survivors(blog, [ids(100), ids(101), crowded]), [ids(100)])

  const read = 'SELECT * FROM posts WHERE id=1'
  assert.deepEqual(await survivors(blog, [read], 'UPDATE posts SET views=1 WHERE id BETWEEN 2 AND 201'), [read])
  assert.deepEqual(await survivors(blog, [read], 'UPDATE posts SET views=2 WHERE id BETWEEN 2 AND 202'), [])
  assert.deepEqual(await survivors(blog, ['SELECT count(*) FROM posts'], 'DELETE FROM posts WHERE id=0'), [
    'SELECT count(*) FROM posts',
  ])

  const logRows = async () => Number((await blog.plain.query(`SELECT count(*) FROM ${blog.schema}.log`)).rows[0].count)
  const before = await logRows()
  await blog.ends(
    'SELECT body FROM comments WHERE id=3000',
    "DO $$ BEGIN FOR n IN 1..3000 LOOP UPDATE comments SET body='x' WHERE id=n; END LOOP; END $$",
  )
  assert.ok((await logRows()) - before < 1_000)
})

test("a join's keys are looked up again only after a write that may have changed them", async (t) => {
  const blog = await stage(
    t,
    `${BLOG}; DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET log_statement = ''all''', current_database()); END $$`,
  )
  const read = 'SELECT title, name FROM posts p JOIN users u ON u.id=p.author_id WHERE p.id=1'
  const lookUps = () => stage.postgres.log().match(/WITH keys0/g)?.length
  async function lookUpsAfter(write) {
    await blog.ends(read, write)
    assert.deepEqual(await survivors(blog, [read]), [read])
    return lookUps()
  }
  await survivors(blog, [read])
  const before = lookUps()
  assert.equal(await lookUpsAfter("UPDATE posts SET title='new' WHERE id=1"), before)
  assert.equal(await lookUpsAfter("UPDATE users SET name='new' WHERE id=2"), before)
  assert.equal(await lookUpsAfter('UPDATE posts SET author_id=3 WHERE id=1'), before + 1)
  await blog.ends(read, "UPDATE users SET name='third' WHERE id=3")
})
