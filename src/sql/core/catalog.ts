/**
 * What is known of one database's schema, and the plans made from it. Each name that a plan has looked up is watched. A
 * plan goes when one of its names changes, and its results with it, since their keys begin with its number.
 */
import { LRUCache } from 'lru-cache'
import { quoteName } from '../../base/postgres.ts'
import type { Runtime } from '../../base/runtime.ts'
import { isNarrow } from '../analysis/dependencies.ts'
import type { LookUp, RelationFacts, Resolver } from '../analysis/facts.ts'
import type { Rules } from '../analysis/findings.ts'
import { type Plan, planOf } from '../analysis/plan.ts'
import { parse } from '../analysis/statement.ts'
import type { Check, Question, Server, Survey, Watched } from './server.ts'
import type { Session } from './session.ts'
import { type Shape, type Statement, TEXT_LIMITS } from './statements.ts'

/** With `LONGEST_LAG_MS` it keeps another program's change of schema from staying hidden for five seconds. */
const SURVEY_EVERY_MS = 3_500
const MAX_WATCHES = 20_000
const QUESTIONS_AT_ONCE = 50
const PLAN_BYTES = 1_500

const DATABASE: Watched = ['database', '', []]
const ROUTINES: Watched = ['routines', '', []]
const ROUTINES_KEY = JSON.stringify(ROUTINES)

export interface Watch {
  readonly name: Watched
  readonly version: string
  /** What it stands for, by role. */
  readonly facts: Map<string, unknown>
  isCurrent: boolean
}

export interface Planned {
  /** Never used again in this process. */
  readonly id: number
  readonly plan: Plan
  readonly catalog: Catalog
  readonly sessionKey: string
  readonly watches: readonly Watch[]
  /** A check that was sent after it was made, once a replica has needed one. */
  ticket?: number
  /** The columns of its last result, which the next can share. */
  fields?: readonly object[]
}

let lastId = 0

export class Catalog {
  knownAt = 0
  /** It is given the facts of each table that are read, unless the table is excluded. */
  onTable: ((table: RelationFacts) => void) | undefined
  /** It is called when a survey has found DDL of any kind. */
  onChange: (() => void) | undefined
  /** Counts the surveys that found a change. */
  changes = 0
  readonly #runtime: Runtime
  readonly #server: Server
  readonly #rules: Rules
  readonly #watches = new Map<string, Watch>()
  readonly #plans = new LRUCache<string, Planned>({ maxSize: 2 * TEXT_LIMITS.maxSize })
  readonly #tables = new Map<string, string>()
  #digest: string | undefined
  #surveyedAt = Number.NEGATIVE_INFINITY
  /** The number of finished transactions when every version was last read. */
  #comparedAt = 0
  #isSurveyDue = false
  #surveys = 0
  #fetching: Promise<unknown> = Promise.resolve()

  constructor(runtime: Runtime, server: Server, rules: Rules) {
    this.#runtime = runtime
    this.#server = server
    this.#rules = rules
  }

  /** Whether a trigger or a default value might change the session of a statement that writes. */
  get mayChangeSessions(): boolean {
    return this.#watches.get(ROUTINES_KEY)?.version !== 'false'
  }

  get isWatching(): boolean {
    return this.#watches.size > 0
  }

  watchOf(name: Watched): Watch | undefined {
    return this.#watches.get(JSON.stringify(name))
  }

  /** The name of a table in the family, for statistics. */
  tableOf(family: string): string {
    return this.#tables.get(family) ?? family
  }

  /** The statement's plan, if it can be made without asking the server. */
  known(statement: Statement, session: Session): Planned | undefined {
    if (this.#holds(statement.lastPlan, session)) return statement.lastPlan
    const last = this.#plans.get(session.key + statement.id)
    if (last && !isCurrent(last)) statement.shape?.noteInvalidated(`a change of ${describe(last)}`)
    const planned = last && isCurrent(last) ? last : this.#plan(statement, session)
    if (planned instanceof Map) return undefined
    statement.lastPlan = planned
    return planned
  }

  /** Whether every statement of the shape writes, locks and sets nothing, as far as the plan of one of them shows. */
  isHarmless({ lastPlan }: Shape, session: Session): boolean {
    return (
      this.#holds(lastPlan, session) && !lastPlan.plan.mayWrite && !lastPlan.plan.locks && !lastPlan.plan.changesSession
    )
  }

  /** Asks what the statement's plan needs. Statements take turns, since they mostly need the same. */
  fetch(statement: Statement, session: Session): Promise<unknown> {
    return this.#inTurn(async () => {
      for (let wanted = this.#plan(statement, session); wanted instanceof Map; wanted = this.#plan(statement, session))
        await this.#ask([...wanted.values()].slice(0, QUESTIONS_AT_ONCE), [])
    })
  }

  /** Starts to watch names that no plan of this process has needed. */
  watch(names: readonly Watched[]): Promise<unknown> {
    return this.#inTurn(() => this.#ask([], names))
  }

  /** The check counts once this has resolved. */
  review({ alteredAt, changes }: Check): Promise<void> | undefined {
    this.#isSurveyDue ||= alteredAt > this.#comparedAt || changes?.some(([family]) => family === null) !== false
    const isDue = this.#isSurveyDue || this.#runtime.now() >= this.#surveyedAt + SURVEY_EVERY_MS
    return isDue && this.isWatching ? this.#survey() : undefined
  }

