import assert from 'node:assert/strict'
import { test } from 'node:test'
import { extensionOf } from '../../../src/cache/extension.ts'
import { Applier } from '../../../src/feeds/debezium/applier.ts'
import { Connector } from '../../../src/feeds/debezium/connector.ts'
import { readEvents } from '../../../src/feeds/debezium/events.ts'
import { Positions } from '../../../src/feeds/debezium/kafka/positions.ts'
import { readOptions } from '../../../src/feeds/debezium/setup.ts'
import { Work } from '../../../src/feeds/debezium/work.ts'
import { connectorSettings, tokenEvent, updated } from './debezium-events.ts'
import { twoProcesses, withTokens } from './debezium-world.ts'

const mysql = (settings) => connectorSettings('mysql.MySqlConnector', settings)
const QUALIFIED = { dependsOn: [{ table: 'shop.users', id: 'id' }] }
const router = (regex, replacement) => ({
  transforms: 'merge',
  'transforms.merge.type': 'org.apache.kafka.connect.transforms.RegexRouter',
  'transforms.merge.regex': regex,
  'transforms.merge.replacement': replacement,
})

test('without the settings, a table is cached only once one of its rows has arrived', async () => {
  const ddl = { source: { db: 'shop', table: 'users' }, ddl: 'ALTER TABLE users ADD n int' }
  const { feeder, handle, beat, isCaching } = await withTokens({}, {}, ddl)
  await beat()
  await beat()
  assert.equal(await isCaching(), false)
  assert.equal(feeder.errors.length, 1)
  assert.match(feeder.errors[0].message, /No event of users has arrived.*table.include.list.*connector option/)
  await handle(updated(9))
  await beat()
  assert.equal(await isCaching(), true)
})

test('a table that the connector drops is no longer served, and is cleared when it is back', async () => {
  let listed = 'shop\\.use.{1,2},shop.unstale_heartbeat'
  const connector = () => mysql({ 'table.include.list': listed })
  const { db, feeder, beat, read, isCaching } = await withTokens({ connector }, QUALIFIED, null)
  const beats = async (count) => {
    for (let made = 0; made < count; made++) await beat()
  }
  await beat()
  assert.equal(await isCaching(), true)
  listed = 'shop.users_archive,shop.unstale_heartbeat'
  await beat()
  await read()
  db.set(1, 'new')
  await beats(4)
  assert.equal(await isCaching(), false)
  assert.match(feeder.errors[0].message, /Add shop.users to table.include.list/)
  listed = 'SHOP.USERS,shop.unstale_heartbeat'
  await beats(10)
  assert.equal(await isCaching(), true)
  assert.equal(await read(), 'new')
})

test('settings that lose or alter changes are named', async () => {
  for (const [settings, remedy] of [
    [{ 'skipped.operations': 't, d' }, /skipped.operations=none/],
    [{ 'include.schema.changes': false }, /include.schema.changes=true/],
    [{ 'errors.tolerance': 'all' }, /errors.tolerance=none/],
    [{ 'event.processing.failure.handling.mode': 'warn' }, /handling.mode=fail/],
    [{ 'column.exclude.list': '.*.name', 'skip.messages.without.change': true }, /without.change=false/],
    [{ 'database.include.list': 'billing' }, /Add shop to database.include.list/],
    [{ 'table.exclude.list': 'shop.u.*' }, /out of table.exclude.list/],
    [{ 'column.mask.hash.SHA-256.with.salt.secret': 'shop.users.id' }, /out of column.mask.$/],
    [{ transforms: 'drop', 'transforms.drop.type': 'io.debezium.transforms.Filter' }, /No event of shop.users/],
    [{ 'table.include.list': ['$', '{file:/etc/cdc:tables}'].join('') }, /No event of shop.users/],
  ]) {
    const { feeder, beat, isCaching } = await withTokens({ connector: () => mysql(settings) }, QUALIFIED, null)
    await beat()
    assert.equal(await isCaching(), false)
    assert.match(feeder.errors[0].message, remedy)
  }
})

