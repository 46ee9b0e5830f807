import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { readJson } from '../../../src/feeds/debezium/json.ts'
import { MAX_TARGETS_PER_COLLECTION } from '../../../src/feeds/invalidations.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { BY_ID, change, connectorSettings, POSTGRES, updated, withSchema } from './debezium-events.ts'

/** `evicted(ids, messages)` caches the ids, handles the messages, and returns the ids that are then loaded again. */
function setUp(dependsOn = BY_ID, feedOptions = {}, collectionOptions = {}, cacheOptions = {}) {
  const errors = []
  const cache = createCache({ store: memoryStore(), onError: (error) => errors.push(error), ...cacheOptions })
  let loads = 0
  const rows = cache.define('rows', { load: () => ++loads, ttl: '1h', dependsOn, maxLag: false, ...collectionOptions })
  const feed = debeziumFeed(cache, { repeatAfter: false, ...feedOptions })
  async function evictedBy(ids, act) {
    const before = await rows.getMany(ids)
    await act()
    const after = await rows.getMany(ids)
    return ids.filter((_, index) => before[index] !== after[index])
  }
  const evicted = (ids, ...messages) =>
    evictedBy(ids, async () => {
      for (const message of messages) await feed.handle(message)
    })
  return { cache, rows, feed, errors, evicted, evictedBy }
}

const BY_EMAIL = [{ table: 'users', id: 'email' }]
const UNAVAILABLE = '__debezium_unavailable_value'

test('takes text, bytes, parsed events and records, with and without the wrapper', async () => {
  const { evicted } = setUp()
  for (const event of [updated(1), withSchema(updated(1)), { schema: null, payload: updated(1) }]) {
    const text = JSON.stringify(event)
    const bytes = new TextEncoder().encode(text)
    const padded = Buffer.from(`\uFEFF${JSON.stringify(event, null, 2)}\r\n`)
    const records = [
      { key: Buffer.from('{"id":1}'), value: Buffer.from(text) },
      { key: 'Struct{id=1}', value: event },
    ]
    for (const message of [event, text, bytes, bytes.buffer, padded, ...records]) {
      assert.deepEqual(await evicted([1, 2], message), [1])
    }
  }
})

test('each op invalidates its own rows', async () => {
  const { evicted } = setUp()
  const ids = [1, 2, 3]
  assert.deepEqual(await evicted(ids, change('c', null, { id: 1 })), [1])
  assert.deepEqual(await evicted(ids, change('u', { id: 1 }, { id: 2 })), [1, 2])
  assert.deepEqual(await evicted(ids, change('d', { id: 3 }, null)), [3])
  assert.deepEqual(await evicted(ids, change('r', null, { id: 2 }, { snapshot: 'true' })), [2])
  assert.deepEqual(await evicted(ids, change('t', undefined, undefined)), ids)
  assert.deepEqual(await evicted(ids, change('t', null, null, { table: 'orders' })), [])
  assert.deepEqual(
    await evicted(ids, { op: 'm', source: { table: '' }, message: { prefix: 'x', content: 'YQ==' } }),
    [],
  )
})

test('an insert ends a cached "not found"', async () => {
  let row = null
  const { rows, feed } = setUp(BY_ID, {}, { load: () => row, notFoundTtl: '1h' })
  await rows.get(1)
  row = 'Ada'
  assert.equal(await rows.get(1), null)
  await feed.handle(change('c', null, { id: 1 }))
  assert.equal(await rows.get(1), 'Ada')
})

test('tombstones, transaction markers, notifications and signals do nothing', async () => {
  const { evicted, errors } = setUp()
  const tombstones = [null, 'null', 'default', '', { key: '{"id":1}', value: null }, { schema: null, payload: null }]
  assert.deepEqual(await evicted([1], ...tombstones, { status: 'END', id: '7:9', event_count: 2, ts_ms: 1 }), [])
  const notification = {
    id: 'a',
    type: 'STARTED',
    aggregate_type: 'Initial Snapshot',
    additional_data: {},
    timestamp: 1,
  }
  assert.deepEqual(await evicted([1], notification, { type: 'execute-snapshot', data: {} }, { ts_ms: 1 }), [])
  assert.deepEqual(errors, [])
})

