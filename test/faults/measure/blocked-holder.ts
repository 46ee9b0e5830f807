/** Holds one id near, and blocks its event loop for 400 ms after every 50 ms of reading. */
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { untilHit } from '../../support/app.ts'
import { connect } from '../../support/clients.ts'

process.on('disconnect', () => process.exit())
const { client } = await connect('ioredis 6', JSON.parse(process.argv[2]))
const cache = createCache({ store: redisStore(client) })
const held = cache.define('held', { load: (id) => id, ttl: '1h', near: true })
await untilHit(cache, held, 1, 'nearHits')
process.send('holding')
for (;;) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400)
  for (const endsAt = performance.now() + 50; performance.now() < endsAt; await sleep(1)) await held.get(1)
}
