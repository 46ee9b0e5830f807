import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { HANDOFF_MS } from '../contract/entries.ts'
import { MAX_BATCH } from '../contract/layout.ts'
import { MAX_GUARDS } from '../contract/tags.ts'
import { assertLasts, type Cases, eventually, type Fixture, LONG_MS, named } from './fixture.ts'

const [A, B] = [named('a'), named('b')]

const takeLease = async (store: Fixture, guard: string): Promise<string> =>
  (await store.invalidate({ guard, takeLease: { shape: 1 } })).ticket

const offer = (store: Fixture, release: string, ticket: string, text: string, version?: string): Promise<unknown> =>
  store.invalidate({ release, version, offer: { ticket, data: Buffer.from(text), ttlMs: LONG_MS } })

/** Gives the token of a lease that someone waited for, and that ended in a handoff. */
export async function handOff(store: Fixture): Promise<string> {
  const token = await store.lease()
  await store.acquire()
  await store.fill(token, 'wanted', { handoff: true })
  return token
}

export const ENTRY_CASES: Cases = {
  async 'one lease at a time, and only it can fill, once'(store) {
    const token = await store.lease()
    assert.equal(await store.read(), undefined)
    const second = await store.acquire()
    assert.ok(second.kind === 'busy' && second.token === token)
    assert.equal(await store.fill(token, 'first'), true)
    assert.equal(await store.fill(token, 'again'), false)
    const third = await store.acquire()
    assert.ok(third.kind === 'value' && third.stored.token === token && `${third.stored.data}` === 'first')
  },

  async 'an invalidation removes values and revokes leases, of every shape'(store) {
    await store.fill(await store.lease(), 'one')
    await store.fill(await store.lease({ shape: 0xffffffff }), 'other', { shape: 0xffffffff })
    const token = await store.lease({ shape: 3 })
    assert.deepEqual([await store.read(), await store.read(0xffffffff)], ['one', 'other'])
    await store.invalidate()
    assert.equal(await store.fill(token, 'late', { shape: 3 }), false)
    assert.deepEqual(await store.session.inspect(store.key), [])
  },

  async 'a repeated acquire finds its own lease, but cannot bring back a revoked one'(store) {
    const token = await store.lease({}, LONG_MS, A)
    assert.equal(await store.lease({}, LONG_MS, A), token)
    await store.invalidate()
    assert.notEqual(await store.lease({}, LONG_MS, A), token)
    assert.equal(await store.fill(token, 'old'), false)
  },

  async 'a lease lapses unless it is renewed'(store) {
    const brief = await store.lease({}, 20)
    await sleep(40)
    await store.session.renew([{ ...store.request(), token: brief }], LONG_MS)
    assert.equal(await store.fill(brief, 'late'), false)
    const token = await store.lease()
    await store.session.renew([{ ...store.request(), token }], 20)
    await eventually(async () => (await store.acquire()).kind === 'leased')
  },

  async 'renewing a revoked lease leaves its successor alone'(store) {
    const revoked = await store.lease()
    await store.invalidate()
    const token = await store.lease()
    await store.session.renew([{ ...store.request(), token: revoked }], 1)
    await sleep(20)
    assert.equal(await store.fill(token, 'kept'), true)
  },

  async 'two shapes of one key can be leased in one call'(store) {
    const wanted = [store.request(), store.request({ shape: 2 })]
    await store.session.acquire(wanted, [], { nonce: A, leaseMs: LONG_MS })
    for (const { shape } of wanted) assert.equal((await store.acquire({ shape })).kind, 'busy')
  },

  async 'a value expires by the time of its lease, not of its fill'(store) {
    const slow = await store.lease()
    await sleep(60)
    assert.equal(await store.fill(slow, 'expired', { ttlMs: 50.5 }), true)
    assert.equal(await store.read(), undefined)
    const token = await store.lease()
    await sleep(60)
    await store.fill(token, 'kept', { ttlMs: 1e11 })
    const { ttlMs = 0 } = (await store.session.read([store.request()], [])).results[0] ?? {}
    assert.ok(ttlMs < 1e11 - 50 && ttlMs > 1e11 - LONG_MS)
  },

  async 'a rejected value stays until it is replaced'(store) {
    const first = await store.lease()
    await store.fill(first, 'old')
    await store.fill(await store.lease({ rejected: first }), undefined)
    const token = await store.lease({ rejected: first })
    assert.equal(await store.read(), 'old')
    await store.fill(token, 'new')
    assert.equal((await store.acquire({ rejected: first })).kind, 'value')
    await store.fill(await store.lease({ rejected: token }), undefined, { handoff: true })
    assert.equal(await store.read(), undefined)
  },

  async 'a handoff is kept only if someone waited, and only for them'(store) {
    await store.fill(await store.lease(), 'unwanted', { handoff: true })
    assert.deepEqual(await store.session.inspect(store.key), [])
    await handOff(store)
    assert.equal(await store.read(), undefined)
    await store.lease()
    await store.invalidate()
    const since = performance.now()
    const awaited = await handOff(store)
    await assertLasts(HANDOFF_MS, since, async () => (await store.acquire({ awaited })).kind === 'handoff')
  },

  async 'a guard forbids leases until its own owner removes it'(store) {
    const token = await store.lease()
    assert.equal((await store.invalidate({ guard: A })).held, false)
    assert.equal((await store.invalidate({ guard: A })).held, true)
    assert.equal(await store.fill(token, 'old'), false)
    await store.invalidate({ guard: B })
    await store.invalidate()
    assert.equal((await store.invalidate({ release: B })).held, true)
    assert.equal((await store.invalidate({ release: B })).held, false)
    assert.equal((await store.acquire()).kind, 'guarded')
    await store.invalidate({ release: A })
    await store.lease()
  },

  async 'guards past the limit merge into one that no owner can remove'({ session, key }) {
    const tokens = Array.from({ length: MAX_GUARDS + 50 }, (_, n) => named(`g${n}`))
    await session.invalidate(
      tokens.map((guard) => ({ key, guard })),
      A,
    )
    assert.equal((await session.inspect(key)).length, MAX_GUARDS + 1)
    const { held } = await session.invalidate(
      tokens.map((release) => ({ key, release })),
      A,
    )
    assert.ok(held.every(Boolean))
    assert.deepEqual(
      (await session.inspect(key)).map(({ kind }) => kind),
      ['guard'],
    )
  },

  async 'a full batch of any keys and bytes is answered in order'(store) {
    const { session } = store
    const wanted = Array.from({ length: MAX_BATCH }, (_, n) =>
      store.request({ key: `${store.key}{${n % 7 || ''}}${n}🙂` }),
    )
    const data = wanted.map((_, n) => Buffer.alloc(n === 1 ? 1_000_000 : n % 300, n))
    const { results } = await session.acquire(wanted, [], { nonce: A, leaseMs: LONG_MS })
    const tokens = results.map((result) => (result.kind === 'leased' ? result.token : ''))
    await session.invalidate(
      wanted.filter((_, n) => n % 3 === 0),
      A,
    )
    const fills = wanted.map((ref, n) => ({ ...ref, token: tokens[n], data: data[n], ttlMs: LONG_MS, handoff: false }))
    assert.deepEqual(
      await session.fill(fills),
      wanted.map((_, n) => n % 3 !== 0),
    )
    const { results: found } = await session.read(wanted, [])
    assert.ok(found.every((stored, n) => (n % 3 === 0 ? stored === null : stored?.data.equals(data[n]))))
  },

  async 'a tombstone refuses older fills, and survives invalidations'(store) {
    await store.invalidate({ version: '18446744073709551617' })
    await store.invalidate({ version: '00000000000000000001' })
    await store.invalidate()
    for (const version of ['18446744073709551616', undefined]) {
      assert.equal(await store.fill(await store.lease(), 'old', { version }), false)
    }
    assert.equal(await store.fill(await store.lease(), 'new', { version: '18446744073709551617' }), true)
    assert.equal(await store.read(), 'new')
  },

  async 'an offer is stored only if nothing else has touched the entry'(store) {
    const ticket = await takeLease(store, A)
    await offer(store, A, ticket, 'mine')
    assert.equal(await store.read(), 'mine')
    await takeLease(store, A)
    await offer(store, A, ticket, 'repeated late')
    assert.equal(await store.read(), undefined)
    for (const disturb of [() => store.invalidate(), () => takeLease(store, B)]) {
      const disturbed = await takeLease(store, A)
      await disturb()
      await store.invalidate({ release: B })
      await offer(store, A, disturbed, 'overlapped')
      assert.equal(await store.read(), undefined)
    }
  },

  async 'an offer is not stored beside an earlier guard'(store) {
    await store.invalidate({ guard: A })
    await offer(store, B, (await takeLease(store, B)) ?? '', 'overlapped')
    assert.equal(await store.read(), undefined)
  },

  async 'an offer that is older than the tombstone is not stored'(store) {
    await offer(store, A, await takeLease(store, A), 'newer', '2')
    assert.equal(await store.read(), 'newer')
    await offer(store, A, await takeLease(store, A), 'older', '1')
    assert.equal(await store.read(), undefined)
  },
}
