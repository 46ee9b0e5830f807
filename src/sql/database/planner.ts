import { LRUCache } from 'lru-cache'
import type { FactsByKind, LookUp } from '../analysis/facts.ts'
import type { Rules } from '../analysis/findings.ts'
import { type Plan, planOf } from '../analysis/plan.ts'
import { parse } from '../analysis/statement.ts'
import { type Shape, type Statement, TEXT_LIMITS } from '../statements.ts'
import { factsQuery, type Question, readFacts } from './catalog.ts'
import type { Session } from './session.ts'

const MAX_FACTS = 20_000
const QUESTIONS_AT_ONCE = 50

/** Runs SQL and returns the first row of its last statement, as text. */
export type Ask = (sql: string) => Promise<readonly (string | null)[]>

/** The plans and catalog facts of one version of a database's schema. */
export class Planner {
  readonly version: string | undefined
  /** Those of which it has planned a statement. */
  readonly shapes = new WeakSet<Shape>()
  readonly #schema: string
  readonly #rules: Rules
  readonly #facts = new LRUCache<string, [FactsByKind[keyof FactsByKind]]>({
    maxSize: MAX_FACTS,
    sizeCalculation: () => 1,
  })
  readonly #plans = new LRUCache<string, Plan>({ maxSize: TEXT_LIMITS.maxSize })

  constructor(version: string | undefined, schema: string, rules: Rules) {
    this.version = version
    this.#schema = schema
    this.#rules = rules
  }

  known(statement: Statement, sessionKey: string): Plan | undefined {
    return this.#plans.get(sessionKey + statement.digest)
  }

  async plan(statement: Statement, { key: sessionKey, state }: Session, ask: Ask): Promise<Plan> {
    const query = parse(statement.text)[0].SelectStmt
    const fetched = new Map<string, [FactsByKind[keyof FactsByKind]]>()
    for (;;) {
      const wanted = new Map<string, Question>()
      const lookUp = (kind: Question['kind'], name: readonly string[]): unknown => {
        const key = `${sessionKey}${kind}\0${name.join('\0')}`
        const found = this.#facts.get(key) ?? fetched.get(key)
        if (!found) wanted.set(key, { kind, name })
        return found?.[0]
      }
      const plan = planOf(query, lookUp as LookUp, this.#rules)
      if (wanted.size === 0) {
        this.#plans.set(sessionKey + statement.digest, plan, { size: 400 + statement.text.length })
        return plan
      }
      const batch = [...wanted].slice(0, QUESTIONS_AT_ONCE)
      const answers = await ask(
        factsQuery(
          batch.map(([, question]) => question),
          this.#schema,
        ),
      )
      if (answers.at(-1) !== state) throw new Error('A pooler has sent the question to a session with other settings.')
      for (const [index, [key, question]] of batch.entries()) {
        fetched.set(key, [readFacts(question, answers[index])])
        this.#facts.set(key, fetched.get(key))
      }
    }
  }
}
