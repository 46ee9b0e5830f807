/** One process's part in caching one database: it follows the log, stays registered, and settles its own writes. */
import type { Runtime, Timer } from '../../base/runtime.ts'
import { within } from '../../base/waits.ts'
import { parser } from '../analysis/statement.ts'
import { tagsOfWrite } from '../analysis/tags.ts'
import { Catalog } from './catalog.ts'
import { Follower, isExpected, PATIENCE_MS } from './follower.ts'
import type { Composer, Host, Stored } from './host.ts'
import { Peers } from './peers.ts'
import { Probes } from './probes.ts'
import { Registration } from './registration.ts'
import { Replicas } from './replicas.ts'
import { type Check, NoLog, REGISTRATION_MS, type Server } from './server.ts'
import { Upkeep } from './upkeep.ts'

const RENEW_EVERY_MS = REGISTRATION_MS / 3
/** A database that nobody uses is left alone, so that it may go to sleep. */
const IDLE_MS = 30_000
/** Longer than a restarted process's old registration stands, or a rolling deploy's step takes. */
const UNTOLD_MS = 30_000
const MIGRATION_MS = 3_000
const MAX_SETTING_NAMES = 500
const NEVER = Number.NEGATIVE_INFINITY

let lastId = 0

export interface Commit {
  /** False for a SELECT that very likely wrote nothing. It tells the readers, but does not wait to be registered. */
  readonly isCertain: boolean
  readonly changesSchema: boolean
  readonly mayOrphan: boolean
  /** Other callers were served hits while it ran, and would all stop for a check if it only raised a doubt. */
  readonly hasReaders: boolean
  /** Its connection may lead to another server than the one that is followed. */
  readonly isElsewhere: boolean
}

export class Database {
  /** Starts its keys and tags in the local tier, and is by itself a dependency of all its copies. */
  readonly name = `${++lastId}:`
  readonly host: Host
  readonly server: Server
  readonly registration: Registration
  readonly follower: Follower
  readonly catalog: Catalog
  readonly probes: Probes
  /** The settings with a dot in their names that sessions are asked for. */
  readonly settingNames = new Set<string>()
  readonly replicas = new Replicas()
  composer: Composer | undefined
  /** Gives the database that this one may be a replica of. */
  findPrimary: (() => Database) | undefined
  /** This process's ways to the same database, such as one through a pooler and one for LISTEN. */
  findSiblings: () => Iterable<Database> = () => [this]
  identity: string | undefined
  /** When the identity was first seen. */
  identifiedAt = NEVER
  hits = 0
  /** Statements that may write and that answer their callers by themselves, so that their end cannot be held back. */
  openStreams = 0
  readonly #runtime: Runtime
  readonly #peers: Peers
  readonly #upkeep: Upkeep
  #timer: Timer | undefined
  #usedAt = NEVER
  #readAt = NEVER
  #noLogUntil = NEVER
  #toldAt = Number.POSITIVE_INFINITY
  #movedAt = NEVER
  #uncachedSince: number | undefined
  #isClosed = false

