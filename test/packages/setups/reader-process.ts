// Answers each message with a user's name, and with whether that was a hit which needed no check.
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { DRIVERS } from '../../servers/sql/drivers.ts'

const [through, url, redisUrl, prefix] = process.argv.slice(2)
const cache = createCache({ store: redisStore(new Redis(redisUrl)), prefix })
const driver = DRIVERS[through].cached(cache, { maxLag: '1s' })
const pool = new driver.Pool({ connectionString: url })

process.on('disconnect', () => process.exit())
process.on('message', async () => {
  let hasWaited = false
  setImmediate(() => (hasWaited = true))
  const { rows } = await pool.query('SELECT name FROM users WHERE id = $1', [1])
  process.send({ name: rows[0].name, isAtOnce: !hasWaited })
})