test('a schema change, a skipped truncate among them, and a new snapshot clear the collection', async () => {
  const { evicted } = setUp()
  const ddl = (table) => ({ source: { db: 'shop', table }, ddl: 'TRUNCATE TABLE users', tableChanges: [] })
  assert.deepEqual(await evicted([1, 2], ddl('orders'), ddl(null)), [])
  assert.deepEqual(await evicted([1, 2], ddl('old_users,users')), [1, 2])
  assert.deepEqual(await evicted([1, 2], change('r', null, { id: 9 }, { table: 'orders', snapshot: 'last' })), [1, 2])
})

test('64-bit ids keep their digits, and clear the collection once JSON.parse has rounded them', async () => {
  const { evicted } = setUp()
  const ids = [9007199254740992n, 9007199254740993n, 5]
  const text = JSON.stringify(updated('ID')).replaceAll('"ID"', '9007199254740993')
  assert.deepEqual(await evicted(ids, text), [ids[1]])
  assert.deepEqual(await evicted(ids, updated(ids[1])), [ids[1]])
  assert.deepEqual(await evicted(ids, JSON.parse(text)), ids)
})

test('without the old row, a key is still known, and any other column clears and says why', async () => {
  const update = (before) => change('u', before, { id: 1, email: 'new' }, POSTGRES)
  const emails = ['old', 'new', 'other']
  for (const before of [null, { id: 1 }, { id: 1, email: null }, { id: 1, email: '' }, { email: UNAVAILABLE }]) {
    assert.deepEqual(await setUp().evicted([1, 2], update(before)), [1])
    const { evicted, errors } = setUp(BY_EMAIL)
    assert.deepEqual(await evicted(emails, update(before), update(before)), emails)
    assert.equal(errors.length, 1)
    assert.match(errors[0].message, /"email" of users came without its old value.*whole old rows/)
  }
  assert.deepEqual(await setUp(BY_EMAIL).evicted(emails, update({ id: 1, email: 'old' })), ['old', 'new'])
})

test("the key comes from the options, or else from the record's key", async () => {
  const value = change('u', null, { id: 1, email: 'a' }, POSTGRES)
  assert.deepEqual(await setUp(BY_EMAIL, { keys: { users: 'email' } }).evicted(['a', 'b'], value), ['a'])
  const key = JSON.stringify({ schema: {}, payload: { email: 'a' } })
  assert.deepEqual(await setUp(BY_EMAIL).evicted(['a', 'b'], { key, value }), ['a'])
  assert.deepEqual(await setUp().evicted([1, 2], { key, value }), [1, 2])
})

test("the fillers in a delete's old row are not taken for values", async () => {
  const deleted = (email, source = POSTGRES) => change('d', { id: 1, email }, null, source)
  const { evicted } = setUp(BY_EMAIL)
  const emails = ['a', 'b']
  for (const filler of [null, '', 0]) assert.deepEqual(await evicted(emails, deleted(filler)), emails)
  assert.deepEqual(await evicted(emails, withSchema(deleted('a'), [{ field: 'email', default: 'a' }])), emails)
  assert.deepEqual(await evicted(emails, deleted(null, {})), [])
  assert.deepEqual(await evicted(emails, withSchema(deleted('a'), [{ field: 'email' }])), ['a'])
  assert.deepEqual(await evicted(emails, deleted('a')), emails)
  await evicted([], change('u', { id: 1, email: 'c' }, { id: 1, email: 'c' }, POSTGRES))
  assert.deepEqual(await evicted(emails, deleted('a')), ['a'])
  await evicted([], change('u', null, { id: 1, email: 'c' }, POSTGRES))
  assert.deepEqual(await evicted(emails, deleted('a')), emails)
})

test('an unavailable large value has stayed as it was', async () => {
  const { evicted } = setUp(BY_EMAIL)
  const update = (old) => change('u', { id: 1, email: old }, { id: 1, email: UNAVAILABLE }, POSTGRES)
  assert.deepEqual(await evicted(['a', 'b', UNAVAILABLE], update('a')), ['a'])
  assert.deepEqual(await evicted(['a', 'b'], update(UNAVAILABLE)), ['a', 'b'])
})

