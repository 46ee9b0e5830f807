/** Judges the values that the store has returned, and answers requests with those that are valid. */
import { LRUCache } from 'lru-cache'
import type { Copier } from '../codec/copy.ts'
import { type Names, NO_NAMES, readGeneration, readNames, readTtl, readVersion, readWindow } from '../codec/entry.ts'
import type { Stored } from '../contract/entries.ts'
import { readEntries, type TrustedGenerations, Versions } from '../tags/versions.ts'
import { isLocal } from '../tags/watermarks.ts'
import { WRITE_WEIGHT, weightOf } from '../transport/batcher.ts'
import { copySuitsCall, dueTime, lifeOf, suitsReader } from './fitness.ts'
import { NO_MARK, valueOfCopy } from './near-copies.ts'
import type { Parts } from './parts.ts'
import type { Peeked, Request } from './request.ts'

const MAX_REMEMBERED_TAGS = 200_000
const UNUSABLE = Symbol('unusable')

/** One trip to the store. */
export interface Trip {
  readonly sentAt: number
  versions: Versions
  /** Those whose local feeds have caught up for it. */
  caughtUp?: ReadonlySet<Names | undefined>
  /** The near cache's mark from before it. */
  readonly mark: number
  answeredAt: number
}

interface Found {
  readonly group: readonly Request[]
  readonly stored: Stored
  readonly names: Names
}