  /** Plans that have read one of these tables are made anew. */
  forgetTables(tables: readonly RelationFacts[]): void {
    const names = new Set(tables.map(({ name }) => name))
    for (const [key, watch] of this.#watches) {
      if (watch.name[0] !== 'relation' || !names.has(watch.name[1])) continue
      watch.isCurrent = false
      this.#watches.delete(key)
    }
  }

  forget(): void {
    for (const watch of this.#watches.values()) watch.isCurrent = false
    this.#watches.clear()
    this.#tables.clear()
    this.#digest = undefined
    this.#comparedAt = this.knownAt = 0
    this.#surveys++
    this.changes++
  }

  #holds(given: unknown, session: Session): given is Planned {
    const planned = given as Planned | undefined
    return planned?.catalog === this && planned.sessionKey === session.key && isCurrent(planned)
  }

  #inTurn(task: () => Promise<void>): Promise<unknown> {
    const turn = this.#fetching.then(() => this.#runtime.detached(task))
    this.#fetching = turn.catch(() => {})
    return turn
  }

  /** Gives the questions that must be answered first, if there are any. */
  #plan(statement: Statement, session: Session): Planned | Map<string, Question> {
    const wanted = new Map<string, Question>()
    const watches = new Set([this.watchOf(DATABASE) as Watch])
    const lookUp = (kind: Question['kind'], parts: readonly string[], { role, path }: Resolver): unknown => {
      const question = { kind, name: parts.at(-1) as string, role, path: parts.length > 1 ? parts.slice(-2, -1) : path }
      const watch = this.watchOf(nameOf(question))
      if (watch?.facts.has(role)) watches.add(watch)
      else wanted.set(JSON.stringify(question), question)
      return watch?.facts.get(role)
    }
    const plan = planOf(parse(statement.text)[0].SelectStmt, lookUp as LookUp, session, this.#rules)
    if (wanted.size > 0 || !this.watchOf(DATABASE)) return wanted
    for (const { table } of plan.reads)
      this.#tables.set(table.triggers?.family as string, `${table.schema}.${table.name}`)
    const planned = { id: ++lastId, plan, catalog: this, sessionKey: session.key, watches: [...watches] }
    if (statement.shape) {
      const whole = plan.reads.filter((read) => !isNarrow(read))
      const [unindexed] = whole.flatMap(({ table, candidates = [] }) => candidates.map((column) => ({ table, column })))
      statement.shape.lastPlan = planned
      statement.shape.wholeTables = [...new Set(whole.map(({ table }) => `${table.schema}.${table.name}`))]
      statement.shape.missingIndex =
        unindexed && `${quoteName(unindexed.table.schema, unindexed.table.name)} (${quoteName(unindexed.column)})`
    }
    this.#plans.set(session.key + statement.id, planned, { size: PLAN_BYTES + statement.text.length })
    return planned
  }

  async #ask(questions: readonly Question[], others: readonly Watched[]): Promise<void> {
    if (this.#watches.size > MAX_WATCHES) this.forget()
    const names = [...questions.map(nameOf), ...others, ...[DATABASE, ROUTINES].filter((name) => !this.watchOf(name))]
    const surveys = this.#surveys
    const { facts, survey } = await this.#server.facts(questions, names)
    // A survey that began meanwhile has not looked at these names.
    if (surveys !== this.#surveys) return this.#ask(questions, others)
    if (!this.isWatching) this.#noteSurvey(survey, this.#runtime.now())
    this.#isSurveyDue ||= survey.digest !== this.#digest
    for (const [index, name] of names.entries()) {
      const version = survey.versions?.[index] as string
      const watch = this.#compare(name, version) ?? { name, version, facts: new Map(), isCurrent: true }
      if (index < questions.length) watch.facts.set(questions[index].role, facts[index])
      this.#watches.set(JSON.stringify(name), watch)
      const table = questions[index]?.kind === 'relation' && (facts[index] as RelationFacts | null)
      const { exclude } = this.#rules
      if (table && !exclude.has(table.name) && !exclude.has(`${table.schema}.${table.name}`)) this.onTable?.(table)
    }
  }

  async #survey(): Promise<void> {
    const names = [...this.#watches.values()].map(({ name }) => name)
    const startedAt = this.#runtime.now()
    const { changes } = this
    this.#surveys++
    const survey = await this.#server.survey(names, this.#isSurveyDue ? undefined : this.#digest)
    for (const [index, version] of survey.versions?.entries() ?? []) {
      const name = names[index]
      if (!this.#compare(name, version))
        this.#watches.set(JSON.stringify(name), { name, version, facts: new Map(), isCurrent: true })
    }
    if (changes !== this.changes || survey.digest !== this.#digest) this.onChange?.()
    this.#noteSurvey(survey, startedAt)
  }

  #noteSurvey({ digest, finished, versions }: Survey, startedAt: number): void {
    if (digest !== this.#digest) this.knownAt = finished
    if (versions) this.#comparedAt = finished
    this.#digest = digest
    this.#surveyedAt = startedAt
    this.#isSurveyDue = false
  }

  /** Gives the name's watch if it is of this version, and otherwise ends it. */
  #compare(name: Watched, version: string): Watch | undefined {
    const watch = this.watchOf(name)
    if (!watch || watch.version === version) return watch
    watch.isCurrent = false
    this.changes++
    return undefined
  }
}

const nameOf = ({ kind, name, path }: Question): Watched => [kind, name, path]

const isCurrent = ({ watches }: Planned): boolean => watches.every((watch) => watch.isCurrent)

function describe({ watches }: Planned): string {
  const [kind, name] = (watches.find((watch) => !watch.isCurrent) as Watch).name
  return name ? `the ${kind} ${name}` : 'roles, casts or collations, or a new log'
}