test("a rule on the parent covers MySQL's cascades, which have no events", async () => {
  const parentGone = change('d', { id: 7 }, null, { table: 'orgs' })
  const tags = (id) => [`org:${id < 3 ? 7 : 8}`]
  assert.deepEqual(await setUp(BY_ID, {}, { tags }).evicted([1, 2, 3], parentGone), [])
  const covered = setUp([...BY_ID, { table: 'orgs', tag: 'org:{id}' }], {}, { tags })
  assert.deepEqual(await covered.evicted([1, 2, 3], parentGone), [1, 2])
})

test('composite ids, key functions and scopes', async () => {
  const members = setUp([{ table: 'users', id: { org: 'org_id', user: 'id' } }])
  const ids = [1, 2].map((org) => ({ org, user: 5 }))
  assert.deepEqual(await members.evicted(ids, change('c', null, { ORG_ID: 2, ID: 5 })), [ids[1]])

  const lowered = setUp(BY_EMAIL, {}, { key: (email) => email.toLowerCase() })
  assert.deepEqual(await lowered.evicted(['ada', 'bob'], change('c', null, { email: 'Ada' })), ['ada'])

  const scoped = setUp([{ table: 'users', id: 'id', scope: 'tenant' }], {}, {}, { scope: () => 'acme' })
  assert.deepEqual(await scoped.evicted([1, 2], change('c', null, { id: 1, tenant: 'other' })), [])
  assert.deepEqual(await scoped.evicted([1, 2], change('c', null, { id: 1, tenant: 'acme' })), [1])
})

test('table names match by schema and database, whatever their case', async () => {
  const server = { connector: 'sqlserver', db: 'Shop', schema: 'dbo', table: 'Order Lines' }
  for (const [table, source, matches] of [
    ['shop.users', {}, true],
    ['`other`.`users`', {}, false],
    ['public.users', POSTGRES, true],
    ['billing.users', POSTGRES, false],
    ['users', { table: 'USERS' }, true],
    ['[shop].[dbo].[Order Lines]', server, true],
    ['other.dbo."Order Lines"', server, false],
  ]) {
    assert.deepEqual(await setUp([{ table, id: 'id' }]).evicted([1], updated(1, source)), matches ? [1] : [], table)
  }
})

test('encoded columns reach the ids that applications use', async () => {
  const noon = new Date('2024-01-31T12:00:00.500Z')
  const time = (name) => ({ name: `io.debezium.time.${name}` })
  const decimal = (scale) => ({ type: 'bytes', name: 'org.apache.kafka.connect.data.Decimal', parameters: { scale } })
  const uuid = '6f9619ff-8b86-d011-b42d-00c04fc964ff'
  for (const [value, schema, forms] of [
    [19_753, time('Date'), ['2024-01-31', new Date('2024-01-31')]],
    [+noon, time('Timestamp'), [noon, '2024-01-31 12:00:00.5']],
    [noon * 1000, time('MicroTimestamp'), [noon, noon.toISOString()]],
    [BigInt(+noon) * 1_000_000n, time('NanoTimestamp'), [noon]],
    ['2024-01-31T12:00:00.500000Z', time('ZonedTimestamp'), [noon]],
    ['AJY=', decimal('2'), ['1.50', 1.5]],
    ['/w==', decimal('0'), [-1]],
    [{ scale: 0, value: 'AQA=' }, {}, [256]],
    [1, { type: 'int16' }, [1, true]],
    [false, { type: 'boolean' }, [0, false]],
    [uuid.toUpperCase(), { type: 'string' }, [uuid]],
  ]) {
    const ids = forms.map((form) => [form])
    const event = withSchema(change('c', null, { at: value }), [{ ...schema, field: 'at' }])
    assert.deepEqual(await setUp([{ table: 'users', id: ['at'] }]).evicted([...ids, ['other']], event), ids)
  }
  const hinted = setUp(BY_ID, { types: { users: { id: 'Date' } } })
  assert.deepEqual(await hinted.evicted(['2024-01-31', '2024-02-01'], updated(19_753)), ['2024-01-31'])
})

