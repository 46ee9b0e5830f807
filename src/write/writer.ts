import { UnstaleError } from '../base/errors.ts'
import type { AsyncContext, Runtime, WorkWatch } from '../base/runtime.ts'
import { allSettled, ignore } from '../base/waits.ts'
import { GUARD_MS } from '../contract/tags.ts'
import { Guards, type WhenDown } from './guards.ts'
import type { Invalidator } from './invalidator.ts'
import { OpenWrite } from './open-write.ts'
import { Change, type Target } from './target.ts'
import { Unfinished } from './unfinished.ts'

/** A write whose start and end are separate calls. */
export interface ExplicitWrite {
  guard(targets: readonly Target[]): Promise<void>
  end(outcome: 'ended' | 'unknown'): Promise<void>
}

type GuardMore = (targets: readonly Target[]) => Promise<void>

/** Sends each invalidation either to the store or, inside a `write`, to that write. */
export class Writer {
  readonly invalidator: Invalidator
  /** For transactions that a call may be part of without any `write` around them. */
  readonly listeners = new Set<(targets: readonly Target[]) => void>()
  readonly #runtime: Runtime
  readonly #whenDown: WhenDown
  readonly #writing: AsyncContext<OpenWrite>
  readonly #work: WorkWatch
  #running = 0
  #onDrained: (() => void)[] = []

  constructor(invalidator: Invalidator, whenDown: WhenDown) {
    this.invalidator = invalidator
    this.#runtime = invalidator.client.runtime
    this.#whenDown = whenDown
    this.#writing = this.#runtime.shared('writing', () => this.#runtime.context())
    this.#work = workOfWrites(this.#runtime, this.#writing)
  }

  /** The write that the caller is inside, if it has not ended. */
  get current(): OpenWrite | undefined {
    const write = this.#writing.current()
    return /* @joined-write */ write?.isOpen ? write : undefined
  }

  invalidate(target: Target): Promise<void> {
    return this.current || this.listeners.size > 0
      ? this.invalidateAll([target])
      : this.invalidator.apply(afterCommit(target))
  }

  invalidateAll(targets: readonly Target[]): Promise<void> {
    const write = this.current
    this.#tellTransactions(targets)
    return write ? this.#guard(write, targets) : this.invalidateCommitted(targets)
  }

  invalidateCommitted(targets: readonly Target[]): Promise<void> {
    return this.invalidator.applyAll(targets.map(afterCommit))
  }

  /** For more targets than should be worked out in one go. Every part is sent, even if an earlier one fails. */
  async invalidateInParts(count: number, targetsOf: (part: number) => Target[]): Promise<void> {
    // The parts of a write that may end meanwhile must all join it now.
    if (this.current || this.listeners.size > 0)
      return this.invalidateAll(Array.from({ length: count }, (_, part) => targetsOf(part)).flat())
    this.#running++
    const sent: Promise<void>[] = []
    try {
      for (let part = 0; part < count; part++) {
        if (part > 0) await new Promise<void>((resolve) => this.invalidator.client.defer(resolve))
        sent.push(this.invalidateAll(targetsOf(part)))
        sent[part].catch(ignore)
      }
      await allSettled(sent)
    } finally {
      this.#ended()
    }
  }

  /** Guards `targets`, then runs `commit` as a write of its own or as part of the one that the caller is in. */
  write<R>(targets: readonly Target[], commit: (guard: GuardMore) => R): Promise<Awaited<R>> {
    const write = this.current ?? new OpenWrite(this.#runtime.capture(), new Unfinished(this.#runtime, this.#work))
    const guard: GuardMore = (more) => {
      this.#tellTransactions(more)
      return this.#guard(write, more)
    }
    this.#running++
    return write.run(
      () => (targets.length > 0 ? guard(targets) : undefined),
      () => this.#writing.run(write, () => commit(guard)),
      this.#ended,
    )
  }

  openExplicit(): ExplicitWrite {
    const guards = new Guards(this.invalidator, 'refuse')
    let ending: Promise<void> | undefined
    this.#running++
    return {
      guard: (targets) => (ending ? Promise.reject(writeEnded()) : guards.place(targets)),
      end: (outcome) => (ending ??= guards.end(outcome === 'ended' ? 'lift' : 'lapse').then(this.#ended)),
    }
  }

  /** Nothing is served until the targets have been invalidated, however long that takes. Says whether they have. */
  async insist(targets: Iterable<Target>): Promise<boolean> {
    const { retries } = this.invalidator
    for (const target of targets) retries.add(new Change(target, true))
    // An attempt that is under way may have begun before the store came back, or without the latest changes.
    for (let attempt = 0; attempt < 2 && retries.size > 0; attempt++) await retries.run()
    return retries.size === 0
  }

  /** Waits for the writes and invalidations under way, and rejects if any has not landed. */
  async drain(): Promise<void> {
    if (this.#running > 0) {
      await new Promise<void>((resolve) => {
        const deadline = this.#runtime.timer(GUARD_MS, resolve, true)
        this.#onDrained.push(() => resolve(deadline.cancel()))
      })
    }
    await this.invalidator.idle()
    await this.insist([])
    const pending = this.invalidator.retries.size + this.#running
    if (pending === 0) return
    const problem = `The cache was closed with ${pending} invalidations or writes pending.`
    throw new UnstaleError('INVALIDATION_FAILED', problem, 'Call close() again once the store answers.')
  }

  readonly #ended = (): void => {
    if (--this.#running > 0 || this.#onDrained.length === 0) return
    for (const resolve of this.#onDrained.splice(0)) resolve()
  }

  readonly #newGuards = (): Guards => new Guards(this.invalidator, this.#whenDown)

  #guard(write: OpenWrite, targets: readonly Target[]): Promise<void> {
    return write.isOpen ? write.guardsOf(this, this.#newGuards).place(targets) : Promise.reject(writeEnded())
  }

  #tellTransactions(targets: readonly Target[]): void {
    for (const listener of this.listeners) listener(targets.map((target) => ({ ...target, writeThrough: undefined })))
  }
}

const workOfWrites = (runtime: Runtime, writing: AsyncContext<OpenWrite>): WorkWatch =>
  runtime.shared('work of writes', () => runtime.watchWork(() => writing.current()?.unfinished))

const writeEnded = (): UnstaleError =>
  new UnstaleError('WRITE_ENDED', 'A guard was asked for after its write had ended.', 'Await it in the callback.')

function afterCommit(target: Target): Change {
  if (target.owner) target.owner.stats.invalidations++
  const change = new Change(target, true)
  change.version = target.version
  change.event = target.event
  return change
}