  constructor(host: Host, server: Server) {
    const { runtime, settings } = host
    const database = this
    this.host = host
    this.server = server
    this.#runtime = runtime
    this.registration = new Registration(runtime, server, settings.lagMs, () => host.newName())
    this.catalog = new Catalog(runtime, server, settings)
    this.#upkeep = new Upkeep(runtime, server, {
      mended: (tables) => this.catalog.forgetTables(tables),
      failed: (table) => host.report({ kind: 'unwatched', table }),
    })
    this.catalog.onTable = (table) => this.#upkeep.note(table)
    this.catalog.onChange = () => this.#upkeep.schedule()
    this.probes = new Probes(runtime, server)
    this.follower = new Follower(runtime, server, this.registration, {
      get knownAt() {
        return database.catalog.knownAt
      },
      renew: () => this.#renew(),
      apply: (check, loss) => this.#apply(check, loss),
      failed: (error) => void (isExpected(error) || host.report({ kind: 'failed', error })),
    })
    this.#peers = new Peers(runtime, {
      registration: this.registration,
      get identity() {
        return database.identity
      },
      wantedLagMs: () => (runtime.now() < this.#readAt + IDLE_MS ? settings.lagMs : 0),
      doubt: () => this.follower.doubt(),
      renew: () => void this.#renewAgain(),
    })
  }

  /** Keeps the process registered for a while. */
  use(now: number): void {
    this.#usedAt = now
    if (this.#timer || this.#isClosed) return
    this.follower.resume()
    this.#beat()
  }

  get isAwake(): boolean {
    return this.#timer !== undefined
  }

  noteRead(now: number): void {
    this.#readAt = now
    this.use(now)
  }

  /** Something has shown this process rows that its copies may be older than. */
  doubt(): void {
    for (const sibling of this.findSiblings()) sibling.follower.doubt()
  }

  /** For each read that passes through. A first migration comes before the install, and should hear nothing of it. */
  noteUncached(): void {
    const { fault } = this.follower
    if (!(fault instanceof NoLog) || fault.kind === 'replica') return
    const now = this.#runtime.now()
    this.#uncachedSince ??= now
    const isOutdated = fault.kind === 'outdated'
    if (isOutdated || now > this.#uncachedSince + MIGRATION_MS) this.host.report({ kind: 'no log', isOutdated })
  }

  watchSettings(names: readonly string[]): void {
    for (const name of names)
      if (name.includes('.') && this.settingNames.size < MAX_SETTING_NAMES) this.settingNames.add(name)
  }

  /** A connection that is newer than the cache's own leads to another server, so the address may have moved. */
  noteOtherServer(): void {
    const now = this.#runtime.now()
    if (now < this.#movedAt + PATIENCE_MS) return
    this.#movedAt = now
    void this.server.hangUp().then(() => this.#timer && this.follower.check())
  }

  /** For a write that has just ended. Resolves once no process can serve what it replaced, and never rejects. */
  afterCommit(commit: Commit): Promise<unknown> | undefined {
    const now = this.#runtime.now()
    this.use(now)
    if (now < this.#noLogUntil && !commit.isElsewhere) return void this.follower.doubt()
    if (!commit.changesSchema) return this.#reachReaders(commit, now)
    const announced = this.#runtime.detached(async () => {
      await this.server.announce()
      // Another program may go on to drop the schema or role that our leftovers would hold.
      if (commit.mayOrphan) await this.server.mend([])
    })
    return this.#patiently(announced).then(() => this.#reachReaders(commit, this.#runtime.now()))
  }

  /** Closes the connection, until the next use. What is cached stays, and needs a check then. */
  async rest(): Promise<void> {
    this.#timer?.cancel()
    this.#timer = undefined
    /* @doubt-on-leaving */ this.follower.doubt()
    this.#peers.leave()
    this.#upkeep.stop()
    await this.#patiently(this.#runtime.detached(() => this.registration.leave()))
    if (!this.#timer) await this.server.hangUp()
  }

  close(): Promise<void> {
    this.#isClosed = true
    this.composer?.close()
    this.host.copies.invalidate(this.name)
    return this.rest()
  }

  #reachReaders(commit: Commit, committedAt: number): Promise<unknown> | undefined {
    const { follower } = this
    // A doubt would stop those readers again, and steady writes would then keep every hit waiting.
    const isRead = commit.hasReaders || follower.isAwaited
    const waitsForCheck = isRead && committedAt < (follower.standing?.trustedUntil ?? NEVER)
    if (!waitsForCheck) /* @doubt-after-write */ follower.doubt()
    const checking = waitsForCheck ? this.#checkOrDoubt() : undefined
    const telling = this.#outlastOthers(commit, committedAt)
    return checking && telling ? Promise.all([checking, telling]) : (checking ?? telling)
  }

  async #checkOrDoubt(): Promise<void> {
    const { follower } = this
    const { ticket } = follower
    await this.#patiently(follower.check(), this.host.settings.lagMs)
    // Even if it has succeeded, since entries in the store go by an earlier check until its changes are drained.
    /* @doubt-drain */ follower.doubt(ticket)
  }

  /** Waits until every other reader has either answered a notice, or needs a check from after the commit. */
  #outlastOthers(commit: Commit, committedAt: number, hasAsked = false): Promise<unknown> | undefined {
    const { registration } = this
    const now = this.#runtime.now()
    const life = registration.lifeAt(now)
    let unseenUntil = committedAt + /* @guessed-lag */ registration.guessedLagMs
    if (!commit.isCertain) unseenUntil = NEVER
    else if (!commit.isElsewhere) {
      if (life?.othersLagMs !== undefined)
        unseenUntil = Math.min(life.since, committedAt) + /* @others-lag */ life.othersLagMs
      else if (now < this.#noLogUntil) unseenUntil = NEVER
      else if (!hasAsked) return this.follower.check().then(() => this.#outlastOthers(commit, committedAt, true))
    }
    const awaited = registration.awaitedAfter(committedAt, unseenUntil, now)
    return awaited && this.#peers.tell(awaited)
  }

  #patiently<T>(work: Promise<T>, ms = PATIENCE_MS): Promise<T | undefined> {
    return within(this.#runtime, ms, work, undefined, true).catch(() => undefined)
  }

  readonly #beat = (): void => {
    const { follower } = this
    const now = this.#runtime.now()
    if (now > this.#usedAt + IDLE_MS) {
      void this.rest()
      return
    }
    this.#timer = this.#runtime.timer(RENEW_EVERY_MS, this.#beat)
    this.host.onBeat?.()
    this.#callPeers()
    // A reader must keep ahead of the log's trimming.
    const isBehind = this.catalog.isWatching && now > (follower.standing?.sentAt ?? NEVER) + REGISTRATION_MS
    const isNew = this.registration.lifeAt(now)?.othersLagMs === undefined
    if (!isNew) this.#renew().catch(() => {})
    if (isNew || isBehind) follower.wait(() => {})
  }

  #callPeers(): void {
    this.#peers.call((receive) => this.host.openMailbox(receive))
  }

  async #renew(): Promise<void> {
    const sentAt = this.#runtime.now()
    try {
      await this.#runtime.detached(() => this.registration.renew(this.#peers.readers))
      this.#noLogUntil = NEVER
    } catch (error) {
      // A log that is made from now on is trusted by nobody for that long.
      if (error instanceof NoLog) this.#noLogUntil = /* @no-log-until */ sentAt + REGISTRATION_MS
      throw error
    }
  }

  /** The renewal that is under way may name the wrong readers. */
  async #renewAgain(): Promise<void> {
    await this.registration.renewal?.catch(() => {})
    if (this.#timer) await this.#renew().catch(() => {})
  }

  #apply(check: Check, loss: string | undefined): Promise<void> | undefined {
    const { copies } = this.host
    const now = this.#runtime.now()
    if (check.identity !== this.identity) {
      this.identity = check.identity
      this.identifiedAt = now
      if (this.isAwake) this.#callPeers()
    }
    if (!parser.isLoaded) parser.load().catch((error) => this.host.report({ kind: 'no parser', error }))
    if (loss) {
      copies.invalidate(this.name, counted(loss))
      this.catalog.forget()
    }
    for (const [family, keys, columns] of /* @apply-changes */ (!loss && check.changes) || []) {
      if (family === null) continue
      const count = counted(`writes to ${this.catalog.tableOf(family)}`)
      const isAffected = (copy: Stored): boolean => ((copy.columns?.get(family) ?? -1) & columns) !== 0 && count(copy)
      for (const tag of tagsOfWrite(family, keys)) copies.invalidate(this.name + tag, isAffected)
    }
    this.replicas.noteCheck(check, this.follower.ticket - 1, copies.fence(), now, loss !== undefined)
    this.composer?.noteCheck(check.position, Boolean(loss || check.changes?.length))
    const { id } = this.registration
    if (this.host.settings.lagMs === 0 || check.processes.every((other) => other.id === id || other.tells.includes(id)))
      this.#toldAt = now
    else if (now > this.#toldAt + UNTOLD_MS && this.hits > 0) this.host.report({ kind: 'untold' })
    else this.#toldAt = Math.min(this.#toldAt, now)
    return this.catalog.review(check)
  }
}

const counted =
  (cause: string) =>
  ({ shape }: Stored): true => {
    shape?.noteInvalidated(cause)
    return true
  }
