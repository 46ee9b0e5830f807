import { Batcher } from './batcher.ts'
import { reportedByLink } from './board.ts'
import { readTtl, readWindow } from './entry.ts'
import type { Parts } from './parts.ts'
import type { Lookup } from './request.ts'
import { UNUSABLE } from './serving.ts'
import type { Stored } from './store.ts'

/** A stored value that nothing had invalidated when the peek began. */
export interface Sighting {
  /** A copy of its own. */
  readonly value: unknown
  readonly token: string
  readonly ageMs: number
  /** Negative inside a stale window. */
  readonly leftMs: number
}

interface Peek {
  readonly lookup: Lookup
  sighting?: Sighting | undefined
}

/** Reads that never load, count nothing and keep nothing. */
export class Peeks {
  readonly #parts: Parts
  readonly #batcher: Batcher<Peek>

  constructor(parts: Parts) {
    this.#parts = parts
    this.#batcher = new Batcher(parts.link, (peeks) => this.#read(peeks))
  }

  /** Also undefined when the store cannot be trusted. Never rejects. */
  async peek(lookup: Lookup): Promise<Sighting | undefined> {
    const peek: Peek = { lookup }
    await this.#batcher.add(peek)
    return peek.sighting
  }

  async #read(peeks: Peek[]): Promise<void> {
    const { link, board, runtime } = this.#parts
    const sentAt = runtime.now()
    const lookups = peeks.map(({ lookup }) => lookup)
    if (!link.readable) return link.probe((store) => store.read(lookups))
    const reply = await board.read(lookups, sentAt).catch(reportedByLink)
    for (const [index, stored] of reply?.found.entries() ?? []) {
      if (!stored || lookups[index].space.feedGate?.isOpen() === false) continue
      const { data, token, ttlMs } = stored
      peeks[index].sighting = sight(this.#parts, lookups[index], { data, token, ttlMs: sentAt + ttlMs - runtime.now() })
    }
  }
}

export function sight({ serving }: Parts, lookup: Lookup, { data, ttlMs, token }: Stored): Sighting | undefined {
  const value = serving.open(lookup, data)
  if (value === UNUSABLE) return undefined
  const leftMs = ttlMs - readWindow(data)
  return { value, token, leftMs, ageMs: readTtl(data) - leftMs }
}
