/** Single situations that need a real connector or broker, but no racing history. */
import assert from 'node:assert/strict'
import { debeziumFeed } from '../../src/feeds/debezium/index.ts'
import { until } from '../support/wait.ts'
import { updated } from '../unit/feeds/debezium-events.ts'
import { follow, type KafkaLibrary, kafkaClient, openCache } from './application.ts'
import type { Stage } from './stage.ts'

/** The commit waits for a replica that never comes, after the log has been sent. */
const STALLS = {
  postgres: {
    begin: ["ALTER SYSTEM SET synchronous_standby_names = 'absent'", 'SELECT pg_reload_conf(), pg_sleep(0.5)'],
    end: ['ALTER SYSTEM RESET synchronous_standby_names', 'SELECT pg_reload_conf()'],
  },
  mysql: {
    begin: ['SET GLOBAL rpl_semi_sync_source_timeout = 60000, GLOBAL rpl_semi_sync_source_enabled = ON'],
    end: ['SET GLOBAL rpl_semi_sync_source_enabled = OFF'],
  },
}

async function hiddenCommit(stage: Stage, library: KafkaLibrary): Promise<void> {
  const { database, admin, kind } = stage
  await stage.createTable('stalled', 1)
  await stage.startConnector('stalled', stage.including('stalled'))
  const { cache, close } = openCache(stage.redis.url, () => {}, { prefix: 'stalled' })
  const load = async () => (await database.query('SELECT version FROM stalled'))[0].version
  const rows = cache.define('row', { load, ttl: '1h', maxLag: false, dependsOn: [{ table: 'stalled', id: 'id' }] })
  // No heartbeat may come first: on MySQL it would stall, and keep the update out of the log.
  const isMuted = { now: false }
  const heartbeat = (token) =>
    isMuted.now && token.startsWith('unstale:')
      ? undefined
      : database.query(`REPLACE INTO unstale_heartbeat VALUES (1, '${token}')`)
  if (kind === 'mysql')
    await database.query('CREATE TABLE IF NOT EXISTS unstale_heartbeat (id int PRIMARY KEY, token text)')
  await follow(stage, cache, library, 'stalled', kind === 'mysql' ? { heartbeat } : {})
  await until(
    async () =>
      Number(
        (await admin.fetchOffsets({ groupId: 'unstale:stalled:stalled', topics: ['stalled'] }))[0].partitions[0].offset,
      ) > 0,
  )
  isMuted.now = true

  const watcher = stage.kafka.consumer({ groupId: 'watcher' })
  let isSent = false
  await watcher.connect()
  await watcher.subscribe({ topic: 'stalled', fromBeginning: true })
  await watcher.run({
    async eachMessage({ message }) {
      isSent ||= `${message.value}`.includes('"version":7')
    },
  })
  for (const sql of STALLS[kind].begin) await database.query(sql)
  const committed = database.query('UPDATE stalled SET version = 7')
  await until(() => isSent)
  // Long enough for a feed that did not wait to have invalidated twice.
  const end = performance.now() + 2_000
  await until(async () => (await rows.get(1)) === 0 && performance.now() > end)
  for (const sql of STALLS[kind].end) await database.query(sql)
  await committed
  await until(async () => (await rows.get(1)) === 7, 10_000)
  await Promise.all([close(), watcher.disconnect(), stage.connect.remove('stalled')])
}

async function offsets(stage: Stage, library: KafkaLibrary): Promise<void> {
  const topic = 'by-hand'
  await stage.admin.createTopics({ topics: [{ topic }] })
  const producer = stage.kafka.producer({ transactionalId: topic, idempotent: true, maxInFlightRequests: 1 })
  await until(() => producer.connect().then(() => true))
  const { cache, close } = openCache(stage.redis.url, (error) => console.error(error.message), { prefix: topic })
  let loads = 0
  const rows = cache.define('row', {
    load: () => ++loads,
    ttl: '1h',
    maxLag: false,
    dependsOn: [{ table: 'users', id: 'id' }],
  })
  let feed
  async function start() {
    feed = debeziumFeed(cache, { repeatAfter: false })
    await feed.consumeKafka(kafkaClient(stage, library), { topic, group: topic })
  }
  /** In a transaction, as a connector that delivers exactly once does. */
  async function send(id: number) {
    const transaction = await producer.transaction()
    await transaction.send({ topic, messages: [{ value: JSON.stringify(updated(id)) }] })
    await transaction.commit()
  }
  async function isClearedBy(act: () => Promise<unknown>): Promise<boolean> {
    const [changed, other] = await rows.getMany([1, 2])
    await act()
    await send(1)
    await until(async () => (await rows.get(1)) !== changed)
    return (await rows.get(2)) !== other
  }
  assert.equal(await isClearedBy(start), true, 'a first start')
  assert.equal(await isClearedBy(() => send(9)), false, 'transaction markers')
  assert.equal(await isClearedBy(() => feed.close().then(start)), false, 'a restart')
  async function skip() {
    await feed.close()
    await send(2)
    const [{ high }] = await stage.admin.fetchTopicOffsets(topic)
    await stage.admin.setOffsets({ groupId: topic, topic, partitions: [{ partition: 0, offset: high }] })
    await start()
  }
  assert.equal(await isClearedBy(skip), true, 'an offset moved by hand')
  await Promise.all([close(), producer.disconnect()])
}

export async function runEdges(stage: Stage, library: KafkaLibrary): Promise<void> {
  await hiddenCommit(stage, library)
  console.log(`${stage.kind}, ${library}: a commit that was sent before it was visible left no old value`)
  await offsets(stage, library)
  console.log(`${stage.kind}, ${library}: a moved offset cleared the collection; markers and a restart did not`)
}
