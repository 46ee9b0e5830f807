/** Ties one of pg's clients to the core. */
import type pg from 'pg'
import { settingsNamedIn } from '../analysis/settings.ts'
import type { Drops } from '../analysis/statement.ts'
import type { Status, Wire } from '../core/call.ts'
import { Conversation } from '../core/conversation.ts'
import { addressKey, schemaOf } from '../names.ts'
import { prepareDrop } from '../postgres/drops.ts'
import { readSession } from '../postgres/session.ts'
import type { Address, Shared } from '../shared.ts'
import type { Callback, ClientInternals, Driver } from './internals.ts'
import { AS_TEXT, isRefusal, openConnection } from './own-connection.ts'
import { Recorder } from './recorder.ts'
import { Trailer } from './trailer.ts'

export const DEADLINE_MS = 10_000

export const addressOf = ({ host, port, database, user }: ClientInternals): string =>
  addressKey(host, port, database, user)

/** What the client's class would have done without the cache. */
export interface Plain {
  query(config: unknown, values?: unknown, callback?: unknown): unknown
  drain(): void
  /** Why none of its calls may be answered from the cache. */
  readonly obstacle: string | undefined
  /** The application's own code sees each call before the cache does. */
  isIntercepted(): boolean
}

export class Link implements Wire {
  status: Status = 'I'
  isLost = false
  readonly shared: Shared
  readonly driver: Driver
  readonly client: ClientInternals
  readonly plain: Plain
  readonly address: Address
  readonly conversation: Conversation
  readonly recorder: Recorder
  /** The texts of the statements that have been prepared under a name. */
  readonly prepared = new Map<string, string>()
  readonly #onReady: (message?: { status: Status }) => void
  #trailer: Trailer | undefined

  constructor(shared: Shared, driver: Driver, client: ClientInternals, plain: Plain, config: pg.ClientConfig) {
    const { connection } = client
    this.shared = shared
    this.driver = driver
    this.client = client
    this.plain = plain
    this.address = shared.join(addressOf(client), this)
    this.conversation = new Conversation(this.address.database, this)
    this.recorder = new Recorder(connection)
    const { database } = this.address
    database.watchSettings(settingsNamedIn(client.connectionParameters.options ?? ''))

    let hasLoggedIn = false
    this.#onReady = (message) => {
      this.status = message?.status ?? 'I'
      this.conversation.noteFinished()
      if (hasLoggedIn) return
      hasLoggedIn = true
      const newest = { ...config, password: config.password ?? client.password } as pg.ClientConfig
      if (typeof config.stream !== 'object')
        this.address.connect = () => openConnection(driver.Client, newest, DEADLINE_MS)
      else
        this.address.connect ??= () =>
          Promise.reject(new Error('the option stream is one socket, and not a function that makes them'))
      database.use(shared.runtime.now())
    }
    this.listen()
    connection
      .on('parameterStatus', ({ parameterName }) => this.conversation.noteSetting(parameterName))
      .prependListener('notification', () => database.doubt())
  }

  /** Neon's client removes every listener for "ready" when it connects. */
  listen(): void {
    this.client.connection.off('readyForQuery', this.#onReady).prependListener('readyForQuery', this.#onReady)
  }

  get isReady(): boolean {
    return this.client.readyForQuery === true && !this.isLost
  }

  get isPipelined(): boolean {
    return this.client.pipeline === true
  }

  get trailer(): Trailer {
    this.#trailer ??= new Trailer(this.client.connection)
    return this.#trailer
  }

  readSession(settingNames: readonly string[], asReplica?: boolean): ReturnType<Wire['readSession']> {
    return readSession(this.#ask, settingNames, this.client.processID, asReplica)
  }

  prepareDrop(drops: Drops): Promise<void> {
    return prepareDrop(this.#ask, this, schemaOf(this.shared.settings.prefix), drops)
  }

  readonly #ask = (text: string): Promise<string | undefined> =>
    new Promise((resolve, reject) => {
      const callback: Callback = (error, result) => {
        if (!error) resolve(result?.rows?.[0]?.[0])
        else if (isRefusal(error)) resolve(undefined)
        else reject(error)
      }
      this.plain.query({ text, rowMode: 'array', types: AS_TEXT }, callback)
    })

  onIdle(): void {
    if (this.client.listenerCount('drain') > 0) this.plain.drain()
  }

  lose(error: Error | undefined): void {
    this.isLost = true
    this.conversation.lose(error)
    void this.shared.part(this.address, this, true)
  }
}
