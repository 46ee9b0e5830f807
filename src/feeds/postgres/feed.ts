import type pg from 'pg'
import { checkNames } from '../../base/checks.ts'
import { type Duration, parseDuration } from '../../base/duration.ts'
import { UnstaleError } from '../../base/errors.ts'
import type { Extension, Moment } from '../../cache/extension.ts'
import { Alarm } from '../alarm.ts'
import { feedFault } from '../faults.ts'
import { pollUntil } from '../pipeline.ts'
import type { Watches } from '../rules.ts'
import { ActiveFeed } from './active-feed.ts'
import type { FeedStatus, PostgresFeed } from './api.ts'
import { readServer } from './catalog.ts'
import {
  CONNECTION_REMEDY,
  type Control,
  hangUp,
  inTurn,
  newClient,
  openControl,
  tryLock,
  withControl,
} from './connection.ts'

const STANDBY_POLL_MS = 500
const FIRST_RETRY_MS = 100
/** Longer than a standby's poll, so that a process that keeps failing gives way to one that works. */
const LONGEST_RETRY_MS = 2_000
const STEADY_AFTER_MS = 10_000
const SYNC_TIMEOUT_MS = 30_000
const NUDGE_EVERY_MS = 10
const START_MS = 10_000

/** Competes for the feed's lock, and is the active feed whenever it has it. */
export class Feed implements PostgresFeed {
  readonly #extension: Extension
  readonly #watches: Watches
  readonly #settings: pg.ClientConfig
  readonly #slot: string
  readonly #alarm: Alarm
  readonly #running: Promise<void>
  readonly #leaveCache: () => void
  #client: pg.Client | undefined
  #control: Control | undefined
  #active: ActiveFeed | undefined
  #isStandby = false
  #isNudging = false
  #isClosed = false
  #lastFault: UnstaleError | undefined

  constructor(extension: Extension, watches: Watches, settings: pg.ClientConfig, slot: string) {
    extension.checkOpen()
    this.#extension = extension
    this.#watches = watches
    this.#settings = settings
    this.#slot = slot
    this.#alarm = new Alarm(extension.runtime)
    this.#leaveCache = extension.beforeClose(() => this.close())
    this.#running = extension.runtime.detached(() => this.#run())
  }

  get isClosed(): boolean {
    return this.#isClosed
  }

