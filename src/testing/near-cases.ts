import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  type Acknowledgement,
  GROUP_BITS,
  groupBit,
  LIFTED,
  NEAR_LEASE_MS,
  type Notice,
  PLACED,
  REPLACED,
  tagBit,
  UNGUARDED,
} from '../contract/near.ts'
import { type Cases, eventually, type Fixture, named, unlessStalled } from './fixture.ts'

const [WRITER, HOLDER] = ['writer', 'holder'].map(named)

function interestIn(...tags: string[]): Buffer {
  const bitmap = Buffer.alloc((GROUP_BITS + 65_536) / 8)
  for (const bit of tags.flatMap((tag) => [groupBit(tag), tagBit(tag, bitmap)])) bitmap[bit >> 3] |= 1 << (bit & 7)
  return bitmap
}

const awaitedFor = async (store: Fixture, key: string): Promise<string[]> =>
  (await store.session.announce(store.partitionOf(store.key), [{ key }], WRITER)).receipt.holders.map(({ id }) => id)

export const NEAR_CASES: Cases = {
  async 'notices reach holders in sequence, and acknowledgements their writer'(store) {
    const { key } = store
    const [writer, holder] = [store.session, await store.open()]
    const partition = store.partitionOf(key)
    const notices: Notice[] = []
    const acks: Acknowledgement[] = []
    // A Cluster client learns of its shards with its first call.
    assert.deepEqual(await awaitedFor(store, key), [])
    const shard = store.layout.shardOfPartition(partition)
    await writer.listen(shard, WRITER, { onNotice: undefined, onAcknowledgement: (ack) => acks.push(ack) })
    await holder.listen(shard, HOLDER, {
      onNotice: (notice) => notices.push(notice),
      onAcknowledgement: () => assert.fail(),
    })

    const { epoch, sequence, position } = await unlessStalled(NEAR_LEASE_MS, async (attempt) => {
      const holding = await holder.hold(partition, HOLDER, attempt, interestIn(key))
      const receipt = (await writer.invalidate([{ key }], WRITER)).receipt ?? (await store.announce({ key })).receipt
      assert.deepEqual(
        [receipt.partition, receipt.epoch, receipt.sequence],
        [partition, holding.epoch, holding.sequence + 1],
      )
      assert.ok(receipt.holders[0].id === HOLDER && receipt.holders[0].leftMs <= NEAR_LEASE_MS + 0.01)
      assert.equal((await writer.announce(partition, [], WRITER)).receipt.holders.length, 1)
      return holding
    })
    const heard = (): Notice[] => notices.filter((notice) => notice.sequence > sequence)
    await eventually(() => heard().length === 2)
    const common = { partition, epoch, at: position.at + 1, writer: WRITER, awaited: [HOLDER] }
    assert.deepEqual(
      heard().map(({ sentAt, effects, ...rest }) => rest),
      [
        { ...common, sequence: sequence + 1, tags: [key] },
        { ...common, sequence: sequence + 2, tags: [] },
      ],
    )
    const [guard, release] = [WRITER, WRITER]
    await holder.hold(partition, HOLDER, 1_000, interestIn(key))
    await writer.announce(partition, [{ key, guard }, { key, release }, { key }, { key, effect: REPLACED }], WRITER)
    await eventually(() => heard().length === 3)
    const effects = [PLACED + guard, LIFTED + release, UNGUARDED, REPLACED]
    assert.deepEqual([heard()[2].tags, heard()[2].effects ?? effects], [[key, key, key, key], effects])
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
    const { session, key } = store
    const partition = store.partitionOf(key)
    const others = Array.from({ length: 1_000 }, (_, n) => key + n).filter(
      (tag) => store.partitionOf(tag) === partition,
    )
    await unlessStalled(NEAR_LEASE_MS, async (attempt) => {
      await session.hold(partition, HOLDER, 10 * attempt + 2, interestIn(key))
      await session.hold(partition, HOLDER, 10 * attempt + 1, interestIn(others[0]))
      assert.deepEqual([await awaitedFor(store, key), await awaitedFor(store, others[0])], [[HOLDER], []])
      await session.hold(partition, HOLDER, 10 * attempt + 3, interestIn(others[0]))
      assert.deepEqual([await awaitedFor(store, key), await awaitedFor(store, others[0])], [[], [HOLDER]])
    })
  },

  async 'a near lease ends when it lapses or is handed back, and the next has another id'(store) {
    const { session, key } = store
    const partition = store.partitionOf(key)
    const leaseIdOf = async (serial: number): Promise<number> =>
      (await session.hold(partition, HOLDER, serial, interestIn(key))).leaseId
    const first = await unlessStalled(NEAR_LEASE_MS, async () => {
      const leaseId = await leaseIdOf(2)
      await session.leave(partition, HOLDER, 1)
      assert.equal(await leaseIdOf(3), leaseId)
      return leaseId
    })
    await sleep(NEAR_LEASE_MS + 20)
    assert.deepEqual(await awaitedFor(store, key), [])
    assert.notEqual(await leaseIdOf(4), first)
    await session.leave(partition, HOLDER, 5)
    assert.deepEqual(await awaitedFor(store, key), [])
  },
}
