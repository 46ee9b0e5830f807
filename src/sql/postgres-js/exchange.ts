/** A request and its reply, as one call of the core's. */
import { namesTheTime, type Parameter } from '../analysis/keys.ts'
import type { Call, Outcome, Recording } from '../core/call.ts'
import { MAX_RESULT_CHARACTERS, type Result } from '../core/host.ts'
import type { Statement, Statements } from '../core/statements.ts'
import { isRead } from '../core/statements.ts'
import { digest } from '../names.ts'
import { readSessionAnswer, sessionQuery } from '../postgres/session.ts'
import type { Caller } from '../shared.ts'
import { BODY, kept, message, textAt } from './messages.ts'
import { type Description, Request } from './request.ts'

const [PARSED, BOUND, NO_ROWS] = [kept('1'), kept('2'), kept('t', '\0\0') + kept('n')]
const READY: Record<string, string> = { I: kept('Z', 'I'), T: kept('Z', 'T'), E: kept('Z', 'E') }
/** Where the value is in a row that has one. */
const VALUE = 11

/** What an exchange needs of its connection. */
export interface Line {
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

export class Exchange implements Call {
  readonly request = new Request()
  readonly isStream = false
  statement: Statement | undefined
  parameters: readonly Parameter[] | undefined
  obstacle: string | undefined
  format = ''
  isUncached = false
  load: Caller['load']
  timeoutMs: number | undefined
  ticket: number | undefined = undefined
  /** For postgres.js, once the exchanges before it are done. */
  readonly output: (Buffer | string)[] = []
  stage: 'collecting' | 'deciding' | 'sent' | 'finished' = 'collecting'
  /** postgres.js has all of its reply. It may be sent later all the same, as a BEGIN that was held back is. */
  isDone = false
  /** Called when the server has described its first statement. */
  onDescribed: ((description: Description) => void) | undefined
  /** What the cache's own query has answered. */
  ownValue: string | undefined
  readonly #line: Line
  readonly #endings: ((outcome: Outcome) => void)[] = []
  #unanswered = 0
  #recording: Recording | undefined
  /** The cache's own query follows the statement before the same Sync, so that no pooler can part them. */
  #trailer: 'none' | 'sent' | 'arriving' = 'none'
  /** What postgres.js was told before the server was asked. */
  #promised: Description | undefined
  #description = ''
  #rows: string[] | undefined
  #size = 0
  #command = ''
  /** The end of the reply, which would tell postgres.js that a write is done. */
  #ending = ''
  #error: Error | undefined

  constructor(line: Line) {
    this.#line = line
  }

  /** A query of the cache's own, of which postgres.js hears nothing. */
  static own(line: Line, text: string): Exchange {
    const exchange = new Exchange(line)
    exchange.request.unsent.push(message('Q', `${text}\0`))
    exchange.isDone = true
    exchange.#trailer = 'arriving'
    return exchange
  }

  /** postgres.js binds an unnamed statement only once that is described, so a hit needs a description first. */
  promise(description: Description): void {
    this.#promised = description
    this.output.push(PARSED + description.messages)
  }

  /** Fills in what the core decides by. */
  seal(statements: Statements): void {
    const { kinds, prepared, texts, parameters, columnFormats, isSimple } = this.request
    const text = texts.length === 0 ? '' : texts[0]
    const description = this.#promised ?? prepared?.description
    this.stage = 'deciding'
    this.statement = text === undefined ? undefined : statements.get(text)
    // Without a key, a load needs its parameters only at its end.
    this.parameters = isSimple || (kinds === 'PDH' && isRead(this)) ? parameters : undefined
    this.format = `${kinds} ${description?.digest ?? prepared?.types ?? ''} ${columnFormats} `
    if (kinds === 'PDH' || (kinds[0] === 'P' && prepared?.name)) this.obstacle = 'it was not prepared yet'
    else if (!isSimple || (kinds === 'BES' && !description)) this.obstacle = 'it is a cursor or a batch'
  }

  /** Stands for a further statement of a batch, so that the core knows what that may do. */
  alongside(statement: Statement | undefined): Call {
    const isPlain = statement?.effects.kind === 'read' || statement?.effects.kind === 'other'
    const never = (): void => this.#line.destroy(new Error('A batch could not be sent'))
    return {
      ...{
        statement: isPlain ? statement : undefined,
        parameters: undefined,
        obstacle: 'it is in a batch',
        format: '',
      },
      ...{ isStream: true, isUncached: false, load: undefined, ticket: undefined, timeoutMs: undefined },
      ...{ delay() {}, serve: never, fail: never, answer: () => this.answer() },
      send: (_, ended) => this.#await(ended),
    }
  }

  delay(): void {}

  send(recording: Recording | undefined, ended: (outcome: Outcome) => void): void {
    this.stage = 'sent'
    this.#recording = recording
    this.#rows = recording && []
    this.#await(ended)
    this.sendMore()
    this.#line.expect(this)
  }

