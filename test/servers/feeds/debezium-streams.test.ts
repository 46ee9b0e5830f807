import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { PAGE_SIZE } from '../../../src/feeds/debezium/streams/pages.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { connect } from '../../support/clients.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { world } from '../../support/world.ts'
import { BY_ID, tokenEvent, updated } from '../../unit/feeds/debezium-events.ts'

const [single, cluster] = await Promise.all([startSingle(), startCluster()])
after(() => Promise.all([single.stop(), cluster.stop()]))
let made = 0

async function setUp(t, { client: clientName = 'ioredis 6', topology = single, maxLag = false, clientOptions } = {}) {
  const [connection, sink] = await Promise.all([
    connect(clientName, topology.address, clientOptions),
    connect('ioredis 5', topology.address),
  ])
  const stream = `shop${++made}.public.users`
  const errors = []
  const cache = createCache({ store: memoryStore(), prefix: 'shop', onError: (error) => errors.push(error) })
  let loads = 0
  const users = cache.define('user', { load: () => ++loads, ttl: '1h', dependsOn: BY_ID, maxLag })
  const feeds = []
  t.after(async () => {
    await Promise.all(feeds.map((feed) => feed.close()))
    await Promise.all([connection.close(), sink.close()])
  })
  async function consume(options = {}, streams = [stream], from = cache) {
    const feed = debeziumFeed(from, { repeatAfter: 5, ...options })
    feeds.push(feed)
    await feed.consumeRedisStreams(connection.client, { streams })
    return feed
  }
  const send = (...command) => sink.client.call(...command)
  const add = (id) => send('xadd', stream, '*', JSON.stringify({ id }), JSON.stringify(updated(id)))
  const lag = async () => (await send('xinfo', 'groups', stream))[0].at(-1)
  const caughtUp = () => until(async () => (await lag()) === 0)
  async function evictedBy(act) {
    const ids = [1, 2, 3]
    const before = await users.getMany(ids)
    await act()
    await caughtUp()
    const after = await users.getMany(ids)
    return ids.filter((_, index) => before[index] !== after[index])
  }
  return { stream, users, errors, consume, send, add, lag, caughtUp, evictedBy }
}

for (const [topologyName, topology] of Object.entries({ single, cluster })) {
  for (const client of ['ioredis 6', 'node-redis']) {
    test(`reads both formats and their tombstones: ${client}, ${topologyName}`, async (t) => {
      const clientOptions = { keyPrefix: 'app:' }
      const { stream, errors, consume, send, add, evictedBy } = await setUp(t, { client, topology, clientOptions })
      await add(9)
      await consume()
      assert.deepEqual(await evictedBy(() => add(1)), [1])
      const xadd = (...fields) => send('xadd', stream, '*', ...fields)
      assert.deepEqual(await evictedBy(() => xadd('value', JSON.stringify(updated(2)), 'key', 'default')), [2])
      assert.deepEqual(await evictedBy(() => xadd('default', JSON.stringify(updated(3)))), [3])
      assert.deepEqual(await evictedBy(() => xadd('{"id":1}', 'default')), [])
      assert.deepEqual(await evictedBy(() => xadd('key', '{"id":1}', 'value', 'default', 'HEADER', 'x')), [])
      assert.deepEqual(errors, [])
    })
  }
}

test('another consumer goes on where one stopped, and trimming what was read clears nothing', async (t) => {
  const { stream, consume, send, add, evictedBy } = await setUp(t)
  await add(1)
  await (await consume()).close()
  const whileStopped = async () => {
    await send('xtrim', stream, 'maxlen', 0)
    await Promise.all(Array.from({ length: 2 * PAGE_SIZE + 1 }, (_, index) => add(index === PAGE_SIZE ? 2 : 9)))
    await Promise.all([consume(), consume()])
  }
  assert.deepEqual(await evictedBy(whileStopped), [2])
})

