import { type Core, mayStore } from '../cache/core.ts'
import { encodeEntry, fenceEntry } from '../read/encoded-entry.ts'
import { takeOrigin } from '../read/origin.ts'
import type { Request } from '../read/request.ts'
import type { Target, WriteThrough } from '../write/target.ts'

/** A `write` whose guard takes the entry's write lease, and whose lift offers the callback's result. */
export function writeThrough<R>(core: Core, lookup: Request, target: Target, commit: () => R): Promise<Awaited<R>> {
  const { parts, writer } = core
  const { policy, state, shape } = lookup
  const isCaching = mayStore(core, state)
  // An enclosing transaction may yet roll back to a savepoint, or change the row again.
  if (/* @through-enclosed */ writer.current || !isCaching || state.inherits || policy.tracksWrites || lookup.isPrivate)
    return writer.write([target], () => commit())

  const offering: WriteThrough = { takeLease: { shape } }
  const taking = /* @take-origin */ takeOrigin(parts, lookup)
  return writer.write([{ ...target, writeThrough: offering }], async (): Promise<Awaited<R>> => {
    // From before the commit, like a load's: a later change to a tag invalidates the value.
    const taken = await taking
    const result = await commit()
    // A callback that returns nothing has not said that the row is gone.
    if (!taken || result === undefined || result === null) return result as Awaited<R>
    try {
      const entry = encodeEntry(parts, lookup, result, /* @through-snapshot */ taken[1], {
        .../* @through-origin */ taken[0],
        isWrittenThrough: true,
      })
      const { data, keptMs, rowVersion, names } = entry
      if (
        data &&
        keptMs > 0 &&
        (names.tags.length === 0 || (await fenceEntry(parts, lookup.state, entry)) === 'fenced')
      )
        offering.result = { data, ttlMs: keptMs, version: rowVersion }
    } catch (error) {
      // The write has committed, so its caller must not see a failure.
      parts.client.report(error as Error)
    }
    return result
  })
}
