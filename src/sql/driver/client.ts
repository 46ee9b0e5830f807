import type pg from 'pg'
import { UnstaleError } from '../../base/errors.ts'
import { PlainCall, SubmittedCall } from './call.ts'
import { NOBODY } from './callers.ts'
import { Connection } from './connection.ts'
import { Dispatcher } from './dispatcher.ts'
import type { ClientInternals, Submittable } from './internals.ts'
import type { Shared } from './shared.ts'
import { Wire } from './wire.ts'

const dispatchers = new WeakMap<object, Dispatcher>()

export const dispatcherOf = (client: object): Dispatcher | undefined => dispatchers.get(client)

/** The members that are overridden, without pg's many overloads. */
interface Base extends ClientInternals {
  query(config: unknown, ...rest: unknown[]): unknown
  emit(event: string, ...args: unknown[]): boolean
  once(event: string, listener: () => void): unknown
  end(callback?: () => void): Promise<void> | undefined
}

export function clientClass(shared: Shared): typeof pg.Client {
  const { driver } = shared.settings
  const Base = driver.Client as unknown as new (config?: string | pg.ClientConfig) => Base

  class Client extends Base {
    /** None for a replication connection, which speaks another protocol. */
    readonly #dispatcher: Dispatcher | undefined

    constructor(config?: string | pg.ClientConfig) {
      super(checked(config))
      if (this.replication) return
      const wire = new Wire(driver, this, (...args) => super.query(...args))
      const settings = typeof config === 'string' ? { connectionString: config } : (config ?? {})
      this.#dispatcher = new Dispatcher(new Connection(shared, this, wire, settings), () => super.emit('drain'))
      dispatchers.set(this, this.#dispatcher)
    }

    override query(config: unknown, values?: unknown, callback?: unknown): unknown {
      if (!this.#dispatcher || config === null || config === undefined) return super.query(config, values, callback)
      const caller = shared.callers.current()
      if (caller === NOBODY && this.#dispatcher.passesThrough(config)) return super.query(config, values, callback)
      if (typeof (config as Submittable).submit === 'function') {
        this.#dispatcher.add(new SubmittedCall(caller, config as Submittable, [values, callback], this.connection))
        return config
      }
      const call = new PlainCall(driver, caller, config, values, callback)
      const result = call.promise()
      const timeoutMs = (config as Submittable).query_timeout || this.connectionParameters.query_timeout
      if (timeoutMs) call.limit(shared.extension.runtime, timeoutMs)
      this.#dispatcher.add(call)
      return result
    }

    override emit(event: string, ...args: unknown[]): boolean {
      if (event === 'drain' || event === 'error') this.#dispatcher?.connection.wire.noteIdle()
      if (event === 'drain') this.#dispatcher?.noteDrained()
      // pg has drained between the steps of one call, too.
      return event === 'drain' && this.#dispatcher ? false : super.emit(event, ...args)
    }

    /** A transaction that was opened around a single statement is none of the application's. */
    getTransactionStatus(): string | null {
      const status = this._txStatus ?? null
      return status && this.#dispatcher?.isInTransaction === false ? 'I' : status
    }

    /** In pipeline mode, pg lets the queries that are under way finish first. */
    override end(callback?: () => void): Promise<void> | undefined {
      if (!this.pipeline || !this.#dispatcher?.isBusy) return super.end(callback)
      const ended = new Promise<void>((resolve) => this.once('drain', () => super.end(callback ?? resolve)))
      return callback ? undefined : ended
    }
  }
  return Client as unknown as typeof pg.Client
}

/** Prisma takes a pool of another copy of pg for a configuration, and would connect to the default address. */
function checked(config: string | pg.ClientConfig | undefined): typeof config {
  if (!Array.isArray(Object(config)._pendingQueue)) return config
  const remedy = 'Your ORM has another copy of pg: deduplicate it, or pass that copy to cachedPg as driver.'
  throw new UnstaleError('BAD_OPTION', 'A pool was used as the configuration of another pool.', remedy)
}
