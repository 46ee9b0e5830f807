import { getOrAdd } from '../../base/group.ts'
import { hashText } from '../../base/hash.ts'
import type { EntryRef, Reply, Stored } from '../../contract/entries.ts'
import { type Layout, ONE_SERVER } from '../../contract/layout.ts'
import type { Listener, Receipt } from '../../contract/near.ts'
import { REPORT_MS, type Store, type WholeSession } from '../../contract/store.ts'
import type { GuardChange } from '../../contract/tags.ts'
import { replyOf } from '../outcomes.ts'
import { MemoryCounts } from './counts.ts'
import { MemoryEntries } from './entries.ts'
import { MemoryPartition } from './partition.ts'
import { MemoryVersions } from './versions.ts'

/** Of `maxBytes`, on top of it. */
const VERSIONS_SHARE = 0.5

export interface MemorySettings {
  readonly assumesFeeds?: boolean | undefined
  readonly maxBytes: number
  readonly now: () => number
  /** Lays the store out like a Redis Cluster, with one partition on each shard. For checking that case. */
  readonly shards?: number | undefined
}

export class MemoryStore implements Store {
  readonly embedded = true
  readonly assumesFeeds: boolean | undefined
  readonly layout: Layout
  readonly entries: MemoryEntries
  readonly tags: MemoryVersions
  /** By prefix. */
  readonly partitions = new Map<string, MemoryPartition[]>()
  /** By prefix and shard, then by the id that a session listens under. */
  readonly listeners = new Map<string, Map<string, Listener>>()
  readonly counts = new Map<string, MemoryCounts>()
  readonly #reports = new Set<{ prefix: string; author: string; report: Buffer; expiresAt: number }>()
  readonly #now: () => number
  #epochs = 0
  #hasLostLogs = false

  constructor({ maxBytes, now, shards, assumesFeeds }: MemorySettings) {
    this.assumesFeeds = assumesFeeds
    this.entries = new MemoryEntries(maxBytes)
    this.tags = new MemoryVersions(Math.ceil(maxBytes * VERSIONS_SHARE))
    this.#now = now
    this.layout = shards ? shardedLayout(shards) : ONE_SERVER
  }

  /** Loses the logs, as a server's eviction could. For checking. */
  loseLogs(): void {
    this.partitions.clear()
    this.#hasLostLogs = true
  }

  readAtOnce(prefix: string, wanted: readonly EntryRef[], names: readonly string[]): Reply<Stored | null> {
    const at = this.#now()
    return {
      results: wanted.map(({ key, shape }) => this.entries.read(`${prefix}:${key}`, shape, at)),
      versions: this.#versions(prefix, names, at),
    }
  }

