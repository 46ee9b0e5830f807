/** One call of `query`, with a text or a configuration object. */
import { AsyncResource } from 'node:async_hooks'
import type pg from 'pg'
import type { Parameter } from '../analysis/keys.ts'
import type { Call, Outcome, Recording } from '../core/call.ts'
import type { Result } from '../core/host.ts'
import type { Statement } from '../core/statements.ts'
import { readSessionAnswer, sessionQuery } from '../postgres/session.ts'
import type { Caller } from '../shared.ts'
import type { Callback, Config } from './internals.ts'
import type { Link } from './link.ts'
import { replay } from './recorder.ts'

const NO_PARAMETERS: Parameter[] = []
const NO_CONFIG: Config = {}

export class PlainCall implements Call {
  readonly statement: Statement | undefined
  readonly obstacle: string | undefined
  readonly format = ''
  readonly isStream = false
  readonly isUncached: boolean
  readonly load: Caller['load']
  timeoutMs: number | undefined
  ticket: number | undefined = undefined
  /** As pg is to get them. */
  readonly config: string | Config
  values: unknown
  readonly #link: Link
  readonly #text: string | undefined
  #callback: Callback | undefined
  #parameters: Parameter[] | undefined | null = null
  #error: Error | null | undefined
  #result: pg.QueryResult | undefined
  #isAnswered = false

  /** The arguments are those of `query`, and `callback` is a function or missing. */
  constructor(
    link: Link,
    { load, isUncached }: Caller,
    given: string | Config,
    values: unknown,
    callback: Callback | undefined,
  ) {
    const config = typeof given === 'string' ? NO_CONFIG : given
    const { name } = config
    const text = typeof given === 'string' ? given : (config.text ?? (name && link.prepared.get(name)))
    this.#link = link
    this.#text = typeof text === 'string' ? text : undefined
    this.statement = this.#text === undefined ? undefined : link.shared.statements.get(this.#text)
    this.load = load
    this.isUncached = isUncached
    this.values = values || config.values
    // Some releases of pg write the callback into the object, which its owner may use again.
    this.config = typeof given === 'string' ? given : copyOf(given)
    // A query that the callback makes is for the same caller.
    this.#callback = callback && (load || isUncached) ? inThisContext(callback) : callback
    this.timeoutMs = config.query_timeout || link.client.connectionParameters.query_timeout || undefined
    if (config.rows || config.binary || link.client.binary || Array.isArray(config.types)) {
      this.obstacle = 'it asks for binary results, pages of rows or parameter types'
    } else this.obstacle = name && link.prepared.get(name) !== text ? 'it was not prepared yet' : link.plain.obstacle
  }

  get parameters(): Parameter[] | undefined {
    if (this.#parameters !== null) return this.#parameters
    const { values } = this
    this.#parameters = values ? undefined : NO_PARAMETERS
    if (!Array.isArray(values)) return this.#parameters
    try {
      const parameters: Parameter[] = []
      for (const value of values) parameters.push(this.#link.driver.prepareValue(value))
      this.#parameters = parameters
      // What is sent must be what the key was made from.
      if (values.some(isObject)) this.values = parameters
    } catch {
      // pg will refuse them in its own words.
    }
    return this.#parameters
  }

  /** What `query` returns. */
  returned(Promised: PromiseConstructor): Promise<pg.QueryResult> | undefined {
    if (this.#callback) return undefined
    if (this.#isAnswered && !this.#error) return Promised.resolve(this.#result as pg.QueryResult)
    return new Promised<pg.QueryResult>((resolve, reject) => {
      this.#callback = (error, result) => (error ? reject(error) : resolve(result as pg.QueryResult))
      if (this.#isAnswered) reject(this.#error)
    }).catch((error) => {
      // As in pg, the stack leads to the application and not to the socket.
      Error.captureStackTrace(error)
      throw error
    })
  }

  delay(): void {
    if (this.parameters && this.values) this.values = this.parameters
  }

  send(recording: Recording | undefined, ended: (outcome: Outcome) => void): void {
    const link = this.#link
    const settingNames = recording?.settingNames
    let hasEnded = false
    const callback: Callback = (error, parsed) => {
      if (hasEnded) return
      hasEnded = true
      const { name } = this.config as Config
      if (name && this.#text !== undefined && !error) link.prepared.set(name, this.#text)
      const result = recording && link.recorder.stop(error ? undefined : parsed)
      const answer = settingNames && link.trailer.take()
      const session = answer ? readSessionAnswer(answer, settingNames).state : undefined
      this.note(error, parsed)
      ended({ error: error ?? undefined, isFinished: !error || link.isReady, result, session })
    }
    if (recording) link.recorder.start()
    if (settingNames) link.trailer.expect(this.#text as string, sessionQuery(settingNames, recording))
    try {
      link.plain.query(this.config, this.values, callback)
    } catch (error) {
      callback(error as Error)
    }
  }

  note(error: Error | null | undefined, result?: pg.QueryResult): void {
    if (this.#isAnswered) return
    this.#error = error
    this.#result = result
  }

  answer(): void {
    if (this.#isAnswered) return
    this.#isAnswered = true
    this.#deliver()
  }

  serve(result: Result): void {
    const { rowMode, types } = this.config as Config
    const callback: Callback = (error, parsed) => this.note(error, parsed)
    replay(this.#link.driver, { rowMode, types, callback }, this.#link.client._types, result)
    this.#answerLater()
  }

  fail(error: Error): void {
    this.note(error)
    this.#answerLater()
  }

  /** pg never calls back before `query` has returned. */
  #answerLater(): void {
    if (this.#isAnswered) return
    this.#isAnswered = true
    if (this.#error) this.load?.doNotStore()
    if (this.#callback) void Promise.resolve().then(() => this.#deliver())
  }

  #deliver(): void {
    try {
      if (this.#error) this.#callback?.(this.#error)
      else this.#callback?.(this.#error, this.#result)
    } catch (thrown) {
      process.nextTick(() => {
        throw thrown
      })
    }
  }
}

const isObject = (value: unknown): boolean => typeof value === 'object' && value !== null

/** A class such as those of tagged templates may have getters, and pg assigns the values that it is given. */
function copyOf(config: Config): Config {
  const copy = { ...config, text: config.text, callback: undefined }
  const prototype = Object.getPrototypeOf(config)
  return prototype === Object.prototype ? copy : Object.setPrototypeOf({ ...copy, values: config.values }, prototype)
}

/** The callback of a call of `query`, wherever it was given. */
export function callbackOf(config: unknown, values: unknown, callback: unknown): unknown {
  return callback || (typeof values === 'function' ? values : (config as Config).callback) || undefined
}

/** `AsyncResource.bind` takes longer than a hit. */
export function inThisContext<Args extends unknown[]>(callback: (...args: Args) => void): (...args: Args) => void {
  const resource = new AsyncResource('unstale.callback', { requireManualDestroy: true })
  return (...args) => resource.runInAsyncScope(callback, undefined, ...args)
}