test('the position stays until the invalidation has landed', async (t) => {
  const { stream, consume, add, lag, caughtUp } = await setUp(t)
  const process = world().start()
  process.cache.define('user', { load: () => 1, ttl: '1h', dependsOn: BY_ID })
  await add(1)
  process.cutOff()
  await assert.rejects(consume({ repeatAfter: false }, [stream], process.cache), { code: 'INVALIDATION_FAILED' })
  assert.equal(await lag(), 1)
  await consume()
  await caughtUp()
})

for (const [loss, command] of Object.entries({
  trimmed: (stream) => ['xtrim', stream, 'maxlen', 1],
  deleted: (stream, id) => ['xdel', stream, id],
  flushed: (stream) => ['del', stream],
})) {
  test(`entries that were ${loss} unread clear the collections, once`, async (t) => {
    const { stream, consume, send, add, evictedBy } = await setUp(t)
    await add(9)
    await (await consume()).close()
    const lose = async () => {
      const id = await add(1)
      await add(9)
      await send(...command(stream, id))
      await consume()
    }
    assert.deepEqual(await evictedBy(lose), [1, 2, 3])
    assert.deepEqual(await evictedBy(() => add(2)), [2])
  })
}

test('an unreadable entry is reported, clears, and does not stop the stream', async (t) => {
  const { stream, errors, consume, send, add, evictedBy } = await setUp(t)
  await add(9)
  await consume()
  assert.deepEqual(await evictedBy(() => send('xadd', stream, '9999999999999-1', 'key', '{"op":')), [1, 2, 3])
  assert.match(errors[0].message, /^Entry 9999999999999-1 of stream "shop.*not valid JSON/)
  assert.deepEqual(await evictedBy(() => add(1)), [1])
})

test('a heartbeat does not overtake the backlog of another stream', async (t) => {
  const { stream, users, consume, send, add, lag } = await setUp(t, { maxLag: '1m' })
  await Promise.all(Array.from({ length: 3 * PAGE_SIZE }, () => add(9)))
  const beats = `${stream}.heartbeat`
  const heartbeat = (token) => send('xadd', beats, '*', '{"id":1}', JSON.stringify(tokenEvent(token)))
  await consume({ heartbeat, repeatAfter: 50 }, [beats, stream])
  await until(async () => new Set([await users.get(1), await users.get(1)]).size === 1)
  assert.equal(await lag(), 0)
})

test('a consumer does not skip what a release with other rules has read', async (t) => {
  const { stream, users, consume, send, add } = await setUp(t)
  await add(9)
  await consume()
  const before = await users.get(1)
  // One script, so that the group has moved before the consumer can look.
  const readElsewhere = `local id = redis.call('XADD', KEYS[1], '*', '{"id":1}', ARGV[1])
    return redis.call('XGROUP', 'SETID', KEYS[1], 'unstale:shop', id, 'ENTRIESREAD', 2)`
  await send('eval', readElsewhere, 1, stream, JSON.stringify(updated(1)))
  await until(async () => (await users.get(1)) !== before)
})

test('a stream that was never written to is reported, and a key of another type refused', async (t) => {
  const { errors, consume, send } = await setUp(t)
  await consume()
  assert.match(errors[0].message, /never written to stream/)
  await send('set', 'plain', 'text')
  await assert.rejects(consume({}, ['plain']), { code: 'FEED_FAILED', message: /WRONGTYPE/ })
  await assert.rejects(consume({}, 'plain'), { code: 'BAD_OPTION' })
})

test('a restart from an older dump clears the collections, and the consumer goes on', async (t) => {
  const topology = await startSingle()
  const { users, consume, send, add, caughtUp } = await setUp(t, { topology })
  t.after(topology.stop)
  await add(9)
  await consume()
  await send('save')
  const before = await users.get(3)
  await topology.server.restart()
  await until(async () => (await users.get(3)) !== before)
  await add(1)
  await caughtUp()
})
