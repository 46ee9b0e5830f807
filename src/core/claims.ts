import { Flight } from './flight.ts'
import { type Flights, LEASE_MS } from './flights.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'
import type { Exchange } from './serving.ts'
import type { Claim } from './store.ts'

/** After this many loads that gave it nothing, a reader loads for itself: the id is written faster than it loads. */
const MAX_TURNS = 3
const MIN_POLL_MS = 1
const MAX_POLL_MS = 100

/** The step after a miss: asks for leases, then loads what it owns and waits for what others own. */
export class Claims {
  readonly #parts: Parts
  readonly #flights: Flights
  readonly #readAgain: (request: Request) => void

  constructor(parts: Parts, flights: Flights, readAgain: (request: Request) => void) {
    this.#parts = parts
    this.#flights = flights
    this.#readAgain = readAgain
  }

  async claim(misses: Request[]): Promise<void> {
    if (misses.length === 0) return
    const { runtime, link, near } = this.#parts
    const sentAt = runtime.now()
    const flights = Flight.perKey(misses, sentAt)
    const nonce = runtime.uniqueId()
    const watch = near.watch()
    let claims: Claim[]
    try {
      claims = await link.call((store) => store.acquire(flights, nonce, LEASE_MS))
    } catch {
      watch?.end()
      return this.#flights.launch(flights.filter((flight) => !endsWithoutLease(flight)))
    }

    const exchange = { sentAt, answeredAt: runtime.now(), watch }
    const toLoad: Flight[] = []
    const waiting: Request[] = []
    const endings: Promise<void>[] = []
    for (let index = 0; index < flights.length; index++) {
      const flight = flights[index]
      const claim = claims[index]
      if (claim.kind === 'leased') flight.lease = { token: claim.token, askedAt: sentAt }
      else if (endsWithoutLease(flight)) continue
      if (claim.kind === 'leased' || claim.kind === 'guarded' || claim.kind === 'full') toLoad.push(flight)
      else if (flight.first.purpose === 'shadow') toLoad.push(flight)
      else {
        const unanswered = this.#follow(flight, claim, exchange)
        if (unanswered.some((request) => isOutOfPatience(request, sentAt))) toLoad.push(flight)
        else if (unanswered.length > 0) {
          for (const request of unanswered) waiting.push(request)
          if (claim.kind !== 'busy') endings.push(Promise.resolve())
          else if (claim.ended) endings.push(claim.ended)
        }
      }
    }
    watch?.end()
    // Owned loads start before any wait, so that overlapping batches cannot wait for each other in a cycle.
    this.#flights.launch(toLoad)
    if (waiting.length > 0) this.#poll(waiting, endings, sentAt)
  }

  /** Uses someone else's load. Returns the requests that are left without an answer or a place on it. */
  #follow(flight: Flight, claim: Claim & { kind: 'value' | 'handoff' | 'busy' }, exchange: Exchange): Request[] {
    if (claim.kind === 'busy') {
      if (this.#flights.joinLeaseholder(flight, claim.token)) return []
      for (const request of flight.requests) {
        if (request.awaited !== claim.token) request.turns++
        request.awaited = claim.token
      }
      return flight.requests
    }
    const { stored } = claim
    const isValue = claim.kind === 'value'
    const unanswered = flight.requests.filter((request) => {
      // A handoff is only for those who saw its lease standing, and is never kept near.
      if (!isValue && request.awaited !== stored.token) return true
      const context = isValue ? exchange : { ...exchange, watch: undefined }
      return this.#parts.serving.serve(request, stored, context) === 'rejected'
    })
    for (const request of unanswered) request.turns++
    return unanswered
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

/** A refresh that cannot be stored is of no use. */
function endsWithoutLease({ first, requests }: Flight): boolean {
  if (first.purpose !== 'refresh') return false
  for (const request of requests) request.resolve(undefined)
  return true
}

function isOutOfPatience({ turns, missedAt = 0, policy, lender }: Request, now: number): boolean {
  // A loader that is waiting needs time left to load for itself.
  return turns > MAX_TURNS || now - missedAt >= policy.loadTimeoutMs / (lender ? 2 : 1)
}
