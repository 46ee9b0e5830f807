/**
 * The core's questions to a database, in SQL, one after another on a connection of the cache's own. They call functions,
 * and what may be long is a parameter, since RDS Proxy pins a connection that sends SET or a long statement.
 */
import { quoteText } from '../../base/postgres.ts'
import type { Runtime } from '../../base/runtime.ts'
import { Dormant } from '../core/follower.ts'
import {
  type Check,
  NoLog,
  type Position,
  type Probe,
  type Question,
  type Registered,
  type Server,
  type Survey,
  type Watched,
} from '../core/server.ts'
import { readFacts } from './catalog.ts'
import { probeQuery, readProbe } from './probes.ts'
import { readWal, walOf } from './session.ts'

/** An address may come to lead to another server while the old one still answers. */
const RECONNECT_MS = 300_000
const MAX_STATEMENT_BYTES = 16_000
const ISOLATION = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE'

/** The insert position, since a commit may be visible before it is written. The timeline starts the name of its file. */
const WRITTEN = walOf(
  'pg_catalog.pg_current_wal_insert_lsn()',
  `('x' || pg_catalog.left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_insert_lsn()), 8))::bit(32)::int`,
)

export type Row = readonly (string | null)[]

export interface OwnConnection {
  readonly isLost: boolean
  /** Runs a text of statements, or one with parameters, and gives all their rows as text. */
  ask(sql: string, parameters?: readonly (string | null)[]): Promise<Row[]>
  close(): Promise<void>
}

export class PostgresServer implements Server {
  hasReplicas = false
  readonly #runtime: Runtime
  readonly #schema: string
  readonly #connect: () => Promise<OwnConnection>
  #connection: OwnConnection | undefined
  #connectedAt = 0
  /** Since the connection was made, or a statement last failed. Calling what is missing would fill the server's log. */
  #hasFoundLog = false
  /** Aurora refuses to name a position, so its replicas are never found to have reached one. */
  #showsWal = false
  #lastCheck: { readonly check: Check; readonly backend: number } | undefined
  /** The connection's default is not READ COMMITTED, or is read-only. */
  #setsIsolation = false
  #last: Promise<unknown> = Promise.resolve()

  constructor(runtime: Runtime, schema: string, connect: () => Promise<OwnConnection>) {
    this.#runtime = runtime
    this.#schema = schema
    this.#connect = connect
  }

