/**
 * The local tier: values in this process's memory, each good until a log of changes names one of its dependencies.
 * It knows nothing of where that log is, or of whether it is current.
 *
 * A new copy is on trial, and room is made among those on trial, so a scan over cold keys cannot push out the hot ones.
 * A hit only earns credit; the queues are put in order when room is needed.
 */
import { DependencyIndex, type Dependent } from './dependency-index.ts'
import { type Name, Named } from './named.ts'

/** What the heap holds for a copy, and for each of its places in the index, beside their texts. */
const COPY_BYTES = 320
const DEPENDENCY_BYTES = 300
const TRIAL_SHARE = 0.2
const MAX_CREDIT = 3

export interface Copy {
  readonly dependencies: readonly string[]
  readonly expiresAt: number
  /** Of the heap, for its value. */
  readonly bytes: number
}

export class LocalCopies<C extends Copy> {
  readonly #maxBytes: number
  readonly #index: DependencyIndex<C>
  readonly #slots = new Named<Slot<C>>()
  readonly #onTrial = new Queue<C>()
  readonly #proven = new Queue<C>()

  /** Sets of copies that follow one log share an index, and each has its own limit. */
  constructor(maxBytes: number, index = new DependencyIndex<C>()) {
    this.#maxBytes = maxBytes
    this.#index = index
  }

  get bytes(): number {
    return this.#onTrial.bytes + this.#proven.bytes
  }

  get(key: Name, now: number): C | undefined {
    const copy = this.getEvenIfExpired(key)
    if (!copy || now < copy.expiresAt) return copy
    this.delete(key)
    return undefined
  }

  getEvenIfExpired(key: Name): C | undefined {
    const slot = this.#slots.get(key)
    if (slot && slot.credit < MAX_CREDIT) slot.credit++
    return slot?.copy
  }

  /** Take it before a load reads its source. */
  fence(): number {
    return this.#index.fence()
  }

  /** Keeps the copy unless it is too large, or one of its dependencies has changed since the fence. */
  put(key: Name, copy: C, fence: number): boolean {
    if (copy.dependencies.some((dependency) => this.#index.hasChanged(dependency, fence))) return false
    const slot = new Slot(this, key, copy, this.#slots.get(key)?.credit ?? 0)
    this.delete(key)
    if (slot.bytes > this.#maxBytes) return false
    while (this.bytes + slot.bytes > this.#maxBytes) this.#judgeOldest()
    for (const dependency of copy.dependencies) this.#index.add(dependency, slot)
    this.#slots.add(slot)
    this.#onTrial.enter(slot)
    return true
  }

  invalidate(dependency: string, isAffected?: (copy: C) => boolean): void {
    this.#index.invalidate(dependency, isAffected)
  }

  delete(key: Name): void {
    const slot = this.#slots.get(key)
    if (!slot) return
    slot.queue?.leave(slot)
    this.#slots.delete(key)
    for (const dependency of slot.copy.dependencies) this.#index.delete(dependency, slot)
  }

  clear(): void {
    for (const slot of [...this.#onTrial, ...this.#proven]) slot.drop()
  }

  #judgeOldest(): void {
    const isTrialFull = this.#onTrial.bytes > this.#maxBytes * TRIAL_SHARE || this.#proven.size === 0
    const slot = (isTrialFull ? this.#onTrial : this.#proven).shift()
    if (slot.credit-- > 0) this.#proven.enter(slot)
    else slot.drop()
  }
}

/** A copy's place in the tier. */
class Slot<C extends Copy> implements Dependent<C> {
  readonly name: Name
  readonly copy: C
  /** Each hit earns one more pass through the queue. */
  credit: number
  readonly bytes: number
  queue: Queue<C> | undefined
  readonly #owner: LocalCopies<C>

  constructor(owner: LocalCopies<C>, name: Name, copy: C, credit: number) {
    this.#owner = owner
    this.name = name
    this.copy = copy
    this.credit = credit
    const ownBytes = COPY_BYTES + 2 * `${name}`.length + copy.bytes
    this.bytes = copy.dependencies.reduce((sum, { length }) => sum + DEPENDENCY_BYTES + 2 * length, ownBytes)
  }

  drop(): void {
    this.#owner.delete(this.name)
  }
}

/** A set keeps the order of insertion, and an iterator that is kept open finds its oldest member at once. */
class Queue<C extends Copy> extends Set<Slot<C>> {
  bytes = 0
  #cursor: Iterator<Slot<C>> | undefined
  #leftSinceShift = 0

  enter(slot: Slot<C>): void {
    slot.queue = this.add(slot)
    this.bytes += slot.bytes
  }

  leave(slot: Slot<C>): void {
    slot.queue = undefined
    this.delete(slot)
    this.bytes -= slot.bytes
    // An open iterator keeps the set's discarded tables alive.
    if (++this.#leftSinceShift > this.size) this.#cursor = undefined
  }

  /** Must not be empty. */
  shift(): Slot<C> {
    this.#cursor ??= this.values()
    const slot: Slot<C> = this.#cursor.next().value
    this.#leftSinceShift = 0
    this.leave(slot)
    return slot
  }
}
