/**
 * A process's row beside the log, and what it owes the other processes because of it.
 *
 * A reader serves hits without a check only while its last check showed that every other registered process will tell
 * it of its writes. So a writer must be registered, must have been for as long as the others may rely on an earlier
 * check, and must tell those that it has named.
 */
import type { Runtime } from '../../base/runtime.ts'
import { type Check, DEFAULT_LAG_MS, LONGEST_LAG_MS, REGISTRATION_MS, type Registered, type Server } from './server.ts'

const NEVER = Number.NEGATIVE_INFINITY
const FOR_EVER = Number.POSITIVE_INFINITY

/** A span of time for which the registration has stood without a gap. */
export interface Life {
  readonly identity: string
  readonly since: number
  until: number
  /** The longest that any process may rely on a check from before this life. Undefined until a check within it. */
  othersLagMs: number | undefined
}

/** A reader that may be relying on this process, until some time. */
export interface Debt {
  readonly lagMs: number
  until: number
}

export class Registration {
  id: string
  readonly debts = new Map<string, Debt>()
  /** What a write waits out when it cannot find out about the others. */
  guessedLagMs: number
  renewal: Promise<void> | undefined
  readonly #runtime: Runtime
  readonly #server: Server
  readonly #lagMs: number
  readonly #newName: () => string
  #life: Life | undefined
  #serial = 0

  constructor(runtime: Runtime, server: Server, lagMs: number, newName: () => string) {
    this.id = newName()
    this.#newName = newName
    this.#runtime = runtime
    this.#server = server
    this.#lagMs = lagMs
    this.guessedLagMs = Math.max(lagMs, DEFAULT_LAG_MS)
  }

  lifeAt(now: number): Life | undefined {
    return now < (this.#life?.until ?? NEVER) ? this.#life : undefined
  }

  /**
   * The readers that may still serve what a write replaced, each with the time at which it no longer can. Those that may
   * not have seen this registration, until `unseenUntil`, count as one reader that never answers.
   */
  awaitedAfter(committedAt: number, unseenUntil: number, now: number): Map<string, number> | undefined {
    let awaited = unseenUntil > now ? new Map([['', unseenUntil]]) : undefined
    for (const [reader, { lagMs, until }] of this.debts) {
      const endsAt = Math.min(until, /* @silent-reader */ committedAt + lagMs)
      if (endsAt > now) awaited = (awaited ?? new Map()).set(reader, endsAt)
    }
    return awaited
  }

  /** `readers` are those that this process can reach, each with its `maxLag`. It joins a renewal that is under way. */
  renew(readers: ReadonlyMap<string, number>): Promise<void> {
    this.renewal ??= this.#renew(new Map(readers)).finally(() => {
      this.renewal = undefined
    })
    return this.renewal
  }

  /** Takes what a check shows of the others, and says for how long after it was sent hits need no other. */
  judge({ processes, epochAgeMs, identity }: Check, life: Life | undefined, sentAt: number): number {
    if (life?.identity !== identity) {
      if (life) life.until = NEVER
      return 0
    }
    const others = processes.filter(({ id }) => id !== this.id)
    const othersLagMs = others.reduce((longest, { lagMs }) => /* @longest-lag */ Math.max(longest, lagMs), 0)
    // A new epoch has lost the registrations of the last, whose readers and writers may not know it yet.
    const lostLagMs = epochAgeMs < REGISTRATION_MS ? /* @last-epoch-lag */ this.guessedLagMs : 0
    this.guessedLagMs = Math.max(this.#lagMs, DEFAULT_LAG_MS, othersLagMs, lostLagMs)
    life.othersLagMs ??= /* @writer-epoch-age */ epochAgeMs < LONGEST_LAG_MS ? this.guessedLagMs : othersLagMs
    const isComplete =
      /* @reader-epoch-age */ epochAgeMs >= REGISTRATION_MS && /* @is-listed */ others.length < processes.length
    const isTold = others.every(({ tells }) => /* @is-told */ tells.includes(this.id))
    return isComplete && isTold ? Math.min(/* @own-lag */ this.#lagMs, /* @trust-within-life */ life.until - sentAt) : 0
  }

  /** Only once this process serves nothing more by an earlier check. It comes back under another name. */
  async leave(): Promise<void> {
    const { id } = this
    const hasRegistered = this.#serial > 0
    if (/* @end-life */ this.#life) this.#life.until = NEVER
    this.id = this.#newName()
    this.#serial = 0
    this.#release(new Map())
    await this.renewal?.catch(() => {})
    if (hasRegistered) await this.#server.leave(id)
  }

  async #renew(readers: ReadonlyMap<string, number>): Promise<void> {
    const runtime = this.#runtime
    const { id } = this
    // A promise binds from when it is sent, since it may arrive even if no answer does.
    /* @promise-to-tell */ this.#promise(readers)
    const registered: Registered = { id, lagMs: this.#lagMs, tells: [...readers.keys()] }
    const sentAt = /* @renewal-sent */ runtime.now()
    const identity = await this.#server.renew(registered, ++this.#serial)
    if (id !== this.id) return
    const now = runtime.now()
    const life = /* @unbroken-life */ this.lifeAt(now)
    this.#life = life?.identity === identity ? life : { identity, since: now, until: NEVER, othersLagMs: undefined }
    this.#life.until = /* @life-from-sending */ sentAt + REGISTRATION_MS
    /* @release-readers */ this.#release(readers)
  }

  #promise(readers: ReadonlyMap<string, number>): void {
    for (const [reader, lagMs] of readers) this.debts.set(reader, { lagMs, until: FOR_EVER })
  }

  /** A reader that is no longer named may still rely on a check from before. */
  #release(named: ReadonlyMap<string, number>): void {
    const now = this.#runtime.now()
    for (const [reader, debt] of this.debts) {
      if (debt.until <= now) this.debts.delete(reader)
      else if (!named.has(reader)) debt.until = Math.min(debt.until, /* @unnamed-reader */ now + debt.lagMs)
    }
  }
}
