import { UnstaleError } from '../base/errors.ts'
import type { Timer } from '../base/runtime.ts'
import { ignore } from '../base/waits.ts'
import type { Invalidator } from './invalidator.ts'
import { Change, type Target } from './target.ts'

export const RENEW_GUARDS_EVERY_MS = 3_000

/** What a guard does when the store cannot be reached. `refuse` is `reject` without waiting while the breaker is open. */
export type WhenDown = 'reject' | 'proceed' | 'refuse'

/** `abandon` is for a write that never got as far as its transaction. */
export type Ending = 'lift' | 'keep' | 'lapse' | 'abandon'

interface Guard {
  readonly target: Target
  /** The latest row version that a later mention of the target gave. */
  version: string | undefined
  isNamedAgain: boolean
  ticket: string | undefined
  /** The latest that every holder has answered. */
  placement: string | undefined
  /** Never rejects: resolves with the fault, if there was one. */
  placing: Promise<unknown> | undefined
  state: 'placing' | 'placed' | 'failed' | 'skipped' | 'lost' | 'lifted'
}

/** The guards that one write holds in one cache. */
export class Guards {
  readonly #invalidator: Invalidator
  readonly #whenDown: WhenDown
  readonly #token: string
  readonly #guards = new Map<string, Guard>()
  #renewal: Timer | undefined
  #renewing: Promise<void> | undefined

  constructor(invalidator: Invalidator, whenDown: WhenDown) {
    this.#invalidator = invalidator
    this.#whenDown = whenDown
    this.#token = invalidator.client.runtime.uniqueId()
  }

  async place(targets: readonly Target[]): Promise<void> {
    const fresh: Guard[] = []
    const placings: Promise<unknown>[] = []
    let fault: unknown
    for (const target of withCompanions(targets)) {
      const known = this.#guards.get(nameOf(target))
      const guard = known ?? {
        target,
        version: undefined,
        isNamedAgain: false,
        ticket: undefined,
        placement: undefined,
        placing: undefined,
        state: 'failed',
      }
      if (known) Object.assign(known, { isNamedAgain: true, version: target.version ?? known.version })
      else this.#guards.set(nameOf(target), guard)
      if (guard.state !== 'failed' && guard.state !== 'skipped') {
        if (guard.placing && guard.placing !== placings.at(-1)) placings.push(guard.placing)
      } else if (this.#whenDown !== 'reject' && this.#invalidator.isDownFor(target)) {
        // The caller's transaction is open, and may hold locks.
        guard.state = 'skipped'
        fault ??= new Error('The breaker is open')
      } else {
        guard.state = 'placing'
        guard.placing = undefined
        fresh.push(guard)
      }
    }
    if (fault) this.#invalidator.probe()
    if (fresh.length > 0) placings.push(this.#sendPlacements(fresh))
    for (const placing of placings) fault = (await placing) ?? fault
    if (fault !== undefined) this.#failed(fault as Error)
  }

  /** Invalidates what was guarded. The caller hears nothing of a failure, or it might repeat a write that has committed. */
  async end(ending: Ending): Promise<void> {
    const invalidator = this.#invalidator
    if (ending !== 'keep') this.#renewal?.cancel()
    const guards = [...this.#guards.values()]
    // A placement that arrived after the removal would leave its guard standing until it lapses.
    for (const guard of guards) if (guard.state === 'placing') await guard.placing
    if (this.#renewing) await this.#renewing

    const mustLand = ending !== 'abandon'
    const toChange = (guard: Guard): Change => {
      const change =
        ending === 'lift' || ending === 'abandon' ? this.#removal(guard, mustLand) : this.#placement(guard, mustLand)
      if (ending === 'lapse') change.lapses = true
      if (mustLand) change.event = guard.target.event
      if (mustLand && ending !== 'keep' && guard.target.owner) guard.target.owner.stats.invalidations++
      return change
    }
    const reachable = guards.filter((guard) => {
      if (guard.state === 'placed' || this.#whenDown === 'reject' || !invalidator.isDownFor(guard.target)) return true
      if (mustLand) invalidator.retries.add(toChange(guard))
      return false
    })
    if (reachable.length === 0) return
    if (mustLand) await this.#change(reachable, toChange, invalidator.client.report)
    else void this.#change(reachable, toChange, ignore)
    if (ending === 'lift') for (const guard of reachable) guard.state = 'lifted'
  }

  #failed(fault: Error): void {
    const proceeds = /* @when-down-proceeds */ this.#whenDown === 'proceed'
    const remedy = proceeds
      ? 'The write goes on; other processes may serve the old value until its invalidation lands.'
      : "Do not commit; try again when the store answers, or set whenDown to 'proceed'."
    const error = new UnstaleError('GUARD_FAILED', 'A write could not place its guard.', remedy, fault.cause ?? fault)
    if (!proceeds) throw error
    this.#invalidator.client.report(error)
  }

  #sendPlacements(guards: readonly Guard[]): Promise<unknown> {
    this.#renewal ??= this.#renewLater()
    const changes = guards.map((guard) => this.#placement(guard, false))
    for (const change of changes) change.takeLease = change.target.writeThrough?.takeLease
    const ended = (fault?: unknown): unknown => {
      for (let index = 0; index < guards.length; index++) {
        guards[index].state = fault === undefined ? 'placed' : 'failed'
        guards[index].ticket = changes[index].ticket
        guards[index].placement = fault === undefined ? changes[index].placement : undefined
      }
      return fault
    }
    const placing = this.#invalidator.applyAll(changes).then(ended, ended)
    for (const guard of guards) guard.placing = placing
    return placing
  }

  #placement({ target }: Guard, mustLand: boolean): Change {
    const change = new Change(target, mustLand)
    change.guard = this.#token
    return change
  }

  #removal({ target, version, isNamedAgain, ticket, placement }: Guard, mustLand: boolean): Change {
    const change = new Change(target, mustLand)
    change.release = this.#token
    change.answeredPlacement = placement
    // Whatever else named the entry inside this write may have changed the row again.
    const result = /* @named-once */ !isNamedAgain ? target.writeThrough?.result : undefined
    change.version = result?.version ?? version ?? target.version
    change.offer = result && ticket ? { ticket, data: result.data, ttlMs: result.ttlMs } : undefined
    return change
  }

  #renewLater(): Timer {
    return this.#invalidator.client.runtime.timer(/* @guard-renewal */ RENEW_GUARDS_EVERY_MS, this.#renew)
  }

