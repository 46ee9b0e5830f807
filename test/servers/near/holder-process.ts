/** A process with a near cache over a file, driven by its parent's messages. */
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect } from '../../support/clients.ts'
import { until } from '../../support/wait.ts'

const [clientName, port, file, kind] = process.argv.slice(2)
const { client, close } = await connect(clientName, { kind, ports: [Number(port)] })
const cache = createCache({ store: redisStore(client), onError: () => {} })
const rows = cache.define('rows', { load: (_id) => readFileSync(file, 'utf8'), ttl: '1h', near: true })

const actions = {
  get: () => rows.get(1),
  async warm() {
    const before = cache.stats().rows.nearHits
    await until(() => rows.get(1).then(() => cache.stats().rows.nearHits > before))
    return rows.get(1)
  },
  /** Never yields between the parent's signal and the read, so no notice and no timer can have run. */
  spinThenGet() {
    process.send('spinning')
    while (readFileSync(`${file}.signal`, 'utf8') !== 'go');
    return rows.get(1)
  },
  async leaveWithoutClosingCache() {
    await close()
    process.disconnect()
  },
  async holdEveryLease() {
    for (let checks = 0; checks < 30; await sleep(20)) checks = cache.health().holdsNearLease ? checks + 1 : 0
    return true
  },
  exit: () => process.exit(),
}
process.on('message', async (action) => {
  const result = await actions[action]()
  if (process.connected) process.send(result)
})
process.send('ready')
