import assert from 'node:assert/strict'
import { test } from 'node:test'
import { debeziumFeed } from '../../src/feeds/debezium/index.ts'
import { settle, table, track, world } from '../support/world.ts'
import { BY_ID, change, POSTGRES, tokenEvent, updated } from './debezium-events.ts'

const HOUR_MS = 3_600_000

/** A reader, and a feed in another process, on a virtual clock that the wall clock follows. */
function setUp(t, feedOptions = {}, collectionOptions = {}) {
  const w = world()
  t.mock.method(Date, 'now', () => 1_800_000_000_000 + w.now())
  const db = table({ 1: 'old', 2: 'other' })
  const [reader, feeder] = w.fleet(2, db, { dependsOn: BY_ID, maxLag: '5s', ...collectionOptions })
  const feed = debeziumFeed(feeder.cache, feedOptions)
  const read = (id = 1) => w.finish(reader.rows.get(id))
  async function isCaching() {
    await read(2)
    const loads = db.calls.length
    await read(2)
    return db.calls.length === loads
  }
  return { w, db, reader, feeder, feed, read, isCaching, handle: (message) => w.finish(feed.handle(message)) }
}

function withTokens(t, options = {}) {
  const tokens = []
  return { tokens, ...setUp(t, { heartbeat: (token) => tokens.push(token), ...options }) }
}

test('the second invalidation removes a row that was read before its commit became visible', async (t) => {
  for (const [repeatAfter, expected] of [
    [undefined, 'new'],
    [false, 'old'],
  ]) {
    const { w, db, feed, read } = setUp(t, { repeatAfter }, { maxLag: false })
    await read()
    const handled = feed.handle(updated(1))
    await w.advance(100)
    assert.equal(await read(), 'old')
    assert.equal(db.calls.length, 2)
    db.set(1, 'new')
    await w.finish(handled)
    assert.equal(await read(), expected)
  }
})

test('a batch waits once, and snapshots and other tables not at all', async (t) => {
  const { w, feed } = setUp(t, { repeatAfter: '1s' })
  const unrelated = track(feed.handleBatch([change('r', null, { id: 1 }), updated(1, { table: 'orders' })]))
  const batch = track(feed.handleBatch(Array.from({ length: 500 }, (_, id) => updated(id))))
  await w.advance(990)
  assert.deepEqual([unrelated.done, batch.done], [true, false])
  await w.advance(100)
  assert.deepEqual(batch, { done: true, value: undefined })
})

test('handle rejects unless the second invalidation has landed', async (t) => {
  const { w, feeder, feed } = setUp(t)
  const handled = feed.handle(updated(1))
  await w.advance(100)
  feeder.cutOff()
  await assert.rejects(w.finish(handled), { code: 'INVALIDATION_FAILED' })
})

test("the connector's heartbeats open the cache, and their end closes it within maxLag", async (t) => {
  const { w, reader, handle, isCaching } = setUp(t)
  assert.equal(await isCaching(), false)
  assert.equal(reader.errors[0].code, 'FEED_BEHIND')
  await handle(JSON.stringify({ schema: {}, payload: { ts_ms: Date.now() } }))
  await w.advance(4_800)
  assert.equal(await isCaching(), true)
  await w.advance(201)
  assert.equal(await isCaching(), false)
})

test('a heartbeat from a backlog vouches for nothing recent', async (t) => {
  const { handle, isCaching } = setUp(t)
  await handle({ ts_ms: Date.now() - 6_000 })
  assert.equal(await isCaching(), false)
})

test('a connector that is catching up vouches only for what it has reached', async (t) => {
  const { handle, isCaching } = setUp(t, { repeatAfter: false })
  const lateBy = (ms) => ({ ...updated(9, { ts_ms: Date.now() - ms }), ts_ms: Date.now() })
  for (const lagMs of [HOUR_MS, 60_000]) {
    await handle(lateBy(lagMs))
    await handle({ ts_ms: Date.now() })
    assert.equal(await isCaching(), false)
  }
  await handle({ ...lateBy(HOUR_MS), op: 'r' })
  await handle(lateBy(10))
  await handle({ ts_ms: Date.now() })
  assert.equal(await isCaching(), true)
})

