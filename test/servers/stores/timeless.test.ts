import { after, describe, test } from 'node:test'
import { MemoryStore } from '../../../src/stores/memory/store.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect } from '../../support/clients.ts'
import { stretch } from '../../support/stretch.ts'
import { startSingle } from '../../support/topologies.ts'
import { timelessCases } from './timeless-cases.ts'

stretch()
const { address, stop } = await startSingle()
const { client, close } = await connect('ioredis 6', address)
after(() => close().then(stop))

for (const [name, getStore] of Object.entries({
  memory: () => new MemoryStore({ maxBytes: 2 ** 20, now: () => 0 }),
  Redis: () => redisStore(client),
})) {
  describe(name, () => {
    for (const { name, run } of timelessCases(getStore)) test(name, run)
  })
}
