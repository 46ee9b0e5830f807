// A process that makes each query that its parent sends, and answers with the rows and its count of hits.
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { cachedPg } from '../../../src/sql/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'

const [connectionString, redisUrl, prefix, maxLag] = process.argv.slice(2)
const pg = cachedPg(createCache({ store: redisStore(new Redis(redisUrl)), prefix }), { maxLag: Number(maxLag) })
const pool = new pg.Pool({ connectionString })
process.on('message', async (text) => process.send({ rows: (await pool.query(text)).rows, hits: pg.stats()[0].hits }))
process.on('disconnect', () => process.exit())
