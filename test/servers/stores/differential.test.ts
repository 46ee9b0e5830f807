// Makes the same random calls on Redis and on the memory store, including those that the cache makes only after faults.
import { describe, test } from 'node:test'
import { connect } from '../../support/clients.ts'
import { stretch } from '../../support/stretch.ts'
import { startCrossSlotEndpoint, startSingle } from '../../support/topologies.ts'
import { sideBySide } from './side-by-side.ts'

/** Set ANSWERS for a longer run. */
const ANSWERS = Number(process.env.ANSWERS ?? 1_500)

stretch()

describe('Redis answers random calls as the memory store does', { concurrency: true }, () => {
  for (const [layout, start] of Object.entries({ 'one server': startSingle, sharded: startCrossSlotEndpoint })) {
    test(layout, { timeout: 300_000 }, async (t) => {
      const { address, stop } = await start()
      const { client, close } = await connect('ioredis 6', address, { keyPrefix: 'é🙂:' })
      t.after(() => close().then(stop))
      const compare = sideBySide(client, layout === 'sharded')
      for (let seed = 1, compared = 0; compared < ANSWERS; seed++) compared += await compare(seed)
    })
  }
})
