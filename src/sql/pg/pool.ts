import type pg from 'pg'
import { Front } from '../core/reads.ts'
import { StandIn } from '../core/stand-in.ts'
import { isRead } from '../core/statements.ts'
import type { Address, Caller, Shared } from '../shared.ts'
import { callbackOf, inThisContext, PlainCall } from './call.ts'
import { clientClass, linkOf } from './client.ts'
import { type Callback, type Config, type Driver, isCaching } from './internals.ts'
import type { Link } from './link.ts'

type OnConnect = (error: Error | undefined, ...rest: unknown[]) => void

/** The members that are used, without pg's many overloads. */
interface Base extends Pick<pg.Pool, 'listenerCount' | 'ending' | 'options'> {
  Client: typeof pg.Client
  readonly Promise: PromiseConstructor
  emit(event: string, ...args: unknown[]): boolean
  connect(callback?: OnConnect): Promise<unknown> | undefined
  query(config: unknown, values?: unknown, callback?: unknown): Promise<pg.QueryResult> | undefined
  end(callback?: (error?: Error) => void): Promise<void> | undefined
}

export function poolClass(shared: Shared, driver: Driver, Client: typeof pg.Client): typeof pg.Pool {
  const Base = driver.Pool as unknown as new (options?: pg.PoolConfig) => Base
  const { runtime } = shared

  class Pool extends Base {
    readonly #front = new Front()
    readonly #standIn = new StandIn()
    #released: Link | undefined
    /**
     * Its idle connections may close while entries that were built from its queries are still being read. The front
     * stands for it there, so that a pool which is never ended can be collected.
     */
    #address: Address | undefined
    #isEnding = false

    constructor(options?: pg.PoolConfig) {
      super(options)
      const Given = this.Client
      if (Given === driver.Client) this.Client = Client
      else if (!isCaching(Given)) this.Client = clientClass(shared, driver, Given)
    }

    override emit(event: string, ...args: unknown[]): boolean {
      // A listener may reset the connection.
      const hasListeners = super.emit(event, ...args)
      const link = event === 'release' && linkOf(args[1] as object)
      if (link && link.shared === shared) {
        const isAtRest = !args[0] && link.isReady && !link.conversation.isBusy
        this.#released = link
        this.#standIn.note(isAtRest ? link.conversation : undefined)
        if (!this.#isEnding && !link.isLost) this.#address ??= shared.join(link.address.key, this.#front)
      }
      return hasListeners
    }

    /** A loader that gets no connection must not cache its fallback, which no write would invalidate. */
    override connect(callback?: OnConnect): Promise<unknown> | undefined {
      const load = shared.loadToSpoil()
      if (!callback) {
        const connected = super.connect()
        return load ? connected?.catch((error) => Promise.reject(load.doNotStore() ?? error)) : connected
      }
      // The pool calls back in the context of whoever released the connection.
      return super.connect(
        inThisContext((error, ...rest) => {
          if (error) load?.doNotStore()
          callback(error, ...rest)
        }),
      )
    }

    override query(config: unknown, values?: unknown, callback?: unknown): Promise<pg.QueryResult> | undefined {
      const caller = shared.caller()
      const circumstances = this.#standIn.circumstances(runtime.now())
      const call = circumstances && this.#callOf(caller, config, values, callback)
      if (!call || !isRead(call) || !call.statement.shape.isWorthStoring) return super.query(config, values, callback)
      const connectMs = this.options.connectionTimeoutMillis
      if (connectMs && connectMs < (call.timeoutMs ?? Infinity)) call.timeoutMs = connectMs

      this.#front.take(call, circumstances, (ended) => {
        super.query(call.config, call.values, (error: Error | undefined, result: pg.QueryResult) => {
          call.note(error, result)
          call.answer()
          ended?.()
        })
      })
      return call.returned(this.Promise)
    }

    /** Calls that are waiting for the cache would have had their connections by now. */
    override end(callback?: (error?: Error) => void): Promise<void> | undefined {
      const front = this.#front
      const address = this.#address
      this.#isEnding = true
      const end = async (): Promise<void> => {
        if (front.waiting > 0) await front.idle()
        await super.end()
        if (address) await shared.part(address, front, false)
      }
      const ended = end()
      if (!callback) return this.Promise.resolve(ended)
      ended.then(
        () => process.nextTick(callback),
        (error) => process.nextTick(callback, error),
      )
      return undefined
    }

    /** Undefined if it needs a connection, as a hit does too when the application may set each one up for its caller. */
    #callOf(caller: Caller, config: unknown, values: unknown, callback: unknown): PlainCall | undefined {
      const link = this.#released as Link
      const given = callbackOf('', values, callback)
      if (this.#isEnding || caller.load || this.listenerCount('acquire') > 0) return undefined
      if (this.connect !== Pool.prototype.connect || link.plain.isIntercepted()) return undefined
      const isPlain = typeof config === 'string' || (typeof config === 'object' && config && !(config as Config).submit)
      if (!isPlain || (given && typeof given !== 'function')) return undefined
      return new PlainCall(link, caller, config as Config, given === values ? undefined : values, given as Callback)
    }
  }
  return Pool as unknown as typeof pg.Pool
}
