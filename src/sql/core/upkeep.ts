/** Has the triggers of new and changed tables brought up to date, where the install and this process's role allow that. */
import type { Runtime, Timer } from '../../base/runtime.ts'
import type { RelationFacts } from '../analysis/facts.ts'
import type { Server } from './server.ts'

/** The migration that made the table may not be done with it. */
const FIRST_PAUSE_MS = 1_000
const LAST_PAUSE_MS = 64_000

export interface Keeper {
  /** Some of these may have been changed, so their facts must be read again. */
  mended(tables: readonly RelationFacts[]): void
  /** It lacks its triggers, and may go on lacking them. */
  failed(table: string): void
}

export class Upkeep {
  readonly #runtime: Runtime
  readonly #server: Server
  readonly #keeper: Keeper
  readonly #tables = new Map<string, RelationFacts>()
  /** The tables that an attempt which no lock held up has left as they were. */
  readonly #tried = new Set<string>()
  #timer: Timer | undefined
  #pauseMs = FIRST_PAUSE_MS

  constructor(runtime: Runtime, server: Server, keeper: Keeper) {
    this.#runtime = runtime
    this.#server = server
    this.#keeper = keeper
  }

  /** For each table whose facts have just been read, unless it is excluded. */
  note(table: RelationFacts): void {
    const name = `${table.schema}.${table.name}`
    if (!isBehind(table)) {
      this.#tables.delete(name)
      this.#tried.delete(name)
      return
    }
    if (!table.triggers && this.#tried.has(name)) this.#keeper.failed(name)
    this.#tables.set(name, table)
    this.schedule()
  }

  /** Even with no table behind, a migration may have changed who reads the tables, or left a trigger's function unused. */
  schedule(): void {
    if (this.#pauseMs > FIRST_PAUSE_MS) this.stop()
    this.#pauseMs = FIRST_PAUSE_MS
    this.#timer ??= this.#runtime.timer(this.#pauseMs, () => void this.#mend())
  }

  stop(): void {
    this.#timer?.cancel()
    this.#timer = undefined
  }

  async #mend(): Promise<void> {
    const tables = [...this.#tables]
    this.#timer = undefined
    const changed = await this.#server.mend(tables.map(([, table]) => table)).catch(() => undefined)
    this.#pauseMs *= 2
    const isLast = this.#pauseMs > LAST_PAUSE_MS
    const isFinal = changed === 0 || isLast
    // It does not say which it has changed, and another process may have come first: only new facts can tell.
    const outdated = tables.filter(([name, table]) => changed || (isFinal && !table.triggers && !this.#tried.has(name)))
    for (const [name] of outdated) {
      this.#tables.delete(name)
      if (!changed) this.#tried.add(name)
    }
    this.#keeper.mended(outdated.map(([, table]) => table))
    if (isLast) this.#tables.clear()
    else if (this.#tables.size > 0) this.#timer ??= this.#runtime.timer(this.#pauseMs, () => void this.#mend())
  }
}

function isBehind({ definition, obstacle, triggers, columns, indexes }: RelationFacts): boolean {
  if (definition || obstacle) return false
  if (!triggers) return true
  const isNewKey = (name: string): boolean =>
    !triggers.keys.includes(name) && columns.some((column) => column.name === name && column.keyType)
  const reported = [...triggers.keys, ...triggers.columns]
  const hasLostColumn = reported.some((name) => !columns.some((column) => column.name === name))
  return hasLostColumn || columns.length !== triggers.columns.length || indexes.flat().some(isNewKey)
}
