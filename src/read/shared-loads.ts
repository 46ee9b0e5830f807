import type { Timer } from '../base/runtime.ts'
import type { Lease } from '../contract/entries.ts'
import { Batcher } from '../transport/batcher.ts'
import { ignoreFault, type Shard } from '../transport/client.ts'
import { Deadlines } from '../transport/deadlines.ts'
import { breaksCycle } from './cycles.ts'
import { type Earlier, Filler } from './filler.ts'
import { LoaderCalls } from './loader-calls.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'
import { SharedLoad } from './shared-load.ts'

export const LEASE_MS = 3_000
const RENEW_EVERY_MS = 1_000
/** Two, so that a reader who comes after a write need not wait for the slow load that the write overtook. */
const MAX_LOADS_PER_ID = 2

/** Knows this process's loads: who may share which, and whose lease needs renewing. */
export class SharedLoads {
  readonly filler: Filler
  readonly #parts: Parts
  readonly #earlier: Earlier
  /** The loads of each id, oldest first. Only the last can still be waiting to start. */
  readonly #lines = new Map<string, SharedLoad[]>()
  readonly #calls: LoaderCalls
  readonly #renewals: Batcher<Lease, Shard>
  readonly #renewalTimes: Deadlines
  #renewal: Timer | undefined

  constructor(parts: Parts, earlier: Earlier) {
    const { client, runtime } = parts
    this.#parts = parts
    this.#earlier = earlier
    this.filler = new Filler(parts, earlier, (load) => this.#end(load))
    this.#calls = new LoaderCalls(parts, this.filler)
    this.#renewalTimes = new Deadlines(runtime, RENEW_EVERY_MS, false)
    this.#renewals = new Batcher(client, (leases, shard) =>
      client.call(shard, (store) => store.renew(leases, LEASE_MS)).catch(ignoreFault),
    )
  }

  loadUncached(requests: readonly Request[]): void {
    const now = this.#parts.runtime.now()
    const loading = requests.filter((request) => {
      if (request.neverLoads) request.resolve(undefined)
      else breaksCycle(request)
      if (!request.isSettled) request.countMiss(now)
      return !request.isSettled
    })
    this.launch(SharedLoad.perId(loading))
  }

  launch(loads: readonly SharedLoad[]): void {
    if (loads.length === 0) return
    this.#calls.run(loads.filter((load) => this.#admit(load)))
    if (this.#lines.size > 0) this.#renewal ??= this.#renewalTimes.add(this.#parts.runtime.now(), this.#renew)
  }

  /** Holds the request back if this process is still storing a result that it has handed out for the id. */
  awaitFill(request: Request): boolean {
    if (this.filler.answeredEarly === 0) return false
    const load = this.#lines.get(request.name)?.find(({ isAnswered }) => isAnswered)
    load?.afterFill.push(request)
    return load !== undefined
  }

  /** Moves the requests to this process's own load, if that holds the lease which they have just seen. */
  joinLeaseholder({ first, requests }: SharedLoad, token: string, generation: number): boolean {
    const leaseholder = this.#lines.get(first.name)?.find((load) => load.lease?.token === token)
    if (!leaseholder) return false
    if (leaseholder.stage === 'filling') {
      for (const request of requests) {
        request.awaited = token
        leaseholder.afterFill.push(request)
      }
      return true
    }
    for (const request of requests) request.seenGeneration = generation
    const joiners = requests.filter((request) => !breaksCycle(request))
    leaseholder.take(joiners)
    if (joiners.length < requests.length) this.loadUncached(requests.filter(({ isPrivate }) => isPrivate))
    return true
  }

  /** Returns whether the load is to begin now. */
  #admit(load: SharedLoad): boolean {
    const { first } = load
    // What is loaded without a lease is not kept.
    if (!load.lease && load.requests.every(({ purpose }) => purpose === 'reload')) {
      for (const request of load.requests) request.resolve(undefined)
      return false
    }
    const line = first.isPrivate ? undefined : this.#lines.get(first.name)
    const last = line?.at(-1)
    // A load that began before these calls could return what a write has replaced since. One yet to begin cannot.
    if (last?.stage === 'waiting') {
      // These requests may have met a guard, which has revoked that load's lease unbeknown to it.
      for (const { caller } of load.lease ? [] : load.requests) caller?.parent?.dependencies.doNotStore()
      last.lease = load.lease ?? last.lease
      last.take(load.requests)
      return false
    }
    for (const request of load.requests) request.load = load
    if (line) return line.push(load) <= MAX_LOADS_PER_ID
    if (!first.isPrivate) this.#lines.set(first.name, [load])
    return true
  }

  #end(load: SharedLoad): void {
    const line = this.#lines.get(load.first.name)
    if (!line?.includes(load)) return
    if (line.length > 1) {
      line.splice(line.indexOf(load), 1)
      const next = line[MAX_LOADS_PER_ID - 1]
      if (next && !next.call) this.#calls.run([next])
    } else this.#lines.delete(load.first.name)
    for (const request of load.afterFill) this.#earlier.readAgain(request)
    if (this.#lines.size > 0) return
    this.#renewal?.cancel()
    this.#renewal = undefined
  }

  readonly #renew = (): void => {
    const { client, runtime } = this.#parts
    this.#renewal = this.#renewalTimes.add(runtime.now(), this.#renew)
    for (const line of this.#lines.values()) {
      for (const { key, shape, lease } of line) {
        const shard = lease && client.shardOfEntry(key)
        if (lease && shard?.isUp) this.#renewals.add({ key, shape, token: lease.token }, shard)
      }
    }
  }
}
