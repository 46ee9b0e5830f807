import { groupBy, pick } from '../base/group.ts'
import type { EntryRef, Reply, Stored } from '../contract/entries.ts'
import { isGeneration, MAX_BATCH } from '../contract/layout.ts'
import type { StoreSession } from '../contract/store.ts'
import type { Version } from '../contract/tags.ts'
import type { ReadAtOnce, Shard, StoreClient } from '../transport/client.ts'

/** On a sharded store, a process relies this long on a generation that it has read, and `clear` waits that out. */
export const TRUST_MS = 25
/** Leaves room for clocks that run at slightly different rates. */
const TRUSTED_SHARE = 0.9

export type TrustedGenerations = Map<string, { readonly version: Version; readonly until: number }>

type Operation<Item, Result> = (store: StoreSession, items: readonly Item[], tags: string[]) => Promise<Reply<Result>>

/** An item has no result if its shard could not be reached. */
export type Results<Result> = Pick<Reply<Result | undefined>, 'results' | 'position'>

const NO_RESULTS: Results<never> = { results: [] }

export const readEntries: Operation<EntryRef, Stored | null> = (store, wanted, tags) => store.read(wanted, tags)

/** The versions that one batch of reads needs. They travel with its entries, and are all read after its calls began. */
export class Versions {
  readonly sentAt: number
  readonly #client: StoreClient
  readonly #trusted: TrustedGenerations | undefined
  readonly #known = new Map<string, Version>()
  readonly #wanted: string[] = []

  constructor(client: StoreClient, trusted?: TrustedGenerations) {
    this.sentAt = client.runtime.now()
    this.#client = client
    this.#trusted = trusted
  }

  /** Every tag that is wanted has been sent for. */
  get isComplete(): boolean {
    return this.#wanted.length === 0
  }

  want(tag: string): void {
    if (this.#known.has(tag) || this.#client.isBehindOn(tag)) return
    const trusted = this.#trusted?.get(tag)
    const isTrusted = trusted && /* @generation-trust */ this.sentAt < trusted.until
    this.#known.set(tag, isTrusted ? trusted.version : 0)
    if (!isTrusted) this.#wanted.push(tag)
  }

  /** NaN, which equals nothing, for a tag that has none. */
  of(tag: string): Version {
    return this.#known.get(tag) || /* @no-version */ Number.NaN
  }

  /** Runs the operation on each shard that has any of the items or of the wanted tags. Never rejects. */
  send<Item extends EntryRef, Result>(
    items: readonly Item[],
    operation: Operation<Item, Result>,
  ): Promise<Results<Result>> {
    const client = this.#client
    const tags = this.#wanted.splice(0)
    const shard = client.shardOfEntry(items[0]?.key ?? '')
    const isOneCall = client.layout?.isSharded
      ? tags.length === 0 && items.every(({ key }) => client.shardOfEntry(key) === shard)
      : tags.length <= MAX_BATCH
    return isOneCall ? this.#sendTo(shard, items, tags, operation) : this.#scatter(items, tags, operation)
  }

  /** Like `send`, for a store that answers at once. */
  readAtOnce(items: readonly EntryRef[], read: ReadAtOnce): readonly (Stored | null)[] {
    const tags = this.#wanted.splice(0)
    return this.#learn(tags, read(items, tags)).results
  }

  async #scatter<Item extends EntryRef, Result>(
    items: readonly Item[],
    tags: string[],
    operation: Operation<Item, Result>,
  ): Promise<Results<Result>> {
    const client = this.#client
    const positions = groupBy(items.keys(), (position) => client.shardOfEntry(items[position].key))
    const tagsOf = groupBy(tags, (tag) => client.shardOfPartition(client.partitionOf(tag)))
    const results = new Array<Result | undefined>(items.length)
    const calls: Promise<unknown>[] = Array.from(positions, async ([shard, own]) => {
      const ownItems = pick(items, own)
      const reply = await this.#sendTo(shard, ownItems, tagsOf.get(shard)?.splice(0, MAX_BATCH) ?? [], operation)
      for (let index = 0; index < own.length; index++) results[own[index]] = reply.results[index]
    })
    for (const [shard, rest] of tagsOf)
      while (rest.length > 0) calls.push(this.#sendTo(shard, [], rest.splice(0, MAX_BATCH), readEntries))
    await Promise.all(calls)
    return { results }
  }

  #sendTo<Item extends EntryRef, Result>(
    shard: Shard,
    items: readonly Item[],
    tags: string[],
    operation: Operation<Item, Result>,
  ): Promise<Results<Result>> {
    const client = this.#client
    if (items.length + tags.length === 0) return Promise.resolve(NO_RESULTS)
    if (!shard.isUp) {
      client.probe(shard, (store) => store.read(items.slice(0, 1), tags.slice(0, 1)))
      return Promise.resolve(NO_RESULTS)
    }
    const learn = (reply: Reply<Result>): Reply<Result> => this.#learn(tags, reply)
    return client.call(shard, (store) => operation(store, items, tags)).then(learn, () => NO_RESULTS)
  }

  #learn<Result>(tags: readonly string[], reply: Reply<Result>): Reply<Result> {
    for (let index = 0; index < tags.length; index++) {
      const version = reply.versions[index]
      this.#known.set(tags[index], version)
      if (this.#trusted && version && isGeneration(tags[index]))
        this.#trusted.set(tags[index], { version, until: this.sentAt + TRUST_MS * TRUSTED_SHARE })
    }
    return reply
  }
}
