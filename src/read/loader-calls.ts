/** Turns loads into calls of `load` and `loadMany`, within each collection's `maxConcurrentLoads`. */
import { UnstaleError } from '../base/errors.ts'
import { groupBy } from '../base/group.ts'
import type { CapturedContext, Timer } from '../base/runtime.ts'
import { Dependencies } from '../tags/dependencies.ts'
import { Batcher } from '../transport/batcher.ts'
import { inOrder, mayBeOneIdsFault } from './batch-results.ts'
import type { Filler } from './filler.ts'
import { Context } from './load-context.ts'
import type { Load } from './loads.ts'
import { ParentLoad } from './parent-load.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'
import type { Job, Slots } from './slots.ts'

const MAX_QUEUED_IDS = 100_000
const MAX_QUEUE_MS = 30_000
/** Each result of a batch depends on all that the batch read, which would grow with the square of its size. */
const MAX_INHERITING_BATCH = 100
const MAX_INHERITED_PER_BATCH = 250_000

export class LoaderCalls {
  readonly parts: Parts
  readonly filler: Filler
  /** Those that more readers may join, or that may share a call of `loadMany`, wait for the end of the turn. */
  readonly #gathering: Batcher<Load>

  constructor(parts: Parts, filler: Filler) {
    this.parts = parts
    this.filler = filler
    this.#gathering = new Batcher(parts.client, async (loads) => this.#callTogether(loads))
  }

  start(load: Load): void {
    if (load.lease && !isBatched(load)) new LoaderCall(this, [load]).enter()
    else this.#gathering.add(load, undefined)
  }

  #callTogether(loads: readonly Load[]): void {
    for (const batch of groupBy(loads, batchOf).values()) {
      const size = batch[0].first.state.inherits ? MAX_INHERITING_BATCH : batch.length
      while (batch.length > 0) new LoaderCall(this, batch.splice(0, size)).enter()
    }
  }
}

const isBatched = ({ first }: Load): boolean => first.policy.loadMany !== undefined && !first.isPrivate

/** Two spellings of a UUID have different shapes, and in one call they would get one row back. */
function batchOf(load: Load): unknown {
  const { state, scope, shape } = load.first
  return isBatched(load) ? `${shape} ${state.keyPrefix}${scope ?? ''}` : load
}

/** One call of a loader. It belongs to no caller, and ends its loads exactly once. */
class LoaderCall extends ParentLoad implements Job {
  isWaiting = true
  readonly #calls: LoaderCalls
  readonly #first: Request
  readonly #context: Context
  /** Emptied when they are ended, so that a late result finds nobody. */
  #loads: readonly Load[]
  #slots: Slots | undefined
  #deadline: Timer | undefined
  #startedAt = 0

  constructor(calls: LoaderCalls, loads: readonly Load[]) {
    super(calls.parts, loads[0].first.scope)
    this.#calls = calls
    this.#loads = loads
    this.#first = loads[0].first
    this.#context = new Context(loads)
    for (const load of loads) load.call = this
  }

