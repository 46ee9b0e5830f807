/**
 * The path of a hit: one native read of the store for a turn's requests, which also brings the versions that their
 * entries are expected to depend on. Misses go on to `leases.ts`.
 */
import { LRUCache } from 'lru-cache'
import { UnstaleError } from '../base/errors.ts'
import { groupBy } from '../base/group.ts'
import type { Copier } from '../codec/copy.ts'
import { type Names, NO_NAMES, readGeneration, readNames, readTtl, readVersion, readWindow } from '../codec/entry.ts'
import type { Stored } from '../contract/entries.ts'
import { readEntries, type TrustedGenerations, Versions } from '../tags/versions.ts'
import { Batcher, WRITE_WEIGHT, weightOf } from '../transport/batcher.ts'
import type { Shard } from '../transport/client.ts'
import { Crowds, foldTwins, isAnswered, isOrdinary, unanswered } from './crowds.ts'
import { dueTime, lifeOf, suitsReader } from './fitness.ts'
import { type Exchange, Leases } from './leases.ts'
import { valueOfCopy } from './near-copies.ts'
import type { Parts } from './parts.ts'
import type { Request, Sighting } from './request.ts'
import { SharedLoads } from './shared-loads.ts'

const MAX_WAITING_READS = 1_000_000
const MAX_REMEMBERED_TAGS = 200_000
/** From this score on, a read asks for the lease at once, which saves a miss one trip and costs a hit a script. */
const OFTEN_MISSES = 10
const UNUSABLE = Symbol('unusable')