test('a value that names no id clears the collection', async () => {
  const { evicted } = setUp()
  for (const event of [
    withSchema(updated('AQI='), [{ field: 'id', type: 'bytes' }]),
    withSchema(updated(5), [{ field: 'id', name: 'io.debezium.time.MicroTime' }]),
    // Before 1980, zones had offsets that the feed does not list.
    withSchema(updated(-500), [{ field: 'id', name: 'io.debezium.time.Timestamp' }]),
    withSchema(updated(2 ** 31 - 1), [{ field: 'id', name: 'io.debezium.time.Date' }]),
    updated([1]),
    change('c', null, { name: 'no id' }),
    change('u', null, null),
    change('c', null, '{"_id":1}', { connector: 'mongodb', table: undefined, collection: 'users' }),
  ]) {
    assert.deepEqual(await evicted([1, 2], event), [1, 2])
  }
})

test('malformed input is refused with its cause, clears, and is never quoted', async () => {
  const { feed, evictedBy } = setUp()
  for (const [message, cause] of [
    ['{"op":"u","after":{"secret', /not valid JSON: it ends too early/],
    ['{"a":1}\n{"secret":2}', /not valid JSON: more follows the event at position 8/],
    ['{secret: 1}', /not valid JSON at position 1/],
    ['['.repeat(100_000), /not valid JSON/],
    [Buffer.from([0, 0, 0, 0, 1, 2]), /Avro/],
    [Buffer.from('{"secret":"é"}', 'latin1'), /not UTF-8/],
    [{ id: 1, name: 'secret', ts_ms: 5 }, /no "op".*ExtractNewRecordState/],
    [{ id: 1, type: 'secret', data: {} }, /no "op"/],
    ['{"schema":{},"payload":{secret}}', /not valid JSON at position 24/],
    [{ op: 'secret' }, /"op" is not c, u, d, r, t or m/],
    [{ op: 'u', after: { id: 1 } }, /no "source.table"/],
    [change('u', null, 'secret'), /"after" is a string/],
    [[updated(1)], /an array.*handleBatch/],
    [undefined, /is undefined/],
  ]) {
    const refused = ({ code, message }) => code === 'BAD_EVENT' && cause.test(message) && !message.includes('secret')
    assert.deepEqual(await evictedBy([1, 2], () => assert.rejects(feed.handle(message), refused)), [1, 2])
  }
  await assert.rejects(feed.handleBatch([updated(1), '{', '}']), /message 2 of 3 is unreadable/)
  await assert.rejects(feed.handleBatch(JSON.stringify(updated(1))), { code: 'BAD_OPTION' })
})

test('any input is either handled or refused as a bad event', async () => {
  const { feed } = setUp([...BY_ID, ...BY_EMAIL])
  const any = fc.jsonValue({ maxDepth: 2 })
  const row = fc.oneof(any, fc.record({ id: any, email: fc.record({ scale: any, value: fc.base64String() }) }))
  const name = fc.oneof(any, fc.constantFrom('Date', 'NanoTimestamp', 'Decimal'))
  const event = fc
    .tuple(fc.constantFrom(...'cudrtm'), row, row, any, name, any)
    .map(([op, before, after, txId, name, parameters]) =>
      withSchema(change(op, before, after, { ...POSTGRES, txId }), [{ field: 'id', name, parameters }]),
    )
  const input = fc.oneof(fc.string(), fc.uint8Array(), any, event, event.map(JSON.stringify))
  const isSound = (message) => feed.handle(message).catch((error) => assert.equal(error.code, 'BAD_EVENT', error.stack))
  await fc.assert(fc.asyncProperty(input, isSound), { seed: 6, numRuns: 1_000 })
})

test('the quick reading of JSON gives what JSON.parse does', () => {
  const name = fc.constantFrom('schema', 'payload', 'after', ',"payload":')
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(fc.integer(), name, fc.constant(null)),
      fc.dictionary(name, tie('value'), { noNullPrototype: true }),
    ),
  }))
  const isSame = (schema, payload, more) => {
    const text = JSON.stringify({ schema, payload, ...more })
    assert.deepEqual(readJson(text), JSON.parse(text))
  }
  fc.assert(fc.property(value, value, fc.constantFrom({}, { more: {} }), isSame), { seed: 6, numRuns: 500 })
})

