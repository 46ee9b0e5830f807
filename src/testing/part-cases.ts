import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Addition } from '../contract/counters.ts'
import type { Position } from '../contract/near.ts'
import type { LogPage } from '../contract/tags.ts'
import { type Cases, endOf, type Fixture, LONG_MS, named } from './fixture.ts'

const [A, B] = [named('a'), named('b')]

async function add(store: Fixture, serial: number, amounts: object, more: Partial<Addition> = {}): Promise<boolean> {
  const addition = { writer: A, serial, amounts: Object.entries(amounts), limit: 9, ...more }
  return (await store.session.addCounts(store.counterKey, addition)).outcome === 'added'
}

const pending = async ({ session, counterKey: key }: Fixture, field: string): Promise<number[]> =>
  (await session.readCounts(key, field)).map(({ amount }) => amount)

const journalOf = (store: Fixture, since?: Position, hasTags = false, keepMs = LONG_MS): Promise<LogPage> =>
  store.session.journal(store.partitionOf(store.key), { keyPrefix: 'rows#', hasTags, keepMs }, since)

export const JOURNAL_CASES: Cases = {
  async 'a journal has the invalidations of its own collection'(store) {
    const partition = store.partitionOf(store.key)
    const sameSlot = (stem: string): string =>
      Array.from({ length: 1_000 }, (_, n) => stem + n).find((tag) => store.partitionOf(tag) === partition) as string
    const [other, tag] = [sameSlot('other#'), sameSlot('#t')]
    const changes = [store.key, other, tag].map((key) => ({ key }))
    const start = endOf(await journalOf(store))
    await store.session.announce(partition, changes, A)
    assert.deepEqual((await journalOf(store, start)).records, [[store.key]])
    const withTags = endOf(await journalOf(store, start, true))
    assert.notEqual(withTags.epoch, start.epoch)
    await store.session.announce(partition, changes, A)
    assert.deepEqual((await journalOf(store, withTags, true)).records, [[store.key, tag]])
  },

  async 'a journal that nobody reads ends, and its successor has another epoch'(store) {
    const { epoch } = await journalOf(store, undefined, false, 20)
    await sleep(40)
    assert.notEqual((await journalOf(store)).epoch, epoch)
  },
}

export const REPORT_CASES: Cases = {
  async 'a report replaces the last of its author'(store) {
    assert.deepEqual(await store.session.collect(), [])
    await store.session.post(A, Buffer.from([9]))
    await store.session.post(A, Buffer.from([0, 255]))
    await (await store.open()).post(B, Buffer.from([1]))
    assert.deepEqual((await store.session.collect()).sort(Buffer.compare), [Buffer.from([0, 255]), Buffer.from([1])])
  },
}

export const COUNTER_CASES: Cases = {
  async 'an addition counts once, however often and late it arrives'(store) {
    const { session, counterKey: key } = store
    assert.deepEqual(await pending(store, 'x'), [])
    for (const serial of [1, 1, 10, 9, 10]) assert.equal(await add(store, serial, { x: serial }), true)
    await add(store, 1, { x: -(2 ** 50) }, { writer: B })
    assert.deepEqual(await pending(store, 'x'), [11 - 2 ** 50])
    await session.dropCounts(key, (await session.takeCounts(key, A, LONG_MS))?.id ?? '')
    assert.equal(await add(store, 10, { x: 10 }), true)
    assert.deepEqual(await pending(store, 'x'), [])
  },

  async 'an addition past the limit adds nothing, even if it arrives again when there is room'(store) {
    const { session, counterKey: key } = store
    await add(store, 1, { x: 1, y: 1 }, { limit: 2 })
    assert.equal(await add(store, 2, { x: 1 }, { limit: 2 }), true)
    assert.equal(await add(store, 3, { x: 1, z: 1 }, { limit: 2 }), false)
    assert.deepEqual(await pending(store, 'x'), [2])
    await session.dropCounts(key, (await session.takeCounts(key, A, LONG_MS))?.id ?? '')
    assert.equal(await add(store, 3, { x: 1, z: 1 }, { limit: 2 }), false)
    assert.deepEqual(await pending(store, 'x'), [])
  },

  async 'a batch that was taken never changes, and has one flusher at a time'(store) {
    const { session, counterKey: key } = store
    const field = '["é|\\"🙂"]'
    assert.equal(await session.takeCounts(key, A, LONG_MS), undefined)
    await add(store, 1, { [field]: 2 })
    const taken = await session.takeCounts(key, A, LONG_MS)
    assert.deepEqual(taken?.amounts, [[field, 2]])
    assert.deepEqual(await session.takeCounts(key, B, LONG_MS), { id: taken.id, amounts: undefined })
    assert.deepEqual(await session.takeCounts(key, A, 0), taken)
    await add(store, 2, { [field]: 3, other: 1 })
    assert.deepEqual(await pending(store, field), [2, 3])
    assert.deepEqual(await session.takeCounts(key, B, LONG_MS), taken)
    for (let repeat = 0; repeat < 2; repeat++) await session.dropCounts(key, taken.id)
    const [next, ...others] = await session.readCounts(key, field)
    assert.deepEqual([next.size, next.amount, next.id === taken.id, others], [2, 3, false, []])
    assert.ok(next.ageMs >= 0 && next.ageMs < LONG_MS)
  },
}
