import assert from 'node:assert/strict'
import {
  type Acknowledgement,
  GROUP_BITS,
  groupBit,
  type Holding,
  LIFTED,
  NEAR_LEASE_MS,
  type Notice,
  PLACED,
  REPLACED,
  tagBit,
  UNGUARDED,
} from '../contract/near.ts'
import type { GuardChange } from '../contract/tags.ts'
import { assertLasts, type Cases, eventually, type Fixture, named } from './fixture.ts'

const [WRITER, HOLDER] = ['writer', 'holder'].map(named)

function interestIn(...tags: string[]): Buffer {
  const bitmap = Buffer.alloc((GROUP_BITS + 65_536) / 8)
  for (const bit of tags.flatMap((tag) => [groupBit(tag), tagBit(tag, bitmap)])) bitmap[bit >> 3] |= 1 << (bit & 7)
  return bitmap
}

export const hold = (store: Fixture, serial: number, tag = store.key): Promise<Holding> =>
  store.session.hold(store.partitionOf(store.key), HOLDER, serial, interestIn(tag))

export const leave = (store: Fixture, serial: number): Promise<void> =>
  store.session.leave(store.partitionOf(store.key), HOLDER, serial)

export async function isAwaited(store: Fixture, key = store.key): Promise<boolean> {
  const { holders } = (await store.announce({ key })).receipt
  assert.ok(holders.length <= 1 && holders.every(({ id }) => id === HOLDER))
  return holders.length > 0
}

/** Another tag in the partition of the fixture's key. */
export const neighborIn = (store: Fixture): string =>
  Array.from({ length: 1_000 }, (_, n) => store.key + n).find(
    (tag) => store.partitionOf(tag) === store.partitionOf(store.key),
  ) as string

export const NEAR_CASES: Cases = {
  async 'notices reach holders in sequence, and acknowledgements their writer'(store) {
    const { key } = store
    const [writer, holder] = [store.session, await store.open()]
    const partition = store.partitionOf(key)
    const notices: Notice[] = []
    const acks: Acknowledgement[] = []
    // A Cluster client learns of its shards with its first call.
    assert.equal(await isAwaited(store), false)
    const shard = store.layout.shardOfPartition(partition)
    await writer.listen(shard, WRITER, { onNotice: undefined, onAcknowledgement: (ack) => acks.push(ack) })
    await holder.listen(shard, HOLDER, {
      onNotice: (notice) => notices.push(notice),
      onAcknowledgement: () => assert.fail(),
    })

    const [guard, release] = [WRITER, WRITER]
    const announcing = (changes: GuardChange[]) => async () =>
      (await writer.announce(partition, changes, WRITER)).receipt
    const changes = [
      {
        effects: [UNGUARDED],
        make: async () => (await writer.invalidate([{ key }], WRITER)).receipt ?? announcing([{ key }])(),
      },
      { effects: [], make: announcing([]) },
      {
        effects: [PLACED + guard, LIFTED + release, UNGUARDED, REPLACED],
        make: announcing([{ key, guard }, { key, release }, { key }, { key, effect: REPLACED }]),
      },
    ]
    const since = performance.now()
    const holding = await holder.hold(partition, HOLDER, 1, interestIn(key))
    const { epoch } = holding
    let [sequence, at] = [holding.sequence, holding.position.at]
    const expected: Omit<Notice, 'sentAt'>[] = []
    // The changes take turns for as long as the lease lasts.
    await assertLasts(NEAR_LEASE_MS, since, async () => {
      const { effects, make } = changes[expected.length % changes.length]
      const { holders, ...receipt } = await make()
      if (effects.length > 0) at++
      sequence += holders.length
      assert.deepEqual([receipt.partition, receipt.epoch, receipt.sequence], [partition, epoch, sequence])
      assert.ok(holders.every(({ id, leftMs }) => id === HOLDER && leftMs <= NEAR_LEASE_MS + 0.01))
      if (holders.length === 0) return false
      const tags = effects.map(() => key)
      expected.push({ partition, epoch, sequence, at, writer: WRITER, awaited: [HOLDER], tags, effects })
      return true
    })
    await eventually(() => notices.length >= expected.length)
    assert.deepEqual(
      notices.map(({ sentAt, effects, ...rest }, n) => ({ ...rest, effects: effects ?? expected[n]?.effects })),
      expected,
    )
    holder.acknowledge(WRITER, { partition, holder: HOLDER, epoch, sequence })
    await eventually(() => acks.length > 0)
    assert.deepEqual(acks, [{ partition, holder: HOLDER, epoch, sequence }])
  },

  async 'a guard that is placed again is another placement, if the store names them'({ session, key }) {
    const placementOf = async (change: object): Promise<string | undefined> =>
      (await session.invalidate([{ key, ...change }], WRITER)).placements?.[0]
    const first = await placementOf({ guard: WRITER })
    assert.equal(await placementOf({ release: WRITER }), first)
    assert.equal(await placementOf({ release: WRITER }), undefined)
    await placementOf({ guard: HOLDER })
    const second = await placementOf({ guard: WRITER })
    assert.ok(first === undefined || second !== first)
    assert.equal(await placementOf({ release: WRITER }), second)
  },

  async 'a writer waits only for the holders whose latest interests include its tags'(store) {
    const neighbor = neighborIn(store)
    await hold(store, 2, neighbor)
    assert.equal(await isAwaited(store), false)
    const since = performance.now()
    await hold(store, 3)
    assert.equal(await isAwaited(store, neighbor), false)
    await hold(store, 1, neighbor)
    await assertLasts(NEAR_LEASE_MS, since, () => isAwaited(store))
  },

  async 'a near lease ends when it lapses or is handed back, and the next has another id'(store) {
    const first = await hold(store, 2)
    const since = performance.now()
    const renewed = await hold(store, 3)
    assert.equal(renewed.leaseId === first.leaseId, renewed.now - first.now < NEAR_LEASE_MS)
    await leave(store, 1)
    await assertLasts(NEAR_LEASE_MS, since, () => isAwaited(store))
    assert.notEqual((await hold(store, 4)).leaseId, renewed.leaseId)
    await leave(store, 5)
    assert.equal(await isAwaited(store), false)
  },
}
