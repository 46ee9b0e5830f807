/** A driver for the simulated PostgreSQL. It ties connections and a pool to the core as the one for `pg` does. */
import type { RunningLoad } from '../../../../src/cache/extension.ts'
import type { SimulatedProcess } from '../../../../src/check/simulation/process.ts'
import { ConnectionLost } from '../../../../src/check/simulation/system.ts'
import { KEYED_SETTINGS } from '../../../../src/sql/analysis/settings.ts'
import type { Call, Status, Wire } from '../../../../src/sql/core/call.ts'
import { Conversation } from '../../../../src/sql/core/conversation.ts'
import type { Database } from '../../../../src/sql/core/database.ts'
import type { Circumstances } from '../../../../src/sql/core/decide.ts'
import { PoolReads } from '../../../../src/sql/core/pool-reads.ts'
import type { SessionState } from '../../../../src/sql/core/session.ts'
import { isRead, Shape, Statement } from '../../../../src/sql/core/statements.ts'
import { TABLE } from './log.ts'
import type { Backend, SimulatedPostgres } from './postgres.ts'

const TEXTS = {
  select: `SELECT value FROM ${TABLE} WHERE id = $1`,
  lock: `SELECT value FROM ${TABLE} WHERE id = $1 FOR UPDATE`,
  update: `UPDATE ${TABLE} SET value = DEFAULT WHERE id = $1`,
  /** A function that updates the row. */
  call: 'SELECT change($1)',
  begin: 'BEGIN',
  commit: 'COMMIT',
}
export type Verb = keyof typeof TEXTS

const SETTINGS = new Map<string, string>([
  ...KEYED_SETTINGS.map((name) => [name, ''] as const),
  ['transaction_isolation', 'read committed'],
])

export interface Answer {
  readonly value: number
  /** Missing unless the server has answered: its name, the state of its ledger that it showed, and when that arrived. */
  readonly origin?: { readonly server: string; readonly state: number; readonly at: number }
}

/** What the connections of one process share. */
export interface Driver {
  readonly process: SimulatedProcess
  readonly postgres: SimulatedPostgres
  readonly database: Database
  /** Its connections lead to the replica. */
  readonly isReplica: boolean
}

export class Connection implements Wire {
  status: Status = 'I'
  isLost = false
  readonly isPipelined = false
  readonly conversation: Conversation
  readonly #driver: Driver
  readonly #name: string
  #running = 0

  constructor(driver: Driver, name: string) {
    this.#driver = driver
    this.#name = name
    this.conversation = new Conversation(driver.database, this)
    driver.database.use(driver.process.runtime.now())
  }

  get isReady(): boolean {
    return this.#running === 0 && !this.isLost
  }

  onIdle(): void {}

  async readSession(): ReturnType<Wire['readSession']> {
    const [identity, replayed] = await this.#ask(
      'query of its session',
      ({ log }) => [log.identity, log.replayed] as const,
    )
    return { state: this.sessionOf(identity, replayed), isPooled: false }
  }

  sessionOf(server: string, replayed: number): SessionState {
    const { isReplica } = this.#driver
    const wal = isReplica ? { lineage: server, position: BigInt(replayed) } : undefined
    const identity = isReplica ? `replica of ${server}` : server
    return { identity, login: 'app', role: 'app', settings: SETTINGS, isReplica, wal, obstacle: undefined }
  }

  async run(verb: Verb, id: number): Promise<Required<Answer>> {
    const { postgres, process, isReplica } = this.#driver
    const [value, server, state, isOpen] = await this.#ask(`${verb} ${id || ''}`.trim(), (backend) => {
      const { log } = backend
      if (isReplica) return [log.ledger.states[log.replayed].values[id], log.identity, log.replayed, false] as const
      const value = verb === 'update' || verb === 'call' ? postgres.update(backend, id) : log.select(backend.xid, id)
      backend.isInTransaction ||= verb === 'begin'
      if (verb === 'commit' || !backend.isInTransaction) postgres.endTransaction(backend, true)
      return [value, log.identity, log.ledger.latest, backend.isInTransaction] as const
    })
    this.status = isOpen ? 'T' : 'I'
    return { value, origin: { server, state, at: process.runtime.now() } }
  }

  async #ask<T>(name: string, work: (backend: Backend) => T): Promise<T> {
    const { process, postgres } = this.#driver
    const apply = (): T | undefined => {
      const backend = postgres.backendOf(this.#name)
      return backend && work(backend)
    }
    const describe = (reply: T | undefined): string =>
      `${name}: ${reply === undefined ? 'lost' : ([reply].flat()[0] ?? 'done')}`
    this.#running++
    const reply = await process.call({ target: 'pool', name, signature: name, apply, describe }).catch(() => undefined)
    this.#running--
    if (reply !== undefined) return reply
    const error = new ConnectionLost('The connection was lost')
    this.isLost = true
    this.conversation.lose(error)
    throw error
  }
}