  sendMore(): void {
    const { unsent, isSimple, kinds, parameters } = this.request
    const settingNames = this.#recording?.settingNames
    if (this.load && parameters.some((value) => typeof value === 'string' && namesTheTime(value)))
      this.load.doNotStore()
    if (settingNames && isSimple) {
      const [last, own] = [unsent.pop() as Buffer, sessionQuery(settingNames, this.#recording)]
      if (kinds === 'Q') unsent.push(message('Q', `${textAt(last, BODY)[0]}\n;${own}\0`))
      else unsent.push(message('P', `\0${own}\0\0\0`), message('B', '\0'.repeat(8)), message('E', '\0'.repeat(5)), last)
      this.#trailer = 'sent'
    }
    for (const bytes of unsent) this.#line.transmit(bytes)
    unsent.length = 0
  }

  /** Takes a message of the server's reply, and says whether postgres.js gets that now. */
  hear(kind: string, bytes: Buffer, start: number, end: number): boolean {
    if (kind === 'E') this.#error = new Refusal(bytes.toString('latin1', start, end))
    else if (this.#trailer === 'arriving' && kind !== 'N') {
      if (kind === 'D') this.ownValue = bytes.toString('utf8', start + VALUE, end)
      return false
    }
    if (kind === 'D' && this.#rows) {
      this.#size += end - start
      this.#rows.push(bytes.toString('latin1', start, end))
    }
    // A hit would not repeat a notice.
    if (kind === 'N' || this.#size > MAX_RESULT_CHARACTERS) this.#rows = undefined
    if (kind === 'N' || this.isDone) return kind === 'N'
    if (kind === 'C' && this.#rows) this.#command = bytes.toString('latin1', start + BODY, end - 1)
    if (kind === 'C' && this.#trailer === 'sent') this.#trailer = 'arriving'
    if ((kind === 'C' || kind === 'E') && this.request.isSynced) {
      this.#ending += bytes.toString('latin1', start, end)
      return false
    }
    // Another statement's reply has begun.
    if (this.#ending) this.output.push(this.#ending)
    this.#ending = ''
    if (kind !== 't' && kind !== 'T' && kind !== 'n') return kind !== '1' || !this.#promised
    this.#description = (kind === 't' ? '' : this.#description) + bytes.toString('latin1', start, end)
    return kind === 't' ? !this.#promised : this.#noteDescription()
  }

  /** The server is ready again, or with `loss` the connection is gone. */
  finish(loss?: Error): void {
    const settingNames = this.#recording?.settingNames
    const error = loss ?? this.#error
    const values = error ? undefined : this.#rows
    const description = this.#description.endsWith(NO_ROWS) ? '' : this.#description
    // Each row is kept as one value.
    const fields = values?.length || description ? [{ name: '*', description }] : []
    const result = values && { fields, values, rowCount: values.length, command: this.#command }
    const session = settingNames && this.ownValue ? readSessionAnswer(this.ownValue, settingNames).state : undefined
    this.stage = 'finished'
    if (!loss) this.#ending += READY[this.#line.shownStatus]
    for (const ended of this.#endings) ended({ error, isFinished: !loss, result, session })
  }

  answer(): void {
    if (--this.#unanswered === 0) this.#close(this.#ending)
  }

  serve({ fields, values, command }: Result): void {
    const { kinds } = this.request
    const description: string | undefined = Object(fields[0]).description
    const opening =
      kinds === 'Q' ? (description ?? '') : kinds === 'PDBES' ? PARSED + (description ?? NO_ROWS) + BOUND : BOUND
    const completion = `C\0\0\0${String.fromCharCode(command.length + BODY)}${command}\0`
    this.#close(opening + values.join('') + completion + READY[this.#line.shownStatus])
  }

  fail(error: Error): void {
    if (error instanceof Refusal && this.request.isSimple) this.#close(error.message + READY[this.#line.shownStatus])
    else this.#line.destroy(error instanceof Refusal ? new Error('The start of its transaction failed') : error)
  }

  #await(ended: (outcome: Outcome) => void): void {
    this.#unanswered++
    this.#endings.push(ended)
  }

  /** Says whether postgres.js needs the columns. It takes new ones in the middle of a reply. */
  #noteDescription(): boolean {
    const [messages, promised] = [this.#description, this.#promised]
    const prepared = this.request.described.shift()
    this.#promised = undefined
    if (messages === promised?.messages) return false
    if (promised) this.#rows = undefined
    const wanted = prepared === this.request.prepared ? this.onDescribed : undefined
    if (!prepared || !(prepared.name || wanted)) return true
    prepared.description = { messages, digest: digest(messages) }
    wanted?.(prepared.description)
    return true
  }

  #close(ending: string): void {
    if (this.isDone) return
    this.isDone = true
    this.output.push(ending)
    this.#line.update()
  }
}
