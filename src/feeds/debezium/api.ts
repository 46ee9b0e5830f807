import type { Duration } from '../../base/duration.ts'
import type { Queryable } from '../../base/queryable.ts'
import type { RedisClient } from '../../stores/redis/index.ts'

/** JSON text, its bytes, the parsed event, or a record with that as its `value`. Null is a tombstone. */
export type DebeziumMessage = string | Uint8Array | object | null

/**
 * The last part of the name that Debezium's schema would give a column or, for a binary column, how ids spell it.
 *
 * @example
 * types: { bookings: { day: 'Date' }, files: { digest: (bytes) => bytes.toString('hex') } }
 */
export type ColumnType =
  | 'Date'
  | 'Timestamp'
  | 'MicroTimestamp'
  | 'NanoTimestamp'
  | 'Decimal'
  | 'Bytes'
  | ((bytes: Buffer) => string | number | bigint)

/** A `mysql2` pool, with promises or with callbacks. */
export interface MysqlPool {
  query(sql: string): unknown
}

/** A `Kafka` of `@confluentinc/kafka-javascript` or of `kafkajs`. */
export interface KafkaClient {
  consumer(settings: never): unknown
  admin(): unknown
}

/** The options of `debeziumFeed`. */
export interface DebeziumOptions {
  /** A `pg` pool on the captured database, for heartbeats, the tables' definitions and the visibility of commits. */
  readonly postgres?: Queryable | undefined
  /** The same for MySQL. */
  readonly mysql?: MysqlPool | undefined
  /**
   * The connector's address in Kafka Connect's REST API, or a function that reads its present settings. Without it,
   * a table is known to be captured only once one of its events has arrived.
   *
   * @example
   * connector: 'http://connect:8083/connectors/shop-cache'
   */
  readonly connector?: string | URL | (() => object | PromiseLike<object>) | undefined
  /** Commits the token to the table `unstale_heartbeat`. Default: the feed does so through `postgres` or `mysql`. */
  readonly heartbeat?: ((token: string) => unknown) | undefined
  /** Where a commit's visibility cannot be checked, each invalidation is repeated after this long. Default: 250 ms. */
  readonly repeatAfter?: Duration | false | undefined
  /** Answer only for the rules on these tables, when the others have another feed. Default: all. */
  readonly tables?: readonly string[] | undefined
  /** Primary keys by table, where the database cannot be asked. Default: the columns of the record's key, or `id`. */
  readonly keys?: Readonly<Record<string, string | readonly string[]>> | undefined
  /** By table and column. */
  readonly types?: Readonly<Record<string, Readonly<Record<string, ColumnType>>>> | undefined
  /** How long to wait for a commit to become visible, or for a server to answer. Default: 20 s. */
  readonly timeout?: Duration | undefined
}

/** Says where in Kafka a feed reads Debezium's events. */
export interface KafkaOptions {
  /** The one topic to which the connector routes all its events. */
  readonly topic: string
  /** The consumer group that keeps the position. Default: `unstale:`, the cache's prefix, `:` and the topic. */
  readonly group?: string | undefined
}

/** Says which Redis streams carry Debezium's events. */
export interface StreamOptions {
  /** Every stream that carries a watched table or the heartbeats. */
  readonly streams: readonly string[]
  /** The consumer group that keeps the position. Default: `unstale:` and the cache's prefix. */
  readonly group?: string | undefined
}

/** Turns Debezium's change events into invalidations. */
export interface DebeziumFeed {
  /**
   * Follows a Kafka topic until `close`, on connections of its own. Resolves once the consumer has started.
   *
   * @example
   * await feed.consumeKafka(kafka, { topic: 'shop-cache' })
   */
  consumeKafka(client: KafkaClient, options: KafkaOptions): Promise<void>
  /**
   * Follows Debezium Server's Redis Streams, in the `compact` or `extended` format, until `close`. Resolves once the
   * first entries are applied. It polls every 25 ms, never trims, and ignores a client's `keyPrefix`. Each process does
   * all the work, so two are enough.
   */
  consumeRedisStreams(client: RedisClient, options: StreamOptions): Promise<void>
  /**
   * For any other transport that keeps the connector's order. Resolves when it is safe to acknowledge the message.
   * Changes may come twice, and calls may overlap. Heartbeats in records that have a Kafka `offset` do not count here.
   */
  handle(message: DebeziumMessage): Promise<void>
  /** The same for many messages, which share one wait. */
  handleBatch(messages: Iterable<DebeziumMessage>): Promise<void>
  /** Stops heartbeats and consumers, and waits for the calls under way. Leaves your clients open. */
  close(): Promise<void>
}