export class Pool {
  readonly #driver: Driver
  readonly #reads = new PoolReads()
  readonly #statements = new Map<Verb, Statement>()
  #idle: Connection[] = []
  /** The last connection to come back, as it was then. */
  #next: { readonly connection: Connection; readonly circumstances: Circumstances } | undefined
  #connections = 0

  constructor(driver: Driver) {
    this.#driver = driver
  }

  /** Later calls open new ones. */
  closeIdle(): void {
    this.#idle = []
    this.#next = undefined
  }

  async withConnection<T>(
    work: (query: (verb: Verb, id?: number) => Promise<Answer>) => Promise<T>,
    load?: RunningLoad,
  ): Promise<T> {
    const connection = this.#idle.pop() ?? new Connection(this.#driver, this.#newName())
    const result = await work(
      (verb, id = 0) =>
        new Promise((resolve, reject) =>
          connection.conversation.add(this.#callOf(connection, verb, id, load, resolve, reject)),
        ),
    )
    this.#idle.push(connection)
    this.#next = {
      connection,
      circumstances: connection.conversation.circumstances(this.#driver.process.runtime.now()),
    }
    return result
  }

  query(verb: Verb, id: number, load?: RunningLoad): Promise<Answer> {
    const pass = (): Promise<Answer> => this.withConnection((query) => query(verb, id), load)
    const next = this.#next
    if (!next || next.connection.isLost || load) return pass()
    return new Promise((resolve, reject) => {
      const call = this.#callOf(next.connection, verb, id, load, resolve, reject)
      if (!isRead(call)) resolve(pass())
      else this.#reads.take(call, next.circumstances, (ended) => void pass().then(resolve, reject).then(ended))
    })
  }

  #newName(): string {
    const { process, isReplica } = this.#driver
    return `${process.name} ${isReplica ? 'replica' : 'primary'} ${++this.#connections}`
  }

  #statementOf(verb: Verb): Statement {
    const statement = this.#statements.get(verb) ?? new Statement(TEXTS[verb])
    if (statement.text.startsWith('SELECT')) statement.shape ??= new Shape(statement.text)
    this.#statements.set(verb, statement)
    return statement
  }

  #callOf(
    connection: Connection,
    verb: Verb,
    id: number,
    load: RunningLoad | undefined,
    resolve: (answer: Answer) => void,
    reject: (error: Error) => void,
  ): Call {
    let answered: Promise<Required<Answer>>
    return {
      ...{ statement: this.#statementOf(verb), parameters: id ? [`${id}`] : [], load, format: '' },
      ...{ obstacle: undefined, isUncached: false, ticket: undefined, isStream: false, timeoutMs: undefined },
      delay() {},
      send(recording, ended) {
        answered = connection.run(verb, id)
        answered.then(
          ({ value, origin }) => {
            const result = recording && { fields: [], values: [`${value}`], rowCount: 1, command: verb }
            ended({
              error: undefined,
              isFinished: true,
              result,
              session: connection.sessionOf(origin.server, origin.state),
            })
          },
          (error) => ended({ error, isFinished: false }),
        )
      },
      answer: () => void answered.then(resolve, reject),
      serve: ({ values }) => resolve({ value: Number(values[0]) }),
      fail: reject,
    }
  }
}
