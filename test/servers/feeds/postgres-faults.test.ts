import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { MAX_WAITING } from '../../../src/feeds/pipeline.ts'
import { startProxy } from '../../support/proxy.ts'
import { until } from '../../support/wait.ts'
import { track } from '../../support/world.ts'
import { SIDECAR, startStage, startWatch } from './postgres-stage.ts'

const { postgres, redis, sql, app, simpleTable, session, configure } = await startStage()

const slotState = async (slot) => (await sql('select * from pg_replication_slots where slot_name = $1', [slot]))[0]
const isAcknowledged = async (slot, lsn) =>
  (await sql('select confirmed_flush_lsn >= $2 as is from pg_replication_slots where slot_name = $1', [slot, lsn]))[0]
    .is
const position = async () => (await sql('select pg_current_wal_insert_lsn() as lsn'))[0].lsn
const hasSent = (slot, lsn) =>
  until(async () => {
    const select = `select from pg_stat_replication join pg_replication_slots on pid = active_pid
      where slot_name = $1 and sent_lsn >= $2`
    return (await sql(select, [slot, lsn])).length
  })

/** A running feed, with rows 1 and 2 cached. */
async function running(t, table, { collection = {}, ...options } = {}) {
  const define = await simpleTable(table)
  const shop = app(t, options)
  const items = define(shop, collection)
  const feed = await shop.watch()
  await feed.sync()
  for (const id of [1, 2]) await shop.cached(items, id)
  const update = () => sql(`update ${table} set value = 'new' where id = 1`)
  return { ...shop, define, items, feed, update, slot: (await until(() => feed.status())).slot }
}

/** Commits `statement` so that it is in the log, but hidden until the returned function is called. */
async function commitHidden(t, statement) {
  await configure('synchronous_standby_names', 'absent')
  const writer = await session(t)
  const isWaiting = async () => (await sql("select from pg_stat_activity where wait_event = 'SyncRep'")).length > 0
  // The setting takes hold for commits a moment after it shows.
  await until(async () => {
    const probe = writer.query("select pg_logical_emit_message(true, 'probe', '')")
    const tracked = track(probe)
    await until(async () => tracked.done || (await isWaiting()))
    const waited = !tracked.done
    if (waited) await sql('select pg_cancel_backend($1)', [writer.processID])
    await probe
    return waited
  })
  const committed = writer.query(statement)
  await until(isWaiting)
  return () => Promise.all([configure('synchronous_standby_names', ''), committed])
}

test('a commit that is streamed before it is visible is neither invalidated nor acknowledged until it is', async (t) => {
  const { items, feed, slot, cached, assertKept } = await running(t, 'hidden')
  const reveal = await commitHidden(t, "update hidden set value = 'new' where id = 1")
  const lsn = await position()
  await hasSent(slot, lsn)
  await assert.rejects(feed.sync({ timeout: 300 }), { code: 'FEED_BEHIND' })
  await assertKept(items, 1)
  assert.equal(await cached(items, 1), 'old')
  assert.equal(await isAcknowledged(slot, lsn), false)
  await reveal()
  await feed.sync()
  assert.equal(await items.get(1), 'new')
  await until(() => isAcknowledged(slot, lsn))
})

test('held up before many transactions, the feed stops reading but keeps answering the server', async (t) => {
  const { items, feed, slot, errors } = await running(t, 'pressed')
  const reveal = await commitHidden(t, "update pressed set value = 'new' where id = 1")
  await sql(`do $$ begin for id in 4..${MAX_WAITING * 3} loop
    set local synchronous_commit = off; insert into pressed values (id, repeat('x', 1000)); commit;
  end loop; end $$`)
  const { active_pid: pid } = await slotState(slot)
  const sender = async () =>
    (
      await sql(
        'select wait_event, reply_time from pg_stat_replication join pg_stat_activity using (pid) where pid = $1',
        [pid],
      )
    )[0]
  // The sender wakes for a moment at each reply.
  const heldUp = () => until(async () => (await sender()).wait_event === 'WalSenderWriteData')
  await heldUp()
  for (let replies = 0; replies < 2; replies++) {
    const last = (await sender()).reply_time
    await until(async () => (await sender()).reply_time > last)
  }
  await heldUp()
  await reveal()
  await feed.sync()
  assert.equal(await items.get(1), 'new')
  assert.deepEqual(errors, [])
})

test('nothing is acknowledged while Redis hangs, and the change lands afterwards', async (t) => {
  const { items, feed, slot, update, reported } = await running(t, 'stalled', { storeTimeout: 500 })
  redis.pause()
  t.after(redis.resume)
  await update()
  const lsn = await position()
  await reported(/did not answer/)
  await sleep(700)
  assert.equal(await isAcknowledged(slot, lsn), false)
  redis.resume()
  await feed.sync()
  assert.equal(await items.get(1), 'new')
  await until(() => isAcknowledged(slot, lsn))
})

test('changes made while no feed runs are applied by the next, which keeps the other entries', async (t) => {
  const { items, feed, update, watch, assertKept } = await running(t, 'resumed')
  await feed.close()
  await update()
  assert.equal(await items.get(1), 'old')
  await (await watch()).sync()
  assert.equal(await items.get(1), 'new')
  await assertKept(items, 2)
})

