/** Ties one connection of postgres.js to the core. It reads what passes through the socket, and answers hits itself. */
import Denque from 'denque'
import { settingsNamedIn } from '../analysis/settings.ts'
import type { Status, Wire } from '../core/call.ts'
import { Conversation } from '../core/conversation.ts'
import { readSession } from '../postgres/session.ts'
import type { Address } from '../shared.ts'
import { Dispatcher, type PoolParts } from './dispatcher.ts'
import { Exchange, type Line } from './exchange.ts'
import type { Options } from './internals.ts'
import { BODY, endOf, Frames, joined, textAt } from './messages.ts'
import type { Names } from './request.ts'
import { Transport } from './transport.ts'

const CANCEL_REQUEST = 80877102
const CANCEL_RETRY_MS = 10

/** What the connections of one pool have in common. */
export interface Pool extends PoolParts {
  readonly options: Options
  /** By the key with which their statements are cancelled. */
  readonly links: Map<string, Link>
  /** Says that it has logged in. */
  join(link: Link): Address
}

export class Link extends Transport implements Wire, Line {
  status: Status = 'I'
  processId: number | null = null
  /** postgres.js pipelines, but a read must wait for its turn if it is to be a hit. */
  readonly isPipelined = false
  readonly #pool: Pool
  readonly #frames = new Frames()
  readonly #names: Names = { statements: new Map(), portals: new Map() }
  readonly #unanswered = new Denque<Exchange>()
  readonly #sent = new Denque<Exchange>()
  #toServer: Buffer[] = []
  #toClient: (Buffer | string)[] = []
  /** These three are there once it has logged in. */
  #address: Address | undefined
  #conversation!: Conversation
  #dispatcher!: Dispatcher
  #open: Exchange | undefined
  #key = ''
  /** Why the server is closing the connection. It must not be taken for the answer to a write that has committed. */
  #lastWords = ''
  #loss: { readonly error: Error | undefined } | undefined
  #isFlushDue = false
  #isUpdating = false
  #owesDrain = false

  constructor(pool: Pool, host?: string | null, port?: number) {
    super(pool.options, host, port)
    this.#pool = pool
  }

  get isReady(): boolean {
    return this.#sent.isEmpty() && this.readyState === 'open'
  }

  get shownStatus(): Status {
    return this.#conversation.isHoldingBack && this.status === 'I' ? 'T' : this.status
  }

  onIdle(): void {}

  readSession(settingNames: readonly string[], asReplica?: boolean): ReturnType<Wire['readSession']> {
    const ask = (text: string): Promise<string | undefined> =>
      new Promise((resolve, reject) => {
        const own = Exchange.own(this, text)
        own.send(undefined, ({ error, isFinished }) =>
          isFinished ? resolve(error ? undefined : own.ownValue) : reject(error),
        )
      })
    return readSession(ask, settingNames, this.processId, asReplica)
  }

  /** postgres.js writes whole messages. */
  override write(bytes: Buffer, written?: () => void): boolean {
    if (!this.#address) {
      const isCancel = bytes.length > 8 && bytes[0] === 0 && bytes.readInt32BE(4) === CANCEL_REQUEST
      const target = isCancel && this.#pool.links.get(bytes.toString('latin1', 8))
      if (!target) return super.write(bytes, written)
      this.#cancel(target, target.#unanswered.peekFront(), bytes)
      return true
    }
    let isCopying = false
    for (let at = 0, end = 0; at < bytes.length; at = end) {
      const kind = String.fromCharCode(bytes[at])
      end = endOf(bytes, at)
      isCopying = kind === 'd' || kind === 'c' || kind === 'f'
      if (isCopying) this.transmit(bytes.subarray(at, end))
      else this.#collect(kind, bytes.subarray(at, end))
    }
    this.update()
    if (!isCopying) return true
    this.#owesDrain = !this.#flushToServer(written)
    return !this.#owesDrain
  }

