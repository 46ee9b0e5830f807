import { badOption, checkName, checkNames, listOf } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import { type Extension, extensionOf } from '../../cache/extension.ts'
import type { Cache } from '../../contract/api.ts'
import type { DebeziumFeed, DebeziumOptions, StreamOptions } from './api.ts'
import { Applier } from './applier.ts'
import { readBatch } from './batch.ts'
import { checkKafka } from './kafka/connection.ts'
import { KafkaConsumer } from './kafka/consumer.ts'
import { Loop } from './loop.ts'
import { readOptions } from './setup.ts'
import { StreamConsumer } from './streams/consumer.ts'
import { Streams } from './streams/pages.ts'
import { Work } from './work.ts'

export type {
  ColumnType,
  DebeziumFeed,
  DebeziumMessage,
  DebeziumOptions,
  KafkaClient,
  KafkaOptions,
  MysqlPool,
  StreamOptions,
} from './api.ts'

/**
 * Invalidates what the cache's `dependsOn` rules name, from the JSON events of one Debezium connector.
 *
 * A column is read by the event's schema and the table's definition. With neither, every usual reading of its value is
 * invalidated: `19753` is also the day `2024-01-31`. Names match in any case, and a rule without a schema matches the
 * table in all of them. A rounded value clears the collection, so pass events unparsed, and avoid
 * `decimal.handling.mode=double` and `time.precision.mode=connect`. So do a time of day and a field of a MongoDB
 * document.
 *
 * On PostgreSQL a heartbeat is a logical message whose prefix matches `unstale_heartbeat.*`. With several partitions it
 * is sent through each, as twelve small records. On MySQL, waiting for a commit takes a write to the heartbeat table,
 * at most 100 times a second, and passing over a huge transaction needs `gtid_mode=ON`.
 * @example
 * const feed = debeziumFeed(cache, { mysql: pool, connector: 'http://connect:8083/connectors/shop-cache' })
 * await feed.consumeKafka(kafka, { topic: 'shop-cache' })
 */
export function debeziumFeed(cache: Cache, options: DebeziumOptions = {}): DebeziumFeed {
  const extension = extensionOf(cache)
  const setup = readOptions(extension, options)
  const { watches, coverage, planner, heartbeats } = setup
  const applier = new Applier(setup)
  const stops: (() => Promise<void>)[] = []
  let closed: Promise<void> | undefined

  function explainLoaderReads(cause: string, remedy: string): void {
    if (!watches.current().some(({ collection }) => Number.isFinite(collection.maxLagMs))) return
    const problem = `The Debezium feed cannot show that it is up to date, so its collections read their loaders: ${cause}.`
    setup.explain(new UnstaleError('FEED_SETUP', problem, remedy))
  }

  if (heartbeats) {
    const beat = async (): Promise<number> => {
      await heartbeats.beat()
      await coverage.checkHeartbeats(heartbeats.partitions)
      return watches.heartbeatMs()
    }
    const beating = new Loop(extension, beat, false)
    stops.push(() => beating.stop())
  } else {
    // This tells a cache in memory that others write to its database. Any other store's fault shows elsewhere.
    extension.watermarks.now().catch(() => {})
    explainLoaderReads('it writes no heartbeats', 'Pass postgres, mysql or heartbeat.')
  }

  function checkOpen(): void {
    extension.checkOpen()
    if (closed) throw new UnstaleError('CLOSED', 'The feed is closed.', 'Stop the consumer before the feed.')
  }

  async function handle(messages: readonly unknown[], nameOf: (index: number) => string): Promise<void> {
    checkOpen()
    const { events, fault } = readBatch(messages, nameOf)
    const isFromKafka = messages.some((message) => 'offset' in Object(message))
    if (isFromKafka)
      explainLoaderReads('it does not see the offsets and partitions of Kafka records', 'Use consumeKafka.')
    const counted = isFromKafka ? events.filter(({ kind }) => kind !== 'token') : events
    await applier.apply(
      coverage.ready().then(() => planner.plan(counted, new Work(), 0)),
      {},
    )
    if (fault) throw fault
  }

  function close(): Promise<void> {
    closed ??= Promise.all(stops.map((stop) => stop())).then(() => applier.idle())
    takeBack()
    return closed
  }

  const takeBack = extension.beforeClose(close)
  return {
    async consumeKafka(client, kafkaOptions) {
      checkOpen()
      checkNames(kafkaOptions, ['topic', 'group'], 'consumeKafka')
      const topic = checkName(kafkaOptions.topic, 'topic')
      const group = checkName(kafkaOptions.group ?? `unstale:${extension.prefix}:${topic}`.slice(0, 200), 'group')
      // Either start clears the collections. A heartbeat brings that about at once, and saves reading the backlog.
      const consumer = new KafkaConsumer(setup, applier, checkKafka(client), {
        topic,
        group,
        fromBeginning: !heartbeats,
        mark: () => coverage.rulesName(),
      })
      const started = consumer.start()
      stops.push(() => started.then(() => consumer.stop(), alreadyThrown))
      await started
    },
    async consumeRedisStreams(client, streamOptions) {
      checkOpen()
      const streams = openStreams(extension, client, streamOptions)
      const consumer = new StreamConsumer(setup, applier, streams)
      const started = consumer.pass().then(() => new Loop(extension, () => consumer.pass(), true))
      stops.push(() => started.then((loop) => loop.stop(), alreadyThrown).then(() => streams.close()))
      await started.catch((error) => {
        streams.close()
        throw error
      })
    },
    handle: (message) => handle([message], () => 'A Debezium message'),
    async handleBatch(messages) {
      if (ArrayBuffer.isView(messages)) throw badOption('The batch', 'an array of messages', messages)
      const list = listOf(messages, 'The batch', 'BAD_OPTION')
      await handle(list, (index) => `Debezium message ${index + 1} of ${list.length}`)
    },
    close,
  }
}

function alreadyThrown(): void {}

function openStreams(extension: Extension, client: unknown, options: StreamOptions): Streams {
  checkNames(options, ['streams', 'group'], 'consumeRedisStreams')
  const names = listOf(options.streams, 'streams', 'BAD_OPTION').map((name) => checkName(name, 'An item of streams'))
  if (names.length === 0) throw new UnstaleError('BAD_OPTION', 'streams is empty.', "Name each table's stream.")
  const group = options.group === undefined ? `unstale:${extension.prefix}` : checkName(options.group, 'group')
  return new Streams(client, [...new Set(names)], group)
}
