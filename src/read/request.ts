import { hashText } from '../base/hash.ts'
import { copyId, foldedIdText, isHashed } from '../base/ids.ts'
import type { CapturedContext, WatchedLoad } from '../base/runtime.ts'
import { scoped } from '../base/scope.ts'
import { foldUuids, uuidCases } from '../base/uuids.ts'
import type { Names } from '../codec/entry.ts'
import type { EntryRef } from '../contract/entries.ts'
import type { Dependencies } from '../tags/dependencies.ts'
import type { Policy } from './policy.ts'
import type { Slots } from './slots.ts'
import type { CollectionState } from './state.ts'
import { FAILED_READ } from './unstored.ts'

export type State = CollectionState<Seams>

/** The places where a feature joins a collection's reads. */
export interface Seams {
  /** The read strategy, in place of reading the store. */
  route?: ((request: Request) => void) | undefined
  /** Says whether the store may serve the request now, and otherwise takes it over. */
  mayServe?: ((request: Request) => boolean) | undefined
  /** Called for the share of hits that `sample` asks for, before they are answered. */
  onHit?: ((request: Request) => void) | undefined
  /** May settle some of the misses. Never rejects. */
  beforeLease?: ((misses: readonly Request[]) => Promise<void>) | undefined
  /** Adds what a result must depend on beside its own tags. */
  addDependencies?: ((request: Request, declared: readonly string[], to: Dependencies) => void) | undefined
  /** Asked once the result's tags have been checked, and before anyone gets it. */
  afterLoad?:
    | ((load: LoadRecord, tags: readonly string[], isFenced: boolean) => 'keep' | 'return' | 'again')
    | undefined
  writtenWithin?: ((loads: readonly LoadRecord[], ms: number) => boolean) | undefined
}

export interface LoadRecord {
  readonly first: Request
  readonly requests: readonly Request[]
  readonly isLeased: boolean
  readonly startedAt: number
  /** The loader was told that nothing had been invalidated since then. */
  quietSince: number | undefined
}

/** A load, as the reads that its loader makes see it. */
export interface Parent extends WatchedLoad {
  readonly prefix: string
  readonly scope: string | undefined
  readonly dependencies: Dependencies
  /** What it can lend to a load that it waits for. */
  readonly slot: Slots
  /** For each id that it is loading, the requests that wait for it. */
  waiting(): (readonly Request[])[]
}

/** One call of `get` or `getMany`. */
export interface Caller {
  readonly scope: string | undefined
  readonly parent: Parent | undefined
  /** Where the loader runs. */
  readonly context: CapturedContext | undefined
  readonly isInWrite: boolean
  /** From the tracer. */
  readonly cause: unknown
  resolve(value: unknown, index: number): void
  reject(error: unknown): void
}

/** What a request that does not load is answered with: a stored value that nothing had invalidated when it began. */
export interface Peeked {
  readonly value: unknown
  readonly token: string
  readonly names: Names
  readonly ageMs: number
  /** Negative inside a stale window. */
  readonly leftMs: number
}

/**
 *     read         takes a stored value, or else loads
 *     shadow       loads even if a value is stored, and waits for no other process
 *     background   loads for the library itself; nobody waits for it
 *     find         takes a stored value, and never loads
 *     look         like `find`, but counts and keeps nothing, and also sees a value in its stale window
 */
export type Purpose = 'read' | 'shadow' | 'background' | 'find' | 'look'

/** The text of an id in its entry's key, which is the same for each spelling of a UUID. */
export const keyText = (id: unknown, idText: string, scope: string | undefined): string =>
  foldUuids(isHashed(idText) && id !== undefined ? scoped(scope, foldedIdText(id)) : idText)

/** One caller's wait for one id, from its first read of the store until it has an answer. */
export class Request implements EntryRef {
  readonly key: string
  readonly shape: number
  /** Equal for requests that may share a load: like the key, with the id as it was spelled. */
  readonly name: string
  readonly state: State
  readonly policy: Policy
  readonly id: unknown
  readonly idText: string
  readonly scope: string | undefined
  /** Let go on settling, or its promise would keep the value alive for as long as the batch. */
  caller: Caller | undefined
  readonly #index: number
  purpose: Purpose = 'read'
  /** What it loads is neither stored nor shared. */
  isPrivate: boolean
  /** Sees a loaded value before the caller does. */
  onLoaded: ((value: unknown) => void) | undefined
  /** The name of its collection's generation, once it has been on its way to the store. */
  generation = ''
  /** It has seen the claim of the load that it follows still standing. */
  mayShare = false
  /** A replica has already proved too far behind for it. */
  needsPrimary = false
  /** When the first miss was seen. */
  missedAt: number | undefined
  /** Loads, anywhere, that this request has waited on to no avail. */
  failedWaits = 0
  /** The token of a stored value that is of no use to it, or '' if the store is known to have none. */
  rejected: string | undefined
  /** The token of a lease that it has seen standing. */
  awaited: string | undefined
  load: { noteAbort(): void } | undefined

