/** Reads that the value being built around them cannot inherit from. */
import { processLoads, shared } from './node-runtime.ts'

/** A framework's cached functions run in a context of their own, and hear of each read of a user's entry through this. */
export const framework: { noteRead?: (mayBeNearHit: boolean) => void } = shared('framework', () => ({}))

/**
 * Tells the loads that the caller is part of about a read that only the cache `owner`, if any, can follow. Those of every
 * other cache are not stored. `what` names the read in the report, as in "a query through another cache".
 */
export function noteForeignRead(owner: object | undefined, what: string): void {
  for (let load = processLoads.noteRead(); load; load = load.enclosing) {
    if (load.isRunning && load.owner !== owner) load.noteForeignRead(what)
  }
}
