import assert from 'node:assert/strict'
import { test } from 'node:test'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { gate, track } from '../../support/world.ts'
import { BY_ID, change, POSTGRES, tokenEvent, updated } from './debezium-events.ts'
import { setUp, withTokens } from './debezium-world.ts'

test('the second invalidation removes a row that was read before its commit became visible', async () => {
  for (const [repeatAfter, expected] of [
    [undefined, 'new'],
    [false, 'old'],
  ]) {
    const { w, db, feed, read } = setUp({ repeatAfter }, { maxLag: false })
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

test('a batch waits once, and snapshots and other tables not at all', async () => {
  const { w, feed } = setUp({ repeatAfter: '1s' })
  const unrelated = track(feed.handleBatch([change('r', null, { id: 1 }), updated(1, { table: 'orders' })]))
  const batch = track(feed.handleBatch(Array.from({ length: 500 }, (_, id) => updated(id))))
  await w.advance(990)
  assert.deepEqual([unrelated.done, batch.done], [true, false])
  await w.advance(100)
  assert.deepEqual(batch, { done: true, value: undefined })
})

test('handle rejects unless the second invalidation has landed', async () => {
  const { w, feeder, feed } = setUp()
  const handled = feed.handle(updated(1))
  await w.advance(100)
  feeder.cutOff()
  await assert.rejects(w.finish(handled), { code: 'INVALIDATION_FAILED' })
})

test('a failing heartbeat is reported once and retried until the feed closes', async () => {
  let attempts = 0
  const heartbeat = () => {
    throw new Error(`no table, attempt ${++attempts}`)
  }
  const { w, feeder, feed } = setUp({ heartbeat })
  await w.advance(3_000)
  assert.equal(feeder.errors.length, 1)
  assert.match(feeder.errors[0].message, /could not write its heartbeat: no table/)
  await w.finish(feed.close())
  const made = attempts
  await w.advance(3_000)
  assert.ok(made > 1 && attempts === made)
})

test('the second invalidation waits for as long as the database holds commits back', async () => {
  const stall = gate()
  const { w, db, feed, read } = setUp({ heartbeat: () => stall.promise }, { maxLag: false })
  const handled = feed.handle(updated(1))
  await w.advance(10_000)
  assert.equal(await read(), 'old')
  db.set(1, 'new')
  stall.open()
  await w.finish(handled)
  assert.equal(await read(), 'new')
})

test("the connector's own heartbeats show nothing, and the feed says what to set", async () => {
  const { w, db, feeder, handle, isCaching } = setUp()
  await handle(updated(9))
  await handle({ ts_ms: Date.now() })
  assert.equal(await isCaching(), false)
  for (const _ of [1, 2]) await w.finish(feeder.rows.get(1))
  assert.deepEqual(db.calls.slice(-2), [1, 1])
  assert.match(feeder.errors[0].message, /writes no heartbeats. Pass postgres, mysql or heartbeat/)
})

test('a heartbeat speaks for the time before it was written, however late it arrives', async () => {
  const { w, reader, tokens, handle, isCaching } = await withTokens()
  await w.advance(6_200)
  for (const token of tokens.slice(0, 2)) await handle(tokenEvent(token))
  assert.equal(await isCaching(), false)
  assert.equal(reader.errors[0].code, 'FEED_BEHIND')
  for (const token of tokens.slice(2, 5)) await handle(tokenEvent(token))
  assert.equal(await isCaching(), true)
  await w.advance(3_000)
  assert.equal(await isCaching(), false)
})

test("a heartbeat may come as PostgreSQL's logical message", async () => {
  const { tokens, handle, isCaching } = await withTokens()
  await handle({ op: 'm', message: { prefix: 'unstale_heartbeat', content: btoa(tokens[0]) } })
  assert.equal(await isCaching(), true)
})

test("tokens of other caches, of the future, of snapshots, in users' rows and in Kafka records do not count", async () => {
  const { feeder, tokens, handle, isCaching } = await withTokens()
  await handle(tokenEvent(tokens[0].replace(/:([\d.]+)/, ':$11')))
  await handle(tokenEvent(tokens[0].replace(/(:[\d.]+):\d+/, '$1:99999999999999')))
  await handle({ ...tokenEvent(tokens[0]), op: 'r' })
  await handle(tokenEvent(tokens[0], { table: 'users' }))
  await handle({ offset: '7', value: tokenEvent(tokens[0]) })
  assert.equal(await isCaching(), false)
  assert.match(feeder.errors.at(-1).message, /Use consumeKafka/)
})

test('a heartbeat waits for the calls made before it', async () => {
  const { w, feed, tokens, beat, isCaching } = await withTokens({ repeatAfter: '1s' })
  await beat()
  await w.advance(6_000)
  const calls = Promise.all([feed.handle(updated(1)), feed.handleBatch(tokens.map((token) => tokenEvent(token)))])
  await w.advance(500)
  assert.equal(await isCaching(), false)
  await w.finish(calls)
  assert.equal(await isCaching(), true)
})

test('a heartbeat first makes good a failed call that was not repeated', async () => {
  const { w, db, feeder, handle, beat, read } = await withTokens({}, { maxLag: '1m' })
  await beat()
  await read()
  feeder.cutOff()
  await assert.rejects(handle(updated(1)))
  feeder.heal()
  await w.advance(3_000)
  // The retry has landed, but the commit becomes visible only after another read.
  await read()
  db.set(1, 'new')
  assert.equal(await read(), 'old')
  await beat()
  assert.equal(await read(), 'new')
})

test('a missing heartbeat shows that the connector skipped a part of the log', async () => {
  const { w, db, tokens, beat, read } = await withTokens()
  await beat()
  await read()
  db.set(1, 'new')
  await beat()
  assert.equal(await read(), 'old')
  await w.advance(1_100)
  tokens.length = 0
  await beat()
  assert.equal(await read(), 'new')
})

test('a new feed keeps the entries, unless no feed ran for longer than maxLag', async () => {
  for (const [pauseMs, expected] of [
    [0, 'old'],
    [6_000, 'new'],
  ]) {
    const { w, db, feed, beat, read, startFeed } = await withTokens({ repeatAfter: false })
    await beat()
    await read()
    db.set(1, 'new')
    await w.finish(feed.close())
    await w.advance(pauseMs)
    await (await startFeed()).beat()
    assert.equal(await read(), expected)
  }
})

test("a rule's first heartbeat clears what was cached before anyone watched", async () => {
  const { w, db, beat, read } = await withTokens()
  const [oldRelease] = w.fleet(1, db)
  await w.finish(oldRelease.rows.get(1))
  db.set(1, 'new')
  await beat()
  assert.equal(await read(), 'new')
})

test('a feed for some tables does not speak for the others', async () => {
  const dependsOn = [...BY_ID, { table: 'orgs' }]
  const { w, feeder, tokens, handle, isCaching } = await withTokens({ tables: ['users'] }, { dependsOn })
  const events = [updated(1, { table: 'orgs' }), tokenEvent(tokens[0])]
  for (const event of events) await handle(event)
  assert.equal(await isCaching(), false)
  await w.finish(debeziumFeed(feeder.cache, { tables: ['orgs'] }).handleBatch(events))
  assert.equal(await isCaching(), true)
})

test('a database that never answers ends the call at its timeout', async () => {
  const { handle } = setUp({ postgres: { query: () => new Promise(() => {}) }, timeout: '1s' })
  await assert.rejects(handle(updated(1, { ...POSTGRES, txId: 9 })), /no answer within 1000 ms/)
})
