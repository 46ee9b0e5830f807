import { parseDuration } from '../../base/duration.ts'
import { readNames } from '../../codec/entry.ts'
import { Codec } from '../../codec/index.ts'
import type { EntryRecord, EntryRef, LeaseResult, Reply } from '../../contract/entries.ts'
import { TAG_PREFIX } from '../../contract/layout.ts'
import type { Listener } from '../../contract/near.ts'
import type { Broadcast, Store, StoreSession } from '../../contract/store.ts'
import { MAX_LOG_BYTES } from '../../contract/tags.ts'
import type { MemoryLog } from '../../stores/memory/log.ts'
import type { MemoryPartition } from '../../stores/memory/partition.ts'
import { MemoryStore } from '../../stores/memory/store.ts'
import type { PlainCache, Plan, Row } from '../scenario.ts'
import { copyOf, show, showAll, textOf } from '../text.ts'
import type { Clock, SimulatedProcess } from './process.ts'
import { describeCall, keyName, type StoreCall, snapshotArguments } from './store-calls.ts'

/** Something that the server did, for holding another store to the same answers. */
export type ServerEvent =
  | { readonly at: number; readonly call: StoreCall; readonly args: unknown[]; readonly result: unknown }
  | { readonly lost: string }

export const LOGS = 'the log'
export const OLD_RECORDS = 'the records of the log, which other writes push out'
export const EVERYTHING = 'everything'
/** Pushes every earlier record out of a log, and is pushed out by the next. */
const FLOOD = TAG_PREFIX.repeat(MAX_LOG_BYTES)
const CHANGES_COUNTS = new Set(['addCounts', 'takeCounts', 'dropCounts'])

/** The cache's server: the memory store, and a plain key-value cache, each behind gates. */
export class SimulatedServer {
  readonly #clock: Clock
  readonly #store: MemoryStore
  readonly #plain = new Map<string, { readonly value: Row; readonly expiresAt: number }>()
  readonly #onEvent: ((event: ServerEvent) => void) | undefined
  /** Counters hide their state, so the calls that made it stand for it. */
  #countsMadeBy = ''
  #losses = 0
  readonly #subscribers = new Map<string, (text: string) => void>()

  constructor(shards: Plan['shards'], clock: Clock, onEvent?: (event: ServerEvent) => void) {
    this.#clock = clock
    this.#onEvent = onEvent
    this.#store = new MemoryStore({ maxBytes: 2 ** 30, shards, now: () => clock.now })
  }