  enter(): void {
    const { slots } = this.#first.state
    this.noteAbort()
    slots.offer(this)
    if (!this.isWaiting) return
    for (const load of this.#loads) for (const request of load.requests) this.include(request)
    if (!this.isWaiting) return
    if (slots.queuedIds >= MAX_QUEUED_IDS) {
      this.#fail(this.#overloaded(`has ${MAX_QUEUED_IDS} ids queued for loading`))
      return
    }
    slots.queuedIds += this.#loads.length
    const giveUp = (): void => this.#fail(this.#overloaded(`found no free slot for a load within ${MAX_QUEUE_MS} ms`))
    this.#deadline = this.parts.runtime.timer(MAX_QUEUE_MS, giveUp, this.#first.isAwaited)
  }

  include(request: Request): void {
    request.caller?.parent?.slot.offer(this)
  }

  noteAbort(): void {
    if (this.#loads.length === 0 || this.#loads.some((load) => load.leader)) return
    this.#fail(undefined)
    Context.abort(this.#context)
  }

  override waiting(): (readonly Request[])[] {
    return this.#loads.map((load) => load.everyone)
  }

  start(slots: Slots): void {
    this.#leaveQueue()
    const { runtime, client, fence, tracer } = this.parts
    const loads = this.#loads
    const { state, isAwaited } = this.#first
    const leader = loads[0].leader ?? loads.find((load) => load.leader)?.leader ?? this.#first
    const { policy } = leader
    this.#slots = slots
    this.#startedAt = runtime.now()
    this.dependencies = new Dependencies(client, fence, loads.every(needsNoSnapshot))
    if (state.near) this.dependencies.mark = state.near.mark()
    for (const load of loads) {
      load.stage = 'loading'
      load.mark = this.dependencies.mark
      load.startedAt = this.#startedAt
    }
    state.stats.loads += loads.length
    this.#deadline = runtime.timer(policy.loadTimeoutMs, () => this.#timeOut(), isAwaited)

    const single = loads.length === 1 ? policy.load : undefined
    const ids = (): unknown[] => loads.map(({ first }) => first.id)
    const call = (): unknown =>
      single ? single(this.#first.id, this.#context) : policy.loadMany?.(ids(), this.#context)
    const traced = tracer && ((): unknown => tracer.aroundLoad(this.#describe(), call))
    const run = (): unknown =>
      this.run(traced ?? call).then(
        (result) => this.#returned(result, single !== undefined),
        (error) => this.#threw(error),
      )
    const context = this.#contextOf(leader)
    if (context) runtime.loads.untraced(() => context.run(run))
    else runtime.detached(run)
  }

  #contextOf({ caller, policy, scope }: Request): CapturedContext | undefined {
    const context = caller?.context
    return context && (policy.isInline || this.parts.suitsScope(context, scope as string)) ? context : undefined
  }

  #describe(): Parameters<NonNullable<Parts['tracer']>['aroundLoad']>[0] {
    const causes = [...new Set(this.#loads.flatMap(({ requests }) => requests.map(({ caller }) => caller?.cause)))]
    return { collection: this.#first.state.name, ids: this.#loads.length, causes, signal: this.#context.signal }
  }

  #returned(result: unknown, isSingle: boolean): void {
    const loads = this.#loads
    let values: unknown[]
    try {
      values = isSingle || loads.length === 0 ? [result] : inOrder(loads, result)
    } catch (error) {
      this.#threw(error)
      return
    }
    this.#loads = []
    const { dependencies } = this
    const { state, policy } = this.#first
    if (dependencies.tags) state.hasTags = true
    if (!policy.isInline) state.inherits ||= dependencies.tags !== undefined
    if ((dependencies.tags?.size ?? 0) * loads.length > MAX_INHERITED_PER_BATCH) dependencies.doNotStore()
    for (let index = 0; index < loads.length; index++)
      this.#calls.filler.loaded(loads[index], values[index], dependencies)
    this.#stop()
  }

  #threw(error: unknown): void {
    const loads = this.#loads
    if (mayBeOneIdsFault(loads, error)) {
      this.#loads = []
      this.#stop()
      const middle = loads.length >> 1
      for (const half of [loads.slice(0, middle), loads.slice(middle)]) new LoaderCall(this.#calls, half).enter()
    } else {
      this.#first.state.stats.errors += loads.length
      this.#fail(error)
      this.#stop()
    }
  }

  #timeOut(): void {
    const { state, policy } = this.#first
    const problem = `A load of ${JSON.stringify(state.name)} did not settle within ${policy.loadTimeoutMs} ms.`
    const isForWrite = this.waiting().some((requests) => requests.some(({ caller }) => caller?.isInWrite))
    const remedy = isForWrite
      ? 'It was asked for inside a write: if open writes hold every connection of the pool, the loader never gets one. Give loaders a pool of their own, or read through the transaction.'
      : 'Check the database, or raise loadTimeout.'
    const error = new UnstaleError('LOAD_TIMEOUT', problem, remedy)
    state.stats.errors += this.#loads.length
    this.#fail(error)
    this.#stop()
    Context.abort(this.#context, error)
  }

  #stop(): void {
    if (!this.isRunning) return
    this.end()
    this.#first.state.stats.timeLoad(this.parts.runtime.now() - this.#startedAt)
    this.slot.returnTo(this.#slots as Slots)
    this.#deadline?.cancel()
  }

  #fail(error: unknown): void {
    this.#leaveQueue()
    const loads = this.#loads
    this.#loads = []
    for (const load of loads) this.#calls.filler.failed(load, error)
  }

  #leaveQueue(): void {
    if (this.isWaiting && this.#deadline) {
      this.#deadline.cancel()
      this.#first.state.slots.queuedIds -= this.#loads.length
    }
    this.isWaiting = false
  }

  #overloaded(fault: string): UnstaleError {
    const problem = `The collection ${JSON.stringify(this.#first.state.name)} ${fault}.`
    return new UnstaleError('OVERLOADED', problem, 'Shed load, add loadMany, or raise maxConcurrentLoads.')
  }
}

/** A load that has a snapshot, or will not be stored, has no use for another. */
const needsNoSnapshot = ({ lease }: Load): boolean => !lease || lease.hasSnapshot
