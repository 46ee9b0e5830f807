import type { ErrorCode } from '../base/errors.ts'
import type { Feed } from '../codec/entry.ts'
import { isGeneration } from '../contract/layout.ts'
import type { Position } from '../contract/near.ts'
import type { StoreClient } from '../transport/client.ts'
import type { Fence, Snapshot } from './fence.ts'
import { MAX_TAGS_PER_ENTRY, tagList, tagName } from './names.ts'

/** Why a value is not stored, for the report. */
export interface Obstacle {
  readonly code: ErrorCode
  readonly fault: string
  readonly remedy: string
}

/** What a load's result depends on, collected while it runs. Each read that the loader makes adds its own. */
export class Dependencies {
  /** Each with the position of its log from before it was read. */
  tags: Map<string, Position> | undefined
  feeds: Map<string, Feed> | undefined
  /** When the first of the entries that it read expires. */
  expiresAt = Number.POSITIVE_INFINITY
  /** It rests on something that could not be cached. */
  isSpoiled = false
  obstacle: Obstacle | undefined
  hasTooMany = false
  /** Of other caches that it read, which must turn out to have the same store. */
  otherFences: Set<Fence> | undefined
  /** The near cache's mark from before the earliest of its reads, or -1 if that is not known. */
  mark = -1
  readonly #client: StoreClient
  readonly #fence: Fence
  #snapshot: Snapshot
  #isRecent: boolean
  /** Generations are the cache's own, and do not count against the limit. */
  #counted = 0
  #refreshing: Promise<void> | undefined

  /** `isRecent` says that the fence's snapshot was taken for this load. */
  constructor(client: StoreClient, fence: Fence, isRecent: boolean) {
    this.#client = client
    this.#fence = fence
    this.#snapshot = fence.snapshot
    this.#isRecent = isRecent
  }

  /** A load that was not expected to have tags takes its snapshot before its first read. */
  get ready(): Promise<void> | undefined {
    if (this.#isRecent || this.isSpoiled) return undefined
    this.#refreshing ??= this.#fence.refresh().then(() => {
      this.#snapshot = this.#fence.snapshot
      this.#isRecent = true
    })
    return this.#refreshing
  }

  add(tag: string, since = this.#snapshot[this.#client.partitionOf(tag)]): void {
    this.tags ??= new Map()
    const known = this.tags.get(tag)
    if (!known && !isGeneration(tag) && ++this.#counted > MAX_TAGS_PER_ENTRY) this.hasTooMany = true
    if (!since || this.hasTooMany || (known && known.epoch !== since.epoch)) this.isSpoiled = true
    else if (!known || since.at < known.at) this.tags.set(tag, since)
  }

  /** Adds what another load has collected. */
  include({ tags, feeds, expiresAt, isSpoiled, otherFences }: Dependencies): void {
    for (const fence of otherFences ?? []) this.readThrough(fence)
    for (const [tag, since] of tags ?? []) this.add(tag, since)
    for (const feed of feeds?.values() ?? []) this.dependOnFeed(feed)
    this.endBy(expiresAt)
    this.isSpoiled ||= isSpoiled
  }

  /** For one result of a batch, which shares what the batch read but has tags of its own. */
  fork(): Dependencies {
    const fork = new Dependencies(this.#client, this.#fence, true)
    /* @fork-snapshot */ fork.#snapshot = this.#snapshot
    fork.hasTooMany = this.hasTooMany
    fork.mark = this.mark
    fork.include(this)
    return fork
  }

  endBy(time: number): void {
    this.expiresAt = Math.min(this.expiresAt, time)
  }

  dependOnTags(tags: Iterable<string>): void {
    for (const tag of tagList(tags)) this.add(tagName(tag, undefined))
  }

  dependOnFeed(feed: Feed): void {
    if (feed.maxLagMs >= (this.feeds?.get(feed.watermark)?.maxLagMs ?? Number.POSITIVE_INFINITY)) return
    this.feeds ??= new Map()
    this.feeds.set(feed.watermark, feed)
  }

  readThrough(fence: Fence): void {
    this.otherFences ??= new Set()
    this.otherFences.add(fence)
  }

  doNotStore(obstacle?: Obstacle): void {
    this.isSpoiled = true
    this.obstacle ??= obstacle
  }
}
