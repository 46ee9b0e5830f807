import { UnstaleError } from '../../base/errors.ts'
import { ignore } from '../../base/waits.ts'
import type { Core } from '../../cache/core.ts'
import type { EntryRef, Lease } from '../../contract/entries.ts'
import type { FilterPolicy, Policy } from '../../read/policy.ts'
import type { Request, State } from '../../read/request.ts'
import { keyPrefixOf } from '../../read/state.ts'
import { tagList, tagName } from '../../tags/names.ts'
import { buildFilter, SETTLING_MS } from './build.ts'
import { type BuiltFilter, decodeFilter, encodeFilter, kindMarker } from './built-filter.ts'
import { Journals } from './journal.ts'

/** However often a filter is voided or its scan fails, the fleet scans no more often than this. */
const MIN_REBUILD_MS = 30_000
const LOOK_AGAIN_MS = 1_000

/**
 * A Bloom filter of the ids that exist, shared as an entry of its own; the lease on that entry picks who builds it.
 * It rules an id out only after a read of the journal that began after the caller's own call.
 */
export class IdFilter {
  readonly #core: Core
  readonly #state: State
  readonly #policy: Policy
  readonly #settings: FilterPolicy
  readonly #entry: EntryRef
  readonly #journals: Journals
  /** A filter stays in use while the next is built. */
  readonly #lifeMs: number
  #built: BuiltFilter | undefined
  #stored: { readonly token: string; readonly builtAt: number } | undefined
  #nextLookAt = Number.NEGATIVE_INFINITY
  #hasReportedDisuse = false

  constructor(core: Core, state: State, policy: Policy) {
    this.#core = core
    this.#state = state
    this.#policy = policy
    this.#settings = policy.filter as FilterPolicy
    this.#entry = { key: keyPrefixOf('(filters)') + state.name, shape: (state.shape + (policy.tags ? 1 : 0)) >>> 0 }
    this.#lifeMs = 2 * this.#settings.rebuildEveryMs + SETTLING_MS
    this.#journals = new Journals(core.parts.client, state, policy.tags !== undefined, 2 * this.#lifeMs)
  }

  get isReady(): boolean {
    return this.#built !== undefined && this.#core.runtime.now() < (this.#stored?.builtAt ?? Number.NaN) + this.#lifeMs
  }

  /** Settles the requests for ids that cannot exist. Never rejects. */
  readonly answer = async (misses: readonly Request[]): Promise<void> => {
    // Its new ids are announced under the names of what the loader reads, which the journal cannot trace back.
    if (this.#state.inherits) return this.#reportDisuse('its loader reads other entries or cached queries')
    this.#keepCurrent()
    const built = this.isReady ? this.#built : undefined
    const absent = built ? misses.filter((request) => this.#rulesOut(built, request)) : []
    if (!built || absent.length === 0) return
    const { client } = this.#core.parts
    const names = absent.flatMap((request) => [request.key, ...(this.#tagsOf(request) ?? [])])
    if (names.some((name) => client.isBehindOn(name) || !client.shardOfPartition(client.partitionOf(name)).isUp)) return
    const isWhole = await this.#journals
      .follow(built, new Set(names.map((name) => client.partitionOf(name))))
      .catch(ignore)
    if (isWhole === false && this.#built === built) this.#built = undefined
    if (!isWhole) return
    for (const request of absent.filter((request) => this.#rulesOut(built, request))) {
      this.#state.stats.filtered++
      request.passOn()?.doNotStore()
      request.resolve(this.#settings.notFound)
    }
  }

  #rulesOut({ ids, tags }: BuiltFilter, request: Request): boolean {
    if (request.purpose !== 'read' || ids.mayHave(this.#journals.idTextOf(request.key))) return false
    if (!ids.mayHave(kindMarker(request.id))) {
      this.#reportDisuse('its scan gave no ids of the kind that is being read')
      return false
    }
    return this.#tagsOf(request)?.every((tag) => !tags.mayHave(tag)) === true
  }

  /** Those of its "not found". If they are wrong, the load will tell its caller. */
  #tagsOf({ policy, id, scope }: Request): string[] | undefined {
    try {
      return tagList(policy.tags?.(id, this.#settings.notFound) ?? []).map((tag) => tagName(tag, scope))
    } catch {
      return undefined
    }
  }

  /** Driven by misses, so a process that has none does nothing. */
  #keepCurrent(): void {
    const { runtime } = this.#core.parts
    const now = runtime.now()
    const { rebuildEveryMs } = this.#settings
    const ageMs = now - (this.#stored?.builtAt ?? Number.NEGATIVE_INFINITY)
    if (now < this.#nextLookAt || ageMs < (this.isReady ? rebuildEveryMs : Math.min(rebuildEveryMs, MIN_REBUILD_MS)))
      return
    this.#nextLookAt = Number.POSITIVE_INFINITY
    void runtime.detached(async () => {
      let pauseMs = LOOK_AGAIN_MS
      await this.#fetchOrBuild().catch((cause) => {
        if (cause instanceof UnstaleError && cause.code === 'STORE_UNAVAILABLE') return
        pauseMs = MIN_REBUILD_MS
        this.#failed('could not be built', cause)
      })
      this.#nextLookAt = runtime.now() + pauseMs
    })
  }

  async #fetchOrBuild(): Promise<void> {
    const { client, runtime } = this.#core.parts
    const shard = client.shardOfEntry(this.#entry.key)
    const askedAt = runtime.now()
    const wanted = { ...this.#entry, rejected: this.#stored?.token, awaited: undefined }
    const options = { nonce: runtime.uniqueId(), leaseMs: MIN_REBUILD_MS }
    const [result] = (await client.call(shard, (store) => store.acquire([wanted], [], options))).results
    if (result.kind === 'value') {
      this.#built = decodeFilter(result.stored.data)
      this.#stored = { token: result.stored.token, builtAt: askedAt + result.stored.ttlMs - this.#lifeMs }
    }
    if (result.kind !== 'leased') return

    // After a failure the lease is left to lapse, which holds the other processes back too.
    const lease: Lease = { ...this.#entry, token: result.token }
    const renew = (): Promise<void> => client.call(shard, (store) => store.renew([lease], MIN_REBUILD_MS))
    const built = await buildFilter(this.#core, this.#policy, this.#journals, renew)
    if (!built) return
    const builtAt = runtime.now()
    const fill = { ...lease, data: encodeFilter(built), ttlMs: builtAt - askedAt + this.#lifeMs, handoff: false }
    await client.call(shard, (store) => store.fill([fill])).catch(ignore)
    this.#built = built
    this.#stored = { token: result.token, builtAt }
  }

  #reportDisuse(reason: string): void {
    if (!this.#hasReportedDisuse) this.#failed(`is not in use: ${reason}`)
    this.#hasReportedDisuse = true
  }

  #failed(fault: string, cause?: unknown): void {
    const problem = `The filter of ${JSON.stringify(this.#state.name)} ${fault}.`
    const advice = this.#state.inherits ? 'Put the filter on the inner collection.' : 'Check its ids function.'
    const remedy = `Meanwhile absent ids go to the loader. ${advice}`
    this.#core.parts.client.report(new UnstaleError('FILTER_FAILED', problem, remedy, cause))
  }
}
