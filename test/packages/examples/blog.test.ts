import assert from 'node:assert/strict'
import { spawn, spawnSync } from 'node:child_process'
import { createInterface } from 'node:readline'
import { test } from 'node:test'
import pg from 'pg'
import { binOf } from '../../support/manifest.ts'
import { until } from '../../support/wait.ts'

const POST = `SELECT p.id, author_id AS "authorId", title, comment_count AS "commentCount", to_json(a) AS author,
    ARRAY(SELECT json_build_object('id', id, 'postId', post_id, 'body', body) FROM comments WHERE post_id = p.id ORDER BY id) AS comments
  FROM posts p JOIN authors a ON a.id = author_id WHERE p.id = $1`

test('the example type-checks', () => {
  const { status, stdout } = spawnSync(process.execPath, [binOf('typescript'), '-p', 'examples/blog'], {
    encoding: 'utf8',
  })
  assert.equal(status, 0, stdout)
})

async function agreesUnderLoad(t, flags) {
  const blog = spawn(process.execPath, ['--import', 'tsx', 'examples/blog/start.ts', ...flags], {
    stdio: [0, 'pipe', 2],
  })
  const printed = {}
  for await (const line of createInterface(blog.stdout)) {
    const [name, value] = line.trim().split('=')
    printed[name] = value
    if (name === 'DATABASE_URL') break
  }
  const pool = new pg.Pool({ connectionString: printed.DATABASE_URL }).on('error', () => {})
  t.after(() => pool.end().finally(() => blog.kill()))
  const instances = [printed.A, printed.B]
  const send = (url, method, body?) =>
    fetch(url, { method, ...(body && { body: JSON.stringify(body), headers: { 'content-type': 'application/json' } }) })

  async function check(id) {
    const [expected] = (await pool.query(POST, [id])).rows
    for (const instance of [...instances, ...instances]) {
      const response = await fetch(`${instance}/posts/${id}`)
      const body = await response.json()
      assert.deepEqual(response.status === 404 ? undefined : body, expected)
    }
  }

  const hitsOf = async (instance) =>
    (await (await fetch(`${instance}/stats`)).json()).reduce((sum, { hits }) => sum + hits, 0)
  for (const instance of instances) await until(async () => (await fetch(`${instance}/posts/1`)).ok && hitsOf(instance))
  const before = await Promise.all(instances.map(hitsOf))

  // Each caller writes to an author of its own, so that it knows when the database stands still.
  await Promise.all(
    [1, 2, 3, 4, 5, 6].map(async (post) => {
      for (let round = 0; round < 5; round++) {
        const writer = instances[round % 2]
        await check(post)
        if (round % 3) await send(`${writer}/posts/${post}/comments`, 'POST', { body: `Comment ${round}` })
        else await send(`${writer}/authors/${post + 1}`, 'PATCH', { name: `Name ${round}` })
      }
      await check(post)
      assert.equal((await pool.query(POST, [post])).rows[0].commentCount, 3)
      await send(`${instances[0]}/authors/${post + 1}`, 'DELETE')
      await check(post)
    }),
  )
  for (const [index, instance] of instances.entries()) assert.ok((await hitsOf(instance)) > before[index])
}

test('two instances of the example agree with the database under load', (t) => agreesUnderLoad(t, []))
test('so they do with Redis', (t) => agreesUnderLoad(t, ['--redis']))

test("the comparison counts the database's work, and finds no stale read", () => {
  const compare = ['--import', 'tsx', 'examples/blog/compare.ts', '--requests', '500']
  const { status, stdout } = spawnSync(process.execPath, compare, { encoding: 'utf8', stdio: [0, 'pipe', 2] })
  assert.equal(status, 0)
  assert.match(stdout, /Stale reads +0 +0\n/)
  assert.match(stdout, /CPU, ms +[1-9][\d,]* +[1-9]/)
})
