/**
 * The local tier: values in this process's memory, each good until a log of changes names one of its dependencies.
 * It knows nothing of where that log is, or of whether it is current.
 *
 * A new copy is on trial, and room is made among those on trial, so a scan over cold keys cannot push out the hot ones.
 * A hit only earns credit; the queues are put in order when room is needed.
 */
import { DependencyIndex } from './dependency-index.ts'
import { type Name, Named } from './named.ts'

/** What the heap holds for a copy, and for each of its places in the index, beside their texts. */
const COPY_BYTES = 320
const DEPENDENCY_BYTES = 300
const TRIAL_SHARE = 0.2
const MAX_CREDIT = 3

/** What every copy has. Its place in the tier is part of it, so that a hit touches one object. */
export class Copy {
  name: Name = ''
  /** Each hit earns one more pass through the queue. */
  credit = 0
  readonly dependencies: readonly string[]
  readonly expiresAt: number
  /** Of the heap. Its name counts once it is kept. */
  bytes: number
  owner: { delete(name: Name): void } | undefined

  constructor(dependencies: readonly string[], expiresAt: number, valueBytes: number) {
    this.dependencies = dependencies
    this.expiresAt = expiresAt
    this.bytes = dependencies.reduce((sum, { length }) => sum + DEPENDENCY_BYTES + 2 * length, COPY_BYTES + valueBytes)
  }

  drop(): void {
    this.owner?.delete(this.name)
  }
}

export class LocalCopies<C extends Copy> {
  readonly #maxBytes: number
  readonly #index: DependencyIndex<C>
  readonly #copies = new Named<C>()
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
    const copy = this.#copies.get(key)
    if (copy && copy.credit < MAX_CREDIT) copy.credit++
    return copy
  }

  /** Take it before a load reads its source. */
  fence(): number {
    return this.#index.fence()
  }

  /** Keeps the copy unless it is too large, or one of its dependencies has changed since the fence. */
  put(key: Name, copy: C, fence: number): boolean {
    if (copy.dependencies.some((dependency) => this.#index.hasChanged(dependency, fence))) return false
    copy.name = key
    copy.owner = this
    copy.credit = this.#copies.get(key)?.credit ?? 0
    this.delete(key)
    copy.bytes += 2 * `${key}`.length
    if (copy.bytes > this.#maxBytes) return false
    while (this.bytes + copy.bytes > this.#maxBytes) this.#judgeOldest()
    for (const dependency of copy.dependencies) this.#index.add(dependency, copy)
    this.#copies.add(copy)
    this.#onTrial.enter(copy)
    return true
  }

  invalidate(dependency: string, isAffected?: (copy: C) => boolean): void {
    this.#index.invalidate(dependency, isAffected)
  }

  delete(key: Name): void {
    const copy = this.#copies.get(key)
    if (!copy) return
    if (!this.#onTrial.leave(copy)) this.#proven.leave(copy)
    this.#copies.delete(key)
    for (const dependency of copy.dependencies) this.#index.delete(dependency, copy)
  }

  clear(): void {
    for (const copy of [...this.#onTrial, ...this.#proven]) copy.drop()
  }

  #judgeOldest(): void {
    const isTrialFull = this.#onTrial.bytes > this.#maxBytes * TRIAL_SHARE || this.#proven.size === 0
    const copy = (isTrialFull ? this.#onTrial : this.#proven).shift()
    if (copy.credit-- > 0) this.#proven.enter(copy)
    else copy.drop()
  }
}

/** A set keeps the order of insertion, and an iterator that is kept open finds its oldest member at once. */
class Queue<C extends Copy> extends Set<C> {
  bytes = 0
  #cursor: Iterator<C> | undefined
  #leftSinceShift = 0

  enter(copy: C): void {
    this.add(copy)
    this.bytes += copy.bytes
  }

  /** Says whether it was in the queue. */
  leave(copy: C): boolean {
    if (!this.delete(copy)) return false
    this.bytes -= copy.bytes
    // An open iterator keeps the set's discarded tables alive.
    if (++this.#leftSinceShift > this.size) this.#cursor = undefined
    return true
  }

  /** Must not be empty. */
  shift(): C {
    this.#cursor ??= this.values()
    const copy: C = this.#cursor.next().value
    this.#leftSinceShift = 0
    this.leave(copy)
    return copy
  }
}
