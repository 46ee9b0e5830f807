import { UnstaleError } from '../base/errors.ts'
import { getOrAdd } from '../base/group.ts'
import type { Runtime, Timer } from '../base/runtime.ts'
import { ignore } from '../base/waits.ts'
import type { EntryRef, Reply, Stored } from '../contract/entries.ts'
import { type Layout, partitionOf } from '../contract/layout.ts'
import type { Store, WholeSession } from '../contract/store.ts'

/** Clients queue commands without limit while a server hangs, so stop handing them more. */
const MAX_OVERDUE_CALLS = 1_000
const PROBE_PAUSE_MS = 100
/** A timer this late shows that the process was blocked. */
const BLOCKED_MS = 5
/** Covers the round trips that a call may still need after that. */
const GRACE_MS = 250
/** Promise steps that an embedded store's batch stays open, so that callers a few `await`s apart share it. */
const GATHER_STEPS = 12
const RESOLVED = Promise.resolve()
const REMEDY =
  "Check the server, its client and the user's permissions, as unstale doctor does. Meanwhile reads use their loaders."

type Operation<T> = (session: WholeSession) => Promise<T>
/** Any call learns the layout first. */
const NOTHING: Operation<void> = () => RESOLVED
export type ReadAtOnce = (wanted: readonly EntryRef[], tags: readonly string[]) => Reply<Stored | null>

export interface ClientSettings {
  readonly store: Store
  /** The prefix as it starts a key: without `#`. */
  readonly keyPrefix: string
  readonly onError: ((error: Error) => void) | undefined
  readonly storeTimeoutMs: number
}

/** One server, and its breaker. */
export interface Shard {
  readonly name: string
  /** False from a failed call until a probe succeeds. */
  isUp: boolean
  overdueCalls: number
  nextProbeAt: number
}

const newShard = (name: string): Shard => ({ name, isUp: true, overdueCalls: 0, nextProbeAt: 0 })

/** The way to the store: a deadline on every call, and for each shard a breaker that spares readers the wait. */
export class StoreClient {
  readonly runtime: Runtime
  readonly store: Store
  readonly session: WholeSession
  readonly isEmbedded: boolean
  readonly readAtOnce: ReadAtOnce | undefined
  readonly timeoutMs: number
  /** Undefined until the store has first answered. */
  layout: Layout | undefined
  /** A bit for each partition with invalidations that wait for a retry, whose entries this process knows to be old. */
  behind = 0
  readonly #onError: ClientSettings['onError']
  readonly #home = newShard('')
  readonly #shards = new Map([['', this.#home]])
  #callsUnderWay = 0
  readonly #deferred: (() => void)[] = []

  constructor(runtime: Runtime, { store, keyPrefix, onError, storeTimeoutMs }: ClientSettings) {
    this.runtime = runtime
    this.store = store
    this.#onError = onError
    this.isEmbedded = store.embedded
    this.readAtOnce = store.readAtOnce?.bind(store, keyPrefix)
    this.timeoutMs = storeTimeoutMs
    this.session = store.open(keyPrefix, this.report) as WholeSession
    this.layout = this.session.layout()
  }

  get isUp(): boolean {
    if (!this.layout?.isSharded) return this.#home.isUp
    return this.partitions().every((partition) => this.shardOfPartition(partition).isUp)
  }

  get isIdle(): boolean {
    return this.#callsUnderWay === 0 && this.#deferred.length === 0
  }

  partitions(): number[] {
    return Array.from({ length: this.layout?.partitions ?? 1 }, (_, partition) => partition)
  }

  partitionOf(tag: string): number {
    return this.layout?.isSharded ? partitionOf(this.layout, tag) : 0
  }