  /** Placing a guard again extends it, or puts it back if the store has lost it. */
  readonly #renew = (): void => {
    this.#renewal = this.#renewLater()
    const toChange = (guard: Guard): Change => this.#placement(guard, false)
    this.#renewing ??= this.#change([...this.#guards.values()], toChange, ignore).then(() => {
      this.#renewing = undefined
    })
  }

  #change(
    guards: readonly Guard[],
    toChange: (guard: Guard) => Change,
    onFault: (error: Error) => void,
  ): Promise<void> {
    const wasPlaced = guards.map((guard) => guard.state === 'placed')
    const changes = guards.map(toChange)
    const landed = (): void => {
      for (const [index, guard] of guards.entries()) guard.placement = changes[index].guard && changes[index].placement
      this.#noteLost(guards.filter((_, index) => wasPlaced[index] && !changes[index].held))
    }
    return this.#invalidator.applyAll(changes).then(landed, onFault)
  }

  #noteLost(lost: readonly Guard[]): void {
    if (lost.length === 0) return
    for (const guard of lost) {
      guard.state = 'lost'
      if (guard.target.owner) guard.target.owner.stats.lostGuards++
    }
    this.#invalidator.lostGuards += lost.length
    const problem = `The store lost ${lost.length} of a write's guards, so a read may have missed its commit for a moment.`
    this.#invalidator.client.report(
      new UnstaleError('GUARD_LOST', problem, 'Look for evictions, failovers or a stalled process.'),
    )
  }
}

/** The entry of a loader that takes no id has the same name as all of its collection. */
const nameOf = ({ name, kind }: Target): string => (kind === 'all' ? `#${name}` : name)

function withCompanions(targets: readonly Target[]): readonly Target[] {
  if (!targets.some(({ companion }) => companion)) return targets
  return targets.flatMap((target) =>
    target.companion && target.owner?.mode !== 'off' ? [target, target.companion] : target,
  )
}