test('an update of other columns ends nothing, unless a default may stand for null', async () => {
  const rules = [{ table: 'users', id: 'id', columns: ['role'] }]
  const update = (role) => change('u', { id: 1, role: 'guest', seen: 1 }, { id: 1, role, seen: 2 })
  const converter = { 'value.converter': 'JsonConverter', 'value.converter.replace.null.with.default': false }
  const told = setUp(rules, { connector: () => connectorSettings('mysql.MySqlConnector', converter) })
  assert.deepEqual(await told.evicted([1, 2], update('guest')), [])
  assert.deepEqual(await told.evicted([1, 2], update('admin')), [1])

  const { evicted, errors } = setUp(rules)
  const role = (more) => [
    { field: 'id', optional: false },
    { field: 'role', optional: true, ...more },
  ]
  assert.deepEqual(await evicted([1, 2], withSchema(update('guest'), role({ default: 'admin' }))), [])
  assert.deepEqual(await evicted([1, 2], withSchema(update('guest'), role({ default: 'guest' }))), [1])
  assert.deepEqual(await evicted([1, 2], update('guest')), [1])
  assert.match(errors[0].message, /replace.null.with.default=false/)
})

test('a large transaction clears its collection once, and leaves the others alone', async () => {
  const { cache, feed, evictedBy } = setUp(BY_ID, { types: { users: { id: String } } })
  let loads = 0
  const orgs = cache.define('orgs', { load: () => ++loads, ttl: '1h', maxLag: false, dependsOn: [{ table: 'orgs' }] })
  const rows = (length, gtid) => () => feed.handleBatch(Array.from({ length }, () => updated(btoa('row'), { gtid })))
  assert.deepEqual(await evictedBy(['row', 'other'], rows(MAX_TARGETS_PER_COLLECTION, 'a:1')), ['row'])
  const org = await orgs.get(1)
  assert.deepEqual(await evictedBy(['row', 'other'], rows(1, 'a:1')), ['row', 'other'])
  assert.deepEqual(await evictedBy(['row', 'other'], rows(1, 'a:1')), [])
  assert.deepEqual(await evictedBy(['row', 'other'], rows(1, 'a:2')), ['row'])
  assert.equal(await orgs.get(1), org)
})

test('duplicates and reordering invalidate the same ids', async () => {
  const ids = [1, 2, 3, 4, 5, 6]
  const events = [change('c', null, { id: 1 }), change('u', { id: 1 }, { id: 2 }), change('d', { id: 4 }, null)]
  const deliveries = fc.shuffledSubarray([...events, ...events, ...events], { minLength: 7 })
  const isSame = async (messages) => {
    const { feed, evicted, evictedBy } = setUp()
    assert.deepEqual(await evicted(ids, ...messages), [1, 2, 4])
    assert.deepEqual(await evictedBy(ids, () => feed.handleBatch(messages)), [1, 2, 4])
  }
  await fc.assert(fc.asyncProperty(deliveries, isSame), { seed: 6, numRuns: 30 })
})

test('wrong options and use after close are refused', async () => {
  const { cache, feed } = setUp()
  for (const options of [
    { postgress: {} },
    { postgres: 'postgres://localhost' },
    { repeatAfter: 'soon' },
    { heartbeat: true },
    { mysql: 'mysql://localhost' },
    { mysql: { query() {} }, postgres: { query() {} } },
    { connector: 'localhost:8083' },
    { keys: ['id'] },
    { types: { users: { id: 'Uuid' } } },
  ]) {
    assert.throws(() => debeziumFeed(cache, options), { code: 'BAD_OPTION' })
  }
  assert.throws(() => debeziumFeed(cache, { tables: ['orders'] }), { code: 'FEED_SETUP' })
  await assert.rejects(feed.consumeKafka({}, { topic: 'shop' }), /a Kafka of @confluentinc/)
  await assert.rejects(feed.consumeKafka({}, { topics: ['shop'] }), /no option "topics"/)
  await feed.close()
  await assert.rejects(feed.handle(updated(1)), { code: 'CLOSED' })
})