test('without a feed a collection reads its loader and says why, unless maxLag is waived', async (t) => {
  const define = await simpleTable('unfed')
  const [strict, lax] = [app(t), app(t)]
  const [strictItems, laxItems] = [define(strict, { maxLag: 500 }), define(lax, { maxLag: false })]
  await lax.cached(laxItems, 1)
  assert.equal((await strict.look(strictItems, 1)).isHit, false)
  await strict.reported(/no feed has reported yet/)

  const feed = await strict.watch()
  await strict.cached(strictItems, 1)
  await feed.close()
  await sql("update unfed set value = 'new'")
  await sleep(520)
  assert.equal(await strictItems.get(1), 'new')
  await strict.reported(/its feed is \d+ ms behind/)
  assert.equal(await laxItems.get(1), 'old')
})

const SLOT_MISHAPS = {
  dropped: (slot) => sql('select pg_drop_replication_slot($1)', [slot]),
  async recreated(slot) {
    await sql('select pg_drop_replication_slot($1)', [slot])
    await sql("select pg_create_logical_replication_slot($1, 'pgoutput')", [slot])
  },
  advanced: (slot) => sql('select pg_replication_slot_advance($1, pg_current_wal_lsn())', [slot]),
  async unpublished(slot) {
    await sql(`drop publication ${slot}`)
    await sql("update slot_unpublished set value = 'newer' where id = 3")
    await sql(`create publication ${slot}`)
  },
  async lost(slot) {
    await configure('max_slot_wal_keep_size', '0')
    await until(async () => {
      await sql("select pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()")
      await sql('checkpoint')
      return (await slotState(slot)).wal_status === 'lost'
    })
    await configure('max_slot_wal_keep_size', '10GB')
  },
}

for (const [mishap, cause] of Object.entries(SLOT_MISHAPS)) {
  test(`a slot that was ${mishap} clears its collections`, async (t) => {
    const { items, feed, slot, update, watch, cached } = await running(t, `slot_${mishap}`)
    await feed.close()
    await until(async () => !(await slotState(slot)).active)
    await update()
    await cause(slot)
    await (await watch()).sync()
    assert.equal(await cached(items, 1), 'new')
  })
}

test('one process is active, any can sync, and another takes over', async (t) => {
  const first = await running(t, 'shared')
  const second = app(t)
  const items = first.define(second)
  const feed = await second.watch()
  assert.deepEqual([(await first.feed.status()).role, (await feed.status()).role], ['active', 'standby'])
  for (let round = 0; round < 20; round++) {
    await second.cached(items, 1)
    await sql('update shared set value = $1 where id = 1', [round])
    await feed.sync()
    assert.equal(await items.get(1), `${round}`)
    if (round === 10) await first.feed.close()
  }
  assert.equal((await feed.status()).role, 'active')
  await second.assertKept(items, 2)
})

test('a standby can be closed while it connects to take over', async (t) => {
  const first = await running(t, 'interrupted')
  const proxy = await startProxy(postgres.port)
  const second = app(t)
  t.after(proxy.stop)
  first.define(second)
  const feed = await second.watch({ connection: postgres.url.replace(postgres.port, proxy.port) })
  await until(() => proxy.connections() === 1)
  proxy.delay(200)
  await first.feed.close()
  await until(() => proxy.connections() === 2)
  await feed.close()
  await until(() => proxy.connections() === 0)
})

test('the active feed advances no watermark for a rule that only another process declares', async (t) => {
  const first = await running(t, 'common')
  const second = app(t)
  first.define(second)
  const extra = (await simpleTable('extra'))(second)
  const feed = await second.watch()
  await assert.rejects(feed.sync({ timeout: 200 }), /must declare the same rules/)
  await extra.get(1)
  assert.equal((await second.look(extra, 1)).isHit, false)
  await first.feed.close()
  await feed.sync()
  await second.cached(extra, 1)
})

for (const signal of ['SIGKILL', 'SIGSTOP']) {
  test(`${signal} of the active process loses nothing`, async (t) => {
    const table = signal.toLowerCase()
    const shop = app(t)
    const items = (await simpleTable(table))(shop)
    const sidecar = startWatch(t, [SIDECAR, '--postgres', postgres.url], {
      REDIS_URL: redis.url,
      PREFIX: shop.prefix,
      TABLE: table,
    })
    await sidecar.active()
    const feed = await shop.watch()
    await feed.sync()
    await shop.cached(items, 1)
    await sql(`insert into ${table} select generate_series(4, 20000); update ${table} set value = 'new' where id = 1`)
    sidecar.child.kill(signal)
    await feed.sync()
    assert.equal((await feed.status()).role, 'active')
    assert.equal(await items.get(1), 'new')
  })
}

test('a crash of PostgreSQL loses nothing', async (t) => {
  const { items, feed, update, cached } = await running(t, 'crashed')
  await update()
  await postgres.kill()
  await postgres.restart()
  await until(() => sql("update crashed set value = 'new' where id = 2"))
  await feed.sync()
  assert.deepEqual([await cached(items, 1), await cached(items, 2)], ['new', 'new'])
})

test('Redis restarting from a dump that predates an acknowledged change loses nothing', async (t) => {
  const { items, feed, slot, update, cached } = await running(t, 'dumped')
  await redis.command('SAVE')
  await update()
  const lsn = await position()
  await feed.sync()
  await until(() => isAcknowledged(slot, lsn))
  await redis.restart()
  await feed.sync()
  assert.deepEqual([await cached(items, 1), await cached(items, 2)], ['new', 'old'])
  await sql("update dumped set value = 'new' where id = 2")
  await feed.sync()
  assert.equal(await items.get(2), 'new')
})
