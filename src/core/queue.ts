export interface Queued<T extends Queued<T>> {
  readonly weight: number
  queue: Queue<T> | undefined
  older: T | undefined
  newer: T | undefined
}

/** First in, first out, and any item can leave early. The links are in the items, so it takes no memory of its own. */
export class Queue<T extends Queued<T>> {
  weight = 0
  oldest: T | undefined
  #newest: T | undefined

  add(item: T): void {
    item.queue = this
    item.older = this.#newest
    if (this.#newest) this.#newest.newer = item
    else this.oldest = item
    this.#newest = item
    this.weight += item.weight
  }

  remove(item: T): void {
    const { older, newer } = item
    if (older) older.newer = newer
    else this.oldest = newer
    if (newer) newer.older = older
    else this.#newest = older
    item.queue = item.older = item.newer = undefined
    this.weight -= item.weight
  }
}
