/**
 * Answers a pool's reads before they take a connection. A read that it cannot answer goes on to postgres.js, and may
 * still be a hit on its connection. From the answer to that, the front learns the read's form.
 */
import type { Result } from '../core/host.ts'
import { type Pass, PoolReads } from '../core/pool-reads.ts'
import { StandIn } from '../core/stand-in.ts'
import { isRead, type Statement } from '../core/statements.ts'
import type { Caller, Shared } from '../shared.ts'
import type { Callers } from './callers.ts'
import { Form } from './form.ts'
import { beforeSettled, build, type Options, type Query, type Rows, type Sql, timeoutOf } from './internals.ts'

const MAX_FORMS = 50

/** Its caller gets all rows at once, parsed as the pool parses them. */
const isOrdinary = (query: Query): boolean =>
  typeof query.strings[0] === 'string' &&
  !(query.isRaw === true || query.forEachFn || query.streaming || query.onlyDescribe) &&
  !(query.ownParsers || query.untransformed)

/** The application's builders, serializers, parsers and transforms may throw, which postgres.js reports in its own way. */
function attempt<T>(task: () => T): T | undefined {
  try {
    return task()
  } catch {
    return undefined
  }
}

export class PoolFront {
  readonly #shared: Shared
  readonly #callers: Callers
  readonly #sql: Sql
  readonly #options: Options
  readonly #liveOptions: Options
  readonly #reads = new PoolReads()
  /** By template, or else by statement, so that a query which never hits is not built twice. */
  readonly #forms = new WeakMap<object, Form[]>()
  /** Those of the reads that are waiting for the cache. */
  readonly #waiting = new Set<Pass>()
  readonly #standIn = new StandIn()
  /** What postgres.js has said of the connection that answered last. */
  #state: Query['state'] = null
  #isOpen: boolean

  constructor(shared: Shared, callers: Callers, sql: Sql) {
    const { max } = sql.options
    this.#shared = shared
    this.#callers = callers
    this.#sql = sql
    // Its connections keep the parsers and transforms that it was made with, though not what is in them.
    this.#options = { ...sql.options }
    this.#liveOptions = sql.options
    // A pool of one connection keeps its queries in order.
    this.#isOpen = typeof max === 'number' && max > 1
  }

  readonly take = (query: Query, send: Query['handler'], { load, isUncached }: Caller): void => {
    // `debug` is told each query's connection.
    if (!this.#isOpen || query.cursorFn || query.cancelled || this.#liveOptions.debug) {
      send(query)
      return
    }
    const source = isOrdinary(query) && (query.tagged ? query.strings : this.#shared.statements.get(query.strings[0]))
    const forms = source && !load && !isUncached && this.#forms.get(source)
    if (!forms || !this.#offer(query, send, source, forms)) this.#pass(query, send, source)
  }

  /** The reads that are waiting for the cache would have had their connections by now, and a closing one awaits those. */
  flush(): void {
    for (const pass of this.#waiting) pass()
  }

  end(): void {
    this.#isOpen = false
    this.flush()
  }

  #pass(query: Query, send: Query['handler'], source: object | false, form?: Form, ended?: () => void): void {
    beforeSettled(query, (rows) => {
      this.#learn(query, source, form, rows)
      if (ended) void Promise.resolve().then(ended)
    })
    send(query)
  }

  /** Says whether the core has taken the query, which it does if one of the forms fits. */
  #offer(query: Query, send: Query['handler'], source: object, forms: readonly Form[]): boolean {
    const circumstances = this.#standIn.circumstances(this.#shared.runtime.now())
    const built = circumstances && attempt(() => build(query, this.#sql, this.#options))
    if (!built) return false
    const statement = query.tagged ? this.#shared.statements.get(built.text) : (source as Statement)
    const form = forms.find((each) => each.isFor(statement, query, built))
    const parameters = form?.isCurrent() && attempt(() => form.parametersOf(built))
    if (!form || !parameters) return false
    const state = this.#state as object
    let isPassed = false
    const pass: Pass = (ended) => {
      this.#waiting.delete(pass)
      // 3.4 has rejected a cancelled query, which would now block a connection for good.
      if (isPassed || (query.cancelled && !query.build)) return ended?.()
      isPassed = true
      this.#pass(query, send, source, form, ended)
    }
    const read = {
      statement,
      parameters,
      format: form.format,
      timeoutMs: timeoutOf(this.#options),
      obstacle: undefined,
      isUncached: false,
      load: undefined,
      ticket: undefined,
      delay: () => void this.#waiting.add(pass),
      serve: (result: Result) => {
        const rows = !isPassed && !query.cancelled && attempt(() => form.rowsOf(query, built.text, result, state))
        if (!rows) return pass()
        this.#waiting.delete(pass)
        query.resolve(rows)
      },
    }
    if (!isRead(read)) return false
    this.#reads.take(read, circumstances, pass)
    return true
  }

  #learn(query: Query, source: object | false, known: Form | undefined, rows: Rows | undefined): void {
    const exchange = this.#callers.answering
    if (!exchange) return
    const { line, result } = exchange
    // A query can be cancelled while another connection's reply is being read.
    this.#standIn.note(rows && line.conversation)
    this.#state = query.state
    if (!source || !rows || !result || !isRead(exchange)) return
    if (known?.format === exchange.format && known.describes(result)) return
    // The two releases differ in what they make of it.
    if (rows.columns.some(({ name }) => name === '__proto__')) return
    attempt(() => {
      const built = build(query, this.#sql, this.#options)
      const form = new Form(this.#options, query, built, exchange, rows)
      const own = form.parametersOf(built)
      // A form must write what postgres.js has sent.
      if (built.text !== exchange.request.text || JSON.stringify(own) !== JSON.stringify(exchange.parameters)) return
      const others = this.#forms.get(source)?.filter((each) => !each.isFor(exchange.statement, query, built)) ?? []
      this.#forms.set(source, [form, ...others.slice(0, MAX_FORMS - 1)])
    })
  }
}
