/** A model of one run of a PostgreSQL server: its transactions, the log that the triggers fill, and the registrations. */

import type { Clock } from '../../../../src/check/simulation/process.ts'
import {
  type Change,
  type Check,
  type Position,
  REGISTRATION_MS,
  type Registered,
} from '../../../../src/sql/core/server.ts'
import type { Ledger } from './ledger.ts'

export const TABLE = 'things'
const ALL_COLUMNS = -1

type Snapshot = readonly [xmax: number, running: readonly number[]]

interface Marker {
  readonly epoch: string
  readonly bornAt: number
  /** Every transaction from this one on has logged. Infinite while the triggers may be dormant. */
  loggedFrom: number
  /** What was visible when so many transactions had finished has been trimmed. */
  floor: number
}

const isVisible = (xid: number, [xmax, running]: Snapshot): boolean => xid < xmax && !running.includes(xid)
const finishedOf = ([xmax, running]: Snapshot): number => xmax - running.length

export class SimulatedLog {
  readonly identity: string
  readonly ledger: Ledger
  isUp = true
  isInstalled = true
  /** The state of the ledger that its replica shows. */
  replayed = 0
  readonly #clock: Clock
  #nextXid = 1
  /** What each running transaction has written. */
  readonly #running = new Map<number, Record<number, number>>()
  #records: { readonly xid: number; readonly change: Change }[] = []
  #marker: Marker | undefined
  #isAwake = false
  #epochs = 0
  readonly #processes = new Map<string, Registered & { readonly serial: number; readonly expiresAt: number }>()

  constructor(identity: string, clock: Clock, ledger: Ledger) {
    this.identity = identity
    this.#clock = clock
    this.ledger = ledger
  }

  get finished(): number {
    return finishedOf(this.#snapshot())
  }

  begin(): number {
    this.#running.set(this.#nextXid, {})
    return this.#nextXid++
  }

  update(xid: number, id: number, value: number): void {
    this.#running.set(xid, { ...this.#running.get(xid), [id]: value })
    if (this.#isAwake) this.#records.push({ xid, change: [TABLE, [`id=${id}`], ALL_COLUMNS] })
  }

  select(xid: number | undefined, id: number): number {
    return this.#running.get(xid ?? 0)?.[id] ?? this.ledger.values[id]
  }

  end(xid: number, commits: boolean): void {
    if (commits) this.ledger.commit(this.#running.get(xid) ?? {})
    else this.#records = this.#records.filter((record) => record.xid !== xid)
    this.#running.delete(xid)
  }

  check(since: Position | undefined): Check {
    const { now } = this.#clock
    const seen = this.#snapshot()
    const marker = Number.isFinite(this.#marker?.loggedFrom) ? this.#marker : undefined
    const live = [...this.#processes.values()].filter(({ expiresAt }) => expiresAt > now)
    return {
      identity: this.identity,
      position: marker && { epoch: marker.epoch, snapshot: JSON.stringify(seen), finished: finishedOf(seen) },
      changes: marker && marker.epoch === since?.epoch ? this.#changes(JSON.parse(since.snapshot), seen, marker) : null,
      epochAgeMs: now - (this.#marker?.bornAt ?? now),
      time: now,
      alteredAt: 0,
      wal: { lineage: this.identity, position: BigInt(this.ledger.latest) },
      processes: live.map(({ id, lagMs, tells }) => ({ id, lagMs, tells })),
    }
  }

  renew(registered: Registered, serial: number): string {
    this.tend(this.#clock.now)
    if (serial > (this.#processes.get(registered.id)?.serial ?? 0))
      this.#processes.set(registered.id, { ...registered, serial, expiresAt: this.#clock.now + REGISTRATION_MS })
    return this.identity
  }

  leave(id: string): void {
    this.#processes.delete(id)
  }

  announce(): void {
    this.#records.push({ xid: this.#nextXid++, change: [null, null, ALL_COLUMNS] })
  }

  /** One call wakes the triggers, and the next marks that. */
  tend(bornAt: number): void {
    if (this.#isAwake) {
      this.#marker ??= { epoch: `${this.identity}/${++this.#epochs}`, bornAt, loggedFrom: this.#nextXid, floor: 0 }
      this.#marker.loggedFrom = Math.min(this.#marker.loggedFrom, this.#nextXid)
    }
    this.#isAwake = true
  }

  trim(): void {
    this.#records = this.#records.filter(({ xid }) => this.#running.has(xid))
    if (this.#marker) this.#marker.floor = this.finished
  }

  /** As after very many transactions with no renewal. */
  goDormant(): void {
    this.#isAwake = false
    this.#nextXid++
    if (this.#marker) this.#marker.loggedFrom = Number.POSITIVE_INFINITY
  }

  /** As when the server's clock jumps ahead. */
  expireRegistrations(): void {
    this.#processes.clear()
  }

  /** As when the log has grown too large. */
  empty(): void {
    this.#isAwake = false
    this.#marker = undefined
    this.#records = []
    this.#processes.clear()
  }

  fingerprint(): string {
    const log = [this.isUp, this.replayed, this.isInstalled, this.#isAwake, this.#epochs, this.#marker, this.#records]
    return JSON.stringify([log, this.#nextXid, [...this.#running], [...this.#processes]]) + this.ledger.fingerprint()
  }

  #snapshot(): Snapshot {
    return [this.#nextXid, [...this.#running.keys()]]
  }

  #changes(since: Snapshot, seen: Snapshot, { floor, loggedFrom }: Marker): Change[] | null {
    const ended = since[1].filter((xid) => isVisible(xid, seen))
    if (finishedOf(since) < floor || Math.min(since[0], ...ended) < loggedFrom) return null
    return this.#records.filter(({ xid }) => isVisible(xid, seen) && !isVisible(xid, since)).map(({ change }) => change)
  }
}
