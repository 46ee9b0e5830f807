/** Flushes a counter into PostgreSQL, and kills itself at the given point. Without a point, it flushes until killed. */
import pg from 'pg'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { defineCounter, postgresCounter } from '../../../src/write-behind/index.ts'
import { connect } from '../../support/clients.ts'

const { address, url, name, point } = JSON.parse(process.argv[2])
const reached = (here) => here === point && process.kill(process.pid, 'SIGKILL')
process.on('disconnect', process.exit)

const pool = new pg.Pool({ connectionString: url })
const store = redisStore((await connect('ioredis 6', address)).client)
function open(...args) {
  const session = store.open(...args)
  const drop = session.dropCounts.bind(session)
  session.dropCounts = (key, batch) => drop(key, batch).then(() => reached('after dropping'))
  return session
}

const counter = defineCounter(createCache({ store: { embedded: false, open }, storeTimeout: '20s' }), name, {
  ...postgresCounter(pool, name),
  flushEvery: point ? false : 1,
  async flush(batch) {
    reached('after taking')
    const client = await pool.connect()
    await client.query('begin')
    await postgresCounter(client, name).flush(batch)
    reached('before the commit')
    await client.query('commit')
    reached('after the commit')
    client.release()
  },
})
process.send('ready')
if (point) await counter.flush().finally(process.exit)
