import { UnstaleError } from '../base/errors.ts'
import { ignore, sleep } from '../base/waits.ts'
import type { Core } from '../cache/core.ts'
import { type KeptCopy, valueOfCopy } from '../read/near-copies.ts'
import type { Peeked, Request, State } from '../read/request.ts'
import { lagOf } from './feed-gate.ts'
import { look } from './look.ts'
import { differingFields, explain, invalidateStale, loadAfresh, staleValueError } from './mismatch/explain.ts'

/** Five loads in each tenth of a second, at most. */
const CHECKS_AT_ONCE = 5
const PAUSE_MS = 100
const MAX_WAITING = 100
const MAX_SUSPECTS = 1_000
/** How long a write may take from its commit to its invalidation before its old value counts as stale. */
const GRACE_MS = 2_000
/** With `maxLag: false`, a feed that is further behind than this excuses nothing. */
const LONGEST_FEED_WAIT_MS = 60_000

/** What the cache would serve. Each part names one load: any invalidation since shows as a change in both. */
interface Held {
  readonly copy: KeptCopy | undefined
  readonly peeked: Peeked | undefined
}

interface Suspect extends Held {
  readonly fields: string[]
}

/**
 * Finds writes that nobody reported. A cached value that differs from a later load is only a suspect, since that
 * write's invalidation may be on its way. It is stale if the very same entry still stands after the grace period.
 */
export class Sampler {
  readonly #core: Core
  readonly #state: State
  readonly #waiting: Request[] = []
  /** The keys that wait, are being checked or are suspects. */
  readonly #underWay = new Set<string>()
  #isRunning = false

  constructor(core: Core, state: State) {
    this.#core = core
    this.#state = state
  }

  readonly offer = (hit: Request): void => {
    const { runtime } = this.#core
    if (hit.isPrivate || this.#underWay.has(hit.key) || this.#underWay.size >= MAX_SUSPECTS) return
    const lookup = hit.sample(ignore, ignore)
    // At random, or an application that reads in a fixed order would have the same ids checked every time.
    const at = this.#waiting.length < MAX_WAITING ? this.#waiting.length : Math.floor(runtime.random() * MAX_WAITING)
    this.#underWay.delete(this.#waiting[at]?.key)
    this.#underWay.add(lookup.key)
    this.#waiting[at] = lookup
    if (this.#isRunning) return
    this.#isRunning = true
    runtime.timer(0, this.#checkSome)
  }

  compare(lookup: Request, peeked: Peeked, loaded: unknown): void {
    if (this.#underWay.has(lookup.key) || this.#underWay.size >= MAX_SUSPECTS) return
    try {
      this.#judge(lookup, { copy: undefined, peeked }, loaded)
    } catch (error) {
      this.#failed(error)
    }
  }

  readonly #checkSome = async (): Promise<void> => {
    const lookups = this.#waiting.splice(0, CHECKS_AT_ONCE)
    this.#isRunning = lookups.length > 0
    if (!this.#isRunning) return
    await Promise.all(lookups.map((lookup) => this.#check(lookup).catch(this.#failed)))
    this.#core.runtime.timer(PAUSE_MS, this.#checkSome)
  }

  async #check(lookup: Request): Promise<void> {
    let held: Held
    let loaded: unknown
    try {
      held = await this.#look(lookup)
      if (!held.copy && !held.peeked) return
      loaded = await loadAfresh(this.#core, lookup)
    } finally {
      this.#underWay.delete(lookup.key)
    }
    this.#judge(lookup, held, loaded)
  }

  /** Each tier is judged by itself: a near copy may be waiting for its notice while the store has the new value. */
  #judge(lookup: Request, { copy, peeked }: Held, loaded: unknown): void {
    const ofCopy = copy ? differingFields(this.#core, lookup, valueOfCopy(copy), loaded) : []
    const ofStore = peeked ? differingFields(this.#core, lookup, peeked.value, loaded) : []
    const suspect: Suspect = {
      copy: ofCopy.length > 0 ? copy : undefined,
      peeked: ofStore.length > 0 ? peeked : undefined,
      fields: ofStore.length > 0 ? ofStore : ofCopy,
    }
    this.#state.stats.sampled++
    if (suspect.fields.length > 0) this.#confirmLater(lookup, suspect, this.#core.runtime.now())
  }

  #confirmLater(lookup: Request, suspect: Suspect, suspectedAt: number): void {
    this.#underWay.add(lookup.key)
    this.#core.runtime.timer(GRACE_MS, () => {
      this.#confirm(lookup, suspect, suspectedAt).catch(this.#failed)
    })
  }

  /** Whether a change feed has yet to deliver what was committed before `suspectedAt`, and is still waited for. */
  #feedState({ copy, peeked }: Held, suspectedAt: number): 'caught up' | 'awaited' | 'behind' {
    const feeds = [...this.#state.feeds, ...((peeked ?? copy)?.names.feeds ?? [])]
    const lagMs = lagOf(this.#core, { feeds })
    const waitedMs = this.#core.runtime.now() - suspectedAt
    if (lagMs <= waitedMs || (!this.#core.parts.watermarks.expectsFeeds && !Number.isFinite(lagMs))) return 'caught up'
    const isBounded = feeds.every(({ maxLagMs }) => Number.isFinite(maxLagMs))
    return isBounded || waitedMs < LONGEST_FEED_WAIT_MS ? 'awaited' : 'behind'
  }

  async #confirm(lookup: Request, before: Suspect, suspectedAt: number): Promise<void> {
    // Asked first, since the feed may invalidate and vouch just after the look.
    const feed = this.#feedState(before, suspectedAt)
    const { copy, peeked } = await this.#look(lookup).finally(() => this.#underWay.delete(lookup.key))
    const isSameCopy = copy !== undefined && copy === before.copy
    if (!isSameCopy && (!peeked || peeked.token !== before.peeked?.token)) return
    if (feed === 'awaited') return this.#confirmLater(lookup, before, suspectedAt)
    const core = this.#core
    // A loader that came with its call may only run again if that call asked for samples.
    const mayReload = !lookup.policy.isInline || lookup.purpose === 'background'
    const reload = mayReload ? () => loadAfresh(core, lookup) : undefined
    this.#state.stats.stale++
    const [mismatch] = await Promise.all([
      explain(core, lookup, { fields: before.fields, isFeedBehind: feed === 'behind' }, reload, sleep),
      invalidateStale(core, lookup).catch(this.#failed),
    ])
    core.parts.client.report(staleValueError(lookup, mismatch, peeked?.ageMs))
  }

  async #look(lookup: Request): Promise<Held> {
    const peeked = await look(this.#core, lookup)
    const copy = this.#state.near?.find(lookup.idText)
    // A value in a stale window is allowed to be old.
    return { copy, peeked: peeked && peeked.leftMs > 0 ? peeked : undefined }
  }

  readonly #failed = (cause: unknown): void => {
    const problem = `A sample of ${JSON.stringify(this.#state.name)} could not be checked.`
    this.#core.parts.client.report(new UnstaleError('SAMPLE_FAILED', problem, 'Check its loader and equals.', cause))
  }
}
