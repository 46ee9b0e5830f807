import { checkNames, listOf, oneOf, requiredFunction } from '../base/checks.ts'
import { framework } from '../base/foreign-reads.ts'
import { copyId, idText } from '../base/ids.ts'
import { scoped } from '../base/scope.ts'
import { versionText } from '../base/versions.ts'
import { ignore } from '../base/waits.ts'
import type {
  Collection,
  Inspection,
  InspectOptions,
  InvalidateOptions,
  Mode,
  ReadOptions,
  WarmOptions,
  WarmProgress,
} from '../contract/api.ts'
import { copySuitsCall } from '../read/fitness.ts'
import { type KeptCopy, valueOfCopy } from '../read/near-copies.ts'
import type { ParentLoad } from '../read/parent-load.ts'
import type { Policy } from '../read/policy.ts'
import { type Caller, keyText, type Parent, Request, type State } from '../read/request.ts'
import { FAILED_READ } from '../read/unstored.ts'
import { privateTag } from '../tags/names.ts'
import { entryTarget, type Target, wholeTarget } from '../write/target.ts'
import { abortable, checkSignal, signalOf } from './aborts.ts'
import { type Core, type Features, KEYS } from './core.ts'
import { IdFields } from './id-fields.ts'
import { warm } from './warm.ts'

/** A larger call is worked off in parts, so that it blocks the event loop and fills the queues no more than this. */
const IDS_AT_ONCE = 2_000
/** No id has this text. */
const NO_ID = ''
const BOUND_CALLS = [
  'getMany',
  'write',
  'writeThrough',
  'invalidate',
  'invalidateMany',
  'clear',
  'warm',
  'hotIds',
  'inspect',
  'setMode',
] as const

export interface Services extends Features {
  setMode(name: string, mode: Mode): Promise<void>
}

/** The calls of a collection: each turns ids into requests for the reader, or targets for the writer. */
export class CacheCollection implements Collection<unknown, unknown> {
  readonly name: string
  readonly state: State
  readonly policy: Policy
  readonly #core: Core
  readonly #services: Services
  readonly #idFields = new IdFields()

  constructor(core: Core, services: Services, state: State, policy: Policy) {
    this.name = state.name
    this.#core = core
    this.#services = services
    this.state = state
    this.policy = policy
    // The calls work apart from the collection, as in `ids.map(users.invalidate)`.
    for (const call of BOUND_CALLS) Object.assign(this, { [call]: this[call].bind(this) })
  }

  /** An arrow, since a bound function would add a step to every hit. */
  readonly get = (given: unknown, options?: ReadOptions): Promise<unknown> => this.read(this.policy, given, options)

  read(policy: Policy, given: unknown, options: ReadOptions | undefined): Promise<unknown> {
    try {
      const signal = options && signalOf(options)
      const id = this.#normalize(given)
      const scope = this.#scope()
      const name = this.#name(id, scope)
      const copy = this.findNear(policy, id, name, scope)
      if (copy) return Promise.resolve(valueOfCopy(copy))
      return this.#getFromStore(policy, id, `${name}`, scope, signal)
    } catch (error) {
      return this.#refuse(error)
    }
  }

  getMany(given: Iterable<unknown>, options?: ReadOptions): Promise<unknown[]> {
    return this.#getInParts(given, options).catch((error) => this.#refuse(error))
  }

