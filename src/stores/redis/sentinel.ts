import { performance } from 'node:perf_hooks'
import { clearTimeout, setTimeout } from '../../base/real-timers.ts'
import { ignore } from '../../base/waits.ts'
import { ask, type Connection, type OwnConnection, type SentinelAccess } from './clients/types.ts'
import { infoField, isWithheld } from './info.ts'

const LEASE_MS = 500
/** Longer than a lease plus the moment that Sentinels take to agree. */
const SETTLING_MS = 1_500
const SENTINEL_TIMEOUT_MS = 400
/** A cache that nobody closed gives its connection up after this long without a call. */
const IDLE_MS = 5_000

/**
 * After a manual failover the old primary goes on calling itself one for ten seconds or more, and `+switch-master` can
 * be missed. So a server is used only under a short lease of Sentinel's word, and a new primary only once every lease
 * on the old one has run out.
 */
export class SentinelLease {
  readonly #access: SentinelAccess
  readonly #primary: Connection
  readonly #redial: () => void
  #sentinel: OwnConnection | undefined
  #idleTimer: NodeJS.Timeout | undefined
  #stamp: string | undefined
  #askedAt = Number.NEGATIVE_INFINITY
  #renewing: Promise<void> | undefined
  #followedEpoch: string | undefined

  constructor(access: SentinelAccess, primary: Connection, redial: () => void) {
    this.#access = access
    this.#primary = primary
    this.#redial = redial
  }

  covers(stamp: string): boolean {
    const ageMs = stamp === this.#stamp ? performance.now() - this.#askedAt : LEASE_MS
    if (ageMs >= LEASE_MS) return false
    if (ageMs > LEASE_MS / 2 && !this.#renewing) this.#ask(stamp).catch(ignore)
    return true
  }

  async renew(stamp: string): Promise<void> {
    await this.#renewing?.catch(ignore)
    if (!this.covers(stamp)) await this.#ask(stamp)
  }

  close(): void {
    clearTimeout(this.#idleTimer)
    const sentinel = this.#sentinel
    this.#sentinel = undefined
    sentinel?.close()
  }

  #ask(stamp: string): Promise<void> {
    this.#renewing ??= this.#check(stamp).finally(() => {
      this.#renewing = undefined
    })
    return this.#renewing
  }

  async #check(stamp: string): Promise<void> {
    const askedAt = performance.now()
    const [records, [info, address]] = await Promise.all([
      this.#describePrimaries().catch(() => this.#describePrimaries()),
      ask(this.#primary, ['info', 'server', 'replication']).then((reply) => [reply, this.#access.connectedTo()]),
    ])
    if (info instanceof Error && !isWithheld(info)) throw info
    const runId = infoField(String(info), 'run_id')
    // Sentinel takes up to ten seconds to learn a run id, while an address may be translated on the way here.
    const named = records.find(({ runid, ip, port }) => runid === runId || address === `${ip}:${port}`)
    const record = named ?? records[0]
    if (!record) throw new Error('Sentinel monitors no primary')
    const isNamed = named !== undefined || runId === undefined
    const wasPromoted = infoField(String(info), 'second_repl_offset') !== '-1'
    const isSettling = wasPromoted && Number(record['role-reported-time']) < SETTLING_MS
    if (!isNamed || isSettling || record.flags.includes('failover_in_progress')) {
      this.#stamp = undefined
      // Without a run id the client may be in the right place already, so it is sent looking only once per failover.
      if (!isNamed && (record.runid || this.#followedEpoch !== record['config-epoch'])) {
        this.#followedEpoch = record['config-epoch']
        this.#redial()
      }
      throw new Error('Sentinel does not name this server as a settled primary')
    }
    this.#stamp = stamp
    this.#askedAt = askedAt
  }

  async #describePrimaries(): Promise<Record<string, string>[]> {
    const sentinel: OwnConnection = this.#sentinel ?? this.#access.connect(() => this.#drop(sentinel))
    this.#sentinel = sentinel
    clearTimeout(this.#idleTimer)
    this.#idleTimer = setTimeout(() => this.close(), IDLE_MS).unref()
    const deadline = setTimeout(() => this.#drop(sentinel), SENTINEL_TIMEOUT_MS).unref()
    try {
      const name = this.#access.primaryName
      if (name !== undefined) return [readRecord(await sentinel.send(['sentinel', 'master', name]))]
      return ((await sentinel.send(['sentinel', 'masters'])) as unknown[]).map(readRecord)
    } catch (error) {
      this.#drop(sentinel)
      throw error
    } finally {
      clearTimeout(deadline)
    }
  }

  #drop(sentinel: OwnConnection): void {
    if (this.#sentinel === sentinel) this.close()
  }
}

/** A map in RESP3, a flat list in RESP2. */
function readRecord(reply: unknown): Record<string, string> {
  const flat = (Array.isArray(reply) ? reply : Object.entries(reply as object).flat()).map(String)
  return Object.fromEntries(flat.flatMap((name, index) => (index % 2 === 0 ? [[name, flat[index + 1]]] : [])))
}
