import type { Duration } from '../../base/duration.ts'
import type { Queryable } from '../../base/queryable.ts'
import type { LoadContext } from '../../contract/api.ts'

/** The options of `watchPostgres` and `dropPostgresFeed`. */
export interface PostgresFeedOptions {
  /** The primary: a URL, the settings of a `pg` client, or a `pg` pool to take the settings from. */
  readonly connection: string | URL | object
  /** Gives this feed a slot of its own, for services that share a prefix but declare different rules. */
  readonly name?: string | undefined
  /** Answer only for the rules on these tables, when the others are in another database. Default: all. */
  readonly tables?: readonly string[] | undefined
}

/** A running change feed, as `watchPostgres` returns it. */
export interface PostgresFeed {
  /**
   * Resolves once everything committed before this call is invalidated, whichever process is active. Rejects with
   * `FEED_BEHIND` after `timeout`, by default 30 s.
   */
  sync(options?: { readonly timeout?: Duration | undefined }): Promise<void>
  status(): Promise<FeedStatus>
  /** Hands over to another process. `cache.close()` does this too. */
  close(): Promise<void>
}

/** The state of a feed and of its replication slot. */
export interface FeedStatus {
  /** Of this process. */
  readonly role: 'active' | 'standby'
  readonly slot: string
  /** The slot ends with the active feed, since `max_slot_wal_keep_size` is unlimited. The next feed then clears. */
  readonly isTemporary: boolean
  /** Log that the feed has not acknowledged. Null without a usable slot. */
  readonly lagBytes: number | null
  /** Log that the server keeps for the slot. */
  readonly retainedBytes: number | null
  /** The age of the oldest watermark of this process's rules. Infinite while some rule has none. */
  readonly lagMs: number
}

/** What `replicaReader` needs of a `pg` pool's client. */
export interface PooledClient extends Queryable {
  release(destroy?: boolean): void
  on(event: 'error', listener: () => void): unknown
  off(event: 'error', listener: () => void): unknown
}

/** A `pg` pool. Both overloads are listed so that its client's type is inferred. */
export interface ClientPool<Client> {
  connect(): Promise<Client>
  connect(callback: never): void
}

/** The options of `replicaReader`. */
export interface ReplicaOptions<Client> {
  readonly primary: ClientPool<Client>
  /** Streaming standbys of the primary, used in turn. */
  readonly replicas: readonly ClientPool<Client>[]
  /** Hears why a replica is not being used. Default: a rate-limited process warning. */
  readonly onError?: ((error: Error) => void) | undefined
}

/** Sends a loader's query to a replica that has caught up, or else to the primary. */
export interface ReplicaReader<Client> {
  /** For loaders of collections with `trackWrites`. If `query` throws on a replica, it runs again elsewhere. */
  read<R>(context: LoadContext, query: (client: Client) => R | PromiseLike<R>): Promise<R>
  stats(): ReplicaStats
}

/** Where the queries of a `ReplicaReader` went. */
export interface ReplicaStats {
  replicaReads: number
  primaryReads: number
  /** Failed queries on replicas, and failed checks of a position. */
  faults: number
}
