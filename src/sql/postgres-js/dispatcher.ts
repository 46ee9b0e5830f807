/** Gives one connection's requests to the core in their order, and describes unnamed statements that may be hits. */
import Denque from 'denque'
import type { Conversation } from '../core/conversation.ts'
import type { Statement } from '../core/statements.ts'
import type { Shared } from '../shared.ts'
import type { Exchange, Line } from './exchange.ts'
import type { Description, Prepared } from './request.ts'

const MAX_TYPINGS = 16

/** Those of unnamed statements, by the types of their parameters. A read's go with its plan when the schema changes. */
const descriptions = new WeakMap<object, Map<string, Description>>()

export class Dispatcher {
  readonly #shared: Shared
  readonly #line: Line
  readonly #conversation: Conversation
  readonly #onSealed: (exchange: Exchange, isFirst: boolean) => void
  readonly #waiting = new Denque<Exchange>()
  /** The last exchange for which the session was read. */
  #readFor: Exchange | undefined
  #isReading = false

  constructor(shared: Shared, line: Line, onSealed: (exchange: Exchange, isFirst: boolean) => void) {
    this.#shared = shared
    this.#line = line
    this.#conversation = line.conversation
    this.#onSealed = onSealed
  }

  /** Its request has grown. */
  take(exchange: Exchange): void {
    if (exchange.stage !== 'collecting') {
      this.#addBatch(exchange)
      if (exchange.stage === 'sent') exchange.sendMore()
    } else if (exchange.request.isAwaited && this.#waiting.peekBack() !== exchange) this.#waiting.push(exchange)
  }

  /** Nothing may wait any more. */
  end(): void {
    while (!this.#waiting.isEmpty()) this.#hand(this.#waiting.shift() as Exchange, false)
  }

  /** `first` is the oldest that postgres.js waits for. Says whether it has started one. */
  startNext(first: Exchange | undefined): boolean {
    const exchange = this.#waiting.peekFront()
    if (!exchange || this.#isReading) return false
    const { kinds, prepared } = exchange.request
    const isFirst = exchange === first
    const description = prepared?.name === '' && kinds === 'PDH' && this.#describe(exchange, prepared, isFirst)
    if (description === 'later') return false
    this.#waiting.shift()
    if (description) exchange.promise(description)
    else this.#hand(exchange, isFirst)
    return true
  }

  /** Undefined if the server must describe it. */
  #describe(exchange: Exchange, { text, types }: Prepared, isFirst: boolean): Description | 'later' | undefined {
    const { statements, runtime } = this.#shared
    const { sessions, isInTransaction, isHoldingBack } = this.#conversation
    const statement = statements.get(text)
    exchange.onDescribed = this.#remember.bind(this, statement, types)
    const isKnown = descriptions.has(statement.lastPlan ?? statement)
    if (!isFirst) return isKnown ? 'later' : undefined
    const mayRead = isKnown && this.#readFor !== exchange && (!isInTransaction || isHoldingBack)
    if (!mayRead || sessions.certaintyAt(runtime.now()) !== 'doubted')
      return this.#descriptionsOf(statement)?.get(types)
    const resume = (): void => {
      this.#isReading = false
      this.#line.update()
    }
    this.#isReading = true
    this.#readFor = exchange
    sessions.read().then(resume, resume)
    return 'later'
  }

  #remember(statement: Statement, types: string, description: Description): void {
    const all = this.#descriptionsOf(statement)
    if (all?.size === MAX_TYPINGS) all.clear()
    all?.set(types, description)
  }

  /** Undefined unless the statement may be answered without the server. */
  #descriptionsOf(statement: Statement): Map<string, Description> | undefined {
    const kind = statement.shape && statement.effects.kind
    const owner = kind === 'local' ? statement : kind === 'read' ? this.#cacheablePlanOf(statement) : undefined
    if (owner && !descriptions.has(owner)) descriptions.set(owner, new Map())
    return owner && descriptions.get(owner)
  }

  #cacheablePlanOf(statement: Statement): object | undefined {
    const { database, session, certainty, transaction } = this.#conversation.circumstances(this.#shared.runtime.now())
    if (!session || certainty === 'doubted' || transaction === 'other') return undefined
    const planned = database.catalog.known(statement, session)
    return planned?.plan.refusal ? undefined : planned
  }

  #hand(exchange: Exchange, isFirst: boolean): void {
    exchange.seal(this.#shared.statements)
    this.#onSealed(exchange, isFirst)
    this.#conversation.add(exchange)
    this.#addBatch(exchange)
  }

  #addBatch(exchange: Exchange): void {
    const { batch } = exchange.request
    if (batch.length === 0) return
    for (const text of batch.splice(0))
      this.#conversation.add(exchange.alongside(text === undefined ? text : this.#shared.statements.get(text)))
  }
}
