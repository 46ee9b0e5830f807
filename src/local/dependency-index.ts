/** Which copies depend on each id or tag, and when each of those last changed. */
import { hashText } from '../base/hash.ts'
import { Named } from './named.ts'

/** Dependencies that share a slot refuse each other's running loads, and nothing more. */
const FENCE_SLOTS = 2 ** 14

export interface Dependent {
  drop(): void
}

/** Most dependencies have one dependent, which needs no set. */
interface Dependents<C> {
  readonly name: string
  first: C | undefined
  others: Set<C> | undefined
}

export class DependencyIndex<C extends Dependent> {
  readonly #dependents = new Named<Dependents<C>>()
  #changedAt: Float64Array | undefined
  #clock = 0

  /** Reads a clock that counts changes. Take it before a load reads its source. */
  fence(): number {
    return this.#clock
  }

  /** Moves that clock on, to date some other event. */
  tick(): number {
    return ++this.#clock
  }

  hasChanged(dependency: string, fence: number): boolean {
    return fence < this.#clock && (this.#changedAt?.[slotOf(dependency)] ?? 0) > fence
  }

  isUsed(dependency: string): boolean {
    return this.#dependents.get(dependency) !== undefined
  }

  /** Drops the copies that depend on it, except any that `isAffected` spares. Running loads are never spared. */
  invalidate(dependency: string, isAffected?: (copy: C) => boolean): void {
    this.#changedAt ??= new Float64Array(FENCE_SLOTS)
    this.#changedAt[slotOf(dependency)] = this.tick()
    this.dropDependents(dependency, isAffected)
  }

  dropDependents(dependency: string, isAffected?: (copy: C) => boolean): void {
    const { first, others } = this.#dependents.get(dependency) ?? {}
    if (first && isAffected?.(first) !== false) first.drop()
    for (const other of others ?? []) if (isAffected?.(other) !== false) other.drop()
  }

  add(dependency: string, dependent: C): void {
    const known = this.#dependents.get(dependency)
    if (!known) this.#dependents.add({ name: dependency, first: dependent, others: undefined })
    else if (known.first !== dependent) known.others = (known.others ?? new Set()).add(dependent)
  }

  delete(dependency: string, dependent: C): void {
    const known = this.#dependents.get(dependency)
    if (known?.first === dependent) known.first = undefined
    else known?.others?.delete(dependent)
    if (known && !known.first && !known.others?.size) this.#dependents.delete(dependency)
  }
}

const slotOf = (dependency: string): number => hashText(dependency) % FENCE_SLOTS
