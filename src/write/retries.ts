import type { Timer } from '../base/runtime.ts'
import { isGeneration } from '../contract/layout.ts'
import type { StoreClient } from '../transport/client.ts'
import { Change, widened } from './target.ts'

/** Past this, a change is widened to its collection, or to all tags. */
const MAX_QUEUED_CHANGES = 10_000
const FIRST_PAUSE_MS = 50
const LONGEST_PAUSE_MS = 1_000
const EVERY_PARTITION = -1

/** Invalidations that failed. Until they have landed, this process serves nothing that depends on their partitions. */
export class Retries {
  readonly #client: StoreClient
  readonly #send: (change: Change) => Promise<void>
  readonly #dropCopies: (partitions: number) => void
  readonly #queued = new Map<string, Change>()
  readonly #whenDone = new Map<string, () => void>()
  #timer: Timer | undefined
  #running: Promise<void> | undefined
  #pauseMs = FIRST_PAUSE_MS

  constructor(client: StoreClient, send: (change: Change) => Promise<void>, dropCopies: (partitions: number) => void) {
    this.#client = client
    this.#send = send
    this.#dropCopies = dropCopies
  }

  get size(): number {
    return this.#queued.size
  }

  add({ target, release, version, event }: Change): void {
    const { name, kind } = target
    const fits = this.size < MAX_QUEUED_CHANGES || this.#queued.has(kind + name) || kind === 'all' || isGeneration(name)
    const wider = fits ? undefined : widened(target)
    const retry = Object.assign(
      new Change(wider ?? target, false),
      wider ? { event: wider.event } : { release, version, event },
    )
    this.#queued.set(retry.target.kind + retry.key, retry)
    const newlyBehind = this.#partitionsOf(retry) & ~this.#client.behind
    /* @fall-behind */ this.#client.behind |= newlyBehind
    if (newlyBehind !== 0) this.#dropCopies(newlyBehind)
    this.#schedule()
  }

  /** Calls `tell` once, when nothing is left. */
  tellWhenDone(tell: () => void, name: string): void {
    this.#whenDone.set(name, tell)
  }

  /** One attempt at all that is queued. Never rejects. */
  run(): Promise<void> {
    this.#timer?.cancel()
    this.#timer = undefined
    this.#running ??= this.#client.runtime.detached(() => this.#attempt())
    return this.#running
  }

  #partitionsOf({ key, target }: Change): number {
    return target.kind === 'all' || !this.#client.layout ? EVERY_PARTITION : 1 << this.#client.partitionOf(key)
  }

  #schedule(): void {
    if (this.size > 0 && !this.#running) this.#timer ??= this.#client.runtime.timer(this.#pauseMs, () => this.run())
  }

  async #attempt(): Promise<void> {
    const sent = [...this.#queued].map(([name, change]) => ({ name, change, ended: this.#send(change) }))
    const failed = new Set<Promise<void>>()
    await Promise.all([...new Set(sent.map(({ ended }) => ended))].map((ended) => ended.catch(() => failed.add(ended))))
    // A change queued again since this attempt began stands for a later write.
    for (const { name, change, ended } of sent)
      if (!failed.has(ended) && this.#queued.get(name) === change) this.#queued.delete(name)
    this.#pauseMs = failed.size > 0 ? Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS) : FIRST_PAUSE_MS
    this.#client.behind = [...this.#queued.values()].reduce((behind, change) => behind | this.#partitionsOf(change), 0)
    this.#running = undefined
    this.#schedule()
    if (this.size > 0) return
    for (const tell of this.#whenDone.values()) tell()
    this.#whenDone.clear()
  }
}
