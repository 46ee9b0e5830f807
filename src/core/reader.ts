import { Batcher } from './batcher.ts'
import type { Board } from './board.ts'
import { Claims } from './claims.ts'
import { UnstaleError } from './errors.ts'
import { Flights } from './flights.ts'
import type { Link } from './link.ts'
import type { NearTier } from './near-tier.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'
import type { Runtime } from './runtime.ts'
import type { Serving } from './serving.ts'
import type { ReadReply, StoreSession } from './store.ts'

const MAX_WAITING_READS = 1_000_000

/** The first step of every read, and of every retry: one native read of the store for a turn's requests. */
export class Reader {
  readonly #runtime: Runtime
  readonly #link: Link
  readonly #board: Board
  readonly #near: NearTier
  readonly #serving: Serving
  readonly #batcher: Batcher<Request>
  readonly #flights: Flights
  readonly #claims: Claims

  constructor(parts: Parts) {
    this.#runtime = parts.runtime
    this.#link = parts.link
    this.#board = parts.board
    this.#near = parts.near
    this.#serving = parts.serving
    this.#batcher = new Batcher(parts.link.defer, (requests) => this.#read(requests))
    this.#flights = new Flights(parts, this.submit)
    this.#claims = new Claims(parts, this.#flights, this.submit)
  }

  readonly submit = (request: Request): void => {
    if (request.settled) return
    if (this.#batcher.size < MAX_WAITING_READS) void this.#batcher.add(request)
    else {
      const problem = `${MAX_WAITING_READS} reads are waiting for the store.`
      request.reject(new UnstaleError('OVERLOADED', problem, 'Await some reads before starting more.'))
    }
  }

  async #read(requests: Request[]): Promise<void> {
    const read = (store: StoreSession): Promise<ReadReply> => store.read(requests)
    if (!this.#link.readable) {
      this.#link.probe(read)
      return this.#flights.loadUncached(requests)
    }
    const sentAt = this.#runtime.now()
    const watch = this.#near.watch()
    let reply: ReadReply
    try {
      this.#board.keepTrusted(sentAt)
      reply = await this.#link.call(read)
      if (!this.#board.isCurrent(reply.board, sentAt)) await this.#board.catchUp(reply.board, sentAt)
    } catch {
      watch?.end()
      return this.#flights.loadUncached(requests)
    }

    const exchange = { sentAt, answeredAt: this.#runtime.now(), watch }
    const misses: Request[] = []
    const unvouched: Request[] = []
    for (let index = 0; index < requests.length; index++) {
      const request = requests[index]
      const stored = reply.found[index]
      if (request.settled) continue
      request.hasCurrentBoard = true
      if (request.space.feedGate?.admits() === false) unvouched.push(request)
      else if (!stored || !this.#serving.serve(request, stored, exchange)) misses.push(request)
      else if (request.missedAt === undefined) request.space.stats.hits++
    }
    watch?.end()
    if (unvouched.length > 0) this.#flights.loadUncached(unvouched)
    if (misses.length > 0) await this.#claims.claim(misses)
  }
}
