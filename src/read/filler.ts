/** The last step of a miss: answers the load's requests, checks its tags, and ends the lease with the value if it may. */

import { UnstaleError } from '../base/errors.ts'
import { ignore } from '../base/waits.ts'
import type { Copier } from '../codec/copy.ts'
import type { Fill } from '../contract/entries.ts'
import type { Dependencies } from '../tags/dependencies.ts'
import { Batcher, weightOf } from '../transport/batcher.ts'
import type { Shard } from '../transport/client.ts'
import { type EncodedEntry, encodeEntry, fenceEntry } from './encoded-entry.ts'
import { dueTime, hasDeclaredTags } from './fitness.ts'
import type { Load, Loads } from './loads.ts'
import { type KeptCopy, type NearValue, NO_MARK } from './near-copies.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'

const MAX_RETRIES = 3

type Outcome = 'stored' | 'overtaken' | 'unknown'

interface Loaded {
  readonly load: Load
  readonly entry: EncodedEntry
  /** The near cache's mark from before the tags were checked. */
  readonly mark: number
  /** Makes a copy for each taker. Undefined if there is only one. */
  readonly give: Copier | undefined
  nearCopy: KeptCopy | undefined
}

interface PendingFill extends Fill {
  /** Undefined for a lease that is only given up. */
  readonly loaded: Loaded | undefined
}

export class Filler {
  /** Loads whose callers have their result, and whose fill has not ended. */
  answeredEarly = 0
  readonly #parts: Parts
  readonly #loads: Loads
  readonly #readAgain: (request: Request) => void
  readonly #fills: Batcher<PendingFill, Shard>
  readonly #onDrained: (() => void)[] = []

  constructor(parts: Parts, loads: Loads, readAgain: (request: Request) => void) {
    this.#parts = parts
    this.#loads = loads
    this.#readAgain = readAgain
    this.#fills = new Batcher(parts.client, this.#send, { isEager: !parts.client.isEmbedded })
  }

  loaded(load: Load, result: unknown, dependencies: Dependencies): void {
    const { client, codec, runtime } = this.#parts
    const { first, lease, requests, followers } = load
    const { policy, state } = first
    load.stage = 'storing'
    state.near?.noteLoad(first, runtime.now() - load.startedAt)
    let loaded: Loaded
    try {
      const origin = { startedAt: load.loadedAt, leasedBy: load.startedAt, generation: lease?.generation ?? 0 }
      const entry = encodeEntry(this.#parts, first, result, dependencies, origin)
      const isShared = policy.nearBytes > 0 || policy.frozen || followers || requests.length > 1 || first.onLoaded
      loaded = {
        load,
        entry,
        mark: state.near?.mark() ?? NO_MARK,
        give: isShared ? codec.share(entry.value, policy.frozen) : undefined,
        nearCopy: undefined,
      }
    } catch (error) {
      state.stats.errors++
      this.failed(load, error)
      return
    }
    const { entry } = loaded
    if (load.isLocal) {
      loaded.nearCopy = state.near?.keepReloaded(first, nearValueOf(loaded), entry.dependencies)
      this.#finish(loaded, loaded.nearCopy ? 'stored' : 'unknown')
      return
    }
    const needsFence = entry.names.tags.length > 0 || state.seams.afterLoad
    if (!entry.data && !(lease && state.seams.afterLoad)) {
      this.#giveUp(loaded, 'unknown')
      return
    }
    // Those who act on a refused fill must wait for it. With an embedded store, waiting costs nothing.
    if (!client.isEmbedded && !policy.rowVersion && !state.seams.afterLoad && requests.every(takesAnyOutcome)) {
      load.isAnswered = true
      this.answeredEarly++
      // The fill then shares a write to the socket with the caller's next call.
      this.#fills.gather()
    }
    if (needsFence) void this.#fence(loaded)
    else this.#fill(loaded)
    if (load.isAnswered) this.#answerEarly(loaded)
  }

  /** Sends the fills that have gathered, so that reads which are sent next find their values. */
  flush(): void {
    this.#fills.flush()
  }

  failed(load: Load, error: unknown): void {
    this.#release(load)
    this.#loads.end(load)
    for (const request of load.everyone) {
      if (request.policy.staleIfErrorMs > 0 && !request.isSettled) this.#parts.rescue(request, error)
      else request.reject(error)
    }
  }

  /** Resolves once the results that have been handed out are stored, or refused. */
  async drain(): Promise<void> {
    if (this.answeredEarly > 0) await new Promise<void>((resolve) => this.#onDrained.push(resolve))
    await this.#fills.idle()
  }

  #answerEarly(loaded: Loaded): void {
    const { load, entry } = loaded
    // Without tags, all that the fill could say is that the id was invalidated, and a notice says that too.
    if (load.lease && /* @early-copy-untagged */ entry.names.tags.length === 0)
      this.#keepNear(loaded, /* @early-copy-mark */ load.lease.mark)
    for (const request of load.requests) this.#answer(request, loaded, 'stored')
    for (const request of load.followers ?? [])
      if (takesAnyOutcome(request) && this.#suitsFollower(request, loaded, /* @follower-outcome */ 'unknown'))
        this.#answer(request, loaded, 'stored')
  }

  async #fence(loaded: Loaded): Promise<void> {
    const { load, entry } = loaded
    const { state, policy } = load.first
    if (policy.nearBytes > 0) state.near?.want(load.first, entry.names)
    const outcome = await fenceEntry(this.#parts, state, entry)
    const verdict = state.seams.afterLoad?.(load, entry.names.tags, outcome === 'fenced') ?? 'keep'
    if (verdict === 'again') this.#loadAgain(load)
    else if (outcome === 'fenced' && verdict === 'keep') this.#fill(loaded)
    else this.#giveUp(loaded, outcome === 'overtaken' ? outcome : 'unknown')
  }

  #fill(loaded: Loaded): void {
    const { client } = this.#parts
    const { key, shape, lease, first } = loaded.load
    const { data, ttlMs, keptMs, rowVersion: version } = loaded.entry
    const shard = client.shardOfEntry(key)
    if (!lease || !shard.isUp || client.isBehindOn(key)) {
      this.#giveUp(loaded, 'unknown')
      return
    }
    const handoff = ttlMs === 0
    const lifeMs = handoff ? first.policy.loadTimeoutMs : keptMs
    this.#fills.add(
      { key, shape, token: lease.token, data, version, ttlMs: lifeMs, handoff, loaded },
      shard,
      weightOf(data),
    )
  }

