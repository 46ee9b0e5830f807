import { groupBy } from '../base/group.ts'
import { allSettled, ignore, within } from '../base/waits.ts'
import type { Position } from '../contract/near.ts'
import type { Pin, PinReply, Version } from '../contract/tags.ts'
import { Batcher } from '../transport/batcher.ts'
import type { StoreClient } from '../transport/client.ts'
import { LogCopy } from './log.ts'

/** A load waits only this share of `storeTimeout` for the snapshot of a shard that may be frozen. */
const SNAPSHOT_PATIENCE = 0.25

/** Where each partition's log ended at some time before a load began. */
export type Snapshot = readonly (Position | undefined)[]

/** A tag that a result depends on. */
export interface Check extends Pin {
  /** Where the log ended before the load read what the tag stands for. Without it, the tag is only pinned. */
  readonly since: Position | undefined
  /** Stays 0 if the tag is guarded or the store cannot be reached. */
  version: Version
  isOvertaken: boolean
}

export const newCheck = (tag: string, keepMs: number, since?: Position): Check => ({
  tag,
  keepMs,
  since,
  version: 0,
  isOvertaken: false,
})

/**
 * Keeps a load from being stored under a version that came after an invalidation which the load missed:
 *
 *     load    reads the old row ......................... pins the tag: version 2, and the log names it, so no fill
 *     write                     commits, removes version 1 and logs the tag
 */
export class Fence {
  /** The latest one known. An older snapshot refuses more fills, and never fewer. */
  snapshot: Snapshot = []
  /** Set by a collection that needs to know when its tags last changed. */
  isFollowed = false
  readonly #client: StoreClient
  readonly #copies: LogCopy[] = []
  readonly #batcher: Batcher<Check | undefined, number>

  constructor(client: StoreClient) {
    this.#client = client
    this.#batcher = new Batcher(client, this.#send)
  }

  /** Fills in each check. The client must know its layout. Never rejects. */
  check(checks: readonly Check[]): Promise<void> {
    return allSettled(checks.map((check) => this.#batcher.add(check, this.#client.partitionOf(check.tag)).ended))
  }

  /** The versions of these generations, which get one if need be. 0 for one that is guarded or cannot be reached. */
  async generations(names: readonly string[]): Promise<Version[]> {
    const checks = names.map((name) => newCheck(name, Number.POSITIVE_INFINITY))
    await this.check(checks)
    return checks.map(({ version }) => version)
  }

  /** Brings the snapshot up to date, as far as the shards answer. Never rejects. */
  refresh(): Promise<void> {
    const { runtime, timeoutMs } = this.#client
    const batches = this.#client.partitions().map((partition) => this.#batcher.add(undefined, partition).ended)
    if (batches.length === 1) return batches[0]
    return within(runtime, timeoutMs * SNAPSHOT_PATIENCE, Promise.all(batches), undefined, true).then(ignore, ignore)
  }

  /** Whether both follow one log, whose epoch is the microsecond of its birth. Undefined if that cannot be told now. */
  async sharesStoreWith(other: Fence): Promise<boolean | undefined> {
    const compare = (): boolean | undefined => {
      const known = this.snapshot.flatMap((own, partition) => {
        const theirs = other.snapshot[partition]
        return own && theirs ? [own.epoch === theirs.epoch] : []
      })
      return known.length > 0 ? known.includes(true) : undefined
    }
    if (compare()) return true
    if (await other.#client.tryToPrepare()) await Promise.all([this.refresh(), other.refresh()])
    return compare()
  }

  note(partition: number, position: Position | undefined): void {
    const known = this.snapshot[partition]
    if (position && known?.epoch === position.epoch && known.at >= position.at) return
    const snapshot = [...this.snapshot]
    snapshot[partition] = position
    this.snapshot = snapshot
  }

  /** A time on this process's clock since which the tag is not known to have changed. */
  lastChange(tag: string): number {
    return this.#copies[this.#client.partitionOf(tag)]?.lastChange(tag) ?? Number.POSITIVE_INFINITY
  }

  readonly #send = async (items: (Check | undefined)[], partition: number): Promise<void> => {
    const client = this.#client
    const shard = client.shardOfPartition(partition)
    // A copy that has fallen behind would date a tag's last change too early.
    const forget = (): undefined => void delete this.#copies[partition]
    const pin = (pins: Pin[], from: Position | undefined): Promise<PinReply | undefined> =>
      client.call(shard, (store) => store.pin(partition, pins, from)).catch(forget)
    if (!shard.isUp || client.behind & (1 << partition)) {
      client.probe(shard, (store) => store.pin(partition, [], undefined))
      return forget()
    }
    const checks = items.filter((check) => check !== undefined)
    const byTag = [...groupBy(checks, ({ tag }) => tag).values()]
    this.#copies[partition] ??= new LogCopy()
    const copy = this.#copies[partition]
    const since = copy.resumeAt(oldestOf(checks, this.snapshot[partition]?.epoch), this.isFollowed)
    const reply = await pin(byTag.map(longestPin), since)
    if (!reply) return

    const end = { epoch: reply.page.epoch, at: reply.page.end }
    this.note(partition, end)
    let page = since || this.isFollowed ? reply.page : undefined
    while (page) {
      copy.add(page, client.runtime.now())
      const reached = { epoch: page.epoch, at: page.from + page.records.length }
      page = reached.epoch === end.epoch && reached.at < end.at ? (await pin([], reached))?.page : undefined
    }
    for (const [index, own] of byTag.entries()) {
      // A log that cannot show the whole span counts against the load, but is no sign of a write.
      for (const check of own.filter(({ since }) => !since || copy.covers(since, end))) {
        check.isOvertaken = check.since !== undefined && /* @overtaken */ copy.hasChanged(check.tag, check.since)
        if (!check.isOvertaken) check.version = reply.versions[index]
      }
    }
    copy.trim()
  }
}

const longestPin = (checks: readonly Check[]): Pin => ({
  tag: checks[0].tag,
  keepMs: checks.reduce((longest, { keepMs }) => Math.max(longest, keepMs), 0),
})

function oldestOf(checks: readonly Check[], epoch: number | undefined): Position | undefined {
  let oldest: Position | undefined
  for (const { since } of checks)
    if (since && since.epoch === epoch && !(oldest && oldest.at <= since.at)) oldest = since
  return oldest
}
