/** A request and its reply, as one call of the core's. */
import { namesTheTime, type Parameter } from '../analysis/keys.ts'
import type { Call, Outcome, Recording } from '../core/call.ts'
import type { Conversation } from '../core/conversation.ts'
import { MAX_RESULT_CHARACTERS, type Result } from '../core/host.ts'
import { isRead, type Statement, type Statements } from '../core/statements.ts'
import { readSessionAnswer, sessionQuery } from '../postgres/session.ts'
import type { Caller } from '../shared.ts'
import { Backlog, BODY, kept, message, restored } from './messages.ts'
import { Description, Request } from './request.ts'

const [PARSED, BOUND, NO_ROWS] = [kept('1'), kept('2'), kept('t', '\0\0') + kept('n')]
const READY: Record<string, string> = { I: kept('Z', 'I'), T: kept('Z', 'T'), E: kept('Z', 'E') }
const RUN_UNNAMED = [message('B', '\0'.repeat(8)), message('E', '\0'.repeat(5)), message('S')]
/** Where the value is in a row that has one. */
const VALUE = 11

/** What an exchange needs of its connection. */
export interface Line {
  readonly conversation: Conversation
  /** As postgres.js is to see it, with a transaction that is held back. */
  readonly shownStatus: string
  /** It will be given the server's reply. */
  expect(exchange: Exchange): void
  transmit(bytes: Buffer): void
  /** It has more `output`, or is done. */
  update(): void
  destroy(error: Error): void
}

/** Its message is the server's ErrorResponse. */
class Refusal extends Error {}

/** A result has one field, which holds the description that came with it. Each row's message is one value. */
export const descriptionOf = ({ fields }: Result): string => Object(fields[0]).description ?? ''

export class Exchange implements Call {
  readonly line: Line
  readonly request = new Request()
  readonly isStream = false
  statement: Statement | undefined
  obstacle: string | undefined
  isUncached = false
  load: Caller['load']
  timeoutMs: number | undefined
  ticket: number | undefined
  readonly unsent = new Backlog()
  /** For postgres.js, once the exchanges before it are done. */
  readonly output = new Backlog()
  stage: 'collecting' | 'deciding' | 'sent' | 'finished' = 'collecting'
  /** Its output would tell postgres.js that a write is done, so it waits for `answer`. */
  isHeld = false
  /** Its output is complete. It may be sent later all the same, as a BEGIN that was held back is. */
  isDone = false
  /** What it was served, or has recorded. */
  result: Result | undefined
  /** Called when the server has described its first statement. */
  onDescribed: ((description: Description) => void) | undefined
  /** What the cache's own query has answered. */
  ownValue: string | undefined
  #endings: ((outcome: Outcome) => void)[] = []
  #answers = 0
  #recording: Recording | undefined
  /** The cache's own query follows the statement before the same Sync, so that no pooler can part them. */
  #trailer: 'none' | 'sent' | 'arriving' = 'none'
  /** What postgres.js was told before the server was asked. */
  #promised: Description | undefined
  #description = ''
  /** What stands in its key for how its statement was described when it was sealed. */
  #typing: Description | string = 'Q'
  #rows: string[] | undefined
  #size = 0
  #command = ''
  #error: Error | undefined

  constructor(line: Line) {
    this.line = line
  }

  /** A query of the cache's own, of which postgres.js hears nothing. */
  static own(line: Line, text: string): Exchange {
    const exchange = new Exchange(line)
    exchange.unsent.add(message('Q', `${text}\0`))
    exchange.isDone = true
    exchange.#trailer = 'arriving'
    return exchange
  }

  /** A statement that is still to be described has no key, so its load needs these only at its end. */
  get parameters(): readonly Parameter[] | undefined {
    const { request } = this
    return request.isSimple || (request.kinds === 'PDH' && isRead(this)) ? request.binding.parameters : undefined
  }

  get format(): string {
    const typing = this.#typing
    return `:${typeof typing === 'string' ? typing : typing.id}:${this.request.binding.columnFormats}:`
  }

  /** postgres.js binds an unnamed statement only once that is described, so a hit needs a description first. */
  promise(description: Description): void {
    this.#promised = description
    this.request.isAwaited = false
    this.output.add(restored(PARSED + description.messages))
  }

  /** Fills in what the core decides by. */
  seal(statements: Statements): void {
    const { kinds, prepared, text, isSimple } = this.request
    const description = this.#promised ?? prepared?.description
    this.stage = 'deciding'
    this.statement = text === undefined ? undefined : statements.get(text)
    this.#typing = description ?? prepared?.types ?? 'Q'
    if (kinds[0] === 'P' && (kinds === 'PDH' || prepared?.name)) this.obstacle = 'it was not prepared yet'
    else if (!isSimple || (!description && kinds === 'BES')) this.obstacle = 'it is a cursor or a batch'
  }