test("a repeated heartbeat does not renew trust, even when the connector's clock is ahead", async (t) => {
  const { w, handle, isCaching } = setUp(t)
  const pulse = { ts_ms: Date.now() + HOUR_MS }
  await handle(pulse)
  assert.equal(await isCaching(), true)
  await w.advance(5_100)
  await handle(pulse)
  assert.equal(await isCaching(), false)
  await handle({ ts_ms: Date.now() + HOUR_MS })
  assert.equal(await isCaching(), true)
})

test('a token vouches for the time before it was written, however late it arrives', async (t) => {
  const { w, tokens, handle, isCaching } = withTokens(t)
  await w.advance(6_500)
  await handle({ ts_ms: Date.now() })
  await handle(tokenEvent(tokens[0]))
  assert.equal(await isCaching(), false)
  await handle(tokenEvent(tokens[3]))
  assert.equal(await isCaching(), true)
  await w.advance(2_000)
  assert.equal(await isCaching(), false)
})

test("a token may come as PostgreSQL's logical message", async (t) => {
  const { tokens, handle, isCaching } = withTokens(t)
  await settle()
  await handle({ op: 'm', message: { prefix: 'unstale_heartbeat', content: btoa(tokens[0]) } })
  assert.equal(await isCaching(), true)
})

test("tokens of other caches, of the future, of snapshots and in users' rows do not count", async (t) => {
  const { tokens, handle, isCaching } = withTokens(t)
  await settle()
  const [, epoch, at] = tokens[0].split(':')
  await handle(tokenEvent(`unstale:${epoch}1:${at}`))
  await handle(tokenEvent(`unstale:${epoch}:${HOUR_MS}`))
  await handle({ ...tokenEvent(tokens[0]), op: 'r' })
  await handle(tokenEvent(tokens[0], { table: 'users' }))
  assert.equal(await isCaching(), false)
})

test('a heartbeat waits for the calls made before it', async (t) => {
  const { w, feed, isCaching } = setUp(t, { repeatAfter: '1s' })
  const calls = Promise.all([feed.handle(updated(1)), feed.handle({ ts_ms: Date.now() })])
  await w.advance(500)
  assert.equal(await isCaching(), false)
  await w.finish(calls)
  assert.equal(await isCaching(), true)
})

test('a heartbeat first makes good a failed call that was not repeated', async (t) => {
  const { w, db, feeder, handle, read, isCaching } = setUp(t)
  await handle({ ts_ms: Date.now() })
  await read()
  feeder.cutOff()
  await assert.rejects(handle(updated(1)))
  feeder.heal()
  await w.advance(3_000)
  // The retry has landed, but the commit becomes visible only after another read.
  await read()
  db.set(1, 'new')
  assert.equal(await read(), 'old')
  await handle({ ts_ms: Date.now() })
  assert.equal(await read(), 'new')
  assert.equal(await isCaching(), true)
})

test("a rule's first heartbeat clears what was cached before anyone watched", async (t) => {
  const { w, db, handle, read } = setUp(t)
  const [oldRelease] = w.fleet(1, db)
  await w.finish(oldRelease.rows.get(1))
  db.set(1, 'new')
  await handle({ ts_ms: Date.now() })
  assert.equal(await read(), 'new')
})

test('a feed for some tables does not vouch for the others', async (t) => {
  const dependsOn = [...BY_ID, { table: 'orgs' }]
  const { w, feeder, handle, isCaching } = setUp(t, { tables: ['users'] }, { dependsOn })
  await handle({ ts_ms: Date.now() })
  assert.equal(await isCaching(), false)
  await w.finish(debeziumFeed(feeder.cache, { tables: ['orgs'] }).handle({ ts_ms: Date.now() }))
  assert.equal(await isCaching(), true)
})

test('a failing heartbeat is reported once and retried until the feed closes', async (t) => {
  let attempts = 0
  const heartbeat = () => {
    throw new Error(`no table, attempt ${++attempts}`)
  }
  const { w, feeder, feed } = setUp(t, { heartbeat })
  await w.advance(3_000)
  assert.equal(feeder.errors.length, 1)
  assert.match(feeder.errors[0].message, /could not write its heartbeat: no table/)
  await w.finish(feed.close())
  const made = attempts
  await w.advance(3_000)
  assert.ok(made > 1 && attempts === made)
})

test('a database that never answers ends the call at its timeout', async (t) => {
  const { handle } = setUp(t, { postgres: { query: () => new Promise(() => {}) }, timeout: '1s' })
  await assert.rejects(handle(updated(1, { ...POSTGRES, txId: 9 })), /no answer within 1000 ms/)
})
