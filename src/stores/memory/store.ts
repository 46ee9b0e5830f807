import { type Listener, REPORT_MS, type Receipt, type Store, type StoreSession } from '../../core/store.ts'
import { MemoryBoard } from './board.ts'
import { MemoryCounts } from './counts.ts'
import { MemoryEntries } from './entries.ts'

export interface MemorySettings {
  readonly maxBytes: number
  readonly now: () => number
  /** Above 0, entries and board are reached by separate calls, as on a Redis Cluster. For checking that case. */
  readonly trustMs?: number
}

export class MemoryStore implements Store {
  readonly embedded = true
  readonly entries: MemoryEntries
  readonly boards = new Map<string, MemoryBoard>()
  /** By prefix, then by the id that a session listens under. */
  readonly listeners = new Map<string, Map<string, Listener>>()
  readonly counts = new Map<string, MemoryCounts>()
  readonly #reports = new Set<{ prefix: string; author: string; report: Buffer; expiresAt: number }>()
  readonly #now: () => number
  readonly #trustMs: number
  #epochs = 0
  #hasLostBoard = false

  constructor({ maxBytes, now, trustMs = 0 }: MemorySettings) {
    this.entries = new MemoryEntries(maxBytes)
    this.#now = now
    this.#trustMs = trustMs
  }

  /** Loses the boards, as a server's eviction could. For checking. */
  loseBoards(): void {
    this.boards.clear()
    this.#hasLostBoard = true
  }

  open(prefix: string): StoreSession {
    const { entries } = this
    const now = this.#now
    const together = this.#trustMs === 0
    const listeners = this.listeners.get(prefix) ?? new Map<string, Listener>()
    this.listeners.set(prefix, listeners)
    let listeningAs: string | undefined

    const board = (): MemoryBoard => this.#board(prefix)
    const announce = (keys: readonly string[], writer: string): Receipt =>
      board().announce(keys, writer, now(), (notice) => {
        for (const listener of listeners.values()) later(() => listener.onNotice?.(notice))
      })
    const each = <T, R>(items: readonly T[], apply: (item: T, now: number) => R): R[] => {
      const at = now()
      return items.map((item) => apply(item, at))
    }

    return {
      read: async (wanted) => {
        const current = together ? this.boards.get(prefix) : undefined
        return {
          found: each(wanted, (ref, at) => entries.read(ref, at)),
          board: current && { epoch: current.epoch, counter: current.counter },
        }
      },
      acquire: async (wanted, nonce, leaseMs) => each(wanted, (ref, at) => entries.acquire(ref, nonce, leaseMs, at)),
      renew: async (leases, leaseMs) => void each(leases, (lease, at) => entries.renew(lease, leaseMs, at)),
      fill: async (fills) => each(fills, (fill, at) => entries.fill(fill, at)),
      invalidate: async (targets, writer) => {
        const outcomes = each(targets, (target, at) => entries.invalidate(target, at))
        const reply = { held: outcomes.map(({ held }) => held), tickets: outcomes.map(({ ticket }) => ticket) }
        if (!together) return reply
        const keys = targets.map((target) => target.key)
        return { ...reply, receipt: announce(keys, writer) }
      },
      inspect: async (key) => entries.inspect(key, now()),
      announce: async (keys, writer) => announce(keys, writer),
      mark: async (targets, writer) => ({ held: board().mark(targets, now()), receipt: announce([], writer) }),
      sync: async (since) => board().sync(since, now()),
      vouch: async (names, epoch, at) => board().vouch(names, epoch, at),
      hold: async (holder) => board().hold(holder, now()),
      leave: async (holder) => void board().holders.delete(holder),
      listen: async (self, listener) => {
        listeningAs = self
        listeners.set(self, listener)
      },
      acknowledge: (writer, ack) => later(() => listeners.get(writer)?.onAcknowledgement(ack)),
      journal: async (keyPrefix, keepMs, from) => board().journal(keyPrefix, keepMs, from, now(), () => ++this.#epochs),
      post: async (author, report) => {
        for (const old of this.#reports) if (old.author === author || old.expiresAt <= now()) this.#reports.delete(old)
        this.#reports.add({ prefix, author, report, expiresAt: now() + REPORT_MS })
      },
      collect: async () =>
        [...this.#reports].filter((one) => one.prefix === prefix && one.expiresAt > now()).map(({ report }) => report),
      addCounts: async (key, addition) => this.#shard(key).add(addition, now()),
      readCounts: async (key, field) => this.#shard(key).read(field, now()),
      takeCounts: async (key, flusher, leaseMs) => this.#shard(key).take(flusher, leaseMs, now()),
      dropCounts: async (key, batch) => this.#shard(key).drop(batch, now()),
      close: () => {
        if (listeningAs !== undefined) listeners.delete(listeningAs)
      },
    }
  }

  #shard(key: string): MemoryCounts {
    const shard = this.counts.get(key) ?? new MemoryCounts()
    this.counts.set(key, shard)
    return shard
  }

  #board(prefix: string): MemoryBoard {
    let board = this.boards.get(prefix)
    if (!board) {
      // A first board has no forerunner whose holders could still be serving.
      const bornAt = this.#hasLostBoard ? this.#now() : Number.NEGATIVE_INFINITY
      board = new MemoryBoard(++this.#epochs, bornAt, this.#trustMs)
      this.boards.set(prefix, board)
    }
    return board
  }
}

function later(task: () => void): void {
  void Promise.resolve().then(task)
}
