import { groupBy } from '../base/group.ts'
import { ignore, oneAtATime } from '../base/waits.ts'
import type { Feed } from '../codec/entry.ts'
import type { Position } from '../contract/near.ts'
import type { Advance } from '../contract/tags.ts'
import type { StoreClient } from '../transport/client.ts'

/** How often a process that is reading looks at the watermarks, unless some `maxLag` needs more. */
const POLL_MS = 400
const NEVER = Number.NEGATIVE_INFINITY

/** Starts the name of a feed that each process follows by itself. The store keeps no watermark for it. */
export const LOCAL_FEED = '(log) '

export interface LocalFeed {
  /** Whether the versions that were read from the store after `readAt` show all that the feed promises now. */
  isCurrent(name: string, readAt: number): boolean
  /**
   * Resolves with whether versions that are read from then on show all that it promised at the call or, if `isExact`,
   * all that had been committed. Never rejects.
   */
  catchUp(names: readonly string[], isExact: boolean): Promise<boolean>
}

export const isLocal = ({ watermark }: Feed): boolean => watermark.startsWith(LOCAL_FEED)

/** This process's copy of the watermarks, each of which says up to when a feed has invalidated every change. */
export class Watermarks {
  /** False while the application's own tests have asked to do without feeds, and none has started. */
  expectsFeeds: boolean
  onUpdate: (() => void) | undefined
  readonly #client: StoreClient
  /** Each with what starts the names that it vouches for. */
  readonly #localFeeds = new Map<LocalFeed, string>()
  #epoch = Number.NaN
  /** On the store's clock, and on this process's. */
  #marks = new Map<string, { readonly at: number; readonly localAt: number }>()
  #pollMs = POLL_MS
  #askedAt: number
  #readAt = NEVER
  readonly #refresh = oneAtATime(() => this.read().catch(ignore))

  constructor(client: StoreClient) {
    this.#client = client
    this.expectsFeeds = !client.store.assumesFeeds
    this.#askedAt = client.runtime.now()
  }

  provide(source: string, feed: LocalFeed): () => void {
    this.#localFeeds.set(feed, `${LOCAL_FEED}${source} `)
    return () => void this.#localFeeds.delete(feed)
  }

  /** Says whether the local ones of the feeds vouch for the versions that are read from then on. Never rejects. */
  async catchUpLocally(feeds: readonly Feed[], isExact = false): Promise<boolean> {
    const names = feeds.filter(isLocal).map(({ watermark }) => watermark)
    const catchingUp = [...groupBy(names, (name) => this.#localFeed(name))].map(([feed, own]) =>
      this.#client.runtime.detached(() => feed?.catchUp(own, isExact)),
    )
    return (await Promise.all(catchingUp)).every(Boolean)
  }

  /** On this process's clock. */
  reachedAt(name: string): number {
    if (name.startsWith(LOCAL_FEED)) return this.coveredUntil([{ watermark: name, maxLagMs: 0 }])
    return this.#marks.get(name)?.localAt ?? NEVER
  }

  hasPassed(name: string, { epoch, at }: Position): boolean {
    return epoch === this.#epoch && (this.#marks.get(name)?.at ?? NEVER) > at
  }

  /** Until when, by this copy, a value that rests on these feeds may be served. */
  coveredUntil(feeds: readonly Feed[], readAt = Number.POSITIVE_INFINITY): number {
    let until = Number.POSITIVE_INFINITY
    for (const { watermark, maxLagMs } of feeds) {
      // A local feed can fall behind at any moment, so it vouches for no later time.
      if (watermark.startsWith(LOCAL_FEED)) {
        if (!this.#localFeed(watermark)?.isCurrent(watermark, readAt)) return NEVER
        until = Math.min(until, this.#client.runtime.now())
        continue
      }
      const reachedAt = this.#marks.get(watermark)?.localAt ?? (this.expectsFeeds ? NEVER : this.#readAt)
      if (maxLagMs < 4 * this.#pollMs) this.#pollMs = maxLagMs / 4
      if (Number.isFinite(maxLagMs)) until = Math.min(until, /* @feed-lag */ reachedAt + maxLagMs)
    }
    return until
  }

  /** Keeps the copy current for as long as it is called, so that an idle process sends nothing. */
  poll(now: number): void {
    if (now >= this.#askedAt + this.#pollMs) void this.catchUp()
  }

  /** For readers: shares a read that is under way, and does nothing while the breaker is open. Never rejects. */
  catchUp(): Promise<unknown> | undefined {
    const client = this.#client
    const shard = client.shardOfPartition(0)
    if (!shard.isUp) return void client.probe(shard, (store) => store.watermarks(undefined))
    return client.runtime.detached(this.#refresh)
  }

  /** Resolves with the store's present time. */
  async read(advance?: Advance): Promise<Position> {
    const client = this.#client
    const sentAt = client.runtime.now()
    this.#askedAt = sentAt
    const { epoch, now, watermarks } = await client.call(client.shardOfPartition(0), (store) =>
      store.watermarks(advance),
    )
    // Of two replies that cross, the one that was asked for later knows more.
    if (sentAt >= this.#readAt) {
      this.#readAt = sentAt
      this.#epoch = epoch
      this.#marks = new Map(watermarks.map(([name, at]) => [name, { at, localAt: sentAt - (now - at) }]))
      this.onUpdate?.()
    }
    return { epoch, at: now }
  }

  #localFeed(name: string): LocalFeed | undefined {
    for (const [feed, stem] of this.#localFeeds) if (name.startsWith(stem)) return feed
    return undefined
  }
}