  override end(bytes?: Buffer): void {
    if (this.#address) {
      this.#conversation.end()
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
    this.#toServer.push(bytes)
    this.#flushSoon()
  }

  /** Passes on the replies whose turn it is, and starts the requests that may start. */
  update(): void {
    if (this.#isUpdating) return
    this.#isUpdating = true
    do {
      for (let first = this.#unanswered.peekFront(); first; first = this.#unanswered.peekFront()) {
        for (const part of first.output) this.#toClient.push(part)
        first.output.length = 0
        if (!first.isDone) break
        this.#unanswered.shift()
        this.#dispatcher.noteFirstDone()
      }
    } while (this.#dispatcher.startNext(this.#unanswered.peekFront()) || this.#unanswered.peekFront()?.isDone)
    this.#isUpdating = false
    this.#flushSoon()
  }

  protected override received(chunk: Buffer): void {
    let bytes: Buffer | undefined
    try {
      bytes = this.#frames.take(chunk)
    } catch (error) {
      this.destroy(error as Error)
    }
    if (!bytes) return
    let from = 0
    const forward = (to: number, exchange: Exchange | undefined): unknown =>
      to > from && (exchange && !exchange.isDone ? exchange.output : this.#toClient).push(bytes.subarray(from, to))
    for (let at = 0, end = 0; at < bytes.length; at = end) {
      const kind = String.fromCharCode(bytes[at])
      const exchange = this.#sent.peekFront()
      end = endOf(bytes, at)
      if (this.#hear(kind, exchange, bytes, at, end)) continue
      forward(at, exchange)
      from = end
      if (kind !== 'Z') continue
      this.#sent.shift()?.finish()
      this.#conversation.noteFinished()
    }
    forward(bytes.length, this.#sent.peekFront())
    if (this.#address) this.update()
    else this.#flushSoon()
  }

  /** Release 3.4 takes any drain for a sign that the connection is free. */
  protected override drained(): void {
    if (this.#owesDrain) super.drained()
    this.#owesDrain = false
  }

  protected override closed(error: Error | undefined): void {
    this.#loss = { error }
    if (this.#pool.links.get(this.#key) === this) this.#pool.links.delete(this.#key)
    if (this.#address) {
      this.#conversation.lose(error ?? new Error('The connection was closed'))
      while (!this.#sent.isEmpty()) this.expect(this.#sent.shift() as Exchange)
      this.#dispatcher.end()
      void this.#pool.shared.part(this.#address, this, true)
    }
    this.#flushSoon()
  }

  /** Says whether postgres.js gets the message as it is. */
  #hear(kind: string, exchange: Exchange | undefined, bytes: Buffer, start: number, end: number): boolean {
    if (kind === 'K') {
      this.#key = bytes.toString('latin1', start + BODY, end)
      this.processId = bytes.readInt32BE(start + BODY)
      this.#pool.links.set(this.#key, this)
    } else if (!this.#address) {
      if (kind === 'Z') this.#begin()
    } else if (kind === 'Z') {
      this.status = String.fromCharCode(bytes[start + BODY]) as Status
      if (this.status === 'I' && this.#names.portals.size > 0) this.#names.portals.clear()
      return !exchange
    } else if (kind === 'A') this.#address.database.doubt()
    else if (kind === 'S') this.#conversation.noteSetting(textAt(bytes, start + BODY)[0])
    else {
      if (kind === 'E' && (!exchange || exchange.isDone) && bytes.subarray(start, end).includes('FATAL\0'))
        this.#lastWords = bytes.toString('latin1', start, end)
      return exchange ? exchange.hear(kind, bytes, start, end) : !this.#lastWords
    }
    return true
  }

  #begin(): void {
    const { shared, options } = this.#pool
    this.#address = this.#pool.join(this)
    const { database } = this.#address
    this.#conversation = new Conversation(database, this)
    this.#dispatcher = new Dispatcher(this.#pool, this.#conversation, this)
    database.watchSettings([
      ...Object.keys(options.connection),
      ...settingsNamedIn(`${options.connection.options ?? ''}`),
    ])
    database.use(shared.runtime.now())
  }

  #collect(kind: string, bytes: Buffer): void {
    if (!this.#open) {
      this.#open = new Exchange(this)
      this.#unanswered.push(this.#open)
    }
    const exchange = this.#open
    const { request } = exchange
    const known = request.texts.length
    request.add(kind, bytes, this.#names)
    if (request.isSynced) this.#open = undefined
    this.#dispatcher.take(exchange, request.isSynced || kind === 'H', known)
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

  /** postgres.js must not get a reply before its `write` has returned. */
  #flushSoon(): void {
    if (this.#isFlushDue) return
    this.#isFlushDue = true
    void Promise.resolve().then(this.#flush)
  }

  readonly #flush = (): void => {
    this.#isFlushDue = false
    this.#flushToServer()
    const isOver =
      this.#loss && !this.#unanswered.toArray().some(({ stage, isDone }) => stage === 'finished' && !isDone)
    const parts = this.#toClient
    this.#toClient = []
    if (isOver && this.#lastWords) parts.push(this.#lastWords)
    if (parts.length > 0) super.received(joined(parts))
    if (isOver && this.listenerCount('close') > 0) {
      super.closed(this.#loss?.error)
      this.removeAllListeners()
    }
  }

  #flushToServer(written?: () => void): boolean {
    const parts = this.#toServer
    if (parts.length === 0) return true
    this.#toServer = []
    return super.write(joined(parts), written)
  }
}