  #giveUp(loaded: Loaded, outcome: Outcome): void {
    const { load } = loaded
    // The value that the load was to replace is not worth keeping if its successor cannot be.
    this.#release(load, !loaded.entry.data)
    if (load.isAnswered) void Promise.resolve().then(() => this.#finish(loaded, outcome))
    else this.#finish(loaded, outcome)
  }

  #release({ key, shape, lease }: Load, drops = false): void {
    if (!lease) return
    const fill = { key, shape, token: lease.token, data: undefined, version: undefined, ttlMs: 0, handoff: drops }
    this.#fills.add({ ...fill, loaded: undefined }, this.#parts.client.shardOfEntry(key))
  }

  /** The loader may have read a replica that lacks a write which only the value's tags reveal. */
  #loadAgain(load: Load): void {
    this.#release(load)
    this.#loads.end(load)
    for (const request of load.everyone) {
      request.needsPrimary = true
      if (request.purpose === 'background') request.resolve(undefined)
      else this.#readAgain(request)
    }
  }

  readonly #send = async (fills: PendingFill[], shard: Shard): Promise<void> => {
    const accepted = await this.#parts.client.call(shard, (store) => store.fill(fills)).catch(ignore)
    const cleared = accepted && fills.some(actsOnOvertaking) ? await this.#findCleared(fills) : undefined
    for (let index = 0; index < fills.length; index++) {
      const { loaded } = fills[index]
      if (loaded)
        this.#finish(loaded, !accepted ? 'unknown' : accepted[index] && !cleared?.has(loaded) ? 'stored' : 'overtaken')
    }
  }

  /** The store judges only the lease. Whoever acts on being overtaken must hear of a `clear` too. */
  async #findCleared(fills: PendingFill[]): Promise<Set<Loaded>> {
    const wanted = fills.filter(actsOnOvertaking).map(({ loaded }) => loaded as Loaded)
    const generations = await this.#parts.fence.generations(wanted.map(({ load }) => load.first.generation))
    return new Set(wanted.filter(({ load }, index) => generations[index] !== load.lease?.generation))
  }

  #finish(loaded: Loaded, outcome: Outcome): void {
    const { load } = loaded
    if (outcome === 'overtaken') load.first.state.stats.refusedFills++
    if (/* @stored-near */ outcome === 'stored' && !loaded.nearCopy)
      this.#keepNear(loaded, /* @fill-mark */ loaded.mark)
    this.#loads.end(load)
    if (!load.isAnswered) for (const request of load.requests) this.#answer(request, loaded, outcome)
    else if (--this.answeredEarly === 0) for (const resolve of this.#onDrained.splice(0)) resolve()
    for (const request of /* @followers */ load.followers ?? []) {
      if (request.isSettled) continue
      if (this.#suitsFollower(request, loaded, outcome)) this.#answer(request, loaded, outcome)
      else {
        if (request.mayShare) request.failedWaits++
        this.#readAgain(request)
      }
    }
  }

  /** `mark` is from before the store last showed the lease to be standing. */
  #keepNear(loaded: Loaded, mark: number): void {
    const { first, lease } = loaded.load
    const value = first.state.near && nearValueOf(loaded)
    if (value && lease)
      loaded.nearCopy = first.state.near?.keep(first, value, /* @kept-mark */ mark, /* @generation-mark */ lease.mark)
  }

  /** A claim speaks for the id and its collection: a tag may have been invalidated before this reader came. */
  #suitsFollower(request: Request, { load, entry }: Loaded, outcome: Outcome): boolean {
    const { runtime, watermarks } = this.#parts
    const { dependencies, names, ttlMs, value } = entry
    const now = runtime.now()
    const isFenced =
      outcome === 'stored' || !(/* @has-dependencies */ (dependencies.tags || dependencies.isSpoiled) /* @ */)
    const isAlive = (ttlMs === 0 || now < load.startedAt + ttlMs) && now <= watermarks.coveredUntil(names.feeds)
    try {
      return request.mayShare && isFenced && isAlive && hasDeclaredTags(request, value, names)
    } catch {
      return false
    }
  }

  #answer(request: Request, { load, entry, give, nearCopy }: Loaded, outcome: Outcome): void {
    const onOvertaken = outcome === 'overtaken' && request.purpose === 'read' ? request.policy.onOvertaken : 'return'
    if (onOvertaken === 'throw') {
      const problem = `A write overtook a load of ${JSON.stringify(request.state.name)}.`
      request.reject(new UnstaleError('OVERTAKEN', problem, "Read again, or set onOvertaken to 'retry'."))
      return
    }
    if (onOvertaken === 'retry' && request.failedWaits++ < MAX_RETRIES) {
      this.#readAgain(/* @taker */ request)
      return
    }
    const outer = request.caller?.parent?.dependencies
    if (outer && load.isLocal && nearCopy) /* @pass-on-reload */ request.state.near?.passOn(nearCopy, outer)
    else if (outer) {
      const expiresAt = entry.ttlMs > 0 && load.lease ? load.loadedAt + entry.ttlMs : Number.NEGATIVE_INFINITY
      request.passOn()
      /* @pass-on-miss */ outer.include(entry.dependencies)
      outer.endBy(/* @inner-miss-expiry */ expiresAt)
      if (outcome !== 'stored') /* @unstored-inner */ outer.doNotStore()
    }
    if (!give) request.resolve(entry.value)
    else
      request.resolveWith(() => {
        request.onLoaded?.(give())
        return give()
      })
  }
}

function nearValueOf({ load, entry, give }: Loaded): NearValue | undefined {
  const { names, encodedBytes, ttlMs, value } = entry
  const { loadedAt } = load
  const { policy } = load.first
  if (!give || encodedBytes === undefined || ttlMs === 0 || policy.nearBytes === 0) return undefined
  const expiresAt = dueTime(policy, { loadedAt, expiresAt: loadedAt + ttlMs })
  return { give, names, encodedBytes, value, loadedAt, expiresAt, token: load.lease?.token ?? '' }
}

const takesAnyOutcome = ({ policy, purpose }: Request): boolean => purpose === 'read' && policy.onOvertaken === 'return'

const actsOnOvertaking = ({ loaded }: PendingFill): boolean =>
  loaded !== undefined && loaded.load.first.policy.onOvertaken !== 'return'
