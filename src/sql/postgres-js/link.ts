/**
 * Ties one connection of postgres.js to the core. It reads what passes through the socket, and answers hits itself.
 *
 * Nothing above the socket would do for release 3.4. It keeps the transaction's status to itself, and under TLS also the
 * socket on which that could be overheard. It sends each connection's first query past `execute`, and frees a connection
 * only when the server has answered. And it ends each statement with a Sync, after which a pooler may give the question
 * about the session to another.
 */
import Denque from 'denque'
import { settingsNamedIn } from '../analysis/settings.ts'
import type { Drops } from '../analysis/statement.ts'
import type { Status, Wire } from '../core/call.ts'
import { Conversation } from '../core/conversation.ts'
import { schemaOf } from '../names.ts'
import { prepareDrop } from '../postgres/drops.ts'
import { readSession } from '../postgres/session.ts'
import type { Address, Shared } from '../shared.ts'
import { type Callers, connectionId } from './callers.ts'
import { Dispatcher } from './dispatcher.ts'
import { Exchange, type Line } from './exchange.ts'
import { type Options, timeoutOf } from './internals.ts'
import { Backlog, BODY, endOf, Fields, partOf } from './messages.ts'
import type { Names } from './request.ts'
import { Transport } from './transport.ts'

const CANCEL_REQUEST = 80877102
const CANCEL_RETRY_MS = 10

/** What the connections of one pool have in common. */
export interface Pool {
  readonly shared: Shared
  readonly options: Options
  readonly callers: Callers
  readonly links: Map<number, Link>
  /** Says that it has logged in. */
  join(link: Link): Address
}

export class Link extends Transport implements Wire, Line {
  status: Status = 'I'
  /** postgres.js pipelines, but a read must wait for its turn if it is to be a hit. */
  readonly isPipelined = false
  /** These three are there once it has logged in. */
  conversation!: Conversation
  #dispatcher!: Dispatcher
  #address: Address | undefined
  readonly #pool: Pool
  /** The start of a message of the server's, and how much of that is still to come. */
  readonly #incomplete = new Backlog()
  #missing = 0
  readonly #names: Names = { statements: new Map(), portals: new Map() }
  readonly #unanswered = new Denque<Exchange>()
  readonly #sent = new Denque<Exchange>()
  readonly #toServer = new Backlog()
  /** What the server has said outside the reply to any request of postgres.js. */
  readonly #toClient = new Backlog()
  #open: Exchange | undefined
  #processId: number | null = null
  #id = 0
  /** Why the server is closing the connection. It must not be taken for the answer to a write that has committed. */
  #lastWords: Buffer | undefined
  #loss: { readonly error: Error | undefined } | undefined
  #isUpdateDue = false
  #owesDrain = false

  constructor(pool: Pool, host?: string | null, port?: number) {
    super(pool.options, host, port)
    this.#pool = pool
  }

  get isReady(): boolean {
    return this.#sent.isEmpty() && this.readyState === 'open'
  }

  get shownStatus(): Status {
    return this.conversation.isHoldingBack && this.status === 'I' ? 'T' : this.status
  }

  onIdle(): void {}

