// The servers and processes of a fault run, and the other program that writes and watches the rows.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { installTriggers } from '../../../src/sql/index.ts'
import { schemaOf } from '../../../src/sql/names.ts'
import { ageLog } from '../../servers/sql/stage.ts'
import { HOST } from '../../support/ports.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startProxy } from '../../support/proxy.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { now } from '../plan.ts'
import { bumpOf, IDS, MODES, PROCESSES, pick, schemaOfMode } from './plan.ts'

/** The last commits are then only in memory, so a crash or a promotion loses them. */
export const LOSSY = { synchronous_commit: 'off', wal_writer_delay: '1s', max_connections: 150 }
const WATCH_PAUSE_MS = 25
const CALLS_PER_WRITE = 60
const MIN_HITS = 5
/** Only ends a run that is stuck. */
const PATIENCE_MS = 180_000
const ALL_ROWS = Object.keys(MODES)
  .map((mode) => `SELECT '${mode}' AS mode, id, version FROM ${mode}_users`)
  .join(' UNION ALL ')

export class Rig {
  /** `commits` are versions with a time by which each had committed, and `recoveries` the rows that outlived a crash. */
  history = { calls: [], commits: [], recoveries: [], incidents: [], crashedProcesses: [] }
  processes = []
  #ended = []
  #isRunning = true
  #watching
  #closedDoor = createServer((socket) => socket.destroy())
  #address

  async start() {
    ;[this.postgres, this.redis] = await Promise.all([startPostgres({ settings: LOSSY }), startRedis()])
    await once(this.#closedDoor.listen(0, HOST), 'listening')
    this.#address = await startProxy(this.postgres.port)
    for (const mode of Object.keys(MODES)) {
      await this.postgres.query(schemaOfMode(mode))
      await installTriggers({ connection: this.postgres.url, prefix: mode, tables: [`${mode}_users`, `${mode}_posts`] })
      await ageLog(this.postgres, schemaOf(mode))
    }
    await this.postgres.query('CHECKPOINT')
    for (let place = 0; place < PROCESSES; place++) this.startProcess(place)
    this.#watching = this.#writeAndWatch()
  }

  startProcess(place) {
    const url = this.postgres.url.replace(`:${this.postgres.port}`, `:${this.#address.port}`)
    const settings = JSON.stringify({ url, redisUrl: this.redis.url, place })
    const child = fork(new URL('application.ts', import.meta.url), [settings], { execArgv: ['--import', 'tsx'] })
    const own = { child, hits: new Map(), exit: once(child, 'exit') }
    child.on('message', ({ calls, hits, at }) => {
      for (const call of calls) this.history.calls.push({ ...call, lane: `process ${place}` })
      Object.assign(own, { hits: new Map(hits), reportedAt: at })
    })
    child.on('exit', (code, signal) => signal === 'SIGKILL' || this.history.crashedProcesses.push(code ?? signal))
    if (this.processes[place]) this.#ended.push(this.processes[place])
    this.processes[place] = own
  }

  /** By mode and kind of read. */
  hits() {
    const sums = {}
    for (const { hits } of [...this.#ended, ...this.processes])
      for (const [name, count] of hits) sums[name] = (sums[name] ?? 0) + count
    return sums
  }

  /** Until every kind of read in every mode has had hits since the call. */
  async waitForHits() {
    const calledAt = now()
    await until(() => this.processes.every(({ reportedAt }) => reportedAt > calledAt), PATIENCE_MS)
    const before = this.hits()
    const lacking = () =>
      Object.entries(this.hits()).flatMap(([name, count]) => (count < before[name] + MIN_HITS ? name : []))
    await until(() => lacking().length === 0, PATIENCE_MS).catch(() => {
      throw new Error(
        `No more hits after "${this.history.incidents.at(-1)?.text ?? 'the start'}": ${lacking().join(', ')}`,
      )
    })
  }

  /** `crash` must leave `postgres` a primary that answers. The applications reach it only once its rows are known. */
  async recoverFrom(crash) {
    await this.#pauseWatching()
    await this.#writeOne(this.postgres)
    const crashedAt = now()
    this.#address.redirectNew(this.#closedDoor.address().port)
    await crash()
    const rows = await until(() => this.postgres.query(ALL_ROWS))
    // A statement that was running may have taken its version from the same millisecond.
    await sleep(2)
    this.history.recoveries.push({ crashedAt, rows, at: now(), wallMs: Date.now() })
    await sleep(2)
    this.#address.redirectNew(this.postgres.port)
    this.#isRunning = true
    this.#watching = this.#writeAndWatch()
  }

  async stop() {
    await this.#pauseWatching()
    for (const { child } of this.processes) child.kill('SIGKILL')
    await Promise.all(this.processes.map(({ exit }) => exit))
    this.#closedDoor.close()
    await Promise.all([this.#address?.stop(), this.postgres?.stop(), this.redis?.stop()])
  }

  #pauseWatching() {
    this.#isRunning = false
    return this.#watching
  }

  async #writeOne(client) {
    const [mode, id] = [pick(Object.keys(MODES)), pick(IDS)]
    const result = await client.query(bumpOf(mode), [id])
    const [{ version }] = result.rows ?? result
    this.history.commits.push({ mode, id, version, at: now(), isForeign: true })
  }

  /** Watching shows the commits of writers that died. */
  async #writeAndWatch() {
    const client = new pg.Client(this.postgres.url)
    const seen = new Set()
    await client.connect()
    for (let dueAt = 0; this.#isRunning; ) {
      if (this.history.calls.length >= dueAt) {
        dueAt = this.history.calls.length + CALLS_PER_WRITE
        await this.#writeOne(client)
      }
      for (const row of (await client.query(ALL_ROWS)).rows) {
        if (!seen.has(row.mode + row.version)) this.history.commits.push({ ...row, at: now() })
        seen.add(row.mode + row.version)
      }
      await sleep(WATCH_PAUSE_MS)
    }
    await client.end()
  }
}
