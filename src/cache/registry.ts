import { badOption } from '../base/checks.ts'
import { UnstaleError } from '../base/errors.ts'
import { hashText } from '../base/hash.ts'
import { ignore } from '../base/waits.ts'
import type { Feed } from '../codec/entry.ts'
import type { CollectionStats, Mode } from '../contract/api.ts'
import { requirePart } from '../contract/parts.ts'
import type { NearCopies } from '../read/near-copies.ts'
import type { Policy } from '../read/policy.ts'
import type { Seams } from '../read/request.ts'
import { CollectionState } from '../read/state.ts'
import { ALL_TAGS, Change, type Target, wholeTarget } from '../write/target.ts'
import { CacheCollection, type Services } from './collection.ts'
import type { Attachment, Core, Features } from './core.ts'

const MODES: readonly Mode[] = ['on', 'shadow', 'bypass', 'off']
const MAX_SKIPPED_TAGS = 10_000

interface Registered {
  readonly collection: CacheCollection
  readonly attachment: Attachment
  copies: NearCopies | undefined
}

/** A cache's collections: defines them, and composes each one's read path for its mode. */
export class Registry {
  /** Every collection is in the mode `off`. */
  isOff = false
  /** Rises with each definition. */
  definitions = 0
  /** By collection name. */
  readonly addedStats = new Map<string, () => Partial<CollectionStats>>()
  readonly #core: Core
  readonly #services: Services
  readonly #byName = new Map<string, Registered>()
  readonly #skippedTags = new Map<string, Target>()
  #hasSkipped = false
  #modeOfNew: Mode = 'on'

  constructor(core: Core, features: Features) {
    this.#core = core
    this.#services = { ...features, setMode: (name, mode) => this.#setMode([name], mode) }
    core.writer.invalidator.onSkipped = () => {
      this.#hasSkipped = true
    }
  }

