import assert from 'node:assert/strict'
import { MAX_BATCH } from '../contract/layout.ts'
import type { Position } from '../contract/near.ts'
import { type LogPage, MAX_LOG_BYTES } from '../contract/tags.ts'
import { type Cases, endOf, eventually, named } from './fixture.ts'

const [WRITER, GUARD] = ['writer', 'guard'].map(named)
const TAG = '#torg:{é}'

export const TAG_CASES: Cases = {
  async 'a version stays the same until its tag is invalidated, and never comes back'(store) {
    assert.equal(await store.version(TAG), 0)
    const first = await store.pin(TAG)
    assert.ok(first > 0)
    await store.announce({ key: `${TAG}2` })
    assert.deepEqual([await store.pin(TAG), await store.version(TAG)], [first, first])
    await store.announce({ key: TAG })
    assert.equal(await store.version(TAG), 0)
    assert.equal([0, first].includes(await store.pin(TAG)), false)
  },

  async 'a version is kept for the longest time asked, and then goes'(store) {
    const lasting = await store.pin(TAG)
    await store.pin(TAG, 20)
    await store.pin(`${TAG}2`, 20)
    await eventually(async () => (await store.version(`${TAG}2`)) === 0)
    assert.equal(await store.version(TAG), lasting)
  },

  async 'invalidating an id ends the version that its dependants have recorded'(store) {
    await store.pin(store.key)
    const { receipt } = await store.session.invalidate([{ key: store.key }], WRITER)
    if (!receipt) await store.announce({ key: store.key })
    assert.equal(await store.version(store.key), 0)
  },

  async 'a guarded tag gets no version until its owner removes the guard'(store) {
    await store.pin(TAG)
    assert.deepEqual((await store.announce({ key: TAG, guard: GUARD })).held, [false])
    await store.announce({ key: TAG })
    assert.deepEqual([await store.version(TAG), await store.pin(TAG)], [0, 0])
    assert.deepEqual((await store.announce({ key: TAG, release: GUARD })).held, [true])
    assert.ok((await store.pin(TAG)) > 0)
  },

  async 'a tag stays guarded until the last of its guards is removed'(store) {
    for (const guard of [GUARD, WRITER]) await store.announce({ key: TAG, guard })
    await store.announce({ key: TAG, release: GUARD })
    assert.equal(await store.pin(TAG), 0)
  },

  async 'the log gives what was invalidated after a position of its own epoch'(store) {
    const read = async (since?: Position): Promise<LogPage> =>
      (await store.session.pin(store.partitionOf(TAG), [], since)).page
    const start = endOf(await read())
    await store.announce({ key: TAG })
    const middle = endOf(await read())
    await store.announce({ key: TAG, guard: GUARD })
    assert.deepEqual(await read(start), {
      epoch: start.epoch,
      from: start.at,
      records: [[TAG], [TAG]],
      end: start.at + 2,
    })
    assert.deepEqual((await read(middle)).records, [[TAG]])
    assert.equal((await read({ ...start, epoch: start.epoch + 1 })).from, start.at + 2)
  },

  async 'the log is bounded, and says where it starts'(store) {
    const partition = store.partitionOf(TAG)
    const start = endOf((await store.session.pin(partition, [], undefined)).page)
    const long = Array.from({ length: 30 * MAX_BATCH }, (_, n) => `#t${`${n}`.padEnd(100, '.')}`)
    const changes = long
      .filter((tag) => store.partitionOf(tag) === partition)
      .slice(0, MAX_BATCH)
      .map((key) => ({ key }))
    const records = Math.ceil(MAX_LOG_BYTES / (100 * changes.length)) + 1
    for (let record = 0; record < records; record++) await store.session.announce(partition, changes, WRITER)
    const { page } = await store.session.pin(partition, [], start)
    assert.ok(page.from > start.at && page.records.length > records / 2)
    assert.equal(page.from + page.records.length, page.end)
  },

  async 'a watermark only rises, and only within its epoch'({ session }) {
    const { epoch, now } = await session.watermarks(undefined)
    await session.watermarks({ names: ['rule'], epoch, at: now })
    await session.watermarks({ names: ['rule'], epoch, at: now - 5 })
    const after = await session.watermarks({ names: ['rule', 'other'], epoch: epoch + 1, at: now + 5 })
    assert.deepEqual(after.watermarks, [['rule', now]])
  },
}
