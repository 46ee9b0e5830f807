/** Answers a SELECT from the cache, or runs it on the connection that was asked and stores its result. */
import { within } from '../../base/waits.ts'
import type { KeyOptions } from '../../contract/api.ts'
import { QueryDependencies } from '../analysis/dependencies.ts'
import { namesTheTime, type Parameter } from '../analysis/keys.ts'
import { isNarrow, type Plan, READS_NO_TABLE } from '../analysis/plan.ts'
import { type Effects, OPAQUE } from '../analysis/statement.ts'
import type { Database } from '../database/database.ts'
import type { Planner } from '../database/planner.ts'
import { readSession, SESSION_QUERY, type Session } from '../database/session.ts'
import type { Shape, Statement, Statements } from '../statements.ts'
import { digest, EVERYTHING } from '../tags.ts'
import type { PlainCall } from './call.ts'
import { type Caller, spoil, takesNearCopies } from './callers.ts'
import type { Connection } from './connection.ts'
import { RESULT_FORMAT, record, replay, rowsOf, type StoredResult } from './results.ts'
import { Aside } from './wire.ts'

/** How long a first read waits for the outbox to be read, before it passes through. */
const FIRST_READING_MS = 1_000

export type Read = Statement & { readonly shape: Shape }

/** For what `query` was given, unless that is a cursor or has a callback inside it. */
export function readIn(config: unknown, statements: Statements): Read | undefined {
  const { text = config, submit, callback } = typeof config === 'string' ? {} : Object(config)
  const statement = typeof text === 'string' && !submit && !callback ? statements.get(text) : undefined
  return statement?.shape && (statement as Read)
}

function keyOf(read: Read, session: Session, parameters: readonly Parameter[]): string {
  let text = RESULT_FORMAT + session.key + read.digest
  for (const value of parameters) {
    if (typeof value === 'string') text += `,${value.length}:${value}`
    else text += value ? `,x${value.toString('hex')}` : ','
  }
  return digest(text)
}

export class Reads {
  readonly #connection: Connection
  readonly #options: KeyOptions<StoredResult | undefined>

  constructor(connection: Connection) {
    this.#connection = connection
    this.#options = { ttl: connection.shared.settings.ttlMs, tags: (result) => result?.tags ?? [] }
  }

