import {
  type BoardUpdate,
  type BoardVersion,
  type Holding,
  type JournalPage,
  type JournalPosition,
  NEAR_LEASE_MS,
  type Notice,
  type Receipt,
  type Target,
} from '../../core/store.ts'
import { changeGuards, dropLapsed, type Guards } from './guards.ts'
import { MemoryJournal } from './journal.ts'

/** One life of a prefix's board. */
export class MemoryBoard {
  readonly epoch: number
  counter = 0
  sequence = 0
  tenures = 0
  readonly marks = new Map<string, number>()
  /** The latest changes, oldest first, so that a sync need not walk every mark. */
  readonly recent: (readonly [mark: string, counter: number])[] = []
  readonly guards = new Map<string, Guards>()
  readonly watermarks = new Map<string, number>()
  readonly holders = new Map<string, { tenure: number; expiresAt: number }>()
  readonly journals = new Map<string, MemoryJournal>()
  readonly bornAt: number
  readonly trustMs: number

  constructor(epoch: number, bornAt: number, trustMs: number) {
    this.epoch = epoch
    this.bornAt = bornAt
    this.trustMs = trustMs
  }

  mark(targets: readonly Target[], now: number): boolean[] {
    this.counter++
    return targets.map((target) => {
      this.#advance(target.key)
      const guards: Guards = this.guards.get(target.key) ?? new Map()
      const held = changeGuards(guards, target, now)
      if (guards.size > 0) this.guards.set(target.key, guards)
      else this.guards.delete(target.key)
      return held
    })
  }

  sync(since: BoardVersion | undefined, now: number): BoardUpdate {
    for (const [mark, guards] of this.guards) if (dropLapsed(guards, now)) this.mark([{ key: mark }], now)
    return {
      epoch: this.epoch,
      counter: this.counter,
      marks: this.#marksAfter(since?.epoch === this.epoch ? since.counter : 0),
      guards: [...this.guards].map(([mark, guards]) => [mark, Math.max(...guards.values()) - now]),
      watermarks: [...this.watermarks],
      now,
      trustMs: this.trustMs,
    }
  }

  vouch(names: readonly string[], epoch: number, at: number): void {
    if (epoch !== this.epoch) return
    this.counter++
    for (const name of names) this.watermarks.set(name, Math.max(at, this.watermarks.get(name) ?? at))
  }

  hold(id: string, now: number): Holding {
    this.#dropLapsedHolders(now)
    const tenure = this.holders.get(id)?.tenure ?? ++this.tenures
    this.holders.set(id, { tenure, expiresAt: now + NEAR_LEASE_MS })
    return { epoch: this.epoch, counter: this.counter, sequence: this.sequence, tenure, trustMs: this.trustMs }
  }

  journal(
    keyPrefix: string,
    keepMs: number,
    from: JournalPosition | undefined,
    now: number,
    newName: () => number,
  ): JournalPage {
    const known = this.journals.get(keyPrefix)
    const journal = known && known.expiresAt > now ? known : new MemoryJournal(newName())
    journal.expiresAt = Math.max(journal.expiresAt, now + keepMs)
    this.journals.set(keyPrefix, journal)
    return journal.read(from)
  }

  announce(keys: readonly string[], writer: string, now: number, publish: (notice: Notice) => void): Receipt {
    this.#dropLapsedHolders(now)
    for (const [keyPrefix, journal] of this.journals) {
      if (journal.expiresAt <= now) this.journals.delete(keyPrefix)
      else for (const key of keys) if (key.startsWith(keyPrefix)) journal.add(key.slice(keyPrefix.length))
    }
    const { epoch, counter } = this
    if (this.holders.size > 0) publish({ epoch, counter, sequence: ++this.sequence, writer, keys })
    return {
      epoch,
      sequence: this.sequence,
      holders: [...this.holders].map(([id, { expiresAt }]) => ({ id, leftMs: expiresAt - now })),
      unknownHoldersMs: Math.max(0, this.bornAt + NEAR_LEASE_MS - now),
      hasJournals: this.journals.size > 0,
      trustMs: this.trustMs,
    }
  }

  #advance(mark: string): void {
    this.marks.set(mark, this.counter)
    if (this.recent.push([mark, this.counter]) > 2_048) this.recent.splice(0, 1_024)
  }

  #marksAfter(counter: number): BoardUpdate['marks'] {
    const lastSeen = this.recent.findLastIndex(([, changedAt]) => changedAt <= counter)
    return lastSeen < 0 ? [...this.marks] : this.recent.slice(lastSeen + 1)
  }

  #dropLapsedHolders(now: number): void {
    for (const [id, { expiresAt }] of this.holders) if (expiresAt <= now) this.holders.delete(id)
  }
}
