import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { started } from '../../support/app.ts'
import { connect } from '../../support/clients.ts'
import { startSentinel } from '../../support/topologies.ts'

for (const clientName of ['ioredis 6', 'node-redis']) {
  test(`${clientName}: a call waits for a Sentinel that takes a second to answer`, async (t) => {
    const { address, sentinel } = await started(t, startSentinel())
    const { client, close } = await connect(clientName, address)
    const session = redisStore(client).open('slow', assert.ifError)
    try {
      await client.ping()
      sentinel.pause()
      const inspecting = session.prepare().then(() => session.inspect('rows#1'))
      const [records] = await Promise.all([inspecting, sleep(1_000).then(sentinel.resume)])
      assert.deepEqual(records, [])
    } finally {
      session.close()
      await close()
    }
  })
}
