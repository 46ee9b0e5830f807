// Makes the same random calls on Redis and on the memory store, including those that the cache makes only after faults.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { MemoryStore } from '../../src/stores/memory/store.ts'
import { redisStore } from '../../src/stores/redis/index.ts'
import { connect } from '../support/clients.ts'
import { startCrossSlotEndpoint, startSingle } from '../support/topologies.ts'
import { play } from './random-calls.ts'

/** Set SEEDS for a longer run. */
const SEEDS = Number(process.env.SEEDS ?? 30)
const PREFIX = 'shop'
const KEY_PREFIX = 'é🙂:'
/** The memory store's clock stands still, so Redis's replies count only if little time passed. */
const SHORT_MS = 450
const MAX_ATTEMPTS = 100

function playInMemory(seed, trustMs) {
  const store = new MemoryStore({ maxBytes: 2 ** 20, now: () => 0, trustMs })
  const { slots, guards, contests, tombstones } = store.entries
  const server = {
    replace(key) {
      for (const table of [slots, guards, contests, tombstones]) table.delete(key)
    },
    loseBoard: () => store.loseBoards(),
    keyLifeMs: (key) => Math.max(0, ...store.entries.inspect(key, 0).map(({ leftMs }) => leftMs)),
  }
  return play(seed, store.open(PREFIX), server, PREFIX)
}

async function playOnRedis(seed, client) {
  const server = {
    async replace(key, [command, ...args]) {
      await client.del(key)
      await client[command.toLowerCase()](key, ...args)
    },
    async loseBoard() {
      for (const key of ['board', 'head']) await client.del(`${PREFIX}:#${key}`)
    },
    keyLifeMs: (key) => client.pttl(key),
  }
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    await client.flushall()
    const session = redisStore(client).open(PREFIX, assert.ifError)
    const startedAt = performance.now()
    const lines = await play(seed, session, server, PREFIX).finally(() => session.close())
    if (performance.now() - startedAt < SHORT_MS) return lines
  }
  assert.fail(`Seed ${seed} never ran within ${SHORT_MS} ms.`)
}

describe('Redis answers random calls as the memory store does', { concurrency: true }, () => {
  for (const [layout, start, trustMs] of [
    ['one server', startSingle, 0],
    ['sharded', startCrossSlotEndpoint, 25],
  ]) {
    test(layout, { timeout: 300_000 }, async (t) => {
      const { address, stop } = await start()
      const { client, close } = await connect('ioredis 6', address, { keyPrefix: KEY_PREFIX })
      t.after(() => close().then(stop))
      for (let seed = 1; seed <= SEEDS; seed++) {
        const [real, expected] = [await playOnRedis(seed, client), await playInMemory(seed, trustMs)]
        for (const [at, line] of expected.entries())
          assert.equal(real[at], line, `Seed ${seed}, line ${at}:\nRedis  ${real[at]}\nmemory ${line}`)
      }
    })
  }
})
