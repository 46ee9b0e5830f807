import { UnstaleError } from '../base/errors.ts'
import { allSettled, sleep } from '../base/waits.ts'
import type { InvalidationEvent } from '../contract/api.ts'
import type { InvalidateReply } from '../contract/entries.ts'
import { generationName, isGeneration } from '../contract/layout.ts'
import type { Receipt } from '../contract/near.ts'
import { effectOf, type GuardChange } from '../contract/tags.ts'
import { TRUST_MS } from '../tags/versions.ts'
import { Batcher, WRITE_WEIGHT, weightOf } from '../transport/batcher.ts'
import type { Shard, StoreClient } from '../transport/client.ts'
import { Retries } from './retries.ts'
import type { Change, Target } from './target.ts'

/** What a writer needs of the near cache. Every writer must wait for holders, whether or not it is one. */
export interface Holders {
  /** Names this cache in notices and acknowledgements. */
  readonly id: string
  /** Resolves once no holder can serve what the changes removed; undefined if that is so already. */
  waitFor(receipt: Receipt, changes: readonly GuardChange[]): Promise<void> | undefined
  /** Drops this process's copies that depend on the partitions, which have a bit each. */
  drop(partitions: number): void
}

type Announced = GuardChange & Pick<Change, 'needsNoWait'>

const RESOLVED = Promise.resolve()

/** Changes the store, then waits until no process can serve what was removed. */
export class Invalidator {
  readonly client: StoreClient
  readonly retries: Retries
  readonly listeners = new Set<(event: InvalidationEvent) => unknown>()
  /** Set while the whole cache is off, and given each tag that is skipped. */
  onSkippedTag: ((target: Target) => void) | undefined
  /** Given each id or `clear` that is skipped because its collection is off. */
  onSkipped: ((target: Target) => void) | undefined
  lostGuards = 0
  readonly #holders: Holders
  readonly #entries: Batcher<Change, Shard>
  readonly #tags: Batcher<Change, number>
  /** Ids whose entries have changed on a sharded store. */
  readonly #ids: Batcher<Announced, number>