  open(prefix: string): WholeSession {
    const { entries, tags, layout } = this
    const now = this.#now
    const stem = `${prefix}:`
    const tagStem = `${prefix}:#`
    const listeningAs = new Map<string, string>()
    const partition = (number: number): MemoryPartition => this.#partition(prefix, number)
    const counts = (key: string): MemoryCounts => getOrAdd(this.counts, key, () => new MemoryCounts())
    const listenersOn = (shard: string): Map<string, Listener> =>
      getOrAdd(this.listeners, `${prefix}#${shard}`, () => new Map())
    const listenersOf = (number: number): Map<string, Listener> => listenersOn(layout.shardOfPartition(number))
    const announce = (number: number, changes: readonly GuardChange[], writer: string, at: number): Receipt =>
      partition(number).announce(changes, writer, at, (notice) => {
        for (const listener of listenersOf(number).values()) later(() => listener.onNotice?.(notice))
      })
    const stopListening = (shard: string): void => void listenersOn(shard).delete(listeningAs.get(shard) ?? '')

    return {
      layout: () => layout,
      prepare: async () => {},
      read: async (wanted, names) => this.readAtOnce(prefix, wanted, names),
      acquire: async (wanted, names, options) => {
        const at = now()
        const results = wanted.map((request) => entries.acquire(stem + request.key, request, options, at))
        const position = layout.isSharded ? undefined : this.partitions.get(prefix)?.[0]?.position
        return { results, versions: this.#versions(prefix, names, at), position }
      },
      async renew(leases, leaseMs) {
        for (const lease of leases) entries.renew(stem + lease.key, lease, leaseMs, now())
      },
      async fill(fills) {
        const at = now()
        return fills.map((fill) => entries.fill(stem + fill.key, fill, at))
      },
      async invalidate(changes, writer) {
        const at = now()
        const outcomes = changes.map((change) => entries.invalidate(stem + change.key, change, at))
        if (layout.isSharded) return replyOf(outcomes, undefined)
        for (const { key: id } of changes) /* @drop-id-version */ tags.versions.delete(tagStem + id)
        return replyOf(outcomes, announce(0, changes, writer, at))
      },
      inspect: async (key) => entries.inspect(stem + key, now()),

      async announce(number, changes, writer) {
        const at = now()
        const outcomes = changes.map((change) => tags.invalidate(tagStem + change.key, change, at))
        return replyOf(outcomes, announce(number, changes, writer, at))
      },
      async pin(number, pins, since) {
        const { log } = partition(number)
        const lapsed: string[] = []
        const versions = pins.map(({ tag, keepMs }) => tags.pin(tagStem + tag, keepMs, now(), () => lapsed.push(tag)))
        log.append(lapsed)
        return { versions, page: log.read(since) }
      },
      journal: async (number, journal, since) => partition(number).journal(journal, since, now(), () => ++this.#epochs),
      watermarks: async (advance) => partition(0).watermarks(advance, now()),

      hold: async (number, holder, serial, interests) => partition(number).hold(holder, serial, interests, now()),
      leave: async (number, holder, serial) => partition(number).leave(holder, serial),
      async listen(shard, self, listener) {
        listeningAs.set(shard, self)
        listenersOn(shard).set(self, listener)
      },
      stopListening,
      acknowledge: (writer, ack) => later(() => listenersOf(ack.partition).get(writer)?.onAcknowledgement(ack)),

      post: async (author, report) => {
        for (const old of this.#reports) if (old.author === author || old.expiresAt <= now()) this.#reports.delete(old)
        this.#reports.add({ prefix, author, report, expiresAt: now() + REPORT_MS })
      },
      collect: async () =>
        [...this.#reports].filter((one) => one.prefix === prefix && one.expiresAt > now()).map(({ report }) => report),
      addCounts: async (key, addition) => counts(key).add(addition, now()),
      readCounts: async (key, field) => counts(key).read(field, now()),
      takeCounts: async (key, flusher, leaseMs) => counts(key).take(flusher, leaseMs, now()),
      dropCounts: async (key, batch) => counts(key).drop(batch, now()),
      close: () => [...listeningAs.keys()].forEach(stopListening),
    }
  }

  #versions(prefix: string, names: readonly string[], at: number): number[] {
    return names.map((name) => this.tags.read(`${prefix}:#${name}`, at))
  }

  #partition(prefix: string, number: number): MemoryPartition {
    const all = getOrAdd(this.partitions, prefix, () => [])
    // A first log has no forerunner whose holders could still be serving.
    const bornAt = this.#hasLostLogs ? this.#now() : Number.NEGATIVE_INFINITY
    all[number] ??= new MemoryPartition(number, ++this.#epochs, bornAt)
    return all[number]
  }
}

function shardedLayout(shards: number): Layout {
  const partitionOfEntry = (key: string): number => (hashText(key) >>> 8) % shards
  const shardOfEntry = (key: string): string => `${partitionOfEntry(key)}`
  return { partitions: shards, isSharded: true, partitionOfEntry, shardOfEntry, shardOfPartition: String }
}

function later(task: () => void): void {
  void Promise.resolve().then(task)
}
