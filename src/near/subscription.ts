import type { Link } from '../core/link.ts'
import type { Listener } from '../core/store.ts'

/** This cache's one subscription, opened only once it holds near copies or must wait for someone who does. */
export class Subscription {
  /** As far as is known: a subscription can die without a sign. */
  isLive = false
  readonly #link: Link
  readonly #id: string
  #listener: Listener
  #opening: Promise<void> | undefined
  #closed = false

  constructor(link: Link, id: string, onAcknowledgement: Listener['onAcknowledgement']) {
    this.#link = link
    this.#id = id
    const onLost = (): void => {
      this.isLive = false
    }
    this.#listener = { onAcknowledgement, onNotice: undefined, onLost }
  }

  get takesNotices(): boolean {
    return this.#listener.onNotice !== undefined
  }

  takeNotices(onNotice: Listener['onNotice']): void {
    this.#listener = { ...this.#listener, onNotice }
    this.isLive = false
  }

  /** Never rejects; `isLive` says how it went. */
  open(): Promise<void> {
    this.#opening ??= this.#listen().finally(() => {
      this.#opening = undefined
    })
    return this.#opening
  }

  close(): void {
    this.#closed = true
  }

  async #listen(): Promise<void> {
    if (this.#closed) return
    const link = this.#link
    const listener = this.#listener
    try {
      await link.attempt((store) => store.listen(this.#id, listener))
      this.isLive = listener === this.#listener
    } catch (error) {
      if (link.up && !link.isOff && !this.#closed) link.report(error as Error)
    }
  }
}
