/**
 * Gathers a turn's requests into one native read of the store, which also brings the versions that their entries are
 * expected to depend on. `hits.ts` judges what it finds, and misses go on to `leases.ts`.
 */
import { UnstaleError } from '../base/errors.ts'
import { groupBy } from '../base/group.ts'
import { readEntries } from '../tags/versions.ts'
import { Batcher } from '../transport/batcher.ts'
import type { Shard } from '../transport/client.ts'
import { Filler } from './filler.ts'
import { Hits } from './hits.ts'
import { Leases } from './leases.ts'
import { LoaderCalls } from './loader-calls.ts'
import { Loads } from './loads.ts'
import type { NearCopies } from './near-copies.ts'
import type { Parts } from './parts.ts'
import { groupAlike, type Request } from './request.ts'

const MAX_WAITING_READS = 1_000_000
/** From this score on, a read asks for the lease at once, which saves a miss one trip and costs a hit a script. */
const OFTEN_MISSES = 10

export class Reader {
  readonly leases: Leases
  readonly filler: Filler
  readonly #parts: Parts
  readonly #loads: Loads
  readonly #hits: Hits
  /** The lane is a shard or, for `loadMany`, which must get a turn's misses together, none. */
  readonly #reads: Batcher<Request, Shard>
  readonly #wholeTurnReads: Batcher<Request>

  constructor(parts: Parts) {
    const { client } = parts
    this.#parts = parts
    this.#loads = new Loads(parts, (load) => calls.start(load))
    this.filler = new Filler(parts, this.#loads, this.#readAgain)
    const calls: LoaderCalls = new LoaderCalls(parts, this.filler)
    this.#hits = new Hits(parts)
    this.leases = new Leases(parts, this.#loads, this.#hits, this.#readAgain)
    this.#reads = new Batcher(client, this.#read, { isEager: true })
    this.#wholeTurnReads = new Batcher(client, this.#read)
  }

  readonly submit = (request: Request): void => {
    if (request.isSettled) return
    const { route } = request.state.seams
    this.#parts.runtime.loads.untraced(() => (route ? route(request) : this.read(request)))
  }

  /** One caller's requests, none of which is worth sending ahead of the others. */
  submitAll(requests: readonly Request[]): void {
    this.#parts.runtime.loads.untraced(() => {
      this.#reads.gather()
      for (const request of requests) this.submit(request)
    })
  }

  read(request: Request): void {
    const { state, policy } = request
    if (state.seams.mayServe?.(request) === false) return
    if (this.#loads.follow(request) || (state.near && this.#reloadsLocally(request, state.near))) return
    const ready = request.caller?.parent?.dependencies.ready
    if (ready) void ready.then(() => this.submit(request))
    else if (this.#hitsAtOnce(request)) return
    else if (this.#reads.size + this.#wholeTurnReads.size >= MAX_WAITING_READS) {
      const problem = `${MAX_WAITING_READS} reads are waiting for the store.`
      request.reject(new UnstaleError('OVERLOADED', problem, 'Await some reads before starting more.'))
    } else if (policy.loadMany) this.#wholeTurnReads.add(request, undefined)
    else {
      const { client } = this.#parts
      const shard = client.shardOfEntry(request.key)
      // Where no trip is saved by it, callers who are about to load had better do so together.
      if (!shard.isUp || (client.isEmbedded && state.missScore > 0)) this.#reads.gather()
      this.#reads.add(request, shard, state.readWeight)
    }
  }

  readonly loadUncached = (request: Request): void => this.#loads.launchUnleased([request])

  #reloadsLocally(request: Request, near: NearCopies): boolean {
    const { state, policy, purpose, isPrivate } = request
    if (purpose !== 'read' || isPrivate || policy.nearBytes === 0 || !this.#parts.client.layout) return false
    request.generation = state.generation(this.#parts.client.partitionOf(request.key))
    const isLocal = policy.mayReloadLocally && near.reloadsLocally(request)
    if (isLocal) this.#loads.launchUnleased([request], true)
    else request.rejected = near.takeInvalidated(request) ?? request.rejected
    return isLocal
  }

  /** While the request waited, a near copy may have been made. */
  readonly #readAgain = (request: Request): void => {
    if (!this.#hits.serveNear(request)) this.submit(request)
  }

  /** A store in this process needs no batch for a hit. */
  #hitsAtOnce(request: Request): boolean {
    const { readAtOnce } = this.#parts.client
    if (!readAtOnce || request.purpose !== 'read' || request.state.feeds.length > 0) return false
    const requests = [request]
    const trip = this.#hits.begin(requests)
    const serving = this.#hits.serve([requests], trip.versions.readAtOnce(requests, readAtOnce), trip)
    void serving?.then(() => request.isSettled || this.#wholeTurnReads.add(request, undefined))
    return request.isSettled || serving !== undefined
  }

  readonly #read = async (batch: Request[]): Promise<void> => {
    const { client, watermarks } = this.#parts
    if (!client.layout && !(await client.tryToPrepare())) return this.#loads.launchUnleased(batch)
    let requests = client.behind === 0 ? batch : this.#withoutOutdated(batch)
    if (this.filler.answeredEarly > 0) this.filler.flush()
    if (requests.every(expectsMiss)) return this.leases.acquire(requests)
    if (requests.some(expectsMiss)) {
      void this.leases.acquire(requests.filter(expectsMiss))
      requests = requests.filter((request) => !expectsMiss(request))
    }

    const groups = groupAlike(requests)
    const trip = this.#hits.begin(requests)
    const sent = trip.versions.send(
      groups.map((group) => group[0]),
      readEntries,
    )
    watermarks.poll(trip.versions.sentAt)
    const { results } = await sent
    const serving = this.#hits.serve(groups, results, trip)
    if (serving) await serving
    if (requests.every(({ isSettled }) => isSettled)) return

    const misses: Request[] = []
    const unreachable: Request[] = []
    for (const [index, group] of groups.entries()) {
      for (const request of group) {
        if (request.neverLoads) request.resolve(undefined)
        if (!request.isSettled) (results[index] === undefined ? unreachable : misses).push(request)
      }
    }
    if (unreachable.length > 0) this.#loads.launchUnleased(unreachable)
    await this.leases.acquire(
      misses.some(({ state }) => state.seams.beforeLease) ? await leftByFeatures(misses) : misses,
    )
  }

  /** While an invalidation waits for a retry, the store may hold what this process knows to be old. */
  #withoutOutdated(requests: Request[]): Request[] {
    return this.#loads.launchUnleasedIf(requests, ({ key }) => this.#parts.client.isBehindOn(key))
  }
}

function expectsMiss(request: Request): boolean {
  const { state, purpose, isPrivate, missedAt, awaited } = request
  // To one that has seen another's lease, only the lease call can tell anything new.
  if (missedAt !== undefined) return awaited !== undefined && purpose === 'read'
  const isLikely = request.rejected !== undefined || state.missScore >= OFTEN_MISSES
  return isLikely && purpose === 'read' && !isPrivate && !state.seams.beforeLease
}

async function leftByFeatures(misses: Request[]): Promise<Request[]> {
  const groups = groupBy(misses, ({ state }) => state)
  await Promise.all([...groups].map(([state, own]) => state.seams.beforeLease?.(own)))
  return misses.filter((request) => !request.isSettled)
}
