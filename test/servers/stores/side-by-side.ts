/** Plays one seed's calls on Redis and on the memory store. */
import assert from 'node:assert/strict'
import { MemoryStore } from '../../../src/stores/memory/store.ts'
import { FORMAT, HEADER_BYTES } from '../../../src/stores/redis/format.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { Keys } from '../../../src/stores/redis/keys.ts'
import { STRETCH } from '../../support/stretch.ts'
import { play, tagsOfOnePartition } from './random-calls.ts'

const PREFIX = 'shop'

function playInMemory(seed, isSharded, names) {
  const store = new MemoryStore({ maxBytes: 2 ** 20, now: () => 0, shards: isSharded ? 1 : undefined })
  const { slots, guards, tombstones } = store.entries
  const server = {
    replace(key) {
      for (const table of [slots, guards, tombstones]) table.delete(`${PREFIX}:${key}`)
    },
    loseLogs: () => store.loseLogs(),
    lapseGuards(tag) {
      const standing = store.tags.guards.get(`${PREFIX}:#${tag}`) ?? new Map()
      for (const token of standing.keys()) standing.set(token, { expiresAt: 0 })
    },
    keyLifeMs: (key) => Math.max(0, ...store.entries.inspect(`${PREFIX}:${key}`, 0).map(({ leftMs }) => leftMs)),
    versionLifeMs: (tag) => store.tags.versions.get(`${PREFIX}:#${tag}`).expiresAt,
  }
  return play(seed, store.open(PREFIX), server, names)
}

function serverOf(client, keys, partition) {
  // The client adds its own prefix again.
  const own = (key) => key.slice(client.options.keyPrefix.length)
  return {
    async replace(key, [command, ...args]) {
      await client.del(`${PREFIX}:${key}`)
      await client[command.toLowerCase()](`${PREFIX}:${key}`, ...args)
    },
    async loseLogs() {
      for (const number of [0, partition]) await client.del(own(keys.logs[number]))
    },
    async lapseGuards(tag) {
      const records = await client.getBuffer(own(keys.version(tag)))
      if (records?.[0] !== FORMAT) return
      for (let at = 1; at < records.length; at += HEADER_BYTES + records.readUInt32LE(at + 9))
        records.writeDoubleLE(1, at + 1)
      await client.set(own(keys.version(tag)), records)
    },
    keyLifeMs: (key) => client.pttl(`${PREFIX}:${key}`),
    versionLifeMs: (tag) => client.pttl(own(keys.version(tag))),
  }
}

/**
 * Returns a function that rejects if the two stores answer a seed's calls differently, and otherwise says how many
 * answers it compared. The client is an ioredis. The memory store's clock stands still, so the caller must `stretch` all
 * of Redis's times.
 */
export function sideBySide(client, isSharded) {
  const keys = new Keys({ isSharded }, `${client.options.keyPrefix}${PREFIX}:`)
  const names = tagsOfOnePartition(keys.layout)
  const server = serverOf(client, keys, names.partition)

  return async (seed) => {
    await client.flushall()
    const session = redisStore(client).open(PREFIX, assert.ifError)
    await session.prepare()
    const real = await play(seed, session, server, names, STRETCH).finally(session.close)
    const expected = await playInMemory(seed, isSharded, names)
    for (const [at, line] of real.entries())
      assert.equal(line, expected[at], `Seed ${seed}, line ${at}:\nRedis  ${line}\nmemory ${expected[at]}`)
    assert.equal(real.length, expected.length, `Seed ${seed}`)
    return real.length
  }
}
