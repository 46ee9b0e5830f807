/** What the library's other entry points (feeds, counters, metrics) may reach of a cache. Not public. */
import type { Cache } from './api.ts'
import { badOption } from './checks.ts'
import type { CacheCollection, Engine } from './collection.ts'

export interface Internals extends Engine {
  /** Every collection defined so far. */
  readonly collections: ReadonlySet<CacheCollection>
}

/** A registered symbol, so that two copies of the library (its ES and CommonJS builds, say) agree. */
export const INTERNALS = Symbol.for('unstale.internals')

export function internalsOf(cache: Cache): Internals {
  const internals = (cache as { [INTERNALS]?: Internals } | undefined)?.[INTERNALS]
  if (!internals) throw badOption('The cache', 'the result of createCache', cache)
  return internals
}

/** A point in the board's time. Take it before committing a heartbeat, and vouch for it once that has come through. */
export interface Moment {
  readonly epoch: number
  readonly at: number
}

export async function moment({ parts: { board } }: Internals): Promise<Moment> {
  await board.sync()
  return { epoch: board.epoch, at: board.readAt }
}

/** Says that every change committed before `moment` has been invalidated, for the rules with these watermarks. */
export function vouch(
  { parts: { link } }: Internals,
  watermarks: readonly string[],
  { epoch, at }: Moment,
): Promise<void> {
  return link.call((store) => store.vouch(watermarks, epoch, at))
}
