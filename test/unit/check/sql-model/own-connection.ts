/** The core's `Server`, on a simulated connection that takes one question after another, as the real one does. */

import type { SimulatedProcess } from '../../../../src/check/simulation/process.ts'
import { ConnectionLost } from '../../../../src/check/simulation/system.ts'
import type { FactsByKind } from '../../../../src/sql/analysis/facts.ts'
import { Dormant } from '../../../../src/sql/core/follower.ts'
import {
  type Check,
  NoLog,
  type Position,
  type Question,
  type Registered,
  type Server,
  type Survey,
  type Watched,
} from '../../../../src/sql/core/server.ts'
import { type SimulatedLog, TABLE } from './log.ts'
import type { SimulatedPostgres } from './postgres.ts'

const COLUMNS = ['id', 'value']

/** One table with a primary key. Its schema never changes, and every function is unknown. */
const FACTS: FactsByKind = {
  relation: {
    ...{ id: 1, schema: 'public', name: TABLE, definition: null, obstacle: null },
    ...{ policies: null, bindsRole: null, isReadable: true },
    ...{ indexes: [['id']], partitionKey: [], searchOperators: [] },
    columns: COLUMNS.map((name, rank) => ({
      ...{ name, rank, keyType: 'integer' },
      ...{ isTemporal: false, hasZone: null, isUnsafe: false },
    })),
    triggers: { family: TABLE, keys: ['id'], columns: COLUMNS },
  },
  function: [],
  operator: { isUnsafe: false, isBuiltIn: true },
  type: null,
}

const surveyOf = ({ finished }: SimulatedLog, names: readonly Watched[]): Survey => ({
  finished,
  digest: '',
  versions: names.map(() => 'false'),
})

function describe({ position, changes, processes }: Check): string {
  const found = position ? (changes?.map(([, keys]) => keys ?? 'schema').join() ?? 'unknown changes') : 'no log'
  return `checks: ${found || 'no change'}; registered: ${processes.map(showRegistered).join(', ') || 'nobody'}`
}

/** A name starts with the number of its process. */
const shortName = (id: string): string => id.replace(/^_*(\d+)-\d+_*\d+/, '#$1')
const showRegistered = ({ id, tells }: Registered): string => `${shortName(id)} telling [${tells.map(shortName)}]`

export class OwnConnection implements Server {
  /** Whether it may connect. */
  isWanted = (): boolean => true
  readonly #isReplica: boolean
  readonly #process: SimulatedProcess
  readonly #postgres: SimulatedPostgres
  #connections = 0
  #isOpen = false
  #last: Promise<unknown> = Promise.resolve()

  constructor(process: SimulatedProcess, postgres: SimulatedPostgres, isReplica: boolean) {
    this.#isReplica = isReplica
    this.#process = process
    this.#postgres = postgres
  }

  check(since: Position | undefined): Promise<Check> {
    return this.#ask('check', (log) => log.check(since), describe)
  }

  renew(registered: Registered, serial: number): Promise<string> {
    const text = (): string => `registers as ${showRegistered(registered)}`
    return this.#ask('renewal', (log) => log.renew(registered, serial), text)
  }

  leave(id: string): Promise<void> {
    return this.#ask('leave', (log) => log.leave(id))
  }

  announce(): Promise<void> {
    return this.#ask('announcement', (log) => log.announce())
  }

  survey(names: readonly Watched[]): Promise<Survey> {
    return this.#ask('survey', (log) => surveyOf(log, names))
  }

  async facts(questions: readonly Question[], names: readonly Watched[]): ReturnType<Server['facts']> {
    return { survey: await this.survey(names), facts: questions.map(({ kind }) => FACTS[kind]) }
  }

  async mend(): Promise<number> {
    return 0
  }

  probe(): Promise<never> {
    throw new Error('No query of the model has a join or a time to look up.')
  }

  async hangUp(): Promise<void> {
    this.#isOpen = false
  }

  #ask<T>(name: string, work: (log: SimulatedLog) => T, text = (_: T): string => `makes its ${name}`): Promise<T> {
    const asked = this.#last.then(async () => {
      if (this.#isReplica) throw new NoLog('replica')
      if (!this.#isOpen && !this.isWanted()) throw new Dormant('the database is not in use')
      if (!this.#isOpen) this.#connections++
      this.#isOpen = true
      const connection = `${this.#process.name} log ${this.#connections}`
      const apply = (): { value: T } | 'lost' | 'not installed' => {
        const log = this.#postgres.backendOf(connection)?.log
        if (!log) return 'lost'
        return log.isInstalled ? { value: work(log) } : 'not installed'
      }
      const describe = (reply: ReturnType<typeof apply>): string =>
        typeof reply === 'string' ? `fails in its ${name}: ${reply}` : text(reply.value)
      const reply = await this.#process
        .call({ target: 'log', name, signature: name, apply, describe })
        .catch(() => 'lost' as const)
      if (typeof reply !== 'string') return reply.value
      if (reply === 'not installed') throw new NoLog(reply)
      this.#isOpen = false
      throw new ConnectionLost('The connection was lost')
    })
    this.#last = asked.catch(() => {})
    return asked
  }
}
