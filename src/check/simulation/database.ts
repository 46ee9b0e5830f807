import { parseDuration } from '../../base/duration.ts'
import type { Database, Queries, Row, Rows, Transaction } from '../scenario.ts'
import { copyOf, show, showAll, textOf } from '../text.ts'
import type { Clock, SimulatedProcess } from './process.ts'

/** The database as one commit left it. */
export interface Version {
  readonly rows: Rows
  readonly text: string
  readonly committedAt: number
  /** When it last answered a query. */
  queriedAt: number
}

/** Null deletes. */
type Changes = Record<string, Row>

const NEVER = Number.NEGATIVE_INFINITY

const showRows = (rows: Rows): string => showAll(Object.entries(rows).map(([key, row]) => `${key} = ${show(row)}`))

function merged(rows: Rows, changes: Changes): Rows {
  return Object.fromEntries(
    Object.entries({ ...rows, ...changes }).filter(([, row]) => row !== null && row !== undefined),
  )
}

const rowOf = (rows: Rows, key: string): Row => (Object.hasOwn(rows, key) ? copyOf(rows[key]) : null)

/** Rows by key, with every version kept. */
export class SimulatedDatabase {
  readonly versions: Version[]
  queries = 0
  readonly #clock: Clock

  constructor(rows: Rows, clock: Clock) {
    this.#clock = clock
    this.versions = [{ rows, text: textOf(rows), committedAt: NEVER, queriedAt: NEVER }]
  }

  get latest(): Version {
    return this.versions[this.versions.length - 1]
  }

  show(): string {
    return showRows(this.latest.rows)
  }

  /** `onBehalf` is called in the committer's context, and what it returns is told of the commit. */
  connect(process: SimulatedProcess, onBehalf: () => (version: number) => void): Database {
    const commit = (signature: string, changesOf: () => Changes): Promise<Changes> => {
      const onCommit = onBehalf()
      const apply = (): Changes => {
        const changes = changesOf()
        const rows = merged(this.latest.rows, copyOf(changes))
        onCommit(this.versions.push({ rows, text: textOf(rows), committedAt: this.#clock.now, queriedAt: NEVER }) - 1)
        return changes
      }
      const describe = (changes: Changes): string => `commits ${showRows(changes)}`
      return process.call({ target: 'database', name: 'commit', signature, apply, describe })
    }
    const commitAll = async (changes: Changes): Promise<void> => void (await commit(textOf(changes), () => changes))
    const writing = (write: (changes: Changes) => Promise<void>): Pick<Transaction, 'set' | 'delete'> => ({
      set: (key, row) => write({ [key]: copyOf(row) }),
      delete: (key) => write({ [key]: null }),
    })
    return {
      ...this.#queries(process),
      ...writing(commitAll),
      update: async (key, change) =>
        (await commit(`update ${key}`, () => ({ [key]: change(rowOf(this.latest.rows, key)) })))[key],
      transaction: async (body) => {
        let changes: Changes = {}
        const note = async (more: Changes): Promise<void> => {
          changes = { ...changes, ...more }
        }
        const result = await body({ ...this.#queries(process, 0, () => changes), ...writing(note) })
        await commitAll(changes)
        return result
      },
      replica: (lag) => this.#queries(process, parseDuration(lag, 'The lag of a replica')),
    }
  }

  #queries(process: SimulatedProcess, lagMs = 0, uncommitted?: () => Changes): Queries {
    const query = (what: string, select: (rows: Rows) => Row): Promise<Row> => {
      const apply = (): Row => {
        const { now } = this.#clock
        const version = this.versions.findLast(({ committedAt }) => committedAt <= now - lagMs) as Version
        version.queriedAt = now
        this.queries++
        return select(uncommitted ? merged(version.rows, uncommitted()) : version.rows)
      }
      const describe = (row: Row): string => `queries ${what}${lagMs > 0 ? ' on the replica' : ''}: ${show(row)}`
      return process.call({ target: 'database', name: 'query', signature: `${lagMs} ${what}`, apply, describe })
    }
    return {
      get: (key) => query(key, (rows) => rowOf(rows, key)),
      scan: (prefix) =>
        query(`${prefix}*`, (rows) =>
          copyOf(Object.fromEntries(Object.entries(rows).filter(([key]) => key.startsWith(prefix)))),
        ),
    }
  }
}