  /** The key under which the call may be answered without a word to the server. */
  keyFor(call: PlainCall, read: Read, session: Session): string | undefined {
    const { database } = this.#connection
    if (!database?.freshness.isCurrent || this.#isSampled(read) || this.#obstacle(call, read, session)) return undefined
    void database.follow()
    return keyOf(read, session, call.parameters as Parameter[])
  }

  serve(call: PlainCall, read: Read, result: StoredResult): void {
    const { client, wire, database } = this.#connection
    const { extension, settings } = this.#connection.shared
    read.shape.hit()
    if (settings.sample > 0 && extension.runtime.detached(extension.runtime.random) < settings.sample)
      read.shape.isSampleDue = true
    depend(call.caller, database as Database, result.tags)
    replay(call.query, result, client._types, wire.FieldDef)
  }

  /** Returns the effects of a statement that must be run as a write after all. */
  async run(call: PlainCall, read: Read): Promise<Effects | undefined> {
    const connection = this.#connection
    const { extension, results } = connection.shared
    const { loads } = call.caller
    if (loads.length > 0) await Promise.all(loads.map(({ ready }) => ready))
    const session = connection.session ?? (await connection.readSession())
    const { database } = connection
    if (!session || !database) {
      // Nothing can be written there, but a function may still change the session.
      if (!session || /set_config/i.test(read.text)) connection.doubtSession()
      return this.pass(call, read, session?.obstacle ?? 'its server did not answer as PostgreSQL does')
    }
    const firstReading = database.follow()
    if (firstReading) await within(extension.runtime, FIRST_READING_MS, firstReading).catch(() => {})

    const plan = database.planner.known(read, session.key) ?? (await this.#plan(database.planner, read, session))
    if (!plan || plan.refusal) return this.#passUnplanned(call, read, plan)
    const obstacle = this.#obstacle(call, read, session) ?? this.#unavailability(database)
    if (obstacle) return this.#passPlanned(call, read, session, obstacle)

    let own: Promise<StoredResult | undefined> | undefined
    let isOver = false
    const load = (): typeof own => {
      // The cache may call this in the background, when the connection is no longer ours.
      if (isOver || own) return undefined
      own = this.#load(call, read, session, database)
      return own
    }
    const key = keyOf(read, session, call.parameters as Parameter[])
    if (this.#isSampled(read)) {
      // The connection is only ours now, so a sample cannot wait for the background.
      await results.sample(key, async () => load(), { text: read.shape.text, rowsOf })
      read.shape.isSampleDue &&= !own
      if (own) return undefined
    }
    const options = takesNearCopies(call.caller) ? this.#options : { ...this.#options, near: false }
    // A failure is the cache's or that of another caller's load, and this caller is owed the server's own answer.
    const result = await extension.runtime.detached(() => results.get(key, load, options)).catch(() => undefined)
    isOver = true
    if (own) await own
    if (call.hasEnded) return undefined
    if (result) return void this.serve(call, read, result)
    return this.#passPlanned(call, read, session, 'the cache could not answer')
  }

  /** Why the statement is to be sent as it is, if that is known without a word to the server. */
  reasonToPass(read: Read): string | undefined {
    const { session, database } = this.#connection
    // A first reading may show that the schema has changed.
    if (!read.shape.isHarmless || !session || !database || database.follow()) return undefined
    if (!read.shape.admits() && database.planner.shapes.has(read.shape)) return 'it has seldom been a hit'
    const plan = database.planner.known(read, session.key)
    return plan?.mayWrite || plan?.changesSession ? undefined : plan?.refusal
  }

  /** Sends a statement that is known to be harmless. */
  async pass(call: PlainCall, read: Read, reason: string): Promise<undefined> {
    read.shape.pass(reason)
    // Pools test their connections with SELECT 1.
    if (reason !== READS_NO_TABLE || mayNameTheTime(call.parameters ?? [])) spoil(call.caller)
    await this.#connection.wire.send(call)
  }

  /** For a statement that has been run without a plan. */
  async mayHaveWritten(read: Read): Promise<boolean> {
    const connection = this.#connection
    const session = connection.session ?? (await connection.readSession())
    const planner = connection.database?.planner
    if (session && planner) await this.#plan(planner, read, session)
    if (!read.shape.isHarmless) connection.doubtSession()
    return !read.shape.isHarmless
  }

  #isSampled({ shape }: Read): boolean {
    return shape.isSampleDue || this.#connection.shared.extension.checksEveryHit
  }

  /** Undefined if the catalog could not be read. */
  async #plan(planner: Planner, read: Read, session: Session): Promise<Plan | undefined> {
    const plan = await planner.plan(read, session, this.#connection.wire.ask).catch(() => undefined)
    if (!plan) this.#connection.doubtSession()
    read.shape.isHarmless = plan !== undefined && !plan.mayWrite && !plan.changesSession
    if (!plan) return undefined
    planner.shapes.add(read.shape)
    const whole = plan.reads.filter((table) => !isNarrow(table)).map(({ table }) => `${table.schema}.${table.name}`)
    read.shape.wholeTables = [...new Set(whole)]
    this.#connection.shared.reportUnwatched(plan.unwatched)
    return plan
  }

  async #currentPlan(database: Database, read: Read, session: Session): Promise<Plan | undefined> {
    const planner = await database.currentPlanner().catch(() => undefined)
    return planner && (planner.known(read, session.key) ?? this.#plan(planner, read, session))
  }

  async #passUnplanned(call: PlainCall, read: Read, plan: Plan | undefined): Promise<Effects | undefined> {
    const reason = plan?.refusal ?? 'the catalog could not be read'
    if (plan?.changesSession) this.#connection.doubtSession()
    if (plan && !plan.mayWrite) return this.pass(call, read, reason)
    read.shape.pass(reason)
    return OPAQUE
  }

