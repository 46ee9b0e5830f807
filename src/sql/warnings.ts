/** Words the faults of the query cache that no caller sees, and keeps them from being repeated. */
import { LRUCache } from 'lru-cache'
import { UnstaleError } from '../base/errors.ts'
import type { Warning } from './core/host.ts'
import { installCommand } from './names.ts'

const MAX_REMEMBERED = 10_000
const REPEAT_FAILURE_MS = 60_000

export class Warnings {
  readonly #install: string
  readonly #given = new LRUCache<string, true>({ max: MAX_REMEMBERED })

  constructor(prefix: string) {
    this.#install = `Run "${installCommand(prefix)}" as the tables' owner`
  }

  /** Undefined if it has been given already. A fault of the set-up is given once, and a failure once a minute. */
  errorFor(warning: Warning): UnstaleError | undefined {
    const key = warning.kind === 'unwatched' ? `table ${warning.table}` : warning.kind
    if (this.#given.has(key)) return undefined
    this.#given.set(key, true, warning.kind === 'failed' ? { ttl: REPEAT_FAILURE_MS } : {})
    return errorOf(warning, this.#install)
  }
}

function errorOf(warning: Warning, install: string): UnstaleError {
  switch (warning.kind) {
    case 'unwatched': {
      const problem = `Queries on ${warning.table} are not cached, since the triggers are missing or altered.`
      return new UnstaleError('SQL_SETUP', problem, `${install}, or name them in the exclude option.`)
    }
    case 'no log': {
      const cause = warning.isOutdated ? 'has the triggers of release 0.2' : 'has no triggers'
      return new UnstaleError('SQL_SETUP', `No query is cached, since the database ${cause}.`, `${install}.`)
    }
    case 'no parser': {
      const problem = 'No query is cached, since the SQL parser could not be loaded.'
      const remedy = 'It needs WebAssembly, which Node.js lacks under --jitless. The cause says more.'
      return new UnstaleError('SQL_SETUP', problem, remedy, warning.error)
    }
    case 'failed': {
      const problem = `The query cache cannot read its log: ${warning.error.message}.`
      const remedy = 'Until it can, queries go to the database and each write waits for maxLag.'
      return new UnstaleError('FEED_FAILED', problem, remedy, warning.error)
    }
    case 'untold': {
      const problem =
        'Each hit of the query cache asks PostgreSQL whether it is fresh, since other processes use the same database.'
      const remedy = 'Give them all one Redis to spare those checks, or set maxLag to 0 to keep them.'
      return new UnstaleError('SQL_SETUP', problem, remedy)
    }
  }
}