export class Hits {
  readonly #parts: Parts
  readonly #trusted: TrustedGenerations = new Map()
  /** What each entry depended on when it was last seen, so that value and versions come in one trip. */
  readonly #remembered = new LRUCache<string, Names>({
    maxSize: MAX_REMEMBERED_TAGS,
    sizeCalculation: ({ tags }) => 2 + tags.length,
  })

  constructor(parts: Parts) {
    this.#parts = parts
  }

  /** Says whether a near copy has answered the request. */
  serveNear(request: Request): boolean {
    const { state, policy } = request
    const copy =
      policy.nearBytes > 0 && request.purpose === 'read' && !request.isSettled && state.near?.find(request.idText)
    if (!copy || (policy.isInline && !copySuitsCall(request, copy, this.#parts.runtime.now()))) return false
    const outer = request.caller?.parent?.dependencies
    if (outer) /* @pass-on-late-copy */ state.near?.passOn(copy, outer)
    if (this.#countHit(request)) state.stats.nearHits++
    request.resolveWith(() => valueOfCopy(copy))
    return true
  }

  begin(requests: readonly Request[]): Trip {
    const { client } = this.#parts
    // What is kept near, or built upon, outlasts the moment for which a generation is trusted.
    const mayTrust =
      /* @trust-sharded */ client.layout?.isSharded &&
      !requests.some(({ state, caller }) => /* @trust-near */ state.near || /* @trust-nested */ caller?.parent)
    const versions = new Versions(client, mayTrust ? this.#trusted : undefined)
    let last = ''
    let mark = NO_MARK
    for (const request of requests) {
      const { state } = request
      request.generation = state.generation(client.partitionOf(request.key))
      if (request.generation !== last) versions.want(request.generation)
      last = request.generation
      const names = (state.hasTags && this.#remembered.get(request.name)) || NO_NAMES
      for (const tag of names.tags) versions.want(tag)
      if (!state.near || request.policy.nearBytes === 0 || /* @is-look */ request.purpose === 'look') continue
      state.near.want(request, names)
      mark = state.near.mark()
    }
    return { sentAt: versions.sentAt, versions, mark, answeredAt: 0 }
  }

  /** Answers each group of like requests whose stored value is valid, and notes the other values as rejected. */
  serve(
    groups: readonly Request[][],
    found: readonly (Stored | null | undefined)[],
    trip: Trip,
  ): Promise<void> | undefined {
    const { runtime, watermarks } = this.#parts
    trip.answeredAt = runtime.now()
    let later: Found[] | undefined
    let isFeedBehind = false
    for (let index = 0; index < groups.length; index++) {
      const group = groups[index]
      const request = group[0]
      const stored = found[index]
      const { state } = request
      if (stored === null) state.readWeight = WRITE_WEIGHT
      if (!stored) continue
      state.readWeight = weightOf(stored.data)
      const expected = state.hasTags ? this.#remembered.peek(request.name) : undefined
      const names = readNames(stored.data, expected)
      if (!names || /* @other-generation */ readGeneration(stored.data) !== trip.versions.of(request.generation)) {
        reject(group, stored)
        continue
      }
      if (names !== NO_NAMES) {
        state.hasTags = true
        if (names !== expected) this.#remembered.set(request.name, names)
        for (const tag of names.tags) trip.versions.want(tag)
        isFeedBehind ||= trip.answeredAt > watermarks.coveredUntil(names.feeds, trip.versions.sentAt)
      }
      const isComplete = names === NO_NAMES || (trip.versions.isComplete && !isFeedBehind)
      if (isComplete && state.readWeight === 1) this.#answer(group, stored, names, trip)
      else {
        later ??= []
        later.push({ group, stored, names })
      }
    }
    return later && this.#serveLater(later, trip, isFeedBehind)
  }

  async #serveLater(found: Found[], trip: Trip, isFeedBehind: boolean): Promise<void> {
    const { runtime, watermarks, client } = this.#parts
    if (isFeedBehind) {
      const all = [...new Set(found.map(({ names }) => names))]
      const catchUp = async (names: Names): Promise<Names | undefined> =>
        (await watermarks.catchUpLocally(names.feeds)) ? names : undefined
      const hasWatermarks = all.some(({ feeds }) => !feeds.every(isLocal))
      const [caughtUp] = await Promise.all([Promise.all(all.map(catchUp)), hasWatermarks && watermarks.catchUp()])
      // The feeds may have invalidated some of these entries since their versions were read.
      trip.caughtUp = new Set(caughtUp)
      trip.versions = new Versions(client)
      for (const names of all) for (const tag of names.tags) trip.versions.want(tag)
    }
    if (isFeedBehind || !trip.versions.isComplete) {
      await trip.versions.send([], readEntries)
      trip.answeredAt = runtime.now()
    }
    for (const { group, stored, names } of found) {
      this.#answer(group, stored, names, trip)
      // Its caller can then be done with a large value before the next is decoded, so that it dies young.
      if (group[0].state.readWeight > 1) await undefined
    }
  }

  #answer(group: readonly Request[], stored: Stored, names: Names, trip: Trip): void {
    const [first] = group
    const { state, policy, purpose } = first
    const { data } = stored
    const { sentAt, answeredAt, mark } = trip
    const windowMs = readWindow(data)
    const value =
      purpose !== 'shadow' && /* @is-current */ this.#isCurrent(data, names, trip)
        ? this.#open(first, data, names)
        : UNUSABLE
    const life =
      value === UNUSABLE ? undefined : lifeOf(policy, value, data, sentAt + stored.ttlMs - windowMs, answeredAt)
    const graceMs =
      purpose === 'look'
        ? /* @whole-window */ windowMs
        : /* @revalidate-window */ Math.min(windowMs, policy.staleWhileRevalidateMs)
    if (!life || answeredAt >= life.expiresAt + graceMs) {
      reject(group, stored)
      return
    }

    const { loadedAt, expiresAt } = life
    const dueAt = dueTime(policy, life)
    const isHandoff = readTtl(data) === 0
    const near = policy.nearBytes > 0 && purpose !== 'look' && answeredAt < dueAt && !isHandoff ? state.near : undefined
    let give: Copier | undefined
    let own = value
    try {
      give = near || policy.frozen || group.length > 1 ? this.#parts.codec.share(value, policy.frozen) : undefined
      if (give) own = give()
    } catch {
      // A custom type's `encode` may refuse what another release stored. The load that follows replaces it.
      reject(group, stored)
      return
    }
    if (near && give) {
      const { token } = stored
      near.keep(first, { give, names, encodedBytes: data.length, value, loadedAt, expiresAt: dueAt, token }, mark, mark)
    }
    if (first.missedAt === undefined && purpose !== 'look')
      state.missScore = Math.max(0, /* @miss-score */ state.missScore - state.readWeight)
    for (const request of group) {
      if (request.isSettled) continue
      const dependencies = request.passOn()
      if (dependencies) {
        for (const tag of names.tags) /* @inner-tags */ dependencies.add(tag)
        for (const feed of names.feeds) dependencies.dependOnFeed(feed)
        dependencies.endBy(isHandoff ? Number.NEGATIVE_INFINITY : /* @inner-expiry */ expiresAt)
      }
      this.#countHit(request)
      if (answeredAt >= dueAt && purpose === 'read') this.#parts.refresh(request, stored.token)
      if (request.neverLoads) {
        const [ageMs, leftMs] = [answeredAt - loadedAt, expiresAt - answeredAt]
        request.resolveWith((): Peeked => ({ value: give ? give() : own, token: stored.token, names, ageMs, leftMs }))
      } else if (request === first) request.resolve(own)
      else request.resolveWith(give as Copier)
    }
  }

  /** Says whether it counts as one. */
  #countHit(request: Request): boolean {
    const { state, policy, purpose } = request
    if (request.missedAt !== undefined || purpose === 'look') return false
    state.stats.hits++
    if (policy.sample > 0 && this.#parts.runtime.random() < policy.sample) state.seams.onHit?.(request)
    return true
  }

  #isCurrent(data: Buffer, names: Names, { versions, answeredAt, caughtUp }: Trip): boolean {
    if (names === NO_NAMES) return true
    const { tags, feeds } = names
    for (let index = 0; index < tags.length; index++)
      if (/* @stored-version */ readVersion(data, names, index) /* @ */ !== /* @tag-version */ versions.of(tags[index]))
        return false
    const open = caughtUp?.has(names) ? feeds.filter((feed) => !isLocal(feed)) : feeds
    return answeredAt <= this.#parts.watermarks.coveredUntil(open, versions.sentAt)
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

function reject(group: readonly Request[], { token }: Stored): void {
  for (const request of group) request.rejected = token
}
