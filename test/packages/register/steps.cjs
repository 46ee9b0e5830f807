// What the tests' programs do with a driver.
const assert = require('node:assert/strict')
const { setTimeout: sleep } = require('node:timers/promises')

const config = { connectionString: process.env.DATABASE_URL }
const READ = 'SELECT name FROM users WHERE id = $1'
const hitsOf = (driver) => driver.stats().reduce((sum, { hits }) => sum + hits, 0)
const nameBy = async (connection) => (await connection.query(READ, [1])).rows[0].name

/** Reads until the cache of `driver` answers. */
async function warm(driver, connection) {
  const before = hitsOf(driver)
  for (const deadline = Date.now() + 60_000; hitsOf(driver) === before; await sleep(10)) {
    assert.ok(Date.now() < deadline, `Never a hit: ${JSON.stringify(driver.stats())}`)
    await nameBy(connection)
  }
}

async function showsWrite(reader, writer = reader) {
  const name = `name ${Math.random()}`
  await writer.query('UPDATE users SET name = $1 WHERE id = 1', [name])
  assert.equal(await nameBy(reader), name)
}

async function caches(driver, reader, writer = reader) {
  await warm(driver, reader)
  await showsWrite(reader, writer)
}

/** Gives a pool of postgres.js the `query` of pg. */
const asClient = (sql) => ({
  query: async (text, values) => ({ rows: await sql.unsafe(text, values, { prepare: true }) }),
})

module.exports = { asClient, hitsOf, nameBy, warm, showsWrite, caches, config }
