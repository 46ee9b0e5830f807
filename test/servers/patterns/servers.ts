/** PostgreSQL, one Redis and a Cluster, for the test file that imports this. */
import { after } from 'node:test'
import pg from 'pg'
import { startPostgres } from '../../support/postgres.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'

export const [postgres, single, cluster] = await Promise.all([startPostgres(), startSingle(), startCluster()])
export const servers = { single, cluster }
export const pool = new pg.Pool({ connectionString: postgres.url })
// Ending a pool does not wait for its connections, which then hear of the server's end.
pool.on('error', () => {})

after(async () => {
  await pool.end()
  await Promise.all([postgres, single, cluster].map((server) => server.stop()))
})
