import { requiredFunction } from '../base/checks.ts'
import { UnstaleError } from '../base/errors.ts'
import type { Runtime } from '../base/runtime.ts'
import { within } from '../base/waits.ts'
import type { PendingBatch } from '../contract/counters.ts'
import type { CounterTable } from './api.ts'
import { type Amounts, incrementsOf } from './fields.ts'

/** The user's `flush` and `load`, under the counter's deadline. */
export class Sink {
  readonly #runtime: Runtime
  readonly #owner: string
  readonly #load: CounterTable['load']
  readonly #flush: CounterTable['flush']
  readonly #timeoutMs: number

  constructor(runtime: Runtime, owner: string, table: CounterTable, timeoutMs: number) {
    this.#runtime = runtime
    this.#owner = owner
    this.#load = requiredFunction(table.load, `load of ${owner}`)
    this.#flush = requiredFunction(table.flush, `flush of ${owner}`)
    this.#timeoutMs = timeoutMs
  }

  /** A batch belongs to no caller, so it must not join a caller's transaction. */
  apply(id: string, amounts: Amounts): Promise<unknown> {
    const flush = async (): Promise<unknown> => Promise.resolve(this.#flush({ id, increments: incrementsOf(amounts) }))
    return within(this.#runtime, this.#timeoutMs, this.#runtime.detached(flush))
  }

  /** The flushed total, plus the pending amounts that it does not include. */
  async total(id: string, scope: string | undefined, pending: readonly PendingBatch[]): Promise<number> {
    const late = (): Error => {
      const problem = `A load of ${this.#owner} did not settle within ${this.#timeoutMs} ms.`
      return new UnstaleError('LOAD_TIMEOUT', problem, 'Check the database.')
    }
    const batches = [...new Set(pending.map((batch) => batch.id))]
    const loaded = await within(this.#runtime, this.#timeoutMs, this.#load(id, { scope, batches }), late)
    if (!Number.isFinite(loaded?.total) || !Array.isArray(loaded.applied)) {
      const remedy = 'Return { total, applied }: a number, and the ids of the given batches that it includes.'
      throw new UnstaleError('BAD_LOADER_RESULT', `load of ${this.#owner} returned something else.`, remedy)
    }
    const unapplied = pending.filter((batch) => /* @unapplied */ !loaded.applied.includes(batch.id))
    return unapplied.reduce((sum, batch) => sum + batch.amount, loaded.total)
  }

  failed(remedy: string, cause: unknown): UnstaleError {
    return new UnstaleError('FLUSH_FAILED', `A flush of the ${this.#owner} failed.`, remedy, cause)
  }
}