  /** Waits until the cache can serve. A store that is down, or a long transaction, only delays that. */
  async started(): Promise<void> {
    const giveUp = (): boolean => {
      this.#checkOpen()
      return this.#lastFault !== undefined || this.#isStandby
    }
    try {
      await this.#awaitWatermarks(START_MS, giveUp)
      if (this.#lastFault?.code.startsWith('FEED_')) throw this.#lastFault
    } catch (error) {
      await this.close()
      throw error
    }
  }

  /** The same wait for a feed that is running already, which an earlier fault must not close. */
  async caughtUp(): Promise<void> {
    await this.#awaitWatermarks(START_MS, () => this.#isClosed || !this.#active)
  }

  async sync(options: { readonly timeout?: Duration | undefined } = {}): Promise<void> {
    checkNames(options, ['timeout'], 'sync')
    const timeoutMs = parseDuration(options.timeout ?? SYNC_TIMEOUT_MS, 'timeout of sync')
    if (await this.#awaitWatermarks(timeoutMs, () => this.#isClosed)) return
    this.#checkOpen()
    const remedy =
      'Check onError and feed.status(). The active feed must declare the same rules; give each service a name of its own.'
    throw new UnstaleError('FEED_BEHIND', `The feed did not catch up within ${timeoutMs} ms.`, remedy, this.#lastFault)
  }

  async status(): Promise<FeedStatus> {
    this.#checkOpen()
    const { watermarks } = this.#extension
    const [{ slot }] = await Promise.all([
      withControl(this.#settings, (client) => readServer(client, this.#slot)),
      watermarks.refresh(),
    ])
    const lagMs = Math.max(...this.#watches.current().map(({ watermark }) => watermarks.lagMs(watermark)))
    return {
      role: this.#active ? 'active' : 'standby',
      slot: this.#slot,
      isTemporary: slot?.isTemporary ?? false,
      lagBytes: slot?.isUsable ? slot.lagBytes : null,
      retainedBytes: slot?.retainedBytes ?? null,
      lagMs,
    }
  }

  close(): Promise<void> {
    this.#isClosed = true
    this.#leaveCache()
    this.#active?.end(undefined)
    if (this.#client) hangUp(this.#client)
    this.#alarm.ring()
    return this.#running
  }

  #checkOpen(): void {
    if (this.#isClosed) throw new UnstaleError('CLOSED', 'The feed is closed.', 'Call watchPostgres again.')
  }

  async #run(): Promise<void> {
    const { report, runtime } = this.#extension
    for (let pauseMs = FIRST_RETRY_MS; !this.#isClosed; pauseMs = Math.min(pauseMs * 2, LONGEST_RETRY_MS)) {
      const startedAt = runtime.now()
      try {
        await this.#compete()
      } catch (error) {
        this.#isClosed ||= Object(error).code === 'CLOSED'
        if (this.#isClosed) return
        this.#lastFault = feedFault(error, 'The PostgreSQL feed stopped', CONNECTION_REMEDY)
        report(this.#lastFault)
      }
      if (runtime.now() - startedAt > STEADY_AFTER_MS) pauseMs = FIRST_RETRY_MS
      await this.#alarm.pause(pauseMs, true)
    }
  }

  async #compete(): Promise<void> {
    const client = newClient(this.#settings, (error) => this.#active?.end(error))
    const control = inTurn(client)
    this.#client = client
    this.#control = control
    try {
      await openControl(client)
      while (!this.#isClosed && !(await tryLock(control, this.#slot))) {
        this.#isStandby = true
        await this.#alarm.pause(STANDBY_POLL_MS)
      }
      if (this.#isClosed) return
      const seat = { extension: this.#extension, watches: this.#watches, settings: this.#settings, slot: this.#slot }
      this.#active = new ActiveFeed({ ...seat, control })
      client.on('notification', () => this.#active?.beatNow())
      await this.#active.run()
    } finally {
      this.#active = this.#client = this.#control = undefined
      this.#isStandby = false
      hangUp(client)
    }
  }

  /** Whether every rule got a watermark from after this call. */
  async #awaitWatermarks(limitMs: number, giveUp: () => boolean): Promise<boolean> {
    const { watermarks, runtime } = this.#extension
    let since: Moment | undefined
    let nudgedAt = Number.NEGATIVE_INFINITY
    let isCaughtUp = false
    const check = async (): Promise<void> => {
      since ??= await this.#extension.watermarks.now()
      if (runtime.now() >= nudgedAt + NUDGE_EVERY_MS) {
        nudgedAt = runtime.now()
        this.#nudge()
      }
      const start = since
      // Another epoch has another clock.
      if ((await watermarks.now()).epoch !== start.epoch) since = undefined
      isCaughtUp = this.#watches.current().every(({ watermark }) => watermarks.hasPassed(watermark, start))
    }
    // The cache reports a store that fails, and the next pass tries again.
    const isDone = async (): Promise<boolean> => {
      if (!giveUp()) await check().catch(() => {})
      return isCaughtUp || giveUp()
    }
    await pollUntil(this.#extension, isDone, limitMs)
    return isCaughtUp
  }

  /** Asks the active feed for a heartbeat now. If that fails, its regular one comes within a second. */
  #nudge(): void {
    if (this.#active) this.#active.beatNow()
    else if (this.#isStandby && !this.#isNudging) {
      this.#isNudging = true
      const ended = (): void => {
        this.#isNudging = false
      }
      this.#control?.query(`NOTIFY ${this.#slot}`).then(ended, ended)
    }
  }
}
