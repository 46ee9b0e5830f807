import { type JournalPage, type JournalPosition, MAX_BATCH, MAX_JOURNAL_KEYS } from '../../core/store.ts'

/** The latest announced keys of one collection. */
export class MemoryJournal {
  readonly #name: number
  readonly #keys: string[] = []
  #firstAt = 0
  expiresAt = 0

  constructor(name: number) {
    this.#name = name
  }

  add(key: string): void {
    if (this.#keys.push(key) > MAX_JOURNAL_KEYS) this.#firstAt += this.#keys.splice(0, MAX_BATCH).length
  }

  read(from: JournalPosition | undefined): JournalPage {
    const next = { journal: this.#name, at: this.#firstAt + this.#keys.length }
    const isWhole = from?.journal === this.#name && from.at >= this.#firstAt
    return { next, keys: isWhole ? this.#keys.slice(from.at - this.#firstAt) : undefined, hasMore: false }
  }
}
