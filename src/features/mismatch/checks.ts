import { UnstaleError } from '../../base/errors.ts'
import { type Core, KEYS } from '../../cache/core.ts'
import type { Policy } from '../../read/policy.ts'
import type { Peeked, Request, State } from '../../read/request.ts'
import { look } from '../look.ts'
import {
  differingFields,
  explain,
  feedsCatchUp,
  invalidateStale,
  loadAfresh,
  type Reload,
  staleValueError,
} from './explain.ts'

/** Comparisons that someone waits for: of every hit in a test, or of one entry for `inspect`. */
export class Checks {
  checksEveryHit = false
  readonly #core: Core
  readonly #running = new Set<Promise<unknown>>()
  readonly #found: Error[] = []
  /** The requests whose loaders must read nothing from the cache. */
  readonly #uncached = new WeakSet<Request>()
  #uncachedLoads = 0

  constructor(core: Core) {
    this.#core = core
  }

  /** Returns the way to wait for the checks under way, which rejects with what was found since it was last called. */
  checkEveryHit(): () => Promise<void> {
    this.checksEveryHit = true
    this.#core.recompose()
    return async () => {
      while (this.#running.size > 0) await Promise.allSettled(this.#running)
      const found = this.#found.splice(0)
      if (found.length > 1) throw new AggregateError(found, found.map(({ message }) => message).join('\n'))
      if (found.length > 0) throw found[0]
    }
  }

  /** Undefined while nothing is being compared. An extension's entries have no loader that could run again. */
  routeOf(state: State, policy: Policy): ((request: Request) => void) | undefined {
    const isNeeded = this.checksEveryHit || this.#uncachedLoads > 0
    return isNeeded && (!policy.isInline || state.name === KEYS) ? this.#route : undefined
  }

  /** An entry that was built from a stale one would match a loader that read the same. */
  async loadWithoutCache(lookup: Request): Promise<unknown> {
    if (this.#uncachedLoads++ === 0) this.#core.recompose()
    try {
      return await new Promise((resolve, reject) => this.#loadUncached(lookup.sample(resolve, reject)))
    } finally {
      if (--this.#uncachedLoads === 0) this.#core.recompose()
    }
  }

  add(check: Promise<Error | undefined>): void {
    void this.#track(check.then((error) => void (error && this.#found.push(error))))
  }

  #loadUncached(request: Request): void {
    this.#uncached.add(request)
    this.#core.reader.loadUncached(request)
  }

  readonly #route = (request: Request): void => {
    const { reader } = this.#core
    const waiting = request.caller?.parent?.waiting().flat() ?? []
    if (waiting.some((outer) => this.#uncached.has(outer))) this.#loadUncached(request)
    else if (!this.checksEveryHit || request.purpose !== 'read' || request.isPrivate || request.missedAt !== undefined)
      reader.read(request)
    else {
      this.#track(this.#check(request)).then(
        () => request.isSettled || reader.read(request),
        (error) => request.reject(error),
      )
    }
  }

  async #check(request: Request): Promise<void> {
    const peeked = await look(this.#core, request)
    // A value in a stale window is allowed to be old.
    if (!peeked || peeked.leftMs <= 0) return
    const reload = (): Promise<unknown> => loadAfresh(this.#core, request)
    let loaded: unknown
    try {
      loaded = await reload()
    } catch (error) {
      if (error instanceof UnstaleError && error.code === 'STALE_VALUE') throw error
      // The test may be showing that hits outlast an outage.
      return
    }
    await this.#judge(request, peeked, loaded, reload)
  }

  async #judge(lookup: Request, peeked: Peeked, loaded: unknown, reload: Reload): Promise<void> {
    const core = this.#core
    const { stats, feeds } = lookup.state
    const fields = differingFields(core, lookup, peeked.value, loaded)
    stats.sampled++
    if (fields.length === 0) return
    const isFeedBehind = !(await feedsCatchUp(core, [...feeds, ...peeked.names.feeds]))
    if (!isFeedBehind && (await look(core, lookup))?.token !== peeked.token) return
    const error = staleValueError(lookup, await explain(core, lookup, { fields, isFeedBehind }, reload), peeked.ageMs)
    stats.stale++
    this.#found.push(error)
    // Or the tests that follow would fail too.
    await invalidateStale(core, lookup)
    throw error
  }

  #track(check: Promise<void>): Promise<void> {
    this.#running.add(check)
    return check.finally(() => this.#running.delete(check))
  }
}
