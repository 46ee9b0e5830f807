/**
 * The messages between the processes that follow one database. A writer's notice says only that something was written,
 * and a reader answers it once its next hit will need a check. Any of them may be lost: a writer waits for the answer,
 * or until the reader's last check is too old to serve by.
 */
import type { Runtime, Timer } from '../../base/runtime.ts'
import { TIMER_SLACK_MS } from '../../base/waits.ts'
import type { Registration } from './registration.ts'
import { REGISTRATION_MS } from './server.ts'

export type Message = { readonly from: string } & (
  | { readonly kind: 'call'; readonly database: string }
  /** The answer to a call, from a process that would like to be told of writes. */
  | { readonly kind: 'present'; readonly to: string; readonly lagMs: number }
  | { readonly kind: 'notice'; readonly database: string; readonly serial: number }
  | { readonly kind: 'noted'; readonly to: string; readonly serial: number }
  /** Its sender serves nothing more under that name. */
  | { readonly kind: 'gone' }
)

export interface Mailbox {
  /** Best effort. A message with `to` need reach only that process. */
  send(message: Message): void
  close(): void
}

/** What the peers need of their own process. */
export interface Self {
  readonly registration: Registration
  /** Undefined before the first check. */
  readonly identity: string | undefined
  /** Zero if it has no use for notices. */
  wantedLagMs(): number
  /** Makes the next hit need a check. */
  doubt(): void
  /** The readers that it can reach have changed. */
  renew(): void
}

interface Notice {
  readonly serial: number
  /** Each reader that has yet to answer, with the time at which it no longer matters. */
  readonly awaited: Map<string, number>
  readonly done: Promise<void>
  resolve(): void
  timer?: Timer
}

export class Peers {
  /** The readers that have answered lately, each with its `maxLag`. */
  readonly readers = new Map<string, number>()
  readonly #answeredAt = new Map<string, number>()
  readonly #runtime: Runtime
  readonly #self: Self
  readonly #notices = new Set<Notice>()
  #mailbox: Mailbox | undefined
  #unsent: Notice | undefined
  #serial = 0

  constructor(runtime: Runtime, self: Self) {
    this.#runtime = runtime
    this.#self = self
  }

  /** Asks who is there, and forgets those who have stopped answering. */
  call(open: (receive: (message: Message) => void) => Mailbox | undefined): void {
    const { identity: database, registration } = this.#self
    const now = this.#runtime.now()
    for (const [reader, at] of this.#answeredAt) if (now - at > REGISTRATION_MS) this.#forget(reader)
    if (database === undefined) return
    this.#mailbox ??= open(this.#receive)
    this.#mailbox?.send({ kind: 'call', from: registration.id, database })
  }

  /** For a write that has committed. Resolves once each of the readers has answered, or its time has come. */
  tell(awaited: ReadonlyMap<string, number>): Promise<void> | undefined {
    const notice = this.#unsent ?? this.#newNotice()
    for (const [reader, endsAt] of awaited)
      notice.awaited.set(reader, Math.max(endsAt, notice.awaited.get(reader) ?? endsAt))
    return /* @await-answers */ notice.done
  }

  /** Only once this process serves nothing more by an earlier check. */
  leave(): void {
    this.#mailbox?.send({ kind: 'gone', from: this.#self.registration.id })
    this.#mailbox?.close()
    this.#mailbox = undefined
    this.readers.clear()
    this.#answeredAt.clear()
  }

  /** One notice serves all the writes of a turn. */
  #newNotice(): Notice {
    let resolve!: () => void
    const done = new Promise<void>((settle) => {
      resolve = settle
    })
    const notice: Notice = { serial: ++this.#serial, awaited: new Map(), done, resolve }
    this.#unsent = notice
    this.#runtime.endOfTurn(() => {
      const { identity: database = '', registration } = this.#self
      this.#unsent = undefined
      this.#notices.add(notice)
      this.#mailbox?.send({ kind: 'notice', from: registration.id, database, serial: notice.serial })
      this.#watch(notice)
    })
    return notice
  }

  /** A reader that lets a notice run out is named no longer, so that later writes need not wait for it. */
  #watch(notice: Notice): void {
    const now = this.#runtime.now()
    const late = [...notice.awaited].filter(([, endsAt]) => endsAt <= now).map(([reader]) => reader)
    for (const reader of late) notice.awaited.delete(reader)
    if (late.filter((reader) => this.#forget(reader)).length > 0) this.#self.renew()
    if (notice.awaited.size === 0) this.#end(notice)
    else {
      const leftMs = Math.min(...notice.awaited.values()) - now
      notice.timer = this.#runtime.timer(leftMs + TIMER_SLACK_MS, () => this.#watch(notice), true)
    }
  }

  #end(notice: Notice): void {
    notice.timer?.cancel()
    this.#notices.delete(notice)
    notice.resolve()
  }

  #forget(reader: string): boolean {
    this.#answeredAt.delete(reader)
    return this.readers.delete(reader)
  }

  #noteAnswer(reader: string, upTo: number): void {
    for (const notice of this.#notices)
      if (/* @answer-serial */ notice.serial <= upTo && notice.awaited.delete(reader) && notice.awaited.size === 0)
        this.#end(notice)
  }

  readonly #receive = (message: Message): void => {
    const self = this.#self
    const { id, debts } = self.registration
    const { from } = message
    if (from === id || ('to' in message && message.to !== id)) return
    if ('database' in message && message.database !== self.identity) return
    switch (message.kind) {
      case 'call': {
        const lagMs = self.wantedLagMs()
        if (lagMs > 0) this.#mailbox?.send({ kind: 'present', from: id, to: from, lagMs })
        break
      }
      case 'present': {
        const isNew = !this.readers.has(from)
        this.readers.set(from, message.lagMs)
        this.#answeredAt.set(from, this.#runtime.now())
        if (isNew) self.renew()
        break
      }
      case 'notice':
        /* @doubt-on-notice */ self.doubt()
        this.#mailbox?.send({ kind: 'noted', from: id, to: from, serial: message.serial })
        break
      case 'noted':
        this.#noteAnswer(from, message.serial)
        break
      case 'gone':
        this.#forget(from)
        debts.delete(from)
        this.#noteAnswer(from, this.#serial)
    }
  }
}
