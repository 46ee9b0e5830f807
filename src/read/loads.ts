/**
 * The state machine of an id that has missed. A load is in one stage, and a reader who comes meanwhile does this:
 *
 *     waiting    for a lease's answer, its turn or a slot     joins it: the loader has yet to read anything
 *     loading    the loader runs                              follows it if its claim still stands, or else starts the next
 *     storing    its tags are checked, and the fill is sent   follows it, and reads again when it has ended
 *
 * A load's claim is its right to keep the result, and shows that no write to the id has come since it began:
 *
 *     a lease    stands if the store names it in answer to the reader's own call
 *     local      stands if the near cache has had no notice for the id; the result is kept in this process only
 *     none       the id is guarded, or the store is down; the result goes only to those who joined before it began
 */
import { groupBy } from '../base/group.ts'
import type { Timer } from '../base/runtime.ts'
import { ignore } from '../base/waits.ts'
import type { Lease, LeaseRequest } from '../contract/entries.ts'
import { Batcher } from '../transport/batcher.ts'
import type { Shard } from '../transport/client.ts'
import { breaksCycle } from './cycles.ts'
import { NO_MARK } from './near-copies.ts'
import type { Parts } from './parts.ts'
import type { LoadRecord, Request } from './request.ts'

export const LEASE_MS = 3_000
const RENEW_EVERY_MS = 1_000
/** Two, so that a reader who comes after a write need not wait for the slow load that the write overtook. */
const MAX_LOADS_PER_ID = 2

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

/** One load of one id in this process, and the requests that wait for it. */
export class Load implements LeaseRequest, LoadRecord {
  readonly key: string
  readonly shape: number
  /** Gives the load its id and policy. */
  readonly first: Request
  /** Every one of these was made before the load began. */
  readonly requests: Request[]
  /** These came later. Each takes the result if it has seen the claim stand and the result suits it, or reads again. */
  followers: Request[] | undefined
  stage: 'waiting' | 'loading' | 'storing' = 'waiting'
  lease: HeldLease | undefined
  isLocal: boolean
  /** Its callers have their result, and the fill goes on behind them. */
  isAnswered = false
  startedAt = Number.NaN
  /** The near cache's mark from then. */
  mark = NO_MARK
  quietSince: number | undefined
  /** Set once the load is on its way to a slot. */
  call: { include(request: Request): void; noteAbort(): void } | undefined
  #firstWaiting = 0

  constructor(first: Request, isLocal = false) {
    this.isLocal = isLocal
    this.key = first.key
    this.shape = first.shape
    this.first = first
    this.requests = [first]
  }

  static perId(misses: readonly Request[]): Load[] {
    if (misses.length === 1) return [new Load(misses[0])]
    const loads: Load[] = []
    const byName = new Map<string, Load>()
    for (const request of misses) {
      const shared = request.isPrivate ? undefined : byName.get(request.name)
      if (shared) shared.requests.push(request)
      else {
        const load = new Load(request)
        loads.push(load)
        if (!request.isPrivate) byName.set(request.name, load)
      }
    }
    return loads
  }

  get isLeased(): boolean {
    return this.lease !== undefined
  }

  /** What its value's age counts from. */
  get loadedAt(): number {
    return this.lease?.askedAt ?? this.startedAt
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
    return this.requests[this.#firstWaiting] ?? this.followers?.find(({ isSettled }) => !isSettled)
  }

  get everyone(): Request[] {
    return this.followers ? [...this.requests, ...this.followers] : this.requests
  }

  take(requests: readonly Request[]): void {
    if (this.stage !== 'waiting') this.followers ??= []
    const list = this.followers ?? this.requests
    for (const request of requests) {
      list.push(request)
      request.load = this
    }
    // This can start the load, so all must be on the list by then.
    for (const request of requests) this.call?.include(request)
  }

  noteAbort(): void {
    this.call?.noteAbort()
  }
}

/** This process's loads: who may share which, when each may begin, and whose lease needs renewing. */
export class Loads {
  readonly #parts: Parts
  readonly #start: (load: Load) => void
  /** The loads of each id, oldest first. Only the last can still be waiting. */
  readonly #lines = new Map<string, Load[]>()
  readonly #renewals: Batcher<Lease, Shard>
  #renewal: Timer | undefined

  constructor(parts: Parts, start: (load: Load) => void) {
    const { client } = parts
    this.#parts = parts
    this.#start = start
    this.#renewals = new Batcher(client, (leases, shard) =>
      client.call(shard, (store) => store.renew(leases, LEASE_MS)).catch(ignore),
    )
  }