  readSession(settingNames: readonly string[], asReplica?: boolean): ReturnType<Wire['readSession']> {
    return readSession(this.#ask, settingNames, this.#processId, asReplica)
  }

  prepareDrop(drops: Drops): Promise<void> {
    return prepareDrop(this.#ask, this, schemaOf(this.#pool.shared.settings.prefix), drops)
  }

  readonly #ask = (text: string): Promise<string | undefined> =>
    new Promise((resolve, reject) => {
      const own = Exchange.own(this, text)
      own.send(undefined, ({ error, isFinished }) =>
        isFinished ? resolve(error ? undefined : own.ownValue) : reject(error),
      )
    })

  /** postgres.js writes whole messages. */
  override write(bytes: Buffer, written?: () => void): boolean {
    if (!this.#address) {
      const isCancel = bytes.length === 16 && bytes[0] === 0 && bytes.readInt32BE(4) === CANCEL_REQUEST
      const target = isCancel && this.#pool.links.get(connectionId(bytes.readInt32BE(8), bytes.readInt32BE(12)))
      if (!target) return super.write(bytes, written)
      this.#cancel(target, target.#unanswered.peekFront(), bytes)
      return true
    }
    let at = 0
    while (at < bytes.length && !isCopying(bytes, at)) at = this.#collect(bytes, at)
    this.update()
    if (at === bytes.length) return true
    let end = at
    while (end < bytes.length && isCopying(bytes, end)) end = endOf(bytes, end)
    this.transmit(partOf(bytes, at, end))
    if (end < bytes.length) return this.write(bytes.subarray(end), written)
    this.#owesDrain = !this.#flushToServer(written)
    return !this.#owesDrain
  }

  override end(bytes?: Buffer): void {
    if (this.#address) {
      this.conversation.end()
      this.#dispatcher.end()
      this.#flushToServer()
    }
    super.end(bytes)
  }

  expect(exchange: Exchange): void {
    if (this.#loss) exchange.finish(this.#loss.error ?? new Error('The connection was closed'))
    else this.#sent.push(exchange)
  }

  transmit(bytes: Buffer): void {
    this.#toServer.add(bytes)
    this.update()
  }

  /** postgres.js must not get a reply before its `write` has returned. */
  update(): void {
    if (this.#isUpdateDue) return
    this.#isUpdateDue = true
    void Promise.resolve().then(this.#update)
  }

  protected override received(chunk: Buffer): void {
    const bytes = this.#wholeMessages(chunk)
    if (!bytes) return
    this.#isUpdateDue = true
    for (let at = 0, from = 0, end = 0; at < bytes.length; at = end) {
      const kind = String.fromCharCode(bytes[at])
      const exchange = this.#sent.peekFront()
      end = endOf(bytes, at)
      const isPassedOn = this.#hear(kind, exchange, bytes, at, end)
      if (isPassedOn && kind !== 'Z' && end < bytes.length) continue
      const output = exchange && !exchange.isDone ? exchange.output : this.#toClient
      if (isPassedOn || at > from) output.add(partOf(bytes, from, isPassedOn ? end : at))
      from = end
      if (kind !== 'Z') continue
      this.#sent.shift()?.finish()
      this.conversation.noteFinished()
    }
    this.#update()
  }

  /** Release 3.4 takes any drain for a sign that the connection is free. */
  protected override drained(): void {
    if (this.#owesDrain) super.drained()
    this.#owesDrain = false
  }

  protected override closed(error: Error | undefined): void {
    this.#loss = { error }
    if (this.#pool.links.get(this.#id) === this) this.#pool.links.delete(this.#id)
    if (this.#address) {
      this.conversation.lose(error ?? new Error('The connection was closed'))
      while (!this.#sent.isEmpty()) this.expect(this.#sent.shift() as Exchange)
      this.#dispatcher.end()
      void this.#pool.shared.part(this.#address, this, true)
    }
    this.update()
  }

  #wholeMessages(chunk: Buffer): Buffer | undefined {
    this.#incomplete.add(chunk)
    this.#missing -= chunk.length
    if (this.#missing > 0) return undefined
    const bytes = this.#incomplete.take() as Buffer
    let at = 0
    for (; at + BODY <= bytes.length && endOf(bytes, at) <= bytes.length; at = endOf(bytes, at)) {
      // Something that is no PostgreSQL has answered.
      if (endOf(bytes, at) < at + BODY)
        return void this.destroy(new Error('The server sent a message with an impossible length'))
    }
    if (at < bytes.length) this.#incomplete.add(bytes.subarray(at))
    this.#missing = at + BODY <= bytes.length ? endOf(bytes, at) - bytes.length : 0
    return partOf(bytes, 0, at)
  }

  /** Says whether postgres.js gets the message. */
  #hear(kind: string, exchange: Exchange | undefined, bytes: Buffer, start: number, end: number): boolean {
    if (kind === 'K') {
      this.#processId = bytes.readInt32BE(start + BODY)
      this.#id = connectionId(this.#processId, bytes.readInt32BE(start + BODY + 4))
      this.#pool.links.set(this.#id, this)
    } else if (!this.#address) {
      if (kind === 'Z') this.#begin()
    } else if (kind === 'Z') {
      this.status = String.fromCharCode(bytes[start + BODY]) as Status
      if (this.status === 'I' && this.#names.portals.size > 0) this.#names.portals.clear()
      return !exchange?.isDone
    } else if (kind === 'A') this.#address.database.doubt()
    else if (kind === 'S') this.conversation.noteSetting(new Fields(bytes, start + BODY).text())
    else {
      if (kind === 'E' && (!exchange || exchange.isDone) && bytes.subarray(start, end).includes('FATAL\0'))
        this.#lastWords = bytes.subarray(start, end)
      return exchange ? exchange.hear(kind, bytes, start, end) : !this.#lastWords
    }
    return true
  }

  #begin(): void {
    const { shared, options, callers } = this.#pool
    this.#address = this.#pool.join(this)
    const { database } = this.#address
    this.conversation = new Conversation(database, this)
    this.#dispatcher = new Dispatcher(shared, this, (exchange, isFirst) => {
      callers.identify(exchange, this.#id)
      // With a timeout, a read behind another statement would not wait for its turn, and never be a hit.
      if (isFirst) exchange.timeoutMs = timeoutOf(options)
    })
    database.watchSettings([
      ...Object.keys(options.connection),
      ...settingsNamedIn(`${options.connection.options ?? ''}`),
    ])
    database.use(shared.runtime.now())
  }

  /** Takes the messages of one request, as far as they have been written, and says where they end. */
  #collect(bytes: Buffer, start: number): number {
    const exchange = this.#open ?? new Exchange(this)
    const { request } = exchange
    let at = start
    for (; at < bytes.length && !request.isSynced && !isCopying(bytes, at); at = endOf(bytes, at))
      request.add(bytes, at, this.#names)
    if (!this.#open) this.#unanswered.push(exchange)
    this.#open = request.isSynced ? undefined : exchange
    exchange.unsent.add(partOf(bytes, start, at))
    this.#dispatcher.take(exchange)
    return at
  }

  /** A cancel request stops whatever its target is running, so it waits until that is the statement that was meant. */
  #cancel(target: Link, meant: Exchange | undefined, request: Buffer, isLate = false): void {
    const again = (wasUnsent: boolean): unknown =>
      setTimeout(() => this.#cancel(target, meant, request, wasUnsent), CANCEL_RETRY_MS)
    if (target.#loss || meant?.isDone || meant?.stage === 'finished') this.destroy()
    else if (meant && meant.stage !== 'sent') again(true)
    else if (isLate) again(false)
    else super.write(request)
  }

  /** Passes on the replies whose turn it is, and starts the requests that may start. */
  readonly #update = (): void => {
    try {
      do {
        const unasked = this.#toClient.take()
        if (unasked) super.received(unasked)
      } while (this.#answerFirst() || this.#dispatcher?.startNext(this.#unanswered.peekFront()))
    } finally {
      this.#isUpdateDue = false
    }
    this.#flushToServer()
    if (!this.#loss || this.#unanswered.toArray().some(({ stage, isDone }) => stage === 'finished' && !isDone)) return
    if (this.#lastWords) super.received(this.#lastWords)
    super.closed(this.#loss.error)
    this.removeAllListeners()
  }

  #answerFirst(): boolean {
    const first = this.#unanswered.peekFront()
    const output = first && (first.isDone || !first.isHeld) ? first.output.take() : undefined
    if (first?.isDone) this.#unanswered.shift()
    else if (!output) return false
    this.#pool.callers.answering = first
    if (output) super.received(output)
    this.#pool.callers.answering = undefined
    return true
  }

  #flushToServer(written?: () => void): boolean {
    const bytes = this.#toServer.take()
    return !bytes || super.write(bytes, written)
  }
}

/** CopyData, CopyDone and CopyFail are part of no request. */
const isCopying = (bytes: Buffer, at: number): boolean => bytes[at] === 0x64 || bytes[at] === 0x63 || bytes[at] === 0x66