  storeFor(process: SimulatedProcess): Store {
    return { embedded: false, open: (prefix) => this.#open(process, prefix) }
  }

  plainCacheFor(process: SimulatedProcess): PlainCache {
    const call = <T>(name: string, detail: unknown, apply: () => T, describe: (result: T) => string): Promise<T> =>
      process.call({ target: 'cache', name, signature: name + textOf(detail), apply, describe })
    return {
      get: (key) => {
        const apply = (): Row => {
          const entry = this.#plain.get(key)
          return entry && entry.expiresAt > this.#clock.now ? copyOf(entry.value) : undefined
        }
        return call('get', key, apply, (value) => `gets ${key}: ${value === undefined ? 'miss' : show(value)}`)
      },
      set: (key, given, ttl) => {
        const value = copyOf(given)
        const ttlMs = ttl === undefined ? Number.POSITIVE_INFINITY : parseDuration(ttl, 'The ttl of set')
        const apply = (): void => void this.#plain.set(key, { value, expiresAt: this.#clock.now + ttlMs })
        return call('set', [key, value, ttlMs], apply, () => `sets ${key} to ${show(value)}`)
      },
      delete: (key) => {
        const apply = (): void => void this.#plain.delete(key)
        return call('delete', key, apply, () => `deletes ${key}`)
      },
    }
  }

  /** What an eviction could take. */
  evictable(): string[] {
    return [
      ...this.#entryKeys(),
      ...[...this.#plain.keys()].sort(),
      ...this.#tagKeys(),
      ...(this.#store.partitions.size > 0 ? [LOGS] : []),
      ...(this.#logs().some(({ end }) => end > 0) ? [OLD_RECORDS] : []),
    ]
  }

  /** Takes one of `evictable`, or `EVERYTHING`. Counters stay: they promise nothing once they are lost. */
  lose(what: string): void {
    this.#onEvent?.({ lost: what })
    const { entries, tags } = this.#store
    for (const table of [entries.slots, entries.guards, entries.tombstones, tags.versions, tags.guards, this.#plain]) {
      if (what === EVERYTHING) table.clear()
      else table.delete(what)
    }
    for (const log of what === OLD_RECORDS ? this.#logs() : []) {
      log.append([FLOOD])
      log.append([TAG_PREFIX])
    }
    if (what !== LOGS && what !== EVERYTHING) return
    this.#store.loseLogs()
    this.#losses++
  }

  fingerprint(): string {
    const { entries, tags, partitions, listeners } = this.#store
    let text = `${this.#losses}${this.#countsMadeBy}`
    for (const key of this.#entryKeys())
      text += textOf([key, entries.slots.peek(key), entries.guards.peek(key), entries.tombstones.peek(key)])
    for (const key of this.#tagKeys()) text += textOf([key, tags.versions.peek(key), tags.guards.peek(key)])
    text += textOf([tags.issued, [...partitions.values()].flat().map(stateOf)])
    for (const listening of listeners.values()) text += [...listening.keys()].sort()
    return this.#plain.size > 0 ? text + textOf([...this.#plain].sort(([a], [b]) => (a < b ? -1 : 1))) : text
  }

  show(): string {
    const { now } = this.#clock
    const entries = this.#entryKeys().flatMap((key) => {
      const records = this.#store.entries.inspect(key, now)
      return records.length > 0 ? `${keyName(key)} = ${records.map(showRecord).join(' + ')}` : []
    })
    const plain = [...this.#plain].flatMap(([key, { value, expiresAt }]) =>
      expiresAt > now ? `${key} = ${show(value)}` : [],
    )
    return showAll([...entries, ...plain])
  }

  #logs(): MemoryLog[] {
    return [...this.#store.partitions.values()].flat().map(({ log }) => log)
  }

  #entryKeys(): string[] {
    const { slots, guards, tombstones } = this.#store.entries
    return [...new Set([...slots.keys(), ...guards.keys(), ...tombstones.keys()])].sort()
  }

  #tagKeys(): string[] {
    const { versions, guards } = this.#store.tags
    return [...new Set([...versions.keys(), ...guards.keys()])].sort()
  }

  #withWaits(
    process: SimulatedProcess,
    prefix: string,
    [wanted, , options]: unknown[],
    reply: Reply<LeaseResult>,
  ): Reply<LeaseResult> {
    const results = reply.results.map((result, index) => {
      if (result.kind !== 'busy') return result
      const key = `${prefix}:${(wanted as EntryRef[])[index].key}`
      const isOver = (): boolean =>
        !this.#store.entries.slots.peek(key)?.some(({ lease }) => lease?.token === result.token)
      const wait = (deliver: () => void): number =>
        process.waits.push({ signature: textOf(options) + key, text: 'looks again', isOver, deliver })
      // Not a real promise, so that a wait which nobody takes up adds no moves.
      return { ...result, ended: Object.defineProperty({}, 'then', { value: wait }) as Promise<void> }
    })
    return { ...reply, results }
  }

  #subscribe(process: SimulatedProcess, self: string, receive: (text: string) => void): Broadcast {
    const subscribers = this.#subscribers
    process.isDeaf = false
    subscribers.set(self, (text) => {
      const message = { signature: text, text: `gets the message ${text}`, deliver: () => receive(text) }
      if (!process.isDeaf) process.inbox.push(message)
    })
    return {
      send(to, text) {
        for (const [name, post] of subscribers) if (name === (to ?? name)) post(text)
      },
      close: () => void subscribers.delete(self),
    }
  }

  #open(process: SimulatedProcess, prefix: string): StoreSession {
    const session = this.#store.open(prefix)
    const gated =
      (call: StoreCall) =>
      (...given: unknown[]): Promise<unknown> => {
        const args =
          call === 'listen'
            ? [given[0], given[1], queued(process, given[2] as Listener)]
            : snapshotArguments(call, given)
        const apply = (): Promise<unknown> => {
          if (CHANGES_COUNTS.has(call)) this.#countsMadeBy += textOf([this.#clock.now, call, args])
          let reply = (session[call] as (...args: unknown[]) => Promise<unknown>)(...args)
          if (call === 'acquire')
            reply = reply.then((leased) => this.#withWaits(process, prefix, args, leased as Reply<LeaseResult>))
          if (this.#onEvent) void reply.then((result) => this.#onEvent?.({ at: this.#clock.now, call, args, result }))
          return reply
        }
        const describe = (result: unknown): string => describeCall(call, args, result)
        return process.call({ target: 'cache', name: call, signature: call, apply, describe })
      }
    const { acknowledge, close, layout, stopListening } = session
    const openBroadcast: StoreSession['openBroadcast'] = (self, receive) => this.#subscribe(process, self, receive)
    // Looked up on demand: a run uses few of a session's methods, and there are very many runs.
    return new Proxy({ acknowledge, close, layout, openBroadcast, stopListening } as StoreSession, {
      get: (direct, name: keyof StoreSession) => direct[name] ?? gated(name as StoreCall),
    })
  }
}

/** Puts the subscription's messages into the process's inbox. */
function queued(process: SimulatedProcess, { onNotice, onAcknowledgement }: Listener): Listener {
  process.isSubscribed = true
  process.isDeaf = false
  const queue =
    <T>(text: string, deliver: (message: T) => void) =>
    (message: T): void => {
      if (!process.isDeaf) process.inbox.push({ signature: textOf(message), text, deliver: () => deliver(message) })
    }
  return {
    onNotice: onNotice && queue('gets a notice', onNotice),
    onAcknowledgement: queue('gets an acknowledgement', onAcknowledgement),
  }
}

function stateOf({ log, journals, ...rest }: MemoryPartition): unknown {
  const whole = (one: MemoryLog): unknown => one.read({ epoch: one.epoch, at: 0 })
  return [
    rest,
    whole(log),
    [...journals].map(([keyPrefix, journal]) => [keyPrefix, journal.expiresAt, whole(journal.log)]),
  ]
}

function showRecord({ kind, data }: EntryRecord): string {
  if (kind !== 'value' || !data) return kind
  try {
    return show(new Codec(undefined).decode(data, readNames(data)?.valueAt ?? data.length))
  } catch {
    // A filter, or a value that needs the application's own types.
    return `${data.length} bytes`
  }
}