  /** For a new reader. Says whether it is now waiting for a load, without a call to the store. */
  follow(request: Request): boolean {
    const { state, policy, purpose } = request
    const load = this.#lines.size > 0 ? this.#lines.get(request.name)?.at(-1) : undefined
    if (!load) return false
    if (load.isAnswered) {
      this.#share(load, [request], /* @after-answer */ false)
      return true
    }
    if (purpose !== 'read' || request.isPrivate) return false
    // The store has no value, so only the lease call can tell the reader anything.
    if (load.lease && load.first.purpose === 'read') request.rejected ??= ''
    if (!load.isLocal || !policy.mayReloadLocally) return false
    if (load.stage !== 'waiting') {
      // One that has followed in vain waits for a load of its own, which no write can take from it.
      const mayFollow = load.stage === 'loading' && request.failedWaits === 0
      if (!mayFollow || /* @follow-local */ !state.near?.isUnchanged(load.first, load.mark)) return false
    }
    request.countMiss(this.#parts.runtime.now())
    this.#share(load, [request], true)
    return true
  }

  /** Moves the requests to this process's own load, if that holds the lease which they have just seen. */
  followLease({ first, requests }: Load, token: string, generation: number): boolean {
    const load = this.#lines.get(first.name)?.find(({ lease }) => /* @own-lease */ lease?.token === token)
    if (!load) return false
    for (const request of requests) request.awaited = token
    // The lease speaks for the id alone: a clear may have come since the load began.
    this.#share(
      load,
      requests,
      /* @not-storing */ load.stage !== 'storing' && /* @same-generation */ generation === load.lease?.generation,
    )
    return true
  }

  /** Loads without a lease. */
  launchUnleased(requests: readonly Request[], isLocal = false): void {
    for (const request of requests) {
      if (request.neverLoads) request.resolve(undefined)
      else breaksCycle(request)
      if (request.isSettled) continue
      request.countMiss(this.#parts.runtime.now())
      this.launch(new Load(request, isLocal && !request.isPrivate))
    }
  }

  /** Returns the other requests. */
  launchUnleasedIf(requests: readonly Request[], needsNoLease: (request: Request) => boolean): Request[] {
    const groups = groupBy(requests, needsNoLease)
    this.launchUnleased(groups.get(true) ?? [])
    return groups.get(false) ?? []
  }

  launch(load: Load): void {
    if (load.lease) this.#renewal ??= this.#parts.runtime.timer(RENEW_EVERY_MS, this.#renew)
    if (this.#admit(load)) this.#start(load)
  }

  end(load: Load): void {
    const line = this.#lines.get(load.first.name)
    if (!line?.includes(load)) return
    const next = line.indexOf(load) < MAX_LOADS_PER_ID && line[MAX_LOADS_PER_ID]
    // Even a line that goes is emptied: the tables that a map has outgrown keep it until a full collection.
    line.splice(line.indexOf(load), 1)
    if (next) this.#start(next)
    else if (line.length === 0) this.#lines.delete(load.first.name)
    if (this.#lines.size > 0) return
    this.#renewal?.cancel()
    this.#renewal = undefined
  }

  #share(load: Load, requests: readonly Request[], mayShare: boolean): void {
    for (const request of requests) request.mayShare = mayShare
    const sharing = load.stage === 'storing' ? requests : requests.filter((request) => !breaksCycle(request))
    load.take(sharing)
    if (sharing.length < requests.length) this.launchUnleased(requests.filter(({ isPrivate }) => isPrivate))
  }

  /** Returns whether the load is to begin now. */
  #admit(load: Load): boolean {
    const { first } = load
    const line = first.isPrivate ? undefined : this.#lines.get(first.name)
    const last = line?.at(-1)
    // A load that began before these calls could return what a write has replaced since. One yet to begin cannot.
    if (/* @not-begun */ last?.stage === 'waiting') {
      // Those without a lease may have met a guard, which has revoked the others' lease unbeknown to them.
      const unleased = load.isLeased === last.isLeased ? [] : (load.lease ? last : load).requests
      for (const { caller } of unleased) /* @met-guard */ caller?.parent?.dependencies.doNotStore()
      last.lease = load.lease ?? last.lease
      last.isLocal &&= !last.lease
      last.take(load.requests)
      return false
    }
    for (const request of load.requests) request.load = load
    if (line) return line.push(load) <= MAX_LOADS_PER_ID
    if (!first.isPrivate) this.#lines.set(first.name, [load])
    return true
  }

  readonly #renew = (): void => {
    const { client, runtime } = this.#parts
    this.#renewal = runtime.timer(RENEW_EVERY_MS, this.#renew)
    for (const line of this.#lines.values()) {
      for (const { key, shape, lease } of line) {
        const shard = lease && client.shardOfEntry(key)
        if (lease && shard?.isUp) this.#renewals.add({ key, shape, token: lease.token }, shard)
      }
    }
  }
}