export class Reader {
  readonly loads: SharedLoads
  readonly leases: Leases
  readonly #parts: Parts
  readonly #crowds: Crowds
  /** The lane is a shard or, for `loadMany`, which must get a turn's misses together, none. */
  readonly #reads: Batcher<Request, Shard>
  readonly #wholeTurnReads: Batcher<Request>
  readonly #uncached: Batcher<Request>
  readonly #trusted: TrustedGenerations = new Map()
  /** What each entry depended on when it was last seen, so that value and versions come in one trip. */
  readonly #remembered = new LRUCache<string, Names>({
    maxSize: MAX_REMEMBERED_TAGS,
    sizeCalculation: ({ tags }) => 2 + tags.length,
  })

  constructor(parts: Parts) {
    const { client } = parts
    this.#parts = parts
    this.loads = new SharedLoads(parts, {
      readAgain: this.#readAgain,
      showLease: (load) => this.leases.showLease(load),
    })
    this.#crowds = new Crowds(parts.runtime, this.#release)
    const hits = { begin: this.#begin, serve: this.#serve, readAgain: this.#readAgain }
    this.leases = new Leases(parts, this.loads, this.#crowds, hits)
    this.#reads = new Batcher(client, this.#read, { isEager: true })
    this.#wholeTurnReads = new Batcher(client, this.#read)
    this.#uncached = new Batcher(client, async (requests) => this.loads.loadUncached(requests))
  }

  readonly submit = (request: Request): void => {
    if (request.isSettled) return
    const { route } = request.state.seams
    if (route) route(request)
    else this.read(request)
  }

  /** One caller's requests, none of which is worth sending ahead of the others. */
  submitAll(requests: readonly Request[]): void {
    this.#reads.gather()
    for (const request of requests) this.submit(request)
  }

  read(request: Request): void {
    const { state, policy } = request
    if (state.seams.mayServe?.(request) === false) return
    // A fill without tags goes out ahead of the read, and a follower loses nothing if it is late.
    if ((!request.hasFollowed || state.hasTags) && this.loads.awaitFill(request)) return
    if (this.#follows(request)) return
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

  readonly loadUncached = (request: Request): void => void this.#uncached.add(request, undefined)

  #follows(request: Request): boolean {
    return !this.#parts.client.isEmbedded && this.#crowds.join(request)
  }

  readonly #release = (followers: readonly Request[]): void => {
    this.#reads.gather()
    for (const request of followers) this.#readAgain(request)
  }

  /** For a request that has waited, meanwhile a near copy may have been made. */
  readonly #readAgain = (request: Request): void => {
    const { state, policy } = request
    const copy = policy.nearBytes > 0 && !policy.isInline && isOrdinary(request) && state.near?.find(request.idText)
    if (!copy) {
      this.submit(request)
      return
    }
    if (request.missedAt === undefined) state.stats.nearHits++
    this.#countHit(request)
    request.resolveWith(() => valueOfCopy(copy))
  }

  /** A store in this process needs no batch for a hit. */
  #hitsAtOnce(request: Request): boolean {
    const { readAtOnce } = this.#parts.client
    if (!readAtOnce || request.purpose !== 'read' || request.state.feeds.length > 0) return false
    const requests = [request]
    const exchange = this.#begin(requests)
    const serving = this.#serve(requests, exchange.versions.readAtOnce(requests, readAtOnce), exchange)
    void serving?.then(() => request.isSettled || this.#wholeTurnReads.add(request, undefined))
    return request.isSettled || serving !== undefined
  }

  readonly #read = async (batch: Request[]): Promise<void> => {
    const { client, watermarks } = this.#parts
    if (!client.layout && !(await client.tryToPrepare())) return this.loads.loadUncached(batch)
    let requests = client.behind === 0 ? batch : this.#withoutOutdated(batch)
    this.loads.filler.flush()
    if (requests.every(expectsMiss)) return this.leases.acquire(requests)
    if (requests.some(expectsMiss)) {
      void this.leases.acquire(requests.filter(expectsMiss))
      requests = requests.filter((request) => !expectsMiss(request))
    }
    requests = foldTwins(requests)

    const exchange = this.#begin(requests)
    const sent = exchange.versions.send(requests, readEntries)
    watermarks.poll(exchange.versions.sentAt)
    const { results } = await sent
    const serving = this.#serve(requests, results, exchange)
    if (serving) await serving
    if (requests.every(isAnswered)) return

    const misses: Request[] = []
    const unreachable: Request[] = []
    for (let index = 0; index < requests.length; index++) {
      const request = requests[index]
      if (request.neverLoads) request.resolve(undefined)
      else if (isAnswered(request)) continue
      else if (results[index] === undefined) for (const twin of unanswered(request)) unreachable.push(twin)
      else for (const twin of unanswered(request)) if (!this.#follows(twin)) misses.push(twin)
    }
    if (unreachable.length > 0) this.loads.loadUncached(unreachable)
    await this.leases.acquire(misses.some(({ state }) => state.seams.beforeLease) ? await sift(misses) : misses)
  }

  /** While an invalidation waits for a retry, the store may hold what this process knows to be old. */
  #withoutOutdated(requests: Request[]): Request[] {
    const groups = groupBy(requests, ({ key }) => this.#parts.client.isBehindOn(key))
    this.loads.loadUncached(groups.get(true) ?? [])
    return groups.get(false) ?? []
  }

  readonly #begin = (requests: readonly Request[]): Exchange => {
    const { client } = this.#parts
    // What is kept near, or built upon, outlasts the moment for which a generation is trusted.
    const mayTrust = client.layout?.isSharded && !requests.some(({ state, caller }) => state.near || caller?.parent)
    const versions = new Versions(client, mayTrust ? this.#trusted : undefined)
    let last = ''
    for (const request of requests) {
      const { state } = request
      request.generation = state.generation(client.partitionOf(request.key))
      if (request.generation !== last) versions.want(request.generation)
      last = request.generation
      const names = (state.hasTags && this.#remembered.get(request.name)) || NO_NAMES
      for (const tag of names.tags) versions.want(tag)
      // Asking now lets a fill be kept.
      if (request.policy.nearBytes > 0 && request.purpose !== 'look') state.near?.want(request, names, 0, 0)
    }
    return { versions, mark: this.#parts.mark(), answeredAt: 0 }
  }

  /** Answers each request whose stored value is valid, and notes the other values as rejected. */
  readonly #serve = (
    requests: readonly Request[],
    found: readonly (Stored | null | undefined)[],
    exchange: Exchange,
  ): Promise<void> | undefined => {
    const { runtime, watermarks } = this.#parts
    exchange.answeredAt = runtime.now()
    let later: { request: Request; stored: Stored; names: Names }[] | undefined
    let isFeedBehind = false
    for (let index = 0; index < requests.length; index++) {
      const request = requests[index]
      const stored = found[index]
      const { state } = request
      if (stored === null) state.readWeight = WRITE_WEIGHT
      if (!stored || request.isSettled) continue
      state.readWeight = weightOf(stored.data)
      const expected = state.hasTags ? this.#remembered.peek(request.name) : undefined
      const names = readNames(stored.data, expected)
      if (!names || readGeneration(stored.data) !== exchange.versions.of(request.generation)) {
        request.rejected = stored.token
        continue
      }
      if (names !== NO_NAMES) {
        state.hasTags = true
        if (names !== expected) this.#remembered.set(request.name, names)
        for (const tag of names.tags) exchange.versions.want(tag)
        isFeedBehind ||= exchange.answeredAt > watermarks.coveredUntil(names.feeds)
      }
      const isComplete = names === NO_NAMES || (exchange.versions.isComplete && !isFeedBehind)
      if (isComplete && state.readWeight === 1) this.#answer(request, stored, names, exchange)
      else {
        later ??= []
        later.push({ request, stored, names })
      }
    }
    return later && this.#serveLater(later, exchange, isFeedBehind)
  }

  async #serveLater(
    found: { request: Request; stored: Stored; names: Names }[],
    exchange: Exchange,
    isFeedBehind: boolean,
  ): Promise<void> {
    const { runtime, watermarks } = this.#parts
    if (isFeedBehind || !exchange.versions.isComplete) {
      await Promise.all([exchange.versions.send([], readEntries), isFeedBehind && watermarks.catchUp()])
      exchange.answeredAt = runtime.now()
    }
    for (const { request, stored, names } of found) {
      this.#answer(request, stored, names, exchange)
      // Its caller can then be done with a large value before the next is decoded, so that it dies young.
      if (request.state.readWeight > 1) await undefined
    }
  }

  #answer(request: Request, stored: Stored, names: Names, exchange: Exchange): void {
    const { state, policy, purpose } = request
    const { data } = stored
    const { versions, answeredAt, mark } = exchange
    const windowMs = readWindow(data)
    const value =
      purpose !== 'shadow' && this.#isCurrent(data, names, exchange) ? this.#open(request, data, names) : UNUSABLE
    const life =
      value === UNUSABLE
        ? undefined
        : lifeOf(policy, value, data, versions.sentAt + stored.ttlMs - windowMs, answeredAt)
    const graceMs = purpose === 'look' ? windowMs : Math.min(windowMs, policy.staleWhileRevalidateMs)
    if (!life || answeredAt >= life.expiresAt + graceMs) {
      request.rejected = stored.token
      return
    }

    const { loadedAt, expiresAt } = life
    const dueAt = dueTime(policy, life)
    const near =
      policy.nearBytes > 0 && purpose !== 'look' && answeredAt < dueAt && readTtl(data) > 0 ? state.near : undefined
    const keeps = near?.want(request, names, mark, mark)
    let give: Copier | undefined
    let own = value
    try {
      give = keeps || policy.frozen || request.twins ? this.#parts.codec.share(value, policy.frozen) : undefined
      if (give) own = give()
    } catch {
      // A custom type's `encode` may refuse what another release stored. The load that follows replaces it.
      request.rejected = stored.token
      return
    }
    if (keeps && give) near?.keep(request, { give, names, encodedBytes: data.length, loadedAt, expiresAt: dueAt })
    const dependencies = request.passOn()
    if (dependencies) {
      for (const tag of names.tags) dependencies.add(tag)
      for (const feed of names.feeds) dependencies.dependOnFeed(feed)
      dependencies.endBy(readTtl(data) > 0 ? expiresAt : Number.NEGATIVE_INFINITY)
    }
    if (purpose !== 'look') this.#countHit(request)
    if (purpose !== 'look' && request.missedAt === undefined)
      state.missScore = Math.max(0, state.missScore - state.readWeight)
    if (answeredAt >= dueAt && purpose === 'read') this.#parts.refresh(request, stored.token)
    if (give && request.twins) {
      for (const twin of request.twins) {
        if (!twin.isSettled) this.#countHit(twin)
        twin.resolveWith(give)
      }
      request.twins = undefined
    }
    if (!request.neverLoads) request.resolve(own)
    else {
      const { token } = stored
      request.resolve({
        value: own,
        token,
        names,
        ageMs: answeredAt - loadedAt,
        leftMs: expiresAt - answeredAt,
      } satisfies Sighting)
    }
  }

  #countHit(request: Request): void {
    const { state, policy } = request
    if (request.missedAt !== undefined) return
    state.stats.hits++
    if (policy.sample > 0 && this.#parts.runtime.random() < policy.sample) state.seams.onHit?.(request)
  }

  #isCurrent(data: Buffer, names: Names, { versions, answeredAt }: Exchange): boolean {
    if (names === NO_NAMES) return true
    const { tags, feeds } = names
    for (let index = 0; index < tags.length; index++)
      if (readVersion(data, names, index) !== versions.of(tags[index])) return false
    return answeredAt <= this.#parts.watermarks.coveredUntil(feeds)
  }

  #open(request: Request, data: Buffer, names: Names): unknown {
    try {
      const value = this.#parts.codec.decode(data, names.valueAt)
      return suitsReader(request, value, data, names) ? value : UNUSABLE
    } catch {
      // Damaged, or written by another release. The load that follows replaces it, or reports what is wrong.
      return UNUSABLE
    }
  }
}

function expectsMiss(request: Request): boolean {
  const { state, purpose, isPrivate, missedAt, awaited } = request
  // To one that has seen another's lease, only the lease call can tell anything new.
  if (missedAt !== undefined) return awaited !== undefined && purpose === 'read'
  return state.missScore >= OFTEN_MISSES && purpose === 'read' && !isPrivate && !state.seams.beforeLease
}

async function sift(misses: Request[]): Promise<Request[]> {
  const groups = groupBy(misses, ({ state }) => state)
  await Promise.all([...groups].map(([state, own]) => state.seams.beforeLease?.(own)))
  return misses.filter((request) => !request.isSettled)
}