  constructor(state: State, policy: Policy, id: unknown, idText: string, caller: Caller, index: number) {
    const text = typeof id === 'number' && caller.scope === undefined ? idText : keyText(id, idText, caller.scope)
    this.name = state.loadPrefix + idText
    this.key = text === idText && state.definition === 0 ? this.name : state.keyPrefix + text
    // Spellings share invalidations but not values, since a text column tells them apart.
    const cases = text === idText ? '' : uuidCases(idText)
    this.shape = cases === '' ? state.shape : hashText(cases ?? 'mixed', state.shape)
    // An inline loader may hold the write's transaction.
    this.isPrivate = cases === undefined || (policy.isInline && /* @inline-in-write */ caller.isInWrite)
    this.state = state
    this.policy = policy
    this.id = id
    this.idText = idText
    this.scope = caller.scope
    this.caller = caller
    this.#index = index
  }

  /** Another request for the same id, which no load depends on. */
  again(
    purpose: Purpose,
    resolve: (value: never) => void,
    reject: Caller['reject'],
    context?: CapturedContext,
  ): Request {
    const caller = {
      scope: this.scope,
      parent: undefined,
      context,
      isInWrite: false,
      cause: undefined,
      resolve,
      reject,
    }
    const request = new Request(this.state, this.policy, copyId(this.id), this.idText, caller as Caller, 0)
    request.purpose = purpose
    return request
  }

  /** Another load of the id, to compare with what is cached. */
  sample(resolve: (value: never) => void, reject: Caller['reject']): Request {
    return Object.assign(this.again('background', resolve, reject, this.caller?.context), { needsPrimary: true })
  }

  get isAwaited(): boolean {
    return this.purpose === 'read' || this.purpose === 'shadow'
  }

  get neverLoads(): boolean {
    return this.purpose === 'find' || this.purpose === 'look'
  }

  get isSettled(): boolean {
    return this.caller === undefined
  }

  /** Makes the load that is waiting for this request depend on its entry. Returns that load's dependencies. */
  passOn(): Dependencies | undefined {
    const dependencies = this.caller?.parent?.dependencies
    if (!dependencies) return undefined
    if (this.generation === '') dependencies.doNotStore()
    else {
      /* @depend-on-id */ dependencies.add(this.key)
      /* @depend-on-generation */ dependencies.add(this.generation)
    }
    for (const feed of this.state.feeds) /* @depend-on-feed */ dependencies.dependOnFeed(feed)
    return dependencies
  }

  resolve(value: unknown): void {
    const { caller } = this
    this.caller = undefined
    caller?.resolve(value, this.#index)
  }

  /** Making a copy runs the user's own types, which may throw. */
  resolveWith(copy: () => unknown): void {
    try {
      this.resolve(copy())
    } catch (error) {
      this.reject(error)
    }
  }

  reject(error: unknown): void {
    const { caller } = this
    this.caller = undefined
    // A loader that catches the error would cache its fallback, which no invalidation is bound to reach.
    /* @failed-read */ caller?.parent?.dependencies.doNotStore(FAILED_READ)
    caller?.reject(error)
  }

  abort(reason: unknown): void {
    if (this.isSettled) return
    this.reject(reason)
    this.load?.noteAbort()
  }

  countMiss(now: number): void {
    if (this.missedAt !== undefined) return
    this.missedAt = now
    if (this.isAwaited) this.state.stats.misses++
  }
}

/** Groups the requests that ask the same of the store and would judge its answer alike, so that one does for all. */
export function groupAlike(requests: Request[]): Request[][] {
  if (requests.length === 1) return [requests]
  const groups: Request[][] = []
  const byId = new Map<string, Request[]>()
  for (const request of requests) {
    const group = byId.get(request.idText)
    if (group && areAlike(group[0], request)) group.push(request)
    else byId.set(request.idText, groups[groups.push([request]) - 1])
  }
  return groups
}

const areAlike = (a: Request, b: Request): boolean =>
  a.state === b.state && a.policy === b.policy && a.purpose === b.purpose && a.awaited === b.awaited
