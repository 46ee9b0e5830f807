import { kindOf, UnstaleError } from './errors.ts'
import { idText } from './ids.ts'
import type { Parts } from './parts.ts'
import type { AsyncContext } from './runtime.ts'

/** Finds the scope, such as the tenant, that a call is made in. */
export class Scopes {
  readonly #parts: Parts
  readonly #ofCaller: () => unknown
  readonly #named: AsyncContext<string>

  constructor(parts: Parts, ofCaller: () => unknown) {
    this.#parts = parts
    this.#ofCaller = ofCaller
    this.#named = parts.runtime.context()
  }

  current(): string {
    const named = this.#named.current()
    if (named !== undefined) return named
    const ofLoader = this.#parts.loading.current()?.scope
    if (ofLoader === undefined) return checkScope(this.#ofCaller())
    const switched = this.#insideLoader()
    if (switched === undefined || switched === ofLoader) return ofLoader
    const problem = 'A loader read the cache while scope() named another scope than the one it was loading for.'
    throw new UnstaleError('BAD_SCOPE', problem, 'Name the scope with cache.withScope(scope, callback).')
  }

  within<R>(scope: unknown, task: () => R): Promise<Awaited<R>> {
    return this.#named.run(checkScope(scope), task)
  }

  /** A loader runs outside every request, where the user's function usually finds nothing, or throws. */
  #insideLoader(): string | undefined {
    try {
      return checkScope(this.#ofCaller())
    } catch {
      return undefined
    }
  }
}

export function checkScope(scope: unknown): string {
  if (typeof scope === 'string' && scope !== '') return scope
  if (typeof scope === 'bigint' || Number.isSafeInteger(scope)) return String(scope)
  const remedy = 'Call the cache where scope() finds one, or inside cache.withScope(scope, callback).'
  throw new UnstaleError('BAD_SCOPE', `The scope is ${kindOf(scope)}.`, remedy)
}

/** The text of an id within a scope. The first slash ends the scope. */
export function scoped(scope: string | undefined, text: string): string {
  return scope === undefined ? text : `${idText(scope).replace(/[%/]/g, encodeURIComponent)}/${text}`
}
