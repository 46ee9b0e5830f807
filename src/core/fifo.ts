/** `Array.shift` takes time in proportion to the length once an array is long. */
export class Fifo<T> {
  #incoming: T[] = []
  #outgoing: T[] = []

  push(item: T): void {
    this.#incoming.push(item)
  }

  shift(): T | undefined {
    if (this.#outgoing.length === 0 && this.#incoming.length > 0) {
      this.#outgoing = this.#incoming.reverse()
      this.#incoming = []
    }
    return this.#outgoing.pop()
  }
}
