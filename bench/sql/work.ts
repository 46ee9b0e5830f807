// What the benchmark's applications do: a mix of six reads with joins, and single statements.
export const USERS = 1_000
const POSTS_EACH = 5

export const MIX_TABLES = `
  CREATE TABLE members (id int PRIMARY KEY, email text UNIQUE, name text, version int DEFAULT 0, joined timestamptz DEFAULT now());
  CREATE TABLE articles (id int PRIMARY KEY, author_id int REFERENCES members, title text, body text, likes int DEFAULT 0);
  CREATE TABLE replies (id int PRIMARY KEY, article_id int REFERENCES articles, author_id int REFERENCES members, body text);
  CREATE INDEX ON articles (author_id); CREATE INDEX ON replies (article_id); CREATE INDEX ON replies (author_id);
  INSERT INTO members SELECT id, id || '@example.com', 'Member ' || id FROM generate_series(1, ${USERS}) id;
  INSERT INTO articles SELECT id, 1 + (id - 1) % ${USERS}, 'Title ' || id, repeat('words ', 30) FROM generate_series(1, ${POSTS_EACH * USERS}) id;
  INSERT INTO replies SELECT id, 1 + (id - 1) % ${POSTS_EACH * USERS}, 1 + id * 37 % ${USERS}, 'Reply ' || id FROM generate_series(1, ${3 * POSTS_EACH * USERS}) id`

/** Each takes a member's id, which is also that of one of their articles. A `version` is that member's. */
export const READS = [
  (id) => ['SELECT * FROM members WHERE id = $1', [id]],
  (id) => ['SELECT id, name, version FROM members WHERE email = $1', [`${id}@example.com`]],
  (id) => ['SELECT id, title, likes FROM articles WHERE author_id = $1 ORDER BY id DESC LIMIT 10', [id]],
  (id) => ['SELECT a.*, m.name, m.version FROM articles a JOIN members m ON m.id = a.author_id WHERE a.id = $1', [id]],
  (id) => [
    'SELECT r.body, m.name FROM replies r JOIN members m ON m.id = r.author_id WHERE r.article_id = $1 ORDER BY r.id',
    [id],
  ],
  (id) => [
    'SELECT m.name, m.version, count(a.id) FROM members m LEFT JOIN articles a ON a.author_id = m.id WHERE m.id = $1 GROUP BY m.id',
    [id],
  ],
]

/** Each changes a column that some of the reads show. */
export const WRITES = [
  (id, turn) => [
    'UPDATE members SET name = $2, version = version + 1 WHERE id = $1 RETURNING version',
    [id, `Member ${turn}`],
  ],
  (id) => ['UPDATE articles SET likes = likes + 1 WHERE id = $1', [id]],
  (id, turn) => ['UPDATE replies SET body = $2 WHERE id = $1', [id, `Reply ${turn}`]],
]

/** For each write, the reads of its id that it changes. A member's name also shows in the replies to other articles. */
export const READS_CHANGED = [[0, 1, 3, 5], [2, 3], [4]].map((indexes) => indexes.map((index) => READS[index]))

const BY_ID = 'SELECT id, name FROM users WHERE id = $1'

export const STATEMENTS = {
  hit: (count) => [BY_ID, [1 + (count % 100)]],
  pass: (count) => ['SELECT id, name, now() FROM users WHERE id = $1', [1 + (count % USERS)]],
  miss: (count) => [BY_ID, [USERS + 1 + count]],
  write: (count) => ['UPDATE users SET name = $2 WHERE id = $1', [1 + (count % USERS), `${count}`]],
}