  collections(): CacheCollection[] {
    return [...this.#byName.values()].map(({ collection }) => collection)
  }

  /** A name that is defined again, as by hot reloading, shares its invalidations with the earlier definitions, and no values. */
  define(name: string, policy: Policy, feeds: readonly Feed[]): CacheCollection {
    const { settings, runtime, states } = this.#core
    const earlier = this.#byName.get(name)
    if (earlier?.collection.policy.isInline)
      throw new UnstaleError(
        'BAD_OPTION',
        `The collection name ${JSON.stringify(name)} is the library's own.`,
        'Choose another.',
      )
    const { session } = this.#core.parts.client
    if (policy.nearBytes > 0) requirePart(session, 'NearBus', 'The option near')
    if (policy.filter) requirePart(session, 'JournalStore', 'The option filter')
    const before = earlier?.collection.state
    const definition = before ? before.definition + 1 : 0
    // Loaders with one text may close over different tables. The text keeps apart the edits of two runs of the process.
    const shapeSuffix = /* @redefined */ before ? `:${definition}:${hashText(`${policy.load}${policy.loadMany}`)}` : ''
    const isScoped = settings.scope !== undefined && !policy.optsOutOfScope
    const shape = (policy.shape ?? settings.shape) + shapeSuffix
    const { maxConcurrentLoads } = settings
    const state = new CollectionState(
      runtime,
      { name, isScoped, shape, definition, maxConcurrentLoads, feeds },
      noSeams(),
      before?.stats,
    )
    state.hasTags = policy.tags !== undefined
    state.mode = before?.mode ?? this.#modeOfNew
    if (earlier) this.#retire(earlier)
    const collection = new CacheCollection(this.#core, this.#services, state, policy)
    const registered = { collection, attachment: this.#services.attach(state, policy), copies: undefined }
    this.#byName.set(name, registered)
    this.definitions++
    states.set(name, state)
    this.#compose(registered)
    this.#noteOff()
    if (state.mode === 'off' && !earlier) void this.#clearBeforeOff([wholeTarget(state)])
    return collection
  }

  /** For entries whose calls each say whether they want near copies. */
  ensureNear(name: string, maxBytes: number): void {
    const registered = this.#byName.get(name) as Registered
    const { state } = registered.collection
    if (registered.copies || state.mode !== 'on' || this.#core.isClosed) return
    requirePart(this.#core.parts.client.session, 'NearBus', 'The option near')
    registered.copies = this.#core.near.copies(state, maxBytes)
    this.#compose(registered)
  }

  recompose(): void {
    for (const registered of this.#byName.values()) this.#compose(registered)
  }

  setModeOfAll(mode: Mode): Promise<void> {
    const changed = this.#setMode([...this.#byName.keys()], mode)
    this.#modeOfNew = mode
    return changed
  }

  stats(): Record<string, CollectionStats> {
    const entries = [...this.#byName].map(([name, { collection, attachment }]) => {
      const { stats, mode } = collection.state
      return [name, { ...stats.snapshot(), mode, ...attachment.stats(), ...this.addedStats.get(name)?.() }]
    })
    return Object.fromEntries(entries)
  }

  feedLagMs(): number {
    return Math.max(0, ...[...this.#byName.values()].map(({ attachment }) => attachment.stats().feedLagMs ?? 0))
  }

  /** Sends reads to their loaders from now on, and makes up for what was skipped while off. */
  close(): void {
    this.recompose()
    const off = this.collections().filter(({ state }) => state.mode === 'off')
    if (this.#hasSkipped) void this.#makeUpFor(off.map(({ state }) => wholeTarget(state)))
    this.#hasSkipped = false
  }

  /** Takes effect at once. The promise is that of the clear which entering or leaving `off` needs, and may be ignored. */
  #setMode(names: readonly string[], mode: Mode): Promise<void> {
    if (!MODES.includes(mode))
      throw badOption('The mode', `one of ${MODES.map((name) => `'${name}'`).join(', ')}`, mode)
    const crossing: Target[] = []
    for (const name of names) {
      const registered = this.#byName.get(name) as Registered
      const { state } = registered.collection
      if ((state.mode === 'off') !== (mode === 'off')) crossing.push(wholeTarget(state))
      state.mode = mode
      this.#compose(registered)
    }
    this.#noteOff()
    if (crossing.length === 0) return Promise.resolve()
    if (mode === 'off') return this.#clearBeforeOff(crossing)
    const cleared = this.#makeUpFor(crossing).then((hasLanded) => {
      if (hasLanded) return
      const remedy = 'It is retried in the background; until it lands, this process reads its loaders.'
      throw new UnstaleError(
        'INVALIDATION_FAILED',
        'The clear on leaving the mode off did not reach the store.',
        remedy,
      )
    })
    cleared.catch(ignore)
    return cleared
  }

  /** The process may never leave `off`, so nothing may be left that its writes would make stale. A failure is retried. */
  async #clearBeforeOff(targets: readonly Target[]): Promise<void> {
    const { writer, near } = this.#core
    const changes = targets.map(({ name, kind }) => new Change({ name, kind }, true))
    await Promise.allSettled([
      ...changes.map((change) => writer.invalidator.send(change)),
      this.isOff && near.stopHolding(),
    ])
  }

  #makeUpFor(targets: readonly Target[]): Promise<boolean> {
    const skipped = [...this.#skippedTags.values()]
    this.#skippedTags.clear()
    return this.#core.writer.insist([...targets, ...skipped])
  }

  #noteOff(): void {
    this.isOff = [...this.#core.states.values()].every(({ mode }) => mode === 'off')
    this.#core.writer.invalidator.onSkippedTag = this.isOff ? this.#noteSkippedTag : undefined
  }

  readonly #noteSkippedTag = (target: Target): void => {
    const kept = this.#skippedTags.size < MAX_SKIPPED_TAGS ? target : ALL_TAGS
    this.#skippedTags.set(kept.name, kept)
    this.#hasSkipped = true
  }

  #compose(registered: Registered): void {
    const { reader, near, isClosed } = this.#core
    const { state, policy } = registered.collection
    const mode = isClosed ? 'bypass' : state.mode
    const checked = this.#services.checks.routeOf(state, policy)
    state.seams.route = mode === 'on' ? checked : mode === 'shadow' ? registered.attachment.shadow : reader.loadUncached
    if (mode === 'on' && policy.nearBytes > 0) registered.copies ??= near.copies(state, policy.nearBytes)
    state.near = mode === 'on' && !checked ? registered.copies : undefined
  }

  /** Whoever still holds the earlier definition gets its own loader's values, from the store while the name is `on`. */
  #retire({ collection: { state }, copies }: Registered): void {
    const { reader, states } = this.#core
    copies?.close()
    state.near = undefined
    state.seams.beforeLease = undefined
    state.seams.route = (request) => {
      const isServed = states.get(state.name)?.mode === 'on' && !this.#core.isClosed
      if (isServed && !this.#services.checks.checksEveryHit) reader.read(request)
      else reader.loadUncached(request)
    }
    // Its writes must invalidate, whatever the mode was.
    state.mode = 'on'
  }
}

/** All are there from the start, so that every collection's have one hidden class. */
const noSeams = (): Seams => ({
  route: undefined,
  mayServe: undefined,
  onHit: undefined,
  beforeLease: undefined,
  addDependencies: undefined,
  afterLoad: undefined,
  writtenWithin: undefined,
})
