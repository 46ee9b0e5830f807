import type { Link } from '../core/link.ts'
import type { Space } from '../core/space.ts'
import type { JournalPosition } from '../core/store.ts'

/** A collection's invalidated ids, which the store notes for every writer, whether or not that knows of the filter. */
export class Journal {
  readonly #link: Link
  readonly #space: Space
  readonly #keepMs: number

  constructor(link: Link, space: Space, keepMs: number) {
    this.#link = link
    this.#space = space
    this.#keepMs = keepMs
  }

  /** One filter serves all scopes. */
  unscoped(idText: string): string {
    return this.#space.isScoped ? idText.slice(idText.indexOf('/') + 1) : idText
  }

  async open(): Promise<JournalPosition> {
    return (await this.#link.call((store) => store.journal(this.#space.keyPrefix, this.#keepMs, undefined))).next
  }

  /** Adds the ids announced since `from`. Undefined if some of them are lost. */
  async follow(from: JournalPosition, ids: { add(text: string): void }): Promise<JournalPosition | undefined> {
    const { keys, next, hasMore } = await this.#link.call((store) =>
      store.journal(this.#space.keyPrefix, this.#keepMs, from),
    )
    if (!keys) return undefined
    for (const key of keys) ids.add(this.unscoped(key))
    return hasMore ? this.follow(next, ids) : next
  }
}