test('routers are followed to the topic', () => {
  const destination = (settings) => new Connector(settings).destinationOf({ database: 'shop', table: 'order lines' })
  assert.equal(destination(mysql()), 'cdc.shop.order_lines')
  assert.equal(destination({ config: mysql(router('.*', 'all')) }), 'all')
  assert.equal(destination(mysql(router('cdc\\.(\\w+)\\..*', 'by-$1'))), 'by-shop')
  assert.equal(destination(mysql(router('shop', 'all'))), 'cdc.shop.order_lines')
  const ofServer = Object.entries(mysql()).map(([name, value]) => [`debezium.source.${name}`, value])
  assert.equal(destination(Object.fromEntries(ofServer)), 'cdc.shop.order_lines')
})

test('while the settings cannot be read, changes are applied but heartbeats do not count', async () => {
  let isDown = true
  const connector = () => (isDown ? Promise.reject(new Error('connection refused')) : mysql())
  const { db, feeder, handle, beat, read, isCaching } = await withTokens({ connector })
  await beat()
  await beat()
  assert.equal(await isCaching(), false)
  assert.equal(feeder.errors.length, 1)
  assert.match(feeder.errors[0].message, /could not read the connector's settings: connection refused/)
  isDown = false
  await beat()
  await read()
  isDown = true
  await beat()
  db.set(1, 'new')
  assert.equal(await read(), 'old')
  await handle(updated(1))
  assert.equal(await read(), 'new')
})

test('a heartbeat counts once it has passed through every partition, in whichever process', async () => {
  const { w, db, feeder, read, isCaching } = twoProcesses()
  const [other] = w.fleet(1, db, { dependsOn: [{ table: 'users', id: 'id' }] })
  const tokens = []
  const heartbeat = (token) => tokens.push(token)
  const [one, two] = [feeder, other].map(({ cache }) => {
    const setup = readOptions(extensionOf(cache), { heartbeat, repeatAfter: false })
    const applier = new Applier(setup)
    async function deliver(partition, ...messages) {
      await setup.coverage.ready()
      const work = setup.planner.plan(messages.flatMap(readEvents), new Work(), partition)
      await w.finish(applier.apply(work, { countPartitions: async () => 3 }))
    }
    return { deliver, beat: () => w.finish(setup.heartbeats.beat()).then(() => tokenEvent(tokens.at(-1))) }
  })
  await w.advance(100)
  const first = await one.beat()
  await one.deliver(0, updated(9), first)
  await two.deliver(1, updated(9), first)
  assert.equal(await isCaching(), false)
  await two.deliver(2, first)
  assert.equal(await isCaching(), true)

  await read()
  db.set(1, 'new')
  await w.advance(5_100)
  const second = await one.beat()
  await two.deliver(1, second)
  await two.deliver(2, second)
  assert.equal(await isCaching(), false)
  await one.deliver(0, updated(1), second)
  assert.equal(await isCaching(), true)
  assert.equal(await read(), 'new')

  // A process in which the collection is off skips its invalidations.
  await w.finish(Promise.resolve(feeder.rows.setMode('off')))
  await w.advance(5_100)
  const third = await one.beat()
  await one.deliver(0, third)
  for (const partition of [1, 2]) await two.deliver(partition, third)
  assert.equal(await isCaching(), false)
})

test("a hole in a partition's offsets is a gap, unless it is a transaction's marker", async () => {
  const HOUR_MS = 3_600_000
  for (const [expected, offsets, { next, committed, oldest = 0, ageMs = 0 }] of [
    ['continued', [5, 6], { next: 5 }],
    ['continued', [6, 7, 9], { next: 5 }],
    ['resumed', [5, 6], { committed: 5 }],
    ['resumed', [3, 4], { next: 5, committed: 3 }],
    ['gap', [5, 6], {}],
    ['gap', [9], { next: 5, committed: 5 }],
    ['gap', [0], { next: 5, committed: 5 }],
    ['gap', [5, 8], { next: 5 }],
    ['gap', [6], { next: 5, oldest: 6 }],
    ['gap', [5, 7], { next: 5, ageMs: HOUR_MS }],
  ]) {
    const positions = new Positions()
    if (next) positions.read(0, next)
    const messages = offsets.map((offset) => ({ offset: `${offset}`, timestamp: `${Date.now() - ageMs}` }))
    const facts = { committed: async () => committed, oldestKept: async () => oldest }
    assert.equal(await positions.judge(facts, { partition: 0, messages }), expected, `${offsets}`)
  }
})
