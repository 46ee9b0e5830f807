import { LRUCache } from 'lru-cache'
import type { Board } from '../core/board.ts'
import type { NearCopies, NearCopy } from '../core/near-tier.ts'
import type { Runtime } from '../core/runtime.ts'
import type { Holder } from './holder.ts'

/** A decoded value takes a few times its encoded size on the heap, and its bookkeeping a fixed amount. */
const HEAP_PER_ENCODED_BYTE = 3
const OVERHEAD_BYTES = 600
const PROVEN_SHARE = 0.8

interface Kept extends NearCopy {
  readonly idText: string
  readonly bytes: number
  /** The board's revision at which the copy was last found to hold. */
  heldAt: number
}

/**
 * One collection's near copies, as a segmented LRU: a copy is on trial until its first hit, and room is made among those
 * on trial, so a scan over cold ids cannot push out the hot ones.
 */
export class Copies implements NearCopies {
  readonly #runtime: Runtime
  readonly #board: Board
  readonly #holder: Holder
  readonly #mark: string
  readonly #maxBytes: number
  readonly #onTrial: LRUCache<string, Kept>
  readonly #proven: LRUCache<string, Kept>

  constructor(runtime: Runtime, board: Board, holder: Holder, mark: string, maxBytes: number) {
    this.#runtime = runtime
    this.#board = board
    this.#holder = holder
    this.#mark = mark
    this.#maxBytes = maxBytes
    const limits = { maxSize: maxBytes, sizeCalculation: (kept: Kept): number => kept.bytes }
    this.#onTrial = new LRUCache(limits)
    this.#proven = new LRUCache(limits)
  }

  find(idText: string): (() => unknown) | undefined {
    const now = this.#runtime.now()
    if (!this.#holder.mayServe(now)) return undefined
    const kept = this.#proven.get(idText) ?? this.#promote(idText)
    if (!kept) return undefined
    if (now < kept.expiresAt && (kept.heldAt === this.#board.revision || this.#holds(kept))) return kept.give
    this.drop(idText)
    return undefined
  }

  keep(idText: string, { basis, expiresAt, encodedBytes, give }: NearCopy): void {
    this.drop(idText)
    const bytes = OVERHEAD_BYTES + 2 * idText.length + HEAP_PER_ENCODED_BYTE * encodedBytes
    if (bytes > this.#maxBytes) return
    while (this.#onTrial.calculatedSize + this.#proven.calculatedSize + bytes > this.#maxBytes) {
      if (!this.#onTrial.pop()) this.#proven.pop()
    }
    this.#onTrial.set(idText, { basis, expiresAt, encodedBytes, give, idText, bytes, heldAt: -1 })
  }

  drop(idText: string): void {
    if (!this.#proven.delete(idText)) this.#onTrial.delete(idText)
  }

  clear(): void {
    this.#onTrial.clear()
    this.#proven.clear()
  }

  #holds(kept: Kept): boolean {
    if (!this.#board.holds(kept.basis, this.#mark)) return false
    kept.heldAt = this.#board.revision
    return true
  }

  #promote(idText: string): Kept | undefined {
    const kept = this.#onTrial.peek(idText)
    if (!kept) return undefined
    this.#onTrial.delete(idText)
    while (this.#proven.calculatedSize + kept.bytes > this.#maxBytes * PROVEN_SHARE) {
      const demoted = this.#proven.pop()
      if (!demoted) break
      this.#onTrial.set(demoted.idText, demoted)
    }
    this.#proven.set(idText, kept)
    return kept
  }
}
