/**
 * Ties postgres.js's queries to their exchanges. The socket cannot tell on whose behalf a statement is sent, so queries
 * that are made in a loader or in `uncached` are looked up by their connection and text.
 */
import type { RunningLoad } from '../../cache/extension.ts'
import type { Caller, Shared } from '../shared.ts'
import type { Exchange } from './exchange.ts'
import { beforeSettled, optimizable, type Query, type Sql } from './internals.ts'

type Method = (...args: unknown[]) => unknown
type QueryClass = new (strings: unknown, args: [], handler: object) => Query
type Reserving = Promise<Sql> & { cancel?: unknown; signal?(signal: unknown): unknown }
/** Takes a query that is to run, and calls `send` unless it answers that itself. */
type Route = (query: Query, send: Query['handler'], caller: Caller) => void

interface Followed {
  readonly query: Query
  readonly isUncached: boolean
  /** Until an exchange has taken it. */
  load: RunningLoad | undefined
}

/** Tells a pool's connections apart, even those to different hosts. */
export const connectionId = (processId: number, secret: number): number => processId ^ secret

const located = new WeakSet<object>()

export class Callers {
  /** The exchange whose reply postgres.js is reading, so the one that answers a query which is settled now. */
  answering: Exchange | undefined
  readonly #shared: Shared
  readonly #Query: QueryClass
  readonly #handlers = new WeakMap<object, Query['handler']>()
  readonly #followed = new Map<number, Set<Followed>>()

  constructor(shared: Shared, plain: Sql) {
    this.#shared = shared
    this.#Query = optimizable(plain.unsafe('').constructor)
  }

  /** Gives a pool, or the `sql` of a transaction or of a reserved connection, whose queries are noted when they run. */
  watch(sql: Sql, route?: Route): Sql {
    const wrap = (name: string, wrapper: (plain: Method, args: unknown[]) => unknown): void => {
      const plain = Reflect.get(sql, name)
      if (plain) Reflect.set(sql, name, (...args: unknown[]) => wrapper(plain, args))
    }
    for (const name of ['unsafe', 'file', 'batch']) wrap(name, (plain, args) => this.#noted(plain(...args), route))
    for (const name of ['begin', 'savepoint']) {
      wrap(name, (plain, given) => {
        const args = Object(given[0]).raw ? [(inner: Sql) => inner(...given)] : given
        const watched = args.map((arg) => (typeof arg === 'function' ? (inner: Sql) => arg(this.watch(inner)) : arg))
        return this.#spoiling(plain(...watched) as Promise<unknown>)
      })
    }
    wrap('reserve', (plain) => {
      const reserving = this.#spoiling(plain() as Reserving)
      const { cancel, signal } = reserving
      const watched = reserving.then((reserved) => this.watch(reserved))
      return Object.assign(watched, signal && { cancel, signal: (given: unknown) => signal(given) && watched })
    })
    const apply = (_: unknown, __: unknown, args: unknown[]): unknown => {
      const [strings] = args as [TemplateStringsArray]
      // 3.4 keeps four frames of a template's first use for its errors, and this one would push the application's out.
      if (strings?.raw && !located.has(strings) && located.add(strings)) new this.#Query(strings, [], {})
      return this.#noted(sql(...args), route)
    }
    return new Proxy<Sql>(sql, { apply })
  }

  /** It may take another caller's query of the same text for its own. That only keeps a load from being stored. */
  identify(exchange: Exchange, connection: number): void {
    for (const followed of this.#followed.get(connection) ?? []) {
      const { query, load } = followed
      if ((query.string ?? query.build?.().text)?.toWellFormed() !== exchange.request.text) continue
      exchange.isUncached ||= followed.isUncached
      if (exchange.load) continue
      exchange.load = load
      followed.load = undefined
    }
  }

  /** A loader that gets no connection must not cache its fallback, which no write would invalidate. */
  #spoiling<P extends Promise<unknown>>(promise: P): P {
    const load = this.#shared.loadToSpoil()
    if (load) promise.catch(() => load.doNotStore())
    return promise
  }

  /** postgres.js calls a query's handler in the context of whoever awaits it. */
  #noted(made: unknown, route: Route | undefined): unknown {
    if (!(made instanceof Promise)) return made
    const query = made as unknown as Query
    const plain = query.handler
    let handler = this.#handlers.get(plain)
    if (!handler) {
      handler = Object.assign((run: Query) => {
        const caller = this.#shared.caller()
        if (caller.load || caller.isUncached) this.#follow(run, caller)
        return route ? route(run, plain, caller) : plain(run)
      }, plain)
      this.#handlers.set(plain, handler)
    }
    query.handler = handler
    return query
  }

  /** Lists it under its connection from when it has one until it is settled. */
  #follow(query: Query, { load, isUncached }: Caller): void {
    if (query.cursorFn || query.parts) {
      load?.doNotStore()
      return
    }
    const followed = { query, load, isUncached }
    let state: Query['state'] = null
    let id = 0
    const unlist = (): void => {
      const all = this.#followed.get(id)
      if (all?.delete(followed) && all.size === 0) this.#followed.delete(id)
    }
    const set = (given: NonNullable<Query['state']>): void => {
      unlist()
      state = given
      id = connectionId(given.pid, given.secret)
      this.#followed.set(id, (this.#followed.get(id) ?? new Set()).add(followed))
    }
    Object.defineProperty(query, 'state', { get: () => state, set })
    beforeSettled(query, (rows) => {
      unlist()
      if (!rows || query.streaming || this.answering?.load !== load) load?.doNotStore()
    })
  }
}
