import { isRefusal } from '../base/database-errors.ts'
import { getOrAdd } from '../base/group.ts'
import type { CapturedContext } from '../base/runtime.ts'
import { allSettled } from '../base/waits.ts'
import type { Ending, Guards } from './guards.ts'
import type { Unfinished } from './unfinished.ts'

/**
 * One outermost `write`, with the writes and invalidations that have joined it. They may come from any cache in the
 * process, since a bundler can evaluate the module that creates one twice.
 */
export class OpenWrite {
  /** The async context from before it began. */
  readonly outside: CapturedContext
  readonly unfinished: Unfinished
  /** By the writer of each cache. */
  readonly #guards = new Map<object, Guards>()
  #members = 0
  #hasRunCallback = false
  #hasThrown = false
  #mayStillCommit = false

  constructor(outside: CapturedContext, unfinished: Unfinished) {
    this.outside = outside
    this.unfinished = unfinished
  }

  get isOpen(): boolean {
    return this.#members > 0
  }

  guardsOf(owner: object, make: () => Guards): Guards {
    return getOrAdd(this.#guards, owner, make)
  }

  /** Runs one member: first `guard`, then `commit`, and whatever happens `ended`. */
  async run<R>(guard: () => Promise<unknown> | undefined, commit: () => Promise<R>, ended: () => void): Promise<R> {
    const isOutermost = this.#members++ === 0
    try {
      const guarding = guard()
      if (guarding) /* @await-guard */ await guarding
      if (!this.#hasRunCallback) this.unfinished.watch()
      this.#hasRunCallback = true
      return await commit()
    } catch (error) {
      // A callback that threw may have a commit still on its way, which only the guard can cover.
      /* @may-commit */ this.#mayStillCommit /* @ */ ||= this.#hasRunCallback && !(/* @is-refusal */ isRefusal(error))
      this.#hasThrown = true
      throw /* @rethrow */ error
    } finally {
      // A joined write that nobody awaited can commit after the outermost one, so the last to end lifts the guards.
      if (--this.#members === 0 || isOutermost) await this.#end()
      ended()
    }
  }

  #end(): Promise<unknown> {
    if (!this.#hasRunCallback) return this.#endGuards('abandon')
    const outcome = this.#mayStillCommit ? 'lapse' : 'lift'
    if (/* @members-left */ this.isOpen) return this.#endGuards('keep')
    // The refused statement cannot commit, but one that was started beside it can. The caller need not wait for that.
    if (outcome === 'lift' && this.#hasThrown && /* @has-unfinished */ this.unfinished.count > 0)
      return this.unfinished.follow((ending) => this.#endGuards(ending))
    this.unfinished.stop()
    return this.#endGuards(outcome)
  }

  #endGuards(ending: Ending): Promise<unknown> {
    return allSettled(Array.from(this.#guards.values(), (guards) => guards.end(ending)))
  }
}
