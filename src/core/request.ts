import type { Flight } from './flight.ts'
import type { Policy } from './options.ts'
import type { Slots } from './slots.ts'
import type { Space } from './space.ts'
import type { EntryRef } from './store.ts'

/** One call of `get` or `getMany`. */
export interface Caller {
  readonly scope: string | undefined
  /** The slot that the loader making this call can lend. */
  readonly lender: Slots | undefined
  resolve(value: unknown, index: number): void
  reject(error: unknown): void
}

/** One caller's wait for one id, from its first read of the store until it has an answer. */
export class Request implements EntryRef {
  readonly key: string
  readonly shape: number
  readonly space: Space
  readonly policy: Policy
  readonly id: unknown
  readonly idText: string
  readonly #caller: Caller
  readonly #index: number
  settled = false
  /** The board has been found current since this call began. */
  hasCurrentBoard = false
  /** A replica has already proved too far behind for it. */
  needsPrimary = false
  /** When the first miss was seen. */
  missedAt: number | undefined
  /** Loads, anywhere, that this request has waited on to no avail. */
  turns = 0
  rejected: string | undefined
  awaited: string | undefined
  flight: Flight | undefined

  constructor(space: Space, policy: Policy, id: unknown, idText: string, caller: Caller, index: number) {
    this.key = space.keyPrefix + idText
    this.shape = space.shape
    this.space = space
    this.policy = policy
    this.id = id
    this.idText = idText
    this.#caller = caller
    this.#index = index
  }

  get scope(): string | undefined {
    return this.#caller.scope
  }

  get lender(): Slots | undefined {
    return this.#caller.lender
  }

  resolve(value: unknown): void {
    if (this.settled) return
    this.settled = true
    this.#caller.resolve(value, this.#index)
  }

  reject(error: unknown): void {
    if (this.settled) return
    this.settled = true
    this.#caller.reject(error)
  }

  abort(reason: unknown): void {
    if (this.settled) return
    this.reject(reason)
    this.flight?.job?.noteAbort()
  }

  countMiss(now: number): void {
    if (this.missedAt !== undefined) return
    this.missedAt = now
    this.space.stats.misses++
  }
}