  shardOfEntry(key: string): Shard {
    return this.layout?.isSharded ? getOrAdd(this.#shards, this.layout.shardOfEntry(key), newShard) : this.#home
  }

  shardOfPartition(partition: number): Shard {
    return this.layout?.isSharded
      ? getOrAdd(this.#shards, this.layout.shardOfPartition(partition), newShard)
      : this.#home
  }

  isBehindOn(tag: string): boolean {
    return this.behind !== 0 && (this.behind & (1 << this.partitionOf(tag))) !== 0
  }

  /** Learns the layout, which whatever names a partition needs first. */
  async prepare(): Promise<Layout> {
    if (!this.layout) await this.call(this.#home, NOTHING)
    return this.layout as Layout
  }

  /** Like `prepare`, for a reader: false at once while the breaker is open. */
  async tryToPrepare(): Promise<boolean> {
    if (this.#home.isUp) await this.prepare().catch(ignore)
    else this.probe(this.#home, NOTHING)
    return this.layout !== undefined
  }

  /** Runs `task` when this turn's calls have been made, outside their contexts, and together with the turn's others. */
  readonly defer = (task: () => void): void => {
    if (this.#deferred.push(task) > 1) return
    if (this.isEmbedded) void this.runtime.detached(() => afterSteps(GATHER_STEPS).then(this.#runDeferred))
    else this.runtime.endOfTurn(this.#runDeferred)
  }

  readonly report = (error: Error): void => {
    const onError = this.#onError
    if (!onError) this.runtime.warn(error)
    else void (async () => onError(error))().catch(() => this.runtime.warn(error))
  }

  /** Rejects with STORE_UNAVAILABLE, and opens the shard's breaker, on a fault or at the deadline. */
  call<T>(shard: Shard, operation: Operation<T>): Promise<T> {
    return this.#callWithDeadline(shard, operation, true)
  }

  /** Like `call`, for what reads can do without: the breaker stays as it is. */
  attempt<T>(shard: Shard, operation: Operation<T>): Promise<T> {
    return this.#callWithDeadline(shard, operation, false)
  }

  /** Tries, in the background, a call that the open breaker has spared its caller. */
  probe(shard: Shard, operation: Operation<unknown>): void {
    if (shard.isUp || this.runtime.now() < shard.nextProbeAt) return
    shard.nextProbeAt = Number.POSITIVE_INFINITY
    this.attempt(shard, operation).then(
      () => Object.assign(shard, { isUp: true, nextProbeAt: 0 }),
      () => Object.assign(shard, { nextProbeAt: this.runtime.now() + PROBE_PAUSE_MS }),
    )
  }

  async #learnLayout(): Promise<WholeSession> {
    await this.session.prepare()
    this.layout = this.session.layout()
    return this.session
  }

  readonly #runDeferred = (): void => {
    for (const task of this.#deferred.splice(0)) task()
  }

  #callWithDeadline<T>(shard: Shard, operation: Operation<T>, trips: boolean): Promise<T> {
    return new Promise((resolve, reject) => {
      if (shard.overdueCalls >= MAX_OVERDUE_CALLS)
        return reject(this.#fault(shard, trips, `The store has left ${MAX_OVERDUE_CALLS} calls unanswered.`))
      const startedAt = this.runtime.now()
      let state: 'waiting' | 'overdue' | 'answered' = 'waiting'
      let deadline: Timer | undefined
      const overdue = (): void => {
        deadline = this.#afterGrace(startedAt, () => {
          if (state !== 'waiting') return
          state = 'overdue'
          shard.overdueCalls++
          this.#callsUnderWay--
          reject(this.#fault(shard, trips, `The store did not answer within ${this.timeoutMs} ms.`))
        })
      }
      const isInTime = (): boolean => {
        const wasWaiting = state === 'waiting'
        if (wasWaiting) this.#callsUnderWay--
        else shard.overdueCalls--
        state = 'answered'
        deadline?.cancel()
        return wasWaiting
      }
      const failed = (error: unknown): void => {
        const cause = withoutArguments(error)
        if (isInTime())
          reject(this.#fault(shard, trips, `The store failed: ${cause.message.replace(/\.$/, '')}.`, cause))
      }
      this.#callsUnderWay++
      try {
        const calling = this.layout ? operation(this.session) : this.#learnLayout().then(operation)
        calling.then((reply) => isInTime() && resolve(reply), failed)
      } catch (error) {
        return failed(error)
      }
      const watch = (): void => {
        if (state === 'waiting') deadline = this.runtime.timer(this.timeoutMs, overdue)
      }
      // An embedded store has answered by the next step, as a rule.
      if (this.isEmbedded) void RESOLVED.then(watch)
      else watch()
    })
  }

  /** After a long synchronous task timers run before sockets are read, which is no fault of the server's. */
  #afterGrace(startedAt: number, expire: () => void): Timer | undefined {
    const lateMs = this.runtime.now() - startedAt - this.timeoutMs
    if (this.isEmbedded || lateMs < BLOCKED_MS) return void this.defer(expire)
    return this.runtime.timer(Math.min(lateMs + GRACE_MS, this.timeoutMs), () => this.defer(expire), true)
  }

  #fault(shard: Shard, trips: boolean, problem: string, cause?: Error): UnstaleError {
    const error = new UnstaleError('STORE_UNAVAILABLE', problem, REMEDY, cause)
    if (trips && shard.isUp) {
      shard.isUp = false
      this.report(error)
    }
    return error
  }
}

async function afterSteps(steps: number): Promise<void> {
  for (let step = 0; step < steps; step++) await undefined
}

/** A client's error can carry its command's arguments: cached values, or a password. */
function withoutArguments(error: unknown): Error {
  const { name = 'Error', message = String(error), code } = Object(error) as NodeJS.ErrnoException
  return Object.assign(new Error(message || code || name), { name }, code === undefined ? {} : { code })
}
