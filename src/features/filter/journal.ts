import type { Journal } from '../../contract/journals.ts'
import { isGeneration, TAG_PREFIX } from '../../contract/layout.ts'
import type { Position } from '../../contract/near.ts'
import type { LogPage } from '../../contract/tags.ts'
import type { State } from '../../read/request.ts'
import type { StoreClient } from '../../transport/client.ts'

interface Follower {
  readonly ids: { add(text: string): void }
  readonly tags: { add(text: string): void }
  readonly positions: Position[]
}

/** A collection's invalidations, which the store notes for every writer, whether or not that knows of the filter. */
export class Journals {
  readonly #client: StoreClient
  readonly #state: State
  readonly #journal: Journal

  constructor(client: StoreClient, state: State, hasTags: boolean, keepMs: number) {
    this.#client = client
    this.#state = state
    this.#journal = { keyPrefix: state.keyPrefix, hasTags, keepMs }
  }

  /** One filter serves all scopes. */
  idTextOf(key: string): string {
    const { keyPrefix, isScoped } = this.#state
    return key.slice(isScoped ? key.indexOf('/', keyPrefix.length) + 1 : keyPrefix.length)
  }

  async open(): Promise<Position[]> {
    const pages = await Promise.all(this.#client.partitions().map((partition) => this.#read(partition, undefined)))
    return pages.map(({ epoch, end }) => ({ epoch, at: end }))
  }

  /** Adds what has been announced in the partitions. False if some of that is lost, or the collection was cleared. */
  async follow(follower: Follower, partitions: Iterable<number> = this.#client.partitions()): Promise<boolean> {
    return (await Promise.all(Array.from(partitions, (partition) => this.#follow(follower, partition)))).every(Boolean)
  }

  async #follow(follower: Follower, partition: number): Promise<boolean> {
    const since = follower.positions[partition]
    const { epoch, from, records, end } = await this.#read(partition, since)
    const names = records.flat()
    if (
      /* @journal-broken */ epoch !== since?.epoch ||
      from !== since.at /* @ */ ||
      /* @journal-clear */ names.some(isGeneration)
    )
      return false
    for (const name of names) {
      if (!name.startsWith(TAG_PREFIX)) /* @journal-id */ follower.ids.add(this.idTextOf(name))
      else follower.tags.add(name)
    }
    const at = from + records.length
    if (at > follower.positions[partition].at) follower.positions[partition] = { epoch, at }
    return at >= end || this.#follow(follower, partition)
  }

  #read(partition: number, since: Position | undefined): Promise<LogPage> {
    const client = this.#client
    return client.call(client.shardOfPartition(partition), (store) => store.journal(partition, this.#journal, since))
  }
}