  /** The result is not stored, but a load that is made from it may be. */
  async #passPlanned(call: PlainCall, read: Read, session: Session, reason: string): Promise<Effects | undefined> {
    const database = this.#connection.database as Database
    const { caller, parameters } = call
    const isTraceable = parameters && !session.obstacle && !mayNameTheTime(parameters) && database.freshness.isCurrent
    if (caller.loads.length === 0 || !isTraceable) {
      const plan = database.planner.known(read, session.key)
      return plan?.refusal ? this.#passUnplanned(call, read, plan) : this.pass(call, read, reason)
    }
    const plan = await this.#currentPlan(database, read, session)
    if (!plan || plan.refusal) return this.#passUnplanned(call, read, plan)
    read.shape.pass(reason)
    await this.#sendTracing(call, plan, session, database)
    return undefined
  }

  async #load(call: PlainCall, read: Read, session: Session, database: Database): Promise<StoredResult | undefined> {
    const connection = this.#connection
    const plan = await this.#currentPlan(database, read, session)
    if (!plan || plan.refusal) return undefined
    read.shape.miss()
    const received = record(call.query)
    const notices = connection.notices
    const tags = await this.#sendTracing(call, plan, session, database)
    const result = notices === connection.notices ? received() : undefined
    return result && tags && { ...result, tags }
  }

  /** Returns the result's tags, unless it has none that can be trusted. */
  async #sendTracing(call: PlainCall, plan: Plan, session: Session, database: Database): Promise<string[] | undefined> {
    const connection = this.#connection
    const dependencies = new QueryDependencies(plan, call.parameters as Parameter[])
    const probe = dependencies.probe === undefined ? undefined : new Aside(dependencies.probe)
    // A pooler's server session may be a replica's, or have another client's role. A transaction stays in one session.
    const check = connection.isPooled ? new Aside(`BEGIN; ${SESSION_QUERY}`) : undefined
    // The probe comes first, since a call that fails is answered at once.
    await connection.wire.send(...(probe ? [probe] : []), ...(check ? [check, call, new Aside('COMMIT')] : [call]))
    const isSameSession = !check || (check.row && readSession(check.row).key === session.key)
    if (!isSameSession) connection.doubtSession()
    if (!isSameSession || !call.hasSucceeded) return void spoil(call.caller)
    const tags = database.freshness.tags([EVERYTHING, ...dependencies.tags(probe?.row)])
    depend(call.caller, database, tags)
    return tags
  }

  #obstacle(
    { caller, query, parameters, isSelfContained }: PlainCall,
    read: Read,
    session: Session,
  ): string | undefined {
    const { client, shared } = this.#connection
    if (session.obstacle) return session.obstacle
    if (caller.isUncached || read.isUncached) return 'it is marked as uncached'
    if (shared.results.mode !== 'on') return `the cache is in the mode ${shared.results.mode}`
    if (!parameters || !isSelfContained || query.binary || client.binary || Array.isArray(query.types)) {
      return 'it asks for binary results, pages of rows or parameter types'
    }
    // A later call may give only the name.
    if (query.name && client.connection.parsedStatements[query.name] !== query.text) return 'it was not prepared yet'
    return mayNameTheTime(parameters) ? 'a parameter may mean the present time' : undefined
  }

  #unavailability(database: Database): string | undefined {
    if (!this.#connection.shared.extension.isStoreUp) return 'the store is down'
    return database.freshness.isCurrent ? undefined : 'the outbox has not been read within maxLag'
  }
}

const mayNameTheTime = (parameters: readonly Parameter[]): boolean =>
  parameters.some((value) => typeof value === 'string' && namesTheTime(value))

function depend({ loads }: Caller, database: Database, tags: readonly string[]): void {
  for (const load of loads) {
    load.dependOnTags(tags)
    load.dependOnFeed(database.freshness.feed)
  }
}
