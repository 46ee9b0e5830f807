/**
 * What a store does within one handoff or near lease. `storeContract` cannot stop a store's clock, so it only knows that
 * one ended too soon. These cases are for a store in which neither runs out.
 */
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { handOff } from '../../../src/testing/entry-cases.ts'
import { Fixture } from '../../../src/testing/fixture.ts'
import { hold, isAwaited, leave, neighborIn } from '../../../src/testing/near-cases.ts'

const CASES = {
  async 'a standing handoff goes to those who waited, and to nobody else'(store) {
    await store.fill(await store.lease(), 'unwanted', { handoff: true })
    assert.deepEqual(await store.session.inspect(store.key), [])
    const awaited = await handOff(store)
    assert.equal((await store.acquire({ awaited })).kind, 'handoff')
    assert.equal(await store.read(), undefined)
    await store.lease()
  },

  async 'a standing near lease has the interests of its latest renewal'(store) {
    const neighbor = neighborIn(store)
    const awaited = async () => [await isAwaited(store), await isAwaited(store, neighbor)]
    await hold(store, 2)
    await hold(store, 1, neighbor)
    assert.deepEqual(await awaited(), [true, false])
    await hold(store, 3, neighbor)
    assert.deepEqual(await awaited(), [false, true])
  },

  async 'a standing near lease gets numbered notices'(store) {
    const { sequence } = await hold(store, 1)
    for (const more of [1, 2])
      assert.equal((await store.announce({ key: store.key })).receipt.sequence, sequence + more)
  },

  async 'a standing near lease outlasts a late return'(store) {
    const { leaseId } = await hold(store, 2)
    await leave(store, 1)
    assert.equal((await hold(store, 3)).leaseId, leaseId)
  },
}

export const timelessCases = (getStore) =>
  Object.entries(CASES).map(([name, check]) => ({
    name,
    async run() {
      const fixture = new Fixture(getStore(), `timeless-${randomUUID()}`)
      try {
        await fixture.session.prepare()
        await check(fixture)
      } finally {
        fixture.close()
      }
    },
  }))
