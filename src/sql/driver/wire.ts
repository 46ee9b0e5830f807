/** Sends an application's statement, with statements of our own before and behind it, in one round trip. */
import type { Ask } from '../database/planner.ts'
import type { Driver } from '../options.ts'
import { type Call, PlainCall } from './call.ts'
import type { ClientInternals, FieldClass, Query, Submittable } from './internals.ts'

/** pg has no way to switch `query_timeout` off for one query. */
const NO_TIMEOUT_MS = 2 ** 31 - 1

export type Row = readonly (string | null)[]

/** A statement of our own, whose outcome is here once it has been sent. */
export class Aside {
  readonly text: string
  row: Row | undefined
  error: Error | undefined

  constructor(text: string) {
    this.text = text
  }
}

type Step = Aside | Call

export class Wire {
  /** The server's last word: idle, in a transaction, or in one that has failed. */
  status: 'I' | 'T' | 'E' = 'I'
  /** The class of the driver's field descriptions, which it does not export. Known once the session has been read. */
  FieldDef!: FieldClass
  readonly #driver: Driver
  readonly #client: ClientInternals
  readonly #enqueue: (query: Submittable, ...rest: unknown[]) => void
  #hasClosed = false
  #onIdle: (() => void) | undefined

  constructor(driver: Driver, client: ClientInternals, enqueue: (query: Submittable, ...rest: unknown[]) => void) {
    this.#driver = driver
    this.#client = client
    this.#enqueue = enqueue
    client.connection.prependListener('readyForQuery', ({ status }) => {
      this.status = status
    })
    client.connection.once('end', () => {
      this.#hasClosed = true
      this.noteIdle()
    })
  }

  get isLost(): boolean {
    return this.#hasClosed || !this.#client._queryable || this.#client._ending
  }

  /** pg would send a query at once. */
  get isReady(): boolean {
    return this.#client.readyForQuery === true && !this.isLost
  }

  /** Resolves when pg has ended the query that it is running. */
  idle(): Promise<void> {
    return new Promise((resolve) => this.#whenIdle(resolve))
  }

  #whenIdle(resolve: () => void): void {
    if (this.#client.readyForQuery || this.isLost) resolve()
    else this.#onIdle = resolve
  }

  /** To be called when pg has nothing left to do, or has lost its connection. */
  noteIdle(): void {
    this.#onIdle?.()
    this.#onIdle = undefined
  }

  readonly ask: Ask = async (sql) => {
    const aside = new Aside(sql)
    await this.send(aside)
    if (aside.error) throw aside.error
    return aside.row ?? []
  }

  /** Resolves when the server is ready for more. Never rejects. */
  send(...steps: Step[]): Promise<void> {
    return new Promise((resolve) => {
      // pg sends a query only when the last has ended, so each is handed to it then, though it may be written by now.
      const queries = steps.map((step, index) =>
        this.#watch(step, () => (index + 1 < steps.length ? hand(index + 1) : this.#whenIdle(resolve))),
      )
      const hand = (index: number): void => {
        const step = steps[index]
        this.#enqueue(queries[index], ...(step instanceof Aside ? [] : step.rest))
      }
      if (steps.length > 1 && steps.every((step) => this.canPipeline(step))) writeTogether(queries)
      hand(0)
    })
  }

  canPipeline(step: Step): boolean {
    if (step instanceof Aside) return true
    if (!(step instanceof PlainCall) || !step.isSelfContained) return false
    const { name, text } = step.query
    return !name || (this.#client.connection.parsedStatements[name] ?? text) === text
  }

  #watch(step: Step, next: () => void): Submittable {
    const query = step instanceof Aside ? this.#queryFor(step, next) : step.query
    if (!(step instanceof Aside)) {
      step.onOutcome = (error) => {
        // A failure need not wait, since nothing of the statement will be committed by us.
        if (error && !this.#client.readyForQuery) step.answer(error)
        next()
      }
    }
    if (step instanceof PlainCall) step.query.binary ||= this.#client.binary
    // The call has a timer of its own, which spans all its steps.
    const isOurs = step instanceof Aside || step instanceof PlainCall
    if (isOurs && this.#client.connectionParameters.query_timeout) query.query_timeout = NO_TIMEOUT_MS
    return query
  }

  #queryFor(aside: Aside, next: () => void): Query {
    const query = new this.#driver.Query(aside.text) as unknown as Query
    // Rows stay text, whatever parsers the application has set.
    query.handleRowDescription = ({ fields }) => {
      this.FieldDef = fields[0].constructor as FieldClass
    }
    query.handleDataRow = ({ fields }) => {
      aside.row = fields
    }
    query.handleCommandComplete = () => {}
    query.callback = (error) => {
      aside.error = error ?? undefined
      if (error) aside.row = undefined
      next()
    }
    return query
  }
}

function writeTogether(queries: readonly Submittable[]): void {
  const writes = queries.map((query) => query.submit.bind(query))
  for (const query of queries) query.submit = () => null
  queries[0].submit = (connection) => {
    connection.stream.cork?.()
    for (const write of writes) write(connection)
    connection.stream.uncork?.()
    return null
  }
}
