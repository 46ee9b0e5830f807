/** What postgres.js sends up to one Sync or simple Query, which the server ends with one ReadyForQuery. */
import { digest } from '../names.ts'
import { BODY, Fields } from './messages.ts'

/** The orders of messages that run one statement to its end. */
const SIMPLE = ['BES', 'Q', 'PDBES', 'PDHBES']
const MAX_KINDS = 8
/** It need only tell apart the descriptions that one statement has had. */
const ID_LENGTH = 11

/** The server's description of a statement's parameters and columns, by which postgres.js writes and reads them. */
export class Description {
  readonly messages: string
  #id: string | undefined

  constructor(messages: string) {
    this.messages = messages
  }

  /** Stands for its messages in a key. */
  get id(): string {
    this.#id ??= digest(this.messages, ID_LENGTH)
    return this.#id
  }
}

export interface Prepared {
  readonly name: string
  readonly text: string
  /** The types that postgres.js gave its parameters. */
  readonly types: string
  description: Description | undefined
}

/** What a connection has been told, by name. */
export interface Names {
  readonly statements: Map<string, Prepared>
  readonly portals: Map<string, Prepared>
}

/** The values of a statement's parameters, and the formats in which its columns are wanted. */
interface Binding {
  readonly parameters: readonly (string | null)[]
  readonly columnFormats: string
}

const UNBOUND: Binding = { parameters: [], columnFormats: '' }

export class Request {
  /** The types of its first messages. */
  kinds = ''
  isSynced = false
  /** postgres.js waits for a reply to what it has sent so far. */
  isAwaited = false
  /** Its first statement, unless that is a simple Query. */
  prepared: Prepared | undefined
  /** The text of its first statement, or undefined if that is not known. */
  text: string | undefined = ''
  /** The texts of the further statements of a batch, until the core is told of them. */
  readonly batch: (string | undefined)[] = []
  /** The statements whose descriptions are to come. */
  readonly described: (Prepared | undefined)[] = []
  /** Null before its first statement. */
  #lastText: string | undefined | null = null
  #binding: Binding | Fields | undefined
  #isUnusual = false

  get isSimple(): boolean {
    return !this.#isUnusual && SIMPLE.includes(this.kinds)
  }

  /** That of its first statement. It is read only when asked for, since neither a write nor a pass needs it. */
  get binding(): Binding {
    const fields = this.#binding
    if (!(fields instanceof Fields)) return fields ?? UNBOUND
    const parameters: (string | null)[] = []
    for (let left = fields.integer(2); left > 0; left--) parameters.push(fields.value())
    this.#binding = { parameters, columnFormats: fields.list(2) }
    return this.#binding
  }

  /** Takes the message that starts at `at`. */
  add(bytes: Buffer, at: number, { statements, portals }: Names): void {
    const kind = String.fromCharCode(bytes[at])
    if (this.kinds.length < MAX_KINDS) this.kinds += kind
    this.isSynced = kind === 'S' || kind === 'Q'
    this.isAwaited ||= this.isSynced || kind === 'H'
    if (kind === 'S' || kind === 'H') return
    const fields = new Fields(bytes, at + BODY)
    const name = fields.text()
    if (kind === 'B') {
      const prepared = statements.get(fields.text())
      this.#use(prepared?.text, prepared)
      if (name && prepared) portals.set(name, prepared)
      // No release sends binary parameters.
      if (fields.list(2)) this.#isUnusual = true
      this.#binding ??= fields
    } else if (kind === 'E') {
      this.#isUnusual ||= name !== '' || fields.integer(4) !== 0
      if (name) this.#use(portals.get(name)?.text, portals.get(name))
    } else if (kind === 'P') {
      const prepared = { name, text: fields.text(), types: fields.list(4), description: undefined }
      statements.set(name, prepared)
      this.#use(prepared.text, prepared)
    } else if (kind === 'Q') this.#use(name, undefined)
    else if (kind === 'D') this.described.push(statements.get(name.slice(1)))
    else if (kind === 'C') (name[0] === 'S' ? statements : portals).delete(name.slice(1))
  }

  #use(text: string | undefined, prepared: Prepared | undefined): void {
    if (this.#lastText === null) {
      this.text = text
      this.prepared = prepared
    } else if (text !== this.#lastText) this.batch.push(text)
    this.#lastText = text
  }
}
