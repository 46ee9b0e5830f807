import type pg from 'pg'
import type { Session } from '../database/session.ts'
import { PlainCall } from './call.ts'
import { inThisContext, spoil, takesNearCopies } from './callers.ts'
import { dispatcherOf } from './client.ts'
import type { Dispatcher } from './dispatcher.ts'
import type { Callback } from './internals.ts'
import { type Read, readIn } from './reads.ts'
import type { StoredResult } from './results.ts'
import type { Shared } from './shared.ts'

type OnConnect = (error: Error | undefined, ...rest: unknown[]) => void

/** The members that are used, without pg's many overloads. */
interface Base extends Pick<pg.Pool, 'on' | 'listenerCount' | 'ending' | 'idleCount' | 'waitingCount'> {
  emit(event: string, ...args: unknown[]): boolean
  connect(callback?: OnConnect): Promise<unknown> | undefined
  query(config: unknown, values?: unknown, callback?: unknown): Promise<pg.QueryResult> | undefined
}

interface Released {
  readonly dispatcher: Dispatcher
  readonly session: Session
  readonly until: number
}

export function poolClass(shared: Shared, Client: typeof pg.Client): typeof pg.Pool {
  const { driver } = shared.settings
  const { callers, results, statements, extension } = shared
  const Base = driver.Pool as unknown as new (options?: pg.PoolConfig) => Base & { Client: unknown }

  class Pool extends Base {
    /** The connection that the pool would hand out next, as it was when it came back. */
    #next: Released | undefined

    constructor(options?: pg.PoolConfig) {
      super(options)
      this.Client = Client
    }

    override emit(event: string, ...args: unknown[]): boolean {
      if (event === 'release') {
        const dispatcher = dispatcherOf(args[1] as object)
        const session = !args[0] && dispatcher?.isAtRest && dispatcher.connection.session
        this.#next = session ? { dispatcher, session, until: dispatcher.connection.sessionUntil } : undefined
      }
      return super.emit(event, ...args)
    }

    /** A loader that gets no connection must not cache its fallback, which no write would end. */
    override connect(callback?: OnConnect): Promise<unknown> | undefined {
      if (!callback) {
        return super.connect()?.catch((error) => {
          spoil(callers.current())
          throw error
        })
      }
      // The pool calls back in the context of whoever released the connection.
      return super.connect(
        inThisContext((error, ...rest) => {
          if (error) spoil(callers.current())
          callback(error, ...rest)
        }),
      )
    }

    override query(config: unknown, values?: unknown, callback?: unknown): Promise<pg.QueryResult> | undefined {
      const next = this.#next
      const read = next && this.#readOf(config, next)
      if (!read) return super.query(config, values, callback)
      const caller = callers.current()
      if (caller.loads.some(({ ready }) => ready)) return super.query(config, values, callback)

      const { reads } = next.dispatcher
      const call = new PlainCall(driver, caller, config, values, callback)
      const key = reads.keyFor(call, read, next.session)
      const mayUseNear = takesNearCopies(caller)
      const near = key && mayUseNear && (results.findNear(key) as StoredResult | undefined)
      if (!key || (!near && this.idleCount > this.waitingCount)) return super.query(config, values, callback)

      const result = call.promise()
      const answer = (found: StoredResult | undefined): void => {
        if (!found) return void super.query(config, call.query.values, call.callback as Callback)
        reads.serve(call, read, found)
        call.answer()
      }
      if (near && result) answer(near)
      else if (near) queueMicrotask(() => answer(near))
      // It takes no lease, since those who hold the connections could be waiting for it.
      else {
        extension.runtime
          .detached(() => (mayUseNear ? results.find(key) : results.findStored(key)))
          .then(
            (found) => answer(found?.value as StoredResult | undefined),
            () => answer(undefined),
          )
      }
      return result
    }

    /** A hit needs no connection, unless a listener may set each one up for its caller. */
    #readOf(config: unknown, { dispatcher, until }: Released): Read | undefined {
      if (extension.runtime.now() > until || dispatcher.connection.wire.isLost) return undefined
      if (this.ending || this.listenerCount('acquire') > 0) return undefined
      const read = readIn(config, statements)
      return read?.shape.isWorthTrying ? read : undefined
    }
  }
  return Pool as unknown as typeof pg.Pool
}
