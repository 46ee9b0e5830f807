import { createCache, memoryStore } from 'unstale'
import { cachedPg } from 'unstale/sql'

async function main() {
  const cache = createCache({ store: memoryStore() })
  const pg = cachedPg(cache)
  const pool = new pg.Pool({ connectionString: process.argv[2] })
  const { rows } = await pool.query('SELECT 42 AS answer')
  console.log(rows[0].answer, pg.stats().length)
  await pool.end()
  await cache.close()
}
main()