  async check(since: Position | undefined, knownAt: number): Promise<Check> {
    const last = since && since === this.#lastCheck?.check.position ? this.#lastCheck : undefined
    const position = since ? `${quoteText(since.snapshot)}, ${quoteText(since.epoch)}` : 'NULL, NULL'
    const call = `${this.#schema}.check_log(${position}, ${knownAt}, ${last?.backend ?? 0})`
    const [[answer, written]] = await this.#ask(
      () => `SELECT ${call}${this.hasReplicas && this.#showsWal ? `, ${WRITTEN}` : ''}`,
    )
    if (answer === null && !this.#setsIsolation) {
      this.#setsIsolation = true
      return this.check(since, knownAt)
    }
    const [news, alteredAt, backend, time] = JSON.parse(answer as string)
    const wal = written ? readWal(JSON.parse(written)) : undefined
    if (!news && last)
      return {
        ...last.check,
        changes: [],
        epochAgeMs: last.check.epochAgeMs + time - last.check.time,
        time,
        alteredAt,
        wal,
      }
    const [identity, epoch, snapshot, finished, changes, epochAgeMs, processes] = news
    const check = {
      identity,
      position: epoch === null ? undefined : { epoch, snapshot, finished },
      changes,
      epochAgeMs: epochAgeMs ?? 0,
      time,
      alteredAt,
      wal,
      processes: processes.map(([id, lagMs, tells]: [string, number, string[]]) => ({ id, lagMs, tells })),
    }
    this.#lastCheck = { check: { ...check, changes: [] }, backend }
    return check
  }

  async renew({ id, lagMs, tells }: Registered, serial: number): Promise<string> {
    const values = `${quoteText(id)}, ${serial}, ${lagMs}, ARRAY[${tells.map(quoteText)}]::pg_catalog.text[]`
    return (await this.#ask(`SELECT ${this.#schema}.renew(${values})`))[0][0] as string
  }

  async leave(id: string): Promise<void> {
    await this.#ask(`SELECT ${this.#schema}.leave(${quoteText(id)})`)
  }

  async announce(): Promise<void> {
    await this.#ask(`SELECT ${this.#schema}.announce()`)
  }

  async survey(names: readonly Watched[], digest: string | undefined): Promise<Survey> {
    const [[survey]] = await this.#askCatalog(`SELECT ${this.#schema}.survey($1, $2)`, [
      JSON.stringify(names),
      digest ?? null,
    ])
    return JSON.parse(survey as string)
  }

  async facts(
    questions: readonly Question[],
    names: readonly Watched[],
  ): Promise<{ facts: unknown[]; survey: Survey }> {
    const sql = `SELECT ${this.#schema}.survey($1, NULL), ${this.#schema}.facts($2)`
    const [row] = await this.#askCatalog(sql, [JSON.stringify(names), JSON.stringify(questions)])
    const [survey, answers] = row.map((value) => JSON.parse(value as string))
    return { survey, facts: questions.map((question, index) => readFacts(question, answers[index])) }
  }

  async probe(probes: readonly Probe[]): ReturnType<Server['probe']> {
    const queries = probes.map(probeQuery)
    const rows: Row[] = []
    while (queries.length > 0) {
      let text = `SELECT ${this.#schema}.begin_probes(); ${queries.shift()}`
      while (queries.length > 0 && Buffer.byteLength(text + queries[0]) < MAX_STATEMENT_BYTES)
        text += `; ${queries.shift()}`
      rows.push(...(await this.#ask(text)).slice(1))
    }
    return probes.map((probe, index) => readProbe(probe, rows[index][0] as string))
  }

  async mend(tables: Parameters<Server['mend']>[0]): Promise<number | undefined> {
    const names = JSON.stringify(tables.map(({ schema, name }) => ({ schema, name })))
    const [[changed]] = await this.#ask(`SELECT ${this.#schema}.mend(${quoteText(names)})`)
    return changed === null ? undefined : Number(changed)
  }

  async hangUp(): Promise<void> {
    const connection = this.#connection
    this.#connection = undefined
    await connection?.close()
  }

  /** The isolation is local to each text, since a pooler may hand the server's connection to others. */
  #ask(given: string | (() => string)): Promise<Row[]> {
    return this.#inTurn((connection) => {
      const sql = typeof given === 'string' ? given : given()
      return connection.ask(this.#setsIsolation ? `${ISOLATION}; ${sql}` : sql)
    })
  }

  /** Any isolation will do for one statement that reads only catalogs. */
  #askCatalog(sql: string, parameters: readonly (string | null)[]): Promise<Row[]> {
    return this.#inTurn((connection) => connection.ask(sql, parameters))
  }

  #inTurn(ask: (connection: OwnConnection) => Promise<Row[]>): Promise<Row[]> {
    const asked = this.#last.then(async () => {
      const connection = await this.#open()
      try {
        if (!this.#hasFoundLog) await this.#findLog(connection)
        return await ask(connection)
      } catch (error) {
        this.#hasFoundLog = false
        if (connection !== this.#connection) throw new Dormant('this process has hung up')
        // It may have been uninstalled, which is no fault.
        if (!(error instanceof NoLog || connection.isLost)) await this.#findLog(connection)
        throw error
      }
    })
    this.#last = asked.catch(() => {})
    return asked
  }

  async #findLog(connection: OwnConnection): Promise<void> {
    const [[isReplica, isInstalled, isOutdated, showsWal, isUsual]] =
      await connection.ask(`SELECT pg_catalog.pg_is_in_recovery(),
      pg_catalog.bool_or(relname = 'processes'), pg_catalog.bool_or(relname = 'outbox'), pg_catalog.to_regproc('aurora_version') IS NULL,
      pg_catalog.current_setting('transaction_isolation') = 'read committed' AND pg_catalog.current_setting('transaction_read_only') = 'off'
      FROM pg_catalog.pg_class WHERE relname IN ('processes', 'outbox') AND relnamespace = pg_catalog.to_regnamespace('${this.#schema}')`)
    if (isReplica === 't') throw new NoLog('replica')
    if (isInstalled !== 't') throw new NoLog(isOutdated === 't' ? 'outdated' : 'not installed')
    this.#hasFoundLog = true
    this.#showsWal = showsWal === 't'
    this.#setsIsolation ||= isUsual !== 't'
  }

  /** A working connection is kept if no new one can be made, as when the newest credentials have expired. */
  async #open(): Promise<OwnConnection> {
    const old = this.#connection?.isLost ? undefined : this.#connection
    const now = this.#runtime.now()
    if (old && now < this.#connectedAt + RECONNECT_MS) return old
    this.#connectedAt = now
    const connection = await this.#connect().catch((error) => old ?? Promise.reject(error))
    if (connection !== old) void this.hangUp()
    this.#connection = connection
    this.#hasFoundLog = false
    return connection
  }
}
