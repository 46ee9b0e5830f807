import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { createCache, memoryStore } from '../../../src/index.ts'
import { storeContract } from '../../../src/testing/index.ts'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { untilHit, WAYS_TO_CHANGE } from '../../support/app.ts'
import { table } from '../../support/world.ts'

const MANDATORY = 'layout prepare close read acquire renew fill invalidate inspect announce pin watermarks'.split(' ')

function storeWith(methods) {
  const store = memoryStore()
  const open = (prefix) => Object.fromEntries(Object.entries(store.open(prefix)).filter(([m]) => methods.includes(m)))
  return { embedded: true, open }
}

describe('a store with only entries and tags', () => {
  for (const { name, run } of storeContract(() => storeWith(MANDATORY))) test(name, run)

  test('caches, and every kind of change ends an entry', async () => {
    const db = table({ 1: 'first' })
    const errors = []
    const cache = createCache({ store: storeWith(MANDATORY), onError: (error) => errors.push(error) })
    const rows = cache.define('rows', { load: db.load, ttl: '1h', tags: (id) => [`row:${id}`] })
    assert.deepEqual(await untilHit(cache, rows, 1), ['first'])
    for (const [way, change] of Object.entries(WAYS_TO_CHANGE)) {
      await change({ cache, rows }, 1, () => db.set(1, way))
      assert.deepEqual(await untilHit(cache, rows, 1), [way])
    }
    await cache.close()
    assert.deepEqual(errors, [])
  })

  test('refuses each feature that needs more, and names the part', async () => {
    const cache = createCache({ store: storeWith(MANDATORY), ttl: '1h' })
    const load = () => 1
    const needing = (part) => ({ code: 'BAD_OPTION', message: new RegExp(`needs a store with the part ${part}`) })
    assert.throws(() => cache.define('rows', { load, near: true }), needing('NearBus'))
    await assert.rejects(cache.getOrLoad('key', load, { near: true }), needing('NearBus'))
    assert.throws(
      () => cache.define('rows', { load, filter: { ids: () => [], notFound: null } }),
      needing('JournalStore'),
    )
    assert.throws(() => defineCounter(cache, 'views', { load, flush: load }), needing('CounterStore'))
    await assert.rejects(cache.define('rows', { load }).hotIds(), needing('ReportStore'))
    await cache.close()
  })
})

test('the contract fails a store that has half of a part', async () => {
  const cases = storeContract(() => storeWith([...MANDATORY, 'post']))
  await assert.rejects(cases.find(({ name }) => name.startsWith('a report')).run(), /lacks collect/)
})
