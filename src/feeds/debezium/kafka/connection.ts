/** One consumer and one admin client, of `@confluentinc/kafka-javascript` or of `kafkajs`, whose API it shares. */
import { badOption } from '../../../base/checks.ts'

export interface KafkaRecord {
  readonly offset: string
  /** Milliseconds since 1970, by the producer's or the broker's clock. */
  readonly timestamp: string
}

export interface KafkaBatch {
  readonly partition: number
  readonly messages: readonly KafkaRecord[]
}

interface PartitionOffset {
  readonly partition: number
  readonly offset: string
  readonly metadata?: string | null
}

interface Connectable {
  connect(): Promise<void>
  disconnect(): Promise<void>
}

interface Consumer extends Connectable {
  subscribe(subscription: object): Promise<void>
  run(handlers: object): Promise<void>
  commitOffsets(offsets: object[]): Promise<void>
  on(event: string, listener: (event: { payload: { error: Error; restart: boolean } }) => void): void
}

type Topics = { partitions: unknown[] }[]

interface Admin extends Connectable {
  fetchTopicMetadata(request: object): Promise<Topics | { topics: Topics }>
  fetchOffsets(request: object): Promise<{ partitions: PartitionOffset[] }[]>
  fetchTopicOffsets(topic: string): Promise<{ partition: number; low: string }[]>
}

export interface Kafka {
  consumer(settings: object): Consumer
  admin(): Admin
}

export interface Subscription {
  readonly topic: string
  readonly group: string
  /** Where to start when the group has no position, or the topic no longer holds it. */
  readonly fromBeginning: boolean
  /** Committed with each offset. Kafka's tools drop it when they move one, and a release with other rules has another. */
  mark(): string
}

/** A dead member's partitions wait for its session to end, and a new partition for the next look at the topic. */
const TIMINGS = { sessionTimeout: 10_000, heartbeatInterval: 1_000, metadataMaxAge: 10_000, maxWaitTimeInMs: 500 }

/**
 * librdkafka would hand over 32 messages at a time, and rest for a second whenever its queue is full. The client would
 * hold 1.5 s of messages on the heap, which the garbage collector then copies.
 */
const LIBRDKAFKA = {
  'js.consumer.max.batch.size': 1_000,
  'js.consumer.max.cache.size.per.worker.ms': 100,
  'fetch.queue.backoff.ms': 10,
  'reconnect.backoff.max.ms': 1_000,
}

export function checkKafka(client: unknown): Kafka {
  const { consumer, admin } = Object(client)
  if (typeof consumer === 'function' && typeof admin === 'function') return client as Kafka
  throw badOption('The client', 'a Kafka of @confluentinc/kafka-javascript or kafkajs', client)
}

export class KafkaConnection {
  /** Why the consumer has stopped for good. */
  crash: Error | undefined
  readonly #subscription: Subscription
  readonly #isKafkaJs: boolean
  readonly #consumer: Consumer
  readonly #admin: Admin

  constructor(kafka: Kafka, subscription: Subscription) {
    const { group: groupId, fromBeginning } = subscription
    const common = { ...TIMINGS, groupId, allowAutoTopicCreation: false }
    this.#subscription = subscription
    this.#isKafkaJs = 'logger' in kafka
    this.#admin = kafka.admin()
    this.#consumer = kafka.consumer(
      this.#isKafkaJs ? common : { ...LIBRDKAFKA, kafkaJS: { ...common, fromBeginning, autoCommit: false } },
    )
    if (!this.#isKafkaJs) return
    this.#consumer.on('consumer.crash', ({ payload }) => {
      if (!payload.restart) this.crash = payload.error
    })
  }

  async connect(): Promise<void> {
    await Promise.all([this.#admin.connect(), this.#consumer.connect()])
  }

  /** A batch is delivered again if `receive` rejects. */
  async consume(receive: (batch: KafkaBatch) => Promise<void>): Promise<void> {
    const { topic, fromBeginning } = this.#subscription
    const eachBatch = ({ batch }: { batch: KafkaBatch }): Promise<void> => receive(batch)
    await this.#consumer.subscribe({ topics: [topic], ...(this.#isKafkaJs && { fromBeginning }) })
    await this.#consumer.run({ eachBatch, ...(this.#isKafkaJs && { autoCommit: false }) })
  }

  async countPartitions(): Promise<number> {
    const reply = await this.#admin.fetchTopicMetadata({ topics: [this.#subscription.topic] })
    return (Array.isArray(reply) ? reply : reply.topics)[0].partitions.length
  }

  /** The offset up to which a feed has applied the partition, unless something else has moved the group since. */
  async committed(wanted: number): Promise<number | undefined> {
    const { topic, group } = this.#subscription
    const [found] = await this.#admin.fetchOffsets({ groupId: group, topics: [topic] })
    const { offset, metadata } = found?.partitions.find(({ partition }) => partition === wanted) ?? {}
    return metadata === this.#subscription.mark() ? Number(offset) : undefined
  }

  async oldestKept(wanted: number): Promise<number> {
    const partitions = await this.#admin.fetchTopicOffsets(this.#subscription.topic)
    return Number(partitions.find(({ partition }) => partition === wanted)?.low)
  }

  commit(offsets: ReadonlyMap<number, number>): Promise<void> {
    const { topic } = this.#subscription
    return this.#consumer.commitOffsets(
      [...offsets].map(([partition, offset]) => ({
        topic,
        partition,
        offset: `${offset}`,
        metadata: this.#subscription.mark(),
      })),
    )
  }

  async close(): Promise<void> {
    await Promise.allSettled([this.#consumer.disconnect(), this.#admin.disconnect()])
  }
}
