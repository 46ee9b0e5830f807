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
  /** These lack their triggers, and may go on lacking them. */
  failed(tables: readonly string[]): void
}

export class Upkeep {
  readonly #runtime: Runtime
  readonly #server: Server
  readonly #keeper: Keeper
  readonly #tables = new Map<string, RelationFacts>()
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
    if (changed) {
      // It does not say which it has changed, so a retry could report one of those.
      for (const [name] of tables) this.#tables.delete(name)
      this.#keeper.mended(tables.map(([, table]) => table))
    } else if (changed === 0) this.#noteUnchanged(tables.filter(([, table]) => !table.triggers))
    this.#pauseMs *= 2
    if (this.#pauseMs > LAST_PAUSE_MS) this.#tables.clear()
    else if (this.#tables.size > 0) this.#timer ??= this.#runtime.timer(this.#pauseMs, () => void this.#mend())
  }

  /** Another process may have given them their triggers, so a table is reported only if it lacks them when read again. */
  #noteUnchanged(tables: readonly [string, RelationFacts][]): void {
    const unconfirmed = tables.filter(([name]) => !this.#tried.has(name))
    this.#keeper.failed(tables.map(([name]) => name).filter((name) => this.#tried.has(name)))
    for (const [name] of unconfirmed) {
      this.#tables.delete(name)
      this.#tried.add(name)
    }
    this.#keeper.mended(unconfirmed.map(([, table]) => table))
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