  /** As when a request is rejected: a loader that catches the error must not cache its fallback. */
  #refuse(error: unknown): Promise<never> {
    this.parent()?.dependencies.doNotStore(FAILED_READ)
    return Promise.reject(error)
  }

  async #getInParts(given: Iterable<unknown>, options: ReadOptions | undefined): Promise<unknown[]> {
    const signal = signalOf(options)
    const listed = listOf(given, 'The ids of getMany', 'BAD_ID')
    const scope = this.#scope()
    const values = new Array<unknown>(listed.length)
    for (let from = 0; from < listed.length; from += IDS_AT_ONCE) {
      if (from > 0) await new Promise<void>((resolve) => this.#core.parts.client.defer(resolve))
      if (signal) checkSignal(signal)
      await this.#getPart(listed.slice(from, from + IDS_AT_ONCE), values, from, scope, signal)
    }
    return values
  }

  write<R>(id: unknown, commit: () => R | PromiseLike<R>): Promise<R> {
    try {
      requiredFunction(commit, 'The callback of write')
      return this.#core.writer.write(this.targets(id), () => commit())
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async writeThrough<R>(id: unknown, commit: () => R | PromiseLike<R>): Promise<R> {
    requiredFunction(commit, 'The callback of writeThrough')
    const targets = this.targets(id)
    if (targets.length > 1) return this.#core.writer.write(targets, () => commit())
    return this.#services.writeThrough(this.lookup(id), targets[0], commit)
  }

  invalidate(id: unknown, options?: InvalidateOptions): Promise<void> {
    try {
      const { writer } = this.#core
      // `ids.map(users.invalidate)` passes an index.
      if (typeof options === 'object') return this.#invalidateWith(this.targets(id), options)
      return typeof id === 'object' ? writer.invalidateAll(this.targets(id)) : writer.invalidate(this.target(id))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(ids: Iterable<unknown>): Promise<void> {
    const listed = listOf(ids, 'The ids of invalidateMany', 'BAD_ID')
    const scope = this.#scope()
    const errors: unknown[] = []
    const targetsOf = (part: number): Target[] =>
      listed.slice(part * IDS_AT_ONCE, (part + 1) * IDS_AT_ONCE).flatMap((id) => {
        try {
          return this.targets(id, scope)
        } catch (error) {
          // The writes have committed, so one bad id must not leave the others stale.
          if (errors.length === 0) errors.push(error)
          return []
        }
      })
    await this.#core.writer.invalidateInParts(Math.ceil(listed.length / IDS_AT_ONCE), targetsOf)
    if (errors.length > 0) throw errors[0]
  }

  async clear(): Promise<void> {
    await this.#core.writer.invalidate(wholeTarget(this.state))
  }

  warm(ids: Iterable<unknown> | AsyncIterable<unknown>, options: WarmOptions = {}): Promise<WarmProgress> {
    const { runtime, reader } = this.#core
    return warm(runtime, (id, signal) => this.get(id, { signal }), ids, options).finally(() => reader.filler.drain())
  }

  async hotIds(): Promise<unknown[]> {
    const scope = this.#scope()
    return (await this.#services.hotIds(this.name)).filter((hot) => hot.scope === scope).map(({ id }) => id)
  }

  async inspect(id: unknown, options?: InspectOptions): Promise<Inspection<unknown>> {
    // `ids.map(users.inspect)` passes an index.
    if (typeof options === 'object') checkNames(options, ['compare'], 'inspect')
    return this.#services.inspect(this.lookup(id), oneOf(options?.compare, [false, true], 'compare of inspect'))
  }

  setMode(mode: Mode): Promise<void> {
    return this.#services.setMode(this.name, mode)
  }

  target(given: unknown, scope = this.#scope()): Target {
    const id = this.#normalize(given)
    const target = entryTarget(this.state, keyText(id, `${this.#name(id, scope)}`, scope), id, scope)
    return this.policy.tracksWrites ? { ...target, companion: { name: privateTag(target.name), kind: 'tag' } } : target
  }

  /** The id's entry and, if a whole row was passed for the id, the entry of the id within that row. */
  targets(given: unknown, scope = this.#scope()): Target[] {
    if (typeof given !== 'object' || this.policy.normalize) return [this.target(given, scope)]
    return this.#idFields.idsIn(given).map((id) => this.target(id, scope))
  }

  /** A request that names the id, and that nobody waits for. */
  lookup(given: unknown, policy = this.policy, resolve?: Caller['resolve'], reject?: Caller['reject']): Request {
    const id = this.#normalize(given)
    const scope = this.#scope()
    return this.#unawaited(policy, id, this.#name(id, scope), scope, resolve, reject)
  }

  /** Counts a read, and finds the near copy that may answer it. */
  findNear(policy: Policy, id: unknown, name: string | number, scope: string | undefined): KeptCopy | undefined {
    const { near, stats } = this.state
    if (--stats.untilNoted === 0) stats.note(id, scope)
    const copy = near && policy.nearBytes > 0 ? near.find(name) : undefined
    if (!copy || (policy.isInline && !copySuitsCall({ policy, id, scope }, copy, this.#core.runtime.now())))
      return undefined
    const parent = this.parent()
    if (parent) /* @pass-on-copy */ near?.passOn(copy, parent.dependencies)
    stats.hits++
    stats.nearHits++
    if (policy.sample > 0 && this.#core.runtime.random() < policy.sample)
      this.state.seams.onHit?.(this.#unawaited(policy, id, name, scope))
    return copy
  }

  belongsTo(core: Core): boolean {
    return core === this.#core
  }

  /** Notes a read, and finds the load that inherits from it. */
  parent(): Parent | undefined {
    if (framework.noteRead && (!this.policy.isInline || this.name === KEYS)) framework.noteRead(!!this.state.near)
    return this.currentLoad()
  }

  currentLoad(): Parent | undefined {
    const { parts } = this.#core
    const load = parts.runtime.loads.noteRead() as ParentLoad | undefined
    return load?.admits(parts) ? load : undefined
  }

  #unawaited(
    policy: Policy,
    id: unknown,
    name: string | number,
    scope: string | undefined,
    resolve: Caller['resolve'] = ignore,
    reject: Caller['reject'] = ignore,
  ): Request {
    const caller = this.#caller(policy, this.parent(), resolve, reject, scope)
    return new Request(this.state, policy, copyId(id), `${name}`, caller, 0)
  }

  /** The row has changed, so bad options are refused only once it is invalidated. */
  async #invalidateWith(targets: Target[], options: InvalidateOptions): Promise<void> {
    let version: string | undefined
    try {
      checkNames(options, ['rowVersion'], 'invalidate')
      if (options.rowVersion !== undefined) version = versionText(options.rowVersion)
    } finally {
      // Without versions of their own, this collection's fills would all be refused.
      await this.#core.writer.invalidateAll(
        targets.map((target) => ({ ...target, version: this.policy.rowVersion && version })),
      )
    }
  }

  #scope(): string | undefined {
    return this.state.isScoped ? this.#core.scopes?.current() : undefined
  }

  #normalize(id: unknown): unknown {
    const { normalize } = this.policy
    return normalize && id !== undefined && id !== null ? normalize(id) : id
  }

  /** The id's text, or an integer that has that text: a near hit need not build a string. */
  #name(id: unknown, scope: string | undefined): string | number {
    if (scope === undefined && Number.isSafeInteger(id)) return id as number
    return scoped(/* @scope-in-name */ scope, id === undefined && this.policy.mayLackId ? NO_ID : idText(id))
  }

  #caller(
    policy: Policy,
    parent: Parent | undefined,
    resolve: Caller['resolve'],
    reject: Caller['reject'],
    scope: string | undefined,
  ): Caller {
    const { parts, writer, runtime } = this.#core
    const write = writer.current
    // A scoped collection's result is shared within its scope, so its loader must not pick up a write's transaction.
    const context = policy.isInline
      ? runtime.capture()
      : scope === undefined
        ? undefined
        : (write?.outside ?? runtime.capture())
    return {
      resolve,
      reject,
      scope,
      parent,
      context,
      isInWrite: write !== undefined,
      cause: parts.tracer?.capture(),
    }
  }

  #request(policy: Policy, id: unknown, text: string, caller: Caller, index: number): Request {
    if (policy.tags) this.state.hasTags = true
    if (typeof id !== 'object') return new Request(this.state, policy, id, text, caller, index)
    if (!policy.isInline) this.#idFields.note(id)
    // A caller may change its own object while the read waits.
    return new Request(this.state, policy, copyId(id), text, caller, index)
  }

  #getFromStore(
    policy: Policy,
    id: unknown,
    text: string,
    scope: string | undefined,
    signal?: AbortSignal,
  ): Promise<unknown> {
    const parent = this.parent()
    let request: Request | undefined
    const result = new Promise((resolve, reject) => {
      request = this.#request(policy, id, text, this.#caller(policy, parent, resolve, reject, scope), 0)
      this.#core.reader.submit(request)
    })
    return signal ? abortable(result, signal, () => request?.abort(signal.reason)) : result
  }

  #getPart(
    given: unknown[],
    values: unknown[],
    from: number,
    scope: string | undefined,
    signal?: AbortSignal,
  ): Promise<void> {
    const { policy } = this
    const parent = this.parent()
    const requests: Request[] = []
    const result = new Promise<void>((resolve, reject) => {
      let answered = 0
      const take = (value: unknown, index: number): void => {
        values[index] = value
        if (++answered === requests.length) resolve()
      }
      const caller = this.#caller(policy, parent, take, reject, scope)
      for (let index = 0; index < given.length; index++) {
        const id = this.#normalize(given[index])
        const name = this.#name(id, scope)
        const copy = this.findNear(policy, id, name, scope)
        if (copy) values[from + index] = valueOfCopy(copy)
        else requests.push(this.#request(policy, id, `${name}`, caller, from + index))
      }
      if (requests.length === 0) resolve()
      this.#core.reader.submitAll(requests)
    })
    if (!signal) return result
    return abortable(result, signal, () => {
      for (const request of requests) request.abort(signal.reason)
    })
  }
}
