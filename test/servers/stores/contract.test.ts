import assert from 'node:assert/strict'
import { after, before, describe, mock, test } from 'node:test'
import { memoryStore } from '../../../src/index.ts'
import { MemoryStore } from '../../../src/stores/memory/store.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { SentinelLease } from '../../../src/stores/redis/sentinel.ts'
import { storeContract } from '../../../src/testing/index.ts'
import { startApp, WAYS_TO_CHANGE } from '../../support/app.ts'
import { CLIENTS, connect } from '../../support/clients.ts'
import { stretch } from '../../support/stretch.ts'
import { startCluster, startCrossSlotEndpoint, startSentinel, startSingle } from '../../support/topologies.ts'
import { table } from '../../support/world.ts'

for (const [name, makeStore] of [
  ['memory', memoryStore],
  ['memory, sharded', () => new MemoryStore({ maxBytes: 2 ** 27, now: () => performance.now(), shards: 3 })],
]) {
  describe(name, () => {
    for (const { name, run } of storeContract(makeStore)) test(name, run)
  })
}

test('the contract fails a store that fills without a lease', async () => {
  const open = (prefix) => ({ ...memoryStore().open(prefix), fill: async (fills) => fills.map(() => true) })
  await assert.rejects(storeContract(() => ({ embedded: true, open }))[0].run(), assert.AssertionError)
})

// No case waits for these to end, and some need them to last.
stretch(['writeLease', 'guard', 'tombstone', 'report'])

// The store hangs up on a Sentinel that is silent for 800 ms, and fails the call. On a stalled machine that is no breach
// of the contract, so here it waits for the answer. Its connections end when the Sentinel stops.
mock.method(SentinelLease.prototype, 'close', () => {})

describe('Redis', { concurrency: 4 }, () => {
  for (const [name, start] of Object.entries({
    'one server': startSingle,
    Sentinel: startSentinel,
    Cluster: startCluster,
    'one address that answers CROSSSLOT': startCrossSlotEndpoint,
  })) {
    describe(name, { concurrency: 1 }, () => {
      let topology
      before(async () => {
        topology = await start()
      })
      after(() => topology.stop())

      for (const [index, clientName] of CLIENTS.entries()) {
        describe(clientName, () => {
          let connection
          before(async () => {
            connection = await connect(clientName, topology.address, { keyPrefix: 'é:' })
          })
          after(() => connection.close())
          for (const { name, run } of storeContract(() => redisStore(connection.client))) test(name, run)

          async function changeInEveryWay(t, prefix) {
            const db = table({ 1: 'first' })
            const options = { prefix, client: { keyPrefix: 'app:' } }
            const writer = await startApp(t, CLIENTS[(index + 1) % CLIENTS.length], topology.address, db, options)
            const readers = await Promise.all(
              [false, true].map((near) =>
                startApp(t, clientName, topology.address, db, { ...options, rows: { near } }),
              ),
            )
            for (const reader of readers) await reader.cached(1, 'first')
            for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
              await change(writer, 1, () => db.set(1, way))
              await Promise.all(readers.map((reader) => reader.cached(1, way)))
            }
            assert.deepEqual(
              [writer, ...readers].flatMap(({ errors }) => errors),
              [],
            )
          }
          test('every kind of change by another client reaches store hits and near copies', (t) =>
            changeInEveryWay(t, clientName))
        })
      }
    })
  }
})
