/**
 * Reading runs ahead of invalidating: all that arrives during one pass goes into the work of the next, which is bounded
 * and shares one wait. Offsets are committed only once their pass has succeeded.
 */
import { UnstaleError } from '../../../base/errors.ts'
import { within } from '../../../base/waits.ts'
import { feedFault } from '../../faults.ts'
import { pollUntil } from '../../pipeline.ts'
import type { Applier, Setup } from '../applier.ts'
import { readBatch } from '../batch.ts'
import { Loop } from '../loop.ts'
import { Work } from '../work.ts'
import { type Kafka, type KafkaBatch, KafkaConnection, type Subscription } from './connection.ts'
import { Positions } from './positions.ts'

const COMMIT_EVERY_MS = 1_000
const LEAVE_WITHIN_MS = 5_000

export class KafkaConsumer {
  readonly #setup: Setup
  readonly #applier: Applier
  readonly #kafka: Kafka
  readonly #subscription: Subscription
  readonly #positions = new Positions()
  #connection: KafkaConnection | undefined
  #passes: Loop | undefined
  #upkeep: Loop | undefined
  #work = new Work()
  /** By partition, the offset after the last message that is in `#work`, and after the last that has been applied. */
  #planned = new Map<number, number>()
  #applied = new Map<number, number>()
  #lastFault: string | undefined

  constructor(setup: Setup, applier: Applier, kafka: Kafka, subscription: Subscription) {
    this.#setup = setup
    this.#applier = applier
    this.#kafka = kafka
    this.#subscription = subscription
  }

  async start(): Promise<void> {
    const { extension } = this.#setup
    await extension.runtime.detached(() => this.#connect())
    this.#passes = new Loop(extension, () => this.#pass(), false)
    this.#upkeep = new Loop(extension, () => this.#keepUp(), false)
  }

  async stop(): Promise<void> {
    await Promise.all([this.#passes?.stop(), this.#upkeep?.stop()])
    await this.#commit()
    await this.#disconnect()
  }

  async #connect(): Promise<void> {
    const { extension, coverage, timeoutMs } = this.#setup
    await coverage.ready()
    try {
      const connection = new KafkaConnection(this.#kafka, this.#subscription)
      this.#connection = connection
      await this.#ask(connection.connect())
      // The connector's first event creates the topic.
      const hasTopic = (): Promise<boolean> => this.#countPartitions().then(Boolean, () => false)
      if (!(await pollUntil(extension, hasTopic, timeoutMs))) await this.#countPartitions()
      await this.#ask(connection.consume((batch) => this.#receive(connection, batch)))
    } catch (error) {
      await this.#disconnect()
      throw this.#fault(error)
    }
  }

  async #disconnect(): Promise<void> {
    const closed = this.#connection?.close()
    this.#connection = undefined
    // The group finds out by itself if the broker cannot be told.
    if (closed) await within(this.#setup.extension.runtime, LEAVE_WITHIN_MS, closed).catch(() => {})
  }

  async #receive(connection: KafkaConnection, batch: KafkaBatch): Promise<void> {
    const { extension, coverage, planner } = this.#setup
    const { partition, messages } = batch
    if (messages.length === 0) return
    const [continuity] = await Promise.all([this.#ask(this.#positions.judge(connection, batch)), coverage.ready()])
    const where = `of topic ${JSON.stringify(this.#subscription.topic)}, partition ${partition},`
    const { events, fault } = readBatch(messages, (index) => `Message ${messages[index].offset} ${where}`)
    // A converter that is set wrongly would otherwise be reported for every batch.
    if (fault && fault.remedy !== this.#lastFault) extension.report(fault)
    this.#lastFault = fault?.remedy
    if (continuity !== 'continued') planner.resume(partition)
    if (continuity === 'gap') events.unshift({ kind: 'gap' })
    planner.plan(events, this.#work, partition)
    const next = Number(messages[messages.length - 1].offset) + 1
    this.#positions.read(partition, next)
    this.#planned.set(partition, next)
    this.#passes?.wake()
    // The client hands over all that it has buffered without a pause, which would starve the passes and the application.
    await new Promise<void>((resolve) => extension.runtime.endOfTurn(resolve))
  }

  async #pass(): Promise<number> {
    const [work, planned] = [this.#work, this.#planned]
    if (planned.size === 0) return COMMIT_EVERY_MS
    this.#work = new Work()
    this.#planned = new Map()
    const destinations = [this.#subscription.topic]
    try {
      await this.#applier.apply(work, { destinations, countPartitions: () => this.#countPartitions() }, () => {
        this.#applied = new Map([...this.#applied, ...planned])
      })
    } catch (error) {
      this.#work.absorb(work)
      this.#planned = new Map([...planned, ...this.#planned])
      throw error
    }
    return 0
  }

  async #keepUp(): Promise<number> {
    const crash = this.#connection?.crash
    if (crash) {
      await this.#disconnect()
      throw this.#fault(crash)
    }
    if (!this.#connection) await this.#connect()
    await this.#commit()
    return COMMIT_EVERY_MS
  }

  async #commit(): Promise<void> {
    const offsets = this.#applied
    if (offsets.size === 0 || !this.#connection) return
    this.#applied = new Map()
    this.#positions.committing(offsets)
    // It fails in a rebalance. The messages are then read again, or a later commit covers them.
    await within(this.#setup.extension.runtime, LEAVE_WITHIN_MS, this.#connection.commit(offsets)).catch(() => {})
  }

  async #countPartitions(): Promise<number> {
    const { heartbeats } = this.#setup
    const count = await this.#ask(
      this.#connection?.countPartitions() ?? Promise.reject(new Error('it is reconnecting')),
    )
    if (heartbeats) heartbeats.partitions = count
    if (count > 1 && !this.#setup.writesHeartbeats) {
      const problem = `Topic ${JSON.stringify(this.#subscription.topic)} has ${count} partitions, and a heartbeat must pass through each.`
      const remedy = 'Give it one partition, or pass postgres or mysql in place of heartbeat.'
      this.#setup.explain(new UnstaleError('FEED_SETUP', problem, remedy))
    }
    return count
  }

  #ask<T>(answer: Promise<T>): Promise<T> {
    return within(this.#setup.extension.runtime, this.#setup.timeoutMs, answer).catch((error) => {
      throw this.#fault(error)
    })
  }

  #fault(error: unknown): Error {
    const problem = `Kafka topic ${JSON.stringify(this.#subscription.topic)} cannot be read`
    return feedFault(error, problem, "Check the brokers, the topic's name and that the connector has written to it.")
  }
}
