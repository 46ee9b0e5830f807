import type pg from 'pg'
import type { Extension, Moment } from '../../cache/extension.ts'
import { Alarm } from '../alarm.ts'
import { feedFault } from '../faults.ts'
import { type Heartbeat, Pipeline, pollUntil } from '../pipeline.ts'
import type { Watches } from '../rules.ts'
import { Visibility } from '../visibility.ts'
import { Bookmark } from './bookmark.ts'
import { readServer } from './catalog.ts'
import { type Control, SILENCE_MS } from './connection.ts'
import { Coverage, type CoveredRule } from './coverage.ts'
import { parseLsn } from './lsn.ts'
import { changePublication, dropSlot, publicationChanges } from './publication.ts'
import { Routes } from './routes.ts'
import { installSafeguard } from './safeguard.ts'
import { Stream } from './stream.ts'
import { type Survey, setupError, survey } from './survey.ts'
import { Transactions } from './transactions.ts'

export interface Seat {
  readonly extension: Extension
  readonly watches: Watches
  readonly settings: pg.ClientConfig
  /** Holds the lock. */
  readonly control: Control
  readonly slot: string
}

const MAX_HEARTBEATS_UNDER_WAY = 64
const WRITERS_POLL_MS = 50
/** The stream has met a change from a time when the publication did not exist, and can never get past it. */
const UNDEFINED_OBJECT = '42704'

/** One spell as the active feed. Any fault ends it, and the next one resumes from what was acknowledged. */
export class ActiveFeed {
  readonly #seat: Seat
  readonly #stream: Stream
  readonly #routes = new Routes()
  readonly #heartbeats = new Map<string, { readonly moment: Moment; readonly covered: readonly CoveredRule[] }>()
  readonly #alarm: Alarm
  #pipeline: Pipeline<bigint> | undefined
  #fault: { readonly error: unknown } | undefined
  #reported = ''

  constructor(seat: Seat) {
    const { runtime } = seat.extension
    this.#seat = seat
    this.#alarm = new Alarm(runtime)
    this.#stream = new Stream(seat.settings, runtime, this.end)
  }

  /** Rejects with the reason that it ended, unless it has removed that reason itself. */
  async run(): Promise<void> {
    const { extension, control, slot, watches } = this.#seat
    try {
      const coverage = await this.#start()
      while (!this.#fault) {
        await this.#beat(coverage)
        await this.#alarm.pause(Math.min(watches.heartbeatMs(), coverage.isWaiting ? WRITERS_POLL_MS : Infinity))
      }
    } catch (error) {
      this.end(error)
    }
    const error = this.#fault?.error
    if (Object(error).code !== UNDEFINED_OBJECT) throw error
    await this.#released()
    await dropSlot(control, slot)
    const remedy = 'It gets a new one, and clears its collections.'
    extension.report(feedFault(error, "The PostgreSQL feed's slot cannot be read", remedy))
  }

  beatNow(): void {
    this.#alarm.ring()
  }

  readonly end = (error: unknown): void => {
    if (this.#fault) return
    this.#fault = { error }
    this.#pipeline?.stop()
    this.#stream.close()
    this.#alarm.ring()
  }

  async #start(): Promise<Coverage> {
    const { extension, control, slot } = this.#seat
    const history = await this.#stream.connect()
    await this.#released()
    const before = await readServer(control, slot)
    const isResumable = before.slot?.isUsable && before.publication
    if (!isResumable) await dropSlot(control, slot)
    await installSafeguard(control, slot)
    await this.#survey()
    // A slot that outlived its feed would keep log until the disk is full, unless the server limits it.
    if (!isResumable) await this.#stream.createSlot(slot, !before.limitsSlots)
    await control.query(`SET idle_session_timeout = ${SILENCE_MS}; LISTEN ${slot}`)
    const confirmed = (await readServer(control, slot)).slot?.confirmed
    const bookmark = new Bookmark(extension, slot, history)
    const resumedAt = parseLsn(confirmed ?? '0/0')
    const resumed = await bookmark.rulesUpTo(resumedAt)
    const coverage = new Coverage(extension, control, isResumable && confirmed ? resumed : [])
    const visibility = new Visibility(control)
    this.#pipeline = new Pipeline<bigint>(
      extension,
      {
        areVisible: (transactions) => visibility.areVisible(transactions),
        setPaused: (isPaused) => this.#stream.setPaused(isPaused),
        acknowledge: async (position) => {
          await bookmark.save(position, coverage.fingerprints())
          this.#stream.acknowledge(position)
        },
      },
      this.end,
    )
    // Before the stream starts, so that the bookmark never carries on a rule that this process does not apply.
    await coverage.update((await this.#survey()).findings)
    const transactions = new Transactions({
      routes: this.#routes,
      pipeline: this.#pipeline,
      resumedAt,
      heartbeatOf: (prefix, id) => (prefix === slot ? this.#arrived(id, coverage) : undefined),
    })
    await this.#stream.start(slot, transactions)
    return coverage
  }

  /** The last feed's stream can outlive its lock for a moment. */
  #released(): Promise<boolean> {
    const { extension, control, slot } = this.#seat
    return pollUntil(extension, async () => !(await readServer(control, slot)).slot?.isActive, SILENCE_MS)
  }

  /** The moment comes first: the survey then sees every schema change before it, and the stream every row change. */
  async #beat(coverage: Coverage): Promise<void> {
    const { extension, control, slot } = this.#seat
    const taken = await extension.watermarks.now()
    const covered = await coverage.update((await this.#survey()).findings)
    if (this.#heartbeats.size >= MAX_HEARTBEATS_UNDER_WAY) return
    const id = extension.runtime.uniqueId()
    this.#heartbeats.set(id, { moment: taken, covered })
    await control.query('SELECT pg_logical_emit_message(true, $1::text, $2::text)', [slot, id])
  }

  /** Brings the publication and the routes in step with the rules and the schema. */
  async #survey(): Promise<Survey> {
    const { extension, control, slot, watches } = this.#seat
    let found = await survey(control, slot, watches.current())
    if (found.problems.length > 0) throw setupError(found.problems)
    const changes = publicationChanges(found, slot)
    if (changes.length > 0) {
      await changePublication(control, changes)
      found = await survey(control, slot, watches.current())
    }
    this.#routes.follow(found.findings)
    const problems = found.findings.flatMap((finding) => finding.problems)
    const report = JSON.stringify(problems)
    if (problems.length > 0 && report !== this.#reported) extension.report(setupError(problems))
    this.#reported = report
    return found
  }

  /** A rule that was dropped or changed since the heartbeat was sent may have missed changes before it. */
  #arrived(id: string, coverage: Coverage): Heartbeat | undefined {
    const sent = this.#heartbeats.get(id)
    this.#heartbeats.delete(id)
    return sent && { moment: sent.moment, watermarks: coverage.watermarksOf(sent.covered) }
  }
}
