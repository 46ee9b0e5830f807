import type { Position } from '../contract/near.ts'
import type { LogPage } from '../contract/tags.ts'

/** At this many tags, the older half is forgotten. */
const MAX_REMEMBERED = 100_000

/** A record of the log. */
interface Change {
  readonly at: number
  /** On this process's clock, and never before the change. */
  readonly learnedAt: number
}

/** What this process has read of one partition's log: the last change of each tag after `from`, up to `to`. */
export class LogCopy {
  #epoch = Number.NaN
  #from: Change = { at: 0, learnedAt: Number.POSITIVE_INFINITY }
  #to = 0
  /** Oldest first. */
  readonly #changes = new Map<string, Change>()

  /** Where to read from, to know all that came after `since`. With `isFollowed`, nothing after the copy is skipped. */
  resumeAt(since: Position | undefined, isFollowed: boolean): Position | undefined {
    const end = { epoch: this.#epoch, at: this.#to }
    if (!since) return isFollowed && this.#epoch ? end : undefined
    if (since.epoch !== this.#epoch || since.at < this.#from.at) return since
    return since.at <= this.#to || isFollowed ? end : since
  }

  /** Starts afresh with a page that does not continue the copy. */
  add({ epoch, from, records }: LogPage, now: number): void {
    if (epoch !== this.#epoch || from > this.#to || from < this.#from.at) {
      this.#epoch = epoch
      this.#from = { at: from, learnedAt: now }
      this.#to = from
      this.#changes.clear()
    }
    for (const tags of records.slice(this.#to - from)) {
      const change = { at: ++this.#to, learnedAt: now }
      for (const tag of tags) {
        this.#changes.delete(tag)
        this.#changes.set(tag, change)
      }
    }
  }

  /** Call after the verdicts that a page was read for. */
  trim(): void {
    if (this.#changes.size < MAX_REMEMBERED) return
    for (const [tag, change] of [...this.#changes].slice(0, -MAX_REMEMBERED / 2)) {
      this.#changes.delete(tag)
      this.#from = change
    }
  }

  /** Whether the copy has every record from `since` to `end`. */
  covers(since: Position, end: Position): boolean {
    const isSameLog = /* @same-log */ since.epoch === this.#epoch && end.epoch === this.#epoch
    return isSameLog && /* @log-reaches-back */ since.at >= this.#from.at && end.at <= this.#to
  }

  hasChanged(tag: string, since: Position): boolean {
    return (this.#changes.get(tag)?.at ?? 0) > since.at
  }

  lastChange(tag: string): number {
    return (this.#changes.get(tag) ?? this.#from).learnedAt
  }
}
