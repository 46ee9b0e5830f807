import assert from 'node:assert/strict'
import { test } from 'node:test'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect } from '../../support/clients.ts'
import { info, startCrossSlotEndpoint, startSingle } from '../../support/topologies.ts'

test('under allkeys-lfu, many guards on one id make its key look popular only once', async (t) => {
  const { address, server, stop } = await startSingle(['--maxmemory-policy', 'allkeys-lfu'])
  const { client, close } = await connect('ioredis 6', address)
  t.after(() => close().then(stop))
  const session = redisStore(client).open('shop', assert.ifError)
  await session.prepare()
  for (const writer of ['a', 'b']) {
    const changes = Array.from({ length: 100 }, (_, n) => ({ key: 'rows#1', guard: `${n}`.padEnd(12, writer) }))
    await session.invalidate(changes, writer.repeat(12))
  }
  const frequency = await server.command('OBJECT', 'FREQ', 'shop:rows#1')
  const [, reads] = /cmdstat_mget:calls=(\d+)/.exec(await info(server, 'commandstats'))
  assert(frequency > 5 && reads < 100, `frequency ${frequency} after ${reads} reads`)
})

test('a sharded store takes a guard and a plain invalidation of another slot in one batch', async (t) => {
  const { address, stop } = await startCrossSlotEndpoint()
  const { client, close } = await connect('ioredis 6', address)
  t.after(() => close().then(stop))
  const session = redisStore(client).open('shop', assert.ifError)
  await session.prepare()
  const changes = [{ key: 'rows#1', guard: 'g'.repeat(12) }, { key: 'rows#2' }]
  assert.deepEqual((await session.invalidate(changes, 'w'.repeat(12))).held, [false, false])
})
