import type pg from 'pg'
import type { Circumstances } from '../core/decide.ts'
import { PoolReads } from '../core/pool-reads.ts'
import { isRead } from '../core/statements.ts'
import type { Address, Shared } from '../shared.ts'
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

/** The connection that the pool would hand out next, as it was when it came back. */
interface Released {
  readonly link: Link
  readonly circumstances: Circumstances
  readonly until: number
}

export function poolClass(shared: Shared, driver: Driver, Client: typeof pg.Client): typeof pg.Pool {
  const Base = driver.Pool as unknown as new (options?: pg.PoolConfig) => Base
  const { runtime } = shared

  class Pool extends Base {
    readonly #reads = new PoolReads()
    #next: Released | undefined
    /**
     * Its idle connections may close while entries that were built from its queries are still being read. `#reads`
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
        const { conversation } = link
        const circumstances = conversation.circumstances(runtime.now())
        const isAtRest = !args[0] && circumstances.isAlone && !conversation.isBusy && !conversation.isInTransaction
        this.#next = isAtRest ? { link, circumstances, until: conversation.sessions.validUntil } : undefined
        if (!this.#isEnding && !link.isLost) this.#address ??= shared.join(link.address.key, this.#reads)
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
      const next = this.#next
      const given = callbackOf('', values, callback)
      const mayAnswer = next && !caller.load && this.#mayAnswer(config, next) && (!given || typeof given === 'function')
      const call =
        mayAnswer &&
        new PlainCall(next.link, caller, config as Config, given === values ? undefined : values, given as Callback)
      if (!call || !isRead(call) || !call.statement.shape.isWorthStoring) return super.query(config, values, callback)
      const connectMs = this.options.connectionTimeoutMillis
      if (connectMs && connectMs < (call.timeoutMs ?? Infinity)) call.timeoutMs = connectMs

      this.#reads.take(call, next.circumstances, (ended) => {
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
      const reads = this.#reads
      const address = this.#address
      this.#isEnding = true
      const end = async (): Promise<void> => {
        if (reads.waiting > 0) await reads.idle()
        await super.end()
        if (address) await shared.part(address, reads, false)
      }
      const ended = end()
      if (!callback) return this.Promise.resolve(ended)
      ended.then(
        () => process.nextTick(callback),
        (error) => process.nextTick(callback, error),
      )
      return undefined
    }

    /** A hit needs no connection, unless the application may set each one up for its caller. */
    #mayAnswer(config: unknown, { link, until }: Released): boolean {
      if (this.#isEnding || link.isLost || this.listenerCount('acquire') > 0 || runtime.now() > until) return false
      if (this.connect !== Pool.prototype.connect || link.plain.isIntercepted()) return false
      return typeof config === 'string' || (typeof config === 'object' && config !== null && !(config as Config).submit)
    }
  }
  return Pool as unknown as typeof pg.Pool
}