  constructor(client: StoreClient, holders: Holders) {
    this.client = client
    this.#holders = holders
    this.retries = new Retries(
      client,
      (change) => this.send(change),
      (partitions) => holders.drop(partitions),
    )
    this.#entries = new Batcher(client, this.#changeEntries, { isEager: !client.isEmbedded, refuse: this.#failed })
    this.#tags = new Batcher(client, this.#changeTags, { isEager: !client.isEmbedded, refuse: this.#failed })
    this.#ids = new Batcher(client, (ids, partition) => this.#announce(ids, partition), {
      isEager: !client.isEmbedded,
    })
  }

  apply(change: Change): Promise<void> {
    const { target } = change
    const skip = target.owner ? target.owner.mode === 'off' && this.onSkipped : this.onSkippedTag
    if (!skip) return this.send(change)
    skip(target)
    change.held = true
    this.#emit([change])
    return RESOLVED
  }

  /** Settles when every change has. */
  applyAll(changes: readonly Change[]): Promise<void> {
    return allSettled(changes.map((change) => this.apply(change)))
  }

  /** Whether the last call to some server that the change needs has failed. */
  isDownFor({ name, kind, owner }: Target): boolean {
    const { client } = this
    if (owner ? owner.mode === 'off' : this.onSkippedTag) return false
    if (kind === 'all') return !client.isUp
    return (
      !client.shardOfPartition(client.partitionOf(name)).isUp || (kind === 'entry' && !client.shardOfEntry(name).isUp)
    )
  }

  /** Finds out, in the background, whether those servers are back. */
  probe(): void {
    const { client } = this
    if (!client.layout) return void client.tryToPrepare()
    for (const partition of client.partitions())
      client.probe(client.shardOfPartition(partition), (store) => store.pin(partition, [], undefined))
  }

  async idle(): Promise<void> {
    await Promise.all([this.#entries.idle(), this.#tags.idle()])
  }

  /** Like `apply`, whatever the mode. */
  send(change: Change): Promise<void> {
    const { client } = this
    const { name, kind } = change.target
    if (kind === 'entry')
      return this.#entries.add(change, client.shardOfEntry(name), WRITE_WEIGHT * weightOf(change.offer?.data)).ended
    if (kind === 'all') return this.#changeAll(change)
    // Until the layout is known, tags gather in a lane of their own.
    return this.#tags.add(change, client.layout ? client.partitionOf(name) : -1, WRITE_WEIGHT).ended
  }

  readonly #failed = (changes: readonly Change[], cause: unknown): UnstaleError => {
    for (const change of changes) if (change.mustLand) /* @retry-change */ this.retries.add(change)
    if (cause instanceof UnstaleError && cause.code === 'INVALIDATION_FAILED') return cause
    const remedy = 'It is retried in the background; until it lands, other processes may serve the old value.'
    return new UnstaleError('INVALIDATION_FAILED', 'An invalidation did not reach the store.', remedy, cause)
  }

  readonly #changeEntries = async (changes: Change[], shard: Shard): Promise<void> => {
    const { client } = this
    const reply = await client.call(shard, (store) => store.invalidate(changes, this.#holders.id))
    // A process that only writes, or is in the mode `bypass`, makes no read that could close the breaker.
    shard.isUp = true
    noteGuards(changes, reply)
    const holders = reply.receipt
      ? this.#waitForHolders(reply.receipt, changes)
      : /* @announce-ids */ this.#announceIds(changes)
    if (holders) await holders
    this.#emit(changes)
  }

  /** Only after the entries have changed, or a holder could acknowledge and then read the old value again. */
  #announceIds(changes: readonly Change[]): Promise<void> {
    const announce = (change: Change): Promise<void> => {
      const { key, needsNoWait } = change
      return this.#ids.add({ key, effect: effectOf(change), needsNoWait }, this.client.partitionOf(key)).ended
    }
    return allSettled(changes.map(announce))
  }

  readonly #changeTags = async (changes: Change[], partition: number): Promise<void> => {
    if (partition < 0) {
      await this.client.prepare()
      return allSettled(changes.map((change) => this.send(change)))
    }
    await this.#announce(changes, partition, (reply) => noteGuards(changes, reply))
    this.#emit(changes)
  }

  async #announce(
    changes: readonly Announced[],
    partition: number,
    onReply?: (reply: InvalidateReply) => void,
  ): Promise<void> {
    const { client } = this
    const shard = client.shardOfPartition(partition)
    const reply = await client.call(shard, (store) => store.announce(partition, changes, this.#holders.id))
    shard.isUp = true
    onReply?.(reply)
    const isTrusted = client.layout?.isSharded && changes.some(({ key }) => isGeneration(key))
    await Promise.all([
      this.#waitForHolders(reply.receipt, changes),
      isTrusted && /* @outlast-trust */ sleep(client.runtime, TRUST_MS),
    ])
  }

  #waitForHolders(receipt: Receipt, changes: readonly Announced[]): Promise<void> | undefined {
    const needsNoWait = changes.every((change) => /* @lift-at-once */ change.needsNoWait)
    return this.#holders.waitFor(needsNoWait ? { ...receipt, holders: [] } : receipt, changes)
  }

  /** Every partition has a generation of its own, so that a dead shard takes only its share of entries with it. */
  async #changeAll(change: Change): Promise<void> {
    const { client } = this
    if (!client.layout) {
      await client.prepare().catch((cause) => {
        throw this.#failed([change], cause)
      })
    }
    const parts = client
      .partitions()
      .map((partition) =>
        change.to({ name: generationName(change.key, /* @cleared-partition */ partition), kind: 'tag' }),
      )
    try {
      await allSettled(parts.map((part) => this.send(part)))
    } catch (error) {
      if (change.mustLand) this.retries.tellWhenDone(() => this.#emit([change]), change.key)
      throw error
    }
    change.held = parts.every(({ held }) => held)
    this.#emit([change])
  }

  #emit(changes: readonly Change[]): void {
    for (const listener of this.listeners)
      for (const { event } of changes) if (event) (async () => listener(event))().catch(this.client.report)
  }
}

function noteGuards(changes: readonly Change[], { held, placements, tickets }: InvalidateReply): void {
  for (let index = 0; index < changes.length; index++) {
    changes[index].held = held[index]
    changes[index].placement = placements?.[index]
    changes[index].ticket = tickets?.[index]
  }
}