  /** Stands for a further statement of a batch, so that the core knows what that may do. */
  alongside(statement: Statement | undefined): Call {
    const isPlain = statement?.effects.kind === 'read' || statement?.effects.kind === 'other'
    const never = (): void => this.line.destroy(new Error('A batch could not be sent'))
    return {
      ...{ statement: isPlain ? statement : undefined, parameters: undefined, obstacle: 'it is in a batch' },
      ...{ format: '', isStream: true, isUncached: false, load: undefined, ticket: undefined, timeoutMs: undefined },
      ...{ delay() {}, serve: never, fail: never, answer: () => this.answer() },
      send: (_, ended) => void this.#endings.push(ended),
    }
  }

  delay(): void {}

  send(recording: Recording | undefined, ended: (outcome: Outcome) => void): void {
    this.stage = 'sent'
    this.#recording = recording
    this.#rows = recording && []
    this.#endings = [ended]
    this.sendMore()
    this.line.expect(this)
  }

  sendMore(): void {
    const { request, load } = this
    const recording = this.#recording
    let bytes = this.unsent.take()
    if (!bytes) return
    if (load && request.binding.parameters.some((value) => value !== null && namesTheTime(value))) load.doNotStore()
    if (recording?.settingNames && request.isSimple) {
      const own = sessionQuery(recording.settingNames, recording)
      if (request.kinds === 'Q') bytes = message('Q', `${request.text}\n;${own}\0`)
      else bytes = Buffer.concat([bytes.subarray(0, -BODY), message('P', `\0${own}\0\0\0`), ...RUN_UNNAMED])
      this.#trailer = 'sent'
    }
    this.line.transmit(bytes)
  }

  /** Takes a message of the server's reply, and says whether it is part of the output. */
  hear(kind: string, bytes: Buffer, start: number, end: number): boolean {
    if (kind === 'N') {
      // A hit would not repeat it. It may come from a deferred trigger, between a command's tag and its commit.
      this.#rows = undefined
      this.isHeld &&= this.request.kinds !== 'Q' || this.#trailer !== 'none'
      return true
    }
    if (kind === 'E') this.#error = new Refusal(bytes.toString('latin1', start, end))
    else if (this.#trailer === 'arriving') {
      if (kind === 'D') this.ownValue = bytes.toString('utf8', start + VALUE, end)
      return false
    }
    this.isHeld = (kind === 'C' || kind === 'E') && this.request.isSynced
    if (this.#rows && kind === 'D') {
      this.#size += end - start
      this.#rows.push(bytes.toString('latin1', start, end))
      if (this.#size > MAX_RESULT_CHARACTERS) this.#rows = undefined
    } else if (this.#rows && kind === 'C') this.#command = bytes.toString('latin1', start + BODY, end - 1)
    if (kind === 'C' && this.#trailer === 'sent') this.#trailer = 'arriving'
    if (this.isDone) return false
    if (kind !== 't' && kind !== 'T' && kind !== 'n') return kind !== '1' || !this.#promised
    this.#description = (kind === 't' ? '' : this.#description) + bytes.toString('latin1', start, end)
    return kind === 't' ? !this.#promised : this.#noteDescription()
  }

  /** The server is ready again, or with `loss` the connection is gone. */
  finish(loss?: Error): void {
    const settingNames = this.#recording?.settingNames
    const error = loss ?? this.#error
    const values = error ? undefined : this.#rows
    if (values) {
      // The answer to a BEGIN is replayed in either protocol.
      const fields = [{ name: '*', description: this.#description === NO_ROWS ? '' : this.#description }]
      this.result = { fields, values, rowCount: values.length, command: this.#command }
    }
    const session = settingNames && this.ownValue ? readSessionAnswer(this.ownValue, settingNames).state : undefined
    this.stage = 'finished'
    this.isHeld = true
    for (const ended of this.#endings) ended({ error, isFinished: !loss, result: this.result, session })
  }

  answer(): void {
    if (++this.#answers === this.#endings.length) this.#close()
  }

  serve(result: Result): void {
    const { kinds } = this.request
    const { values, command } = result
    const description = descriptionOf(result)
    const opening = kinds === 'Q' ? description : kinds === 'PDBES' ? PARSED + (description || NO_ROWS) + BOUND : BOUND
    this.result = result
    this.#close(`${opening}${values.join('')}C\0\0\0${String.fromCharCode(command.length + BODY)}${command}\0`)
  }

  fail(error: Error): void {
    if (error instanceof Refusal && this.request.isSimple) this.#close(error.message)
    else this.line.destroy(error instanceof Refusal ? new Error('The start of its transaction failed') : error)
  }

  /** Says whether postgres.js needs the columns. It takes new ones in the middle of a reply. */
  #noteDescription(): boolean {
    const [messages, promised] = [this.#description, this.#promised]
    const prepared = this.request.described.shift()
    this.#promised = undefined
    if (messages === promised?.messages) return false
    if (promised) this.#rows = undefined
    if (prepared) prepared.description = new Description(messages)
    if (prepared?.description && prepared === this.request.prepared) this.onDescribed?.(prepared.description)
    return true
  }

  /** `reply` stands in for the server's. */
  #close(reply?: string): void {
    if (this.isDone) return
    this.isDone = true
    if (reply) this.output.add(restored(reply + READY[this.line.shownStatus]))
    this.line.update()
  }
}
