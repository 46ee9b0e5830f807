/** The step after a miss: asks for leases, then loads what it owns and waits for what others own. */
import type { Stored } from '../contract/entries.ts'
import { breaksCycle } from './cycles.ts'
import type { Hits, Trip } from './hits.ts'
import { LEASE_MS, Load, type Loads } from './loads.ts'
import type { Parts } from './parts.ts'
import { groupAlike, type Request } from './request.ts'

/** After this many loads that gave it nothing, a reader loads for itself: the id is written faster than it loads. */
const MAX_FAILED_WAITS = 3
const MIN_POLL_MS = 1
const MAX_POLL_MS = 100
/** A hit takes one off, so the score rises while more than a quarter of the reads miss. */
const SCORE_PER_MISS = 3
const MAX_MISS_SCORE = 24

export class Leases {
  readonly #parts: Parts
  readonly #loads: Loads
  readonly #hits: Hits
  readonly #readAgain: (request: Request) => void

  constructor(parts: Parts, loads: Loads, hits: Hits, readAgain: (request: Request) => void) {
    this.#parts = parts
    this.#loads = loads
    this.#hits = hits
    this.#readAgain = readAgain
  }

  async acquire(given: Request[]): Promise<void> {
    const misses = given.some(mayBePrivate) ? this.#withoutPrivate(given) : given
    if (misses.length === 0) return
    const { runtime, fence, watermarks } = this.#parts
    const loads = Load.perId(misses)
    const trip = this.#hits.begin(misses)
    const { versions, mark } = trip
    const options = { nonce: runtime.uniqueId(), leaseMs: LEASE_MS }
    const sent = versions.send(loads, (store, wanted, tags) => store.acquire(wanted, tags, options))
    watermarks.poll(versions.sentAt)
    const hasTags = misses.some(({ state }) => state.hasTags)
    const { results, position } = await sent
    if (position) fence.note(0, position)

    const toLoad: Load[] = []
    const waiting: Request[] = []
    const endings: Promise<void>[] = []
    const offered: Request[][] = []
    const found: Stored[] = []
    for (let index = 0; index < loads.length; index++) {
      const load = loads[index]
      const result = results[index]
      const generation = versions.of(load.first.generation)
      if (result?.kind === 'leased') {
        const hasSnapshot = hasTags || position !== undefined
        load.lease = { token: result.token, askedAt: versions.sentAt, generation, mark, hasSnapshot }
      } else if (endsWithoutLease(load)) continue
      if (load.first.purpose !== 'shadow' && (result?.kind === 'value' || result?.kind === 'handoff')) {
        for (const group of groupAlike(load.requests)) {
          offered.push(group)
          // A handoff is only for those who saw its lease standing.
          if (result.kind === 'value' || group[0].awaited === result.stored.token)
            found[offered.length - 1] = result.stored
        }
        continue
      }
      countMisses(load.requests, versions.sentAt)
      if (/* @is-not-busy */ result?.kind !== 'busy' || load.first.purpose === 'shadow') toLoad.push(load)
      else if (this.#loads.followLease(load, result.token, generation)) continue
      else if (isOutOfPatience(load.requests, result.token, versions.sentAt)) toLoad.push(load)
      else {
        for (const request of load.requests) waiting.push(request)
        if (result.ended) endings.push(result.ended)
      }
    }

    // On a sharded store a snapshot takes a call to each partition, so it is taken only once there is a lease.
    const lacksSnapshot = hasTags && !position
    if (lacksSnapshot || toLoad.some(needsFence)) await this.#prepare(toLoad, lacksSnapshot)
    // Owned loads start before any wait, so that overlapping batches cannot wait for each other in a cycle.
    for (const load of toLoad) this.#loads.launch(load)
    if (waiting.length > 0) this.#poll(waiting, endings, versions.sentAt)
    if (offered.length > 0) await this.#takeOffered(offered, found, trip)
  }

  #withoutPrivate(misses: Request[]): Request[] {
    for (const request of misses) breaksCycle(request)
    const open = misses.filter(({ isSettled }) => !isSettled)
    return this.#loads.launchUnleasedIf(open, ({ isPrivate }) => isPrivate)
  }

  /** A load must have a generation, and a snapshot if it has tags, from before it begins. */
  async #prepare(loads: Load[], lacksSnapshot: boolean): Promise<void> {
    const { fence } = this.#parts
    const leased = loads.filter(({ lease }) => lease)
    if (leased.length === 0) return
    const lacking = leased.filter(({ lease }) => !lease?.generation)
    const names = lacking.map(({ first }) => first.generation)
    const [generations] = await Promise.all([fence.generations(names), lacksSnapshot && fence.refresh()])
    for (const [index, { lease }] of lacking.entries()) if (lease) lease.generation = generations[index] || Number.NaN
    // The log must show every invalidation that came before the lease and the generation.
    if (leased.some(({ first }) => first.policy.tracksWrites)) await fence.refresh()
  }

  async #takeOffered(offered: Request[][], found: Stored[], trip: Trip): Promise<void> {
    const serving = this.#hits.serve(offered, found, trip)
    if (serving) await serving
    const misses = offered.map((group) => group.filter(({ isSettled }) => !isSettled))
    for (const group of misses) countMisses(group, trip.versions.sentAt)
    await this.acquire(
      this.#loads.launchUnleasedIf(misses.flat(), (request) => ++request.failedWaits > MAX_FAILED_WAITS),
    )
  }

  #poll(waiting: Request[], endings: Promise<void>[], now: number): void {
    const waitedMs = waiting.reduce((least, { missedAt = now }) => Math.min(least, now - missedAt), 4 * MAX_POLL_MS)
    const wake = (): void => {
      timer.cancel()
      for (const request of waiting.splice(0)) this.#readAgain(request)
    }
    const timer = this.#parts.runtime.timer(Math.max(MIN_POLL_MS, waitedMs / 4), wake, true)
    for (const ended of endings) void ended.then(wake)
  }
}

const mayBePrivate = ({ isPrivate, caller }: Request): boolean => isPrivate || caller?.parent !== undefined
const needsFence = ({ lease, first }: Load): boolean =>
  lease !== undefined && (!lease.generation || first.policy.tracksWrites)

/** The requests are for one id. */
function countMisses(requests: readonly Request[], now: number): void {
  const [first] = requests
  if (first && first.missedAt === undefined && first.state.missScore < MAX_MISS_SCORE)
    first.state.missScore += SCORE_PER_MISS
  for (const request of requests) request.countMiss(now)
}

/** A refresh that cannot be stored is of no use. */
function endsWithoutLease({ first, requests }: Load): boolean {
  if (first.purpose !== 'background') return false
  for (const request of requests) request.resolve(undefined)
  return true
}

/** Notes that the requests are to wait for the lease, and says whether one of them has waited enough. */
function isOutOfPatience(requests: readonly Request[], token: string, now: number): boolean {
  for (const request of requests) {
    if (request.awaited !== token) request.failedWaits++
    request.awaited = token
  }
  // A loader that is waiting needs time left to load for itself.
  return requests.some(
    ({ failedWaits, missedAt = 0, policy, caller }) =>
      failedWaits > MAX_FAILED_WAITS || now - missedAt >= policy.loadTimeoutMs / (caller?.parent ? 2 : 1),
  )
}
