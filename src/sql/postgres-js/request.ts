/** What postgres.js sends up to one Sync or simple Query, which the server ends with one ReadyForQuery. */
import { LRUCache } from 'lru-cache'
import type { Fields } from './messages.ts'

/** The orders of messages that run one statement to its end. */
const SIMPLE = new Set(['Q', 'BES', 'PDBES', 'PDHBES'])
const MAX_KINDS = 8

const ids = new LRUCache<string, number>({ maxSize: 2_000_000, sizeCalculation: (_, messages) => messages.length })
let lastId = 0

/** The server's description of a statement's parameters and columns, by which postgres.js writes and reads them. */
export class Description {
  readonly messages: string
  #id: number | undefined

  constructor(messages: string) {
    this.messages = messages
  }

  /** Stands for its messages in a key. */
  get id(): number {
    if (this.#id !== undefined) return this.#id
    this.#id = ids.get(this.messages) ?? ++lastId
    ids.set(this.messages, this.#id)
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

export class Request {
  /** The types of its first messages. */
  kinds = ''
  isSynced = false
  /** postgres.js waits for a reply to what it has sent so far. */
  isAwaited = false
  /** Its first statement, unless that is a simple Query. */
  prepared: Prepared | undefined
  /** The texts of its statements. One that is not known is undefined. */
  readonly texts: (string | undefined)[] = []
  /** Those of its first statement, from when that is bound. */
  readonly parameters: (string | null)[] = []
  columnFormats: string | undefined
  /** The statements whose descriptions are to come. */
  readonly described: (Prepared | undefined)[] = []
  #isUnusual = false

  get isSimple(): boolean {
    return SIMPLE.has(this.kinds) && !this.#isUnusual
  }

  add(kind: string, fields: Fields, { statements, portals }: Names): void {
    if (kind === 'Q') this.texts.push(fields.text())
    else if (kind === 'P') {
      const prepared = { name: fields.text(), text: fields.text(), types: fields.list(4), description: undefined }
      statements.set(prepared.name, prepared)
      this.#use(prepared)
    } else if (kind === 'B') {
      const portal = fields.text()
      const prepared = statements.get(fields.text())
      this.#use(prepared)
      if (portal && prepared) portals.set(portal, prepared)
      if (this.columnFormats === undefined) this.#bind(fields)
    } else if (kind === 'E') {
      const portal = fields.text()
      this.#isUnusual ||= portal !== '' || fields.integer(4) !== 0
      if (portal) this.#use(portals.get(portal))
    } else if (kind === 'D') this.described.push(statements.get(fields.text().slice(1)))
    else if (kind === 'C') {
      const target = fields.text()
      ;(target[0] === 'S' ? statements : portals).delete(target.slice(1))
    }
    if (this.kinds.length < MAX_KINDS) this.kinds += kind
    this.isSynced = kind === 'S' || kind === 'Q'
    this.isAwaited ||= this.isSynced || kind === 'H'
  }

  #bind(fields: Fields): void {
    // No release sends binary parameters.
    if (fields.list(2)) this.#isUnusual = true
    for (let left = fields.integer(2); left > 0; left--) this.parameters.push(fields.value())
    this.columnFormats = fields.list(2)
  }

  #use(prepared: Prepared | undefined): void {
    if (this.texts.length === 0) this.prepared = prepared
    if (this.texts.length === 0 || this.texts.at(-1) !== prepared?.text) this.texts.push(prepared?.text)
  }
}
