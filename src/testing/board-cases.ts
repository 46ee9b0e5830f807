import assert from 'node:assert/strict'
import { type Acknowledgement, GUARD_MS, NEAR_LEASE_MS, type Notice, TAG_BUCKETS } from '../core/store.ts'
import { type Cases, eventually, named, unlessStalled } from './fixture.ts'

const [WRITER, HOLDER, GUARD] = ['writer', 'holder', 'guard'].map(named)
const LAST_BUCKET = `t${TAG_BUCKETS - 1}`

export const BOARD_CASES: Cases = {
  async 'a sync brings the marks that have changed, or all of them in a new epoch'({ session, key }) {
    await session.mark([{ key: 't0' }, { key: 'crows é' }], WRITER)
    const first = await session.sync(undefined)
    await session.mark([{ key: LAST_BUCKET }, { key: 't1' }], WRITER)
    const second = await session.sync(first)
    const marks = new Map([...first.marks, ...second.marks])
    const expected = { t0: first.counter, 'crows é': first.counter, t1: second.counter, [LAST_BUCKET]: second.counter }
    assert.ok(second.counter > first.counter && second.epoch === first.epoch)
    assert.deepEqual(Object.fromEntries(marks), expected)
    assert.deepEqual((await session.sync(second)).marks, [])
    assert.deepEqual(new Map((await session.sync({ ...second, epoch: second.epoch + 1 })).marks), marks)
    const { board } = await session.read([{ key, shape: 0 }])
    assert.deepEqual(board, second.trustMs > 0 ? undefined : { epoch: second.epoch, counter: second.counter })
  },

  async 'a guarded mark is reported until its owner removes the guard, which advances it'({ session }) {
    await session.mark([{ key: 't5', guard: GUARD }], WRITER)
    await session.mark([{ key: 't5' }], WRITER)
    const during = await session.sync(undefined)
    const [[mark, leftMs]] = during.guards
    assert.ok(mark === 't5' && leftMs > 0 && leftMs <= GUARD_MS + 0.01)
    assert.deepEqual((await session.mark([{ key: 't5', release: GUARD }], WRITER)).held, [true])
    const after = await session.sync(during)
    assert.deepEqual([after.guards, after.marks], [[], [['t5', after.counter]]])
  },

  async 'a watermark only rises, and only within its epoch'({ session }) {
    const { epoch, now, counter } = await session.sync(undefined)
    await session.vouch(['rule'], epoch, now)
    await session.vouch(['rule'], epoch, now - 5)
    await session.vouch(['rule', 'other'], epoch + 1, now + 5)
    const after = await session.sync(undefined)
    assert.deepEqual(after.watermarks, [['rule', now]])
    assert.ok(after.counter > counter)
  },

  async 'notices reach holders in sequence, and acknowledgements their writer'(store) {
    const [writer, holder] = [store.session, store.open()]
    const notices: Notice[] = []
    const acks: Acknowledgement[] = []
    /** The notices up to this one belong to attempts that a stall spoiled. */
    let earlier = Number.NEGATIVE_INFINITY
    await writer.listen(WRITER, { onNotice: undefined, onAcknowledgement: (ack) => acks.push(ack) })
    await holder.listen(HOLDER, { onNotice: (notice) => notices.push(notice), onAcknowledgement: () => assert.fail() })
    const keys = [store.key]
    assert.deepEqual((await writer.announce(keys, WRITER)).holders, [])

    const { epoch, sequence, counter } = await unlessStalled(NEAR_LEASE_MS, async (attempt) => {
      const holding = await holder.hold(HOLDER)
      const receipt =
        (await writer.invalidate([{ key: store.key }], WRITER)).receipt ?? (await writer.announce(keys, WRITER))
      assert.deepEqual([receipt.epoch, receipt.sequence], [holding.epoch, holding.sequence + 1])
      assert.ok(receipt.holders[0].id === HOLDER && receipt.holders[0].leftMs <= NEAR_LEASE_MS + 0.01)
      await holder.hold(HOLDER)
      const marked = (await writer.mark([{ key: 't1' }], WRITER)).receipt
      assert.deepEqual([marked.sequence, marked.holders.length], [holding.sequence + 2, 1])
      if (attempt > 1) earlier = holding.sequence
      return holding
    })
    const heard = (): Notice[] => notices.filter((notice) => notice.sequence > earlier)
    await eventually(() => heard().length === 2)
    assert.deepEqual(heard(), [
      { epoch, counter, sequence: sequence + 1, writer: WRITER, keys },
      { epoch, counter: counter + 1, sequence: sequence + 2, writer: WRITER, keys: [] },
    ])
    holder.acknowledge(WRITER, { holder: HOLDER, epoch, sequence })
    await eventually(() => acks.length > 0)
    assert.deepEqual(acks, [{ holder: HOLDER, epoch, sequence }])
  },

  async 'a near lease ends when it lapses or is handed back, and its tenure with it'({ session }) {
    const hasNoHolders = async (): Promise<boolean> => (await session.announce([], WRITER)).holders.length === 0
    const first = await unlessStalled(NEAR_LEASE_MS, async () => {
      const { tenure } = await session.hold(HOLDER)
      assert.equal((await session.hold(HOLDER)).tenure, tenure)
      return tenure
    })
    await eventually(hasNoHolders)
    assert.notEqual((await session.hold(HOLDER)).tenure, first)
    await session.leave(HOLDER)
    assert.ok(await hasNoHolders())
  },
}
