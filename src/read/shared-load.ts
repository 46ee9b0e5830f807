import type { LeaseRequest } from '../contract/entries.ts'
import type { LoadRecord, Request } from './request.ts'

export interface HeldLease {
  readonly token: string
  readonly askedAt: number
  /** The version of the collection's generation from before the load, or NaN if it is guarded. */
  generation: number
  /** The near cache's mark from before that was read. */
  readonly mark: number
  /** The fence's snapshot was taken for this load. */
  readonly hasSnapshot: boolean
}

/** One load of one id in this process, and the requests that will take its result. */
export class SharedLoad implements LeaseRequest, LoadRecord {
  readonly key: string
  readonly shape: number
  /** Gives the load its id and policy. */
  readonly first: Request
  /** Every one of these was made before the load began. */
  readonly requests: Request[]
  /** These came after the load began, but saw its lease still standing: no invalidation of the id lay between. */
  lateJoiners: Request[] | undefined
  /** These came after the loader had returned, and read the store once the fill has landed. */
  readonly afterFill: Request[] = []
  lease: HeldLease | undefined
  stage: 'waiting' | 'loading' | 'filling' = 'waiting'
  /** Its callers have their result, and the fill goes on behind them. */
  isAnswered = false
  startedAt = Number.NaN
  quietSince: number | undefined
  /** Set once the load is on its way to a slot. */
  call: { include(request: Request): void; noteAbort(): void } | undefined
  #firstWaiting = 0

  constructor(first: Request) {
    this.key = first.key
    this.shape = first.shape
    this.first = first
    this.requests = [first]
  }

  static perId(misses: readonly Request[]): SharedLoad[] {
    if (misses.length === 1) return [new SharedLoad(misses[0])]
    const loads: SharedLoad[] = []
    const byName = new Map<string, SharedLoad>()
    for (const request of misses) {
      const shared = request.isPrivate ? undefined : byName.get(request.name)
      if (shared) shared.requests.push(request)
      else {
        const load = new SharedLoad(request)
        loads.push(load)
        if (!request.isPrivate) byName.set(request.name, load)
      }
    }
    return loads
  }

  get isLeased(): boolean {
    return this.lease !== undefined
  }

  get rejected(): string | undefined {
    return this.first.rejected
  }

  get awaited(): string | undefined {
    return this.requests.length === 1 ? this.first.awaited : this.requests.find(({ awaited }) => awaited)?.awaited
  }

  /** The first request that has not been given up. Its inline loader and its context are the load's. */
  get leader(): Request | undefined {
    while (this.requests[this.#firstWaiting]?.isSettled) this.#firstWaiting++
    return this.requests[this.#firstWaiting] ?? this.lateJoiners?.find(({ isSettled }) => !isSettled)
  }

  get everyone(): Request[] {
    return this.lateJoiners ? [...this.requests, ...this.lateJoiners] : this.requests
  }

  take(requests: readonly Request[]): void {
    if (this.stage !== 'waiting') this.lateJoiners ??= []
    const list = this.lateJoiners ?? this.requests
    for (const request of requests) {
      list.push(request)
      request.load = this
    }
    for (const request of requests) this.call?.include(request)
  }

  noteAbort(): void {
    this.call?.noteAbort()
  }
}
