/** The address of a simulated PostgreSQL: the server that it leads to, those that it once led to, and the connections. */
import type { Clock } from '../../../../src/check/simulation/process.ts'
import { showAll } from '../../../../src/check/text.ts'
import { Ledger } from './ledger.ts'
import { SimulatedLog } from './log.ts'

const LONG_AGO_MS = -3_600_000

/** The server's end of a connection. */
export interface Backend {
  readonly log: SimulatedLog
  isInTransaction: boolean
  /** Once its transaction has written. */
  xid: number | undefined
}

export class SimulatedPostgres {
  readonly #clock: Clock
  readonly #logs: SimulatedLog[] = []
  readonly #backends = new Map<string, Backend>()
  #lastValue = 0

  /** Its log has been followed for long. */
  constructor(clock: Clock) {
    this.#clock = clock
    this.#start(new Ledger(clock, { 1: 0, 2: 0 }))
    this.current.tend(LONG_AGO_MS)
    this.current.tend(LONG_AGO_MS)
  }

  /** The server that a new connection reaches. */
  get current(): SimulatedLog {
    return this.#logs[this.#logs.length - 1]
  }

  named(identity: string): SimulatedLog {
    return this.#logs.find((log) => log.identity === identity) as SimulatedLog
  }

  /** A connection is made by its first statement. Undefined if its server has gone. */
  backendOf(connection: string): Backend | undefined {
    const backend = this.#backends.get(connection) ?? { log: this.current, isInTransaction: false, xid: undefined }
    this.#backends.set(connection, backend)
    return backend.log.isUp ? backend : undefined
  }

  update(backend: Backend, id: number): number {
    backend.xid ??= backend.log.begin()
    backend.log.update(backend.xid, id, ++this.#lastValue)
    return this.#lastValue
  }

  endTransaction(backend: Backend, commits: boolean): void {
    if (backend.xid !== undefined) backend.log.end(backend.xid, commits)
    backend.xid = undefined
    backend.isInTransaction = false
  }

  /** A restart or a failover, which loses the log and the last commit. Nobody is told. */
  crash(): void {
    const { current } = this
    const { ledger } = current
    current.isUp = false
    if (ledger.latest > 0) ledger.commit(ledger.states[ledger.latest - 1].values)
    this.#start(ledger)
  }

  /** The address comes to lead to a copy, while the old server goes on answering its connections. */
  cutOver(): void {
    this.#start(new Ledger(this.#clock, this.current.ledger.values))
  }

  show(): string {
    return showAll(Object.entries(this.current.ledger.values).map(([id, value]) => `row ${id} = ${value}`))
  }

  fingerprint(): string {
    const backends = [...this.#backends].map(
      ([name, { log, isInTransaction, xid }]) => `${name} ${log.identity} ${isInTransaction} ${xid}`,
    )
    return `${this.#lastValue} ${backends.sort()} ${this.#logs.map((log) => log.fingerprint())}`
  }

  #start(ledger: Ledger): void {
    this.#logs.push(new SimulatedLog(`server ${this.#logs.length + 1}`, this.#clock, ledger))
  }
}
