/** Says how a cached value differs from its loader's, and why. */
import { types } from 'node:util'
import { badOption } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import type { Runtime } from '../../base/runtime.ts'
import { sleep } from '../../base/waits.ts'
import type { Core } from '../../cache/core.ts'
import { CLASSLESS } from '../../codec/classless.ts'
import type { Feed } from '../../codec/entry.ts'
import type { Mismatch } from '../../contract/api.ts'
import type { Request } from '../../read/request.ts'
import { isLocal } from '../../tags/watermarks.ts'
import { entryTarget } from '../../write/target.ts'
import { differences } from './differences.ts'

/** Enough for a loader that reads the clock to give another result. */
const RELOAD_AFTER_MS = 2
const FEED_POLL_MS = 50
const MAX_FEED_WAIT_MS = 5_000

/** It never holds a value. */
export interface StaleValueError extends UnstaleError {
  readonly code: 'STALE_VALUE'
  readonly collection: string
  readonly id: unknown
  readonly scope: string | undefined
  /** Since its load began. Undefined if only a near copy was left. */
  readonly ageMs: number | undefined
  readonly mismatch: Mismatch
  /** For `unstale/sql`: the statement, without its literals. */
  readonly statement?: string
}

export const CAUSES: Record<Mismatch['cause'], readonly [cause: string, remedy: string]> = {
  'no-invalidation': ['no invalidation was seen', 'Find the write that changes these fields, and make it invalidate.'],
  'feed-behind': ['a change feed is behind', 'Start or repair the feed.'],
  'not-repeatable': [
    'the loader is not repeatable',
    'Leave out the fields that change with each load, or pass equals.',
  ],
}

export type Reload = () => Promise<unknown>

/** Runs the loader on the primary, and stores nothing. */
export function loadAfresh({ reader }: Core, lookup: Request): Promise<unknown> {
  return new Promise((resolve, reject) => reader.loadUncached(lookup.sample(resolve, reject)))
}

/** Empty if the values count as equal. */
export function differingFields(
  { parts: { codec } }: Core,
  { policy }: Request,
  ...values: [unknown, unknown]
): string[] {
  // `load` and `loadMany` of one collection may differ in how they say "not found".
  if (values.some(isNotFound)) return values.every(isNotFound) ? [] : ['value']
  const encoded = values.map((value) => codec.encode(value, 0))
  // Deep equality would not see a class's private fields.
  const [a, b] = encoded.map((data) => CLASSLESS.decode(data, 0))
  const fields = differences(a, b)
  if (!policy.equals) return fields
  // Copies, since `equals` may well delete a volatile field.
  const verdict: unknown = policy.equals(codec.decode(encoded[0], 0), codec.decode(encoded[1], 0))
  if (!types.isPromise(verdict)) return verdict ? [] : fields.length > 0 ? fields : ['value']
  verdict.catch(() => {})
  throw badOption('The result of equals', 'a function that returns true or false, not a promise', verdict)
}

/** For an entry that still stands. Two more loads, a `pause` apart, show which fields change by themselves. */
export async function explain(
  core: Core,
  lookup: Request,
  { fields, isFeedBehind }: { fields: string[]; isFeedBehind: boolean },
  reload: Reload | undefined,
  pause: (runtime: Runtime, ms: number) => unknown = pauseByTurns,
): Promise<Mismatch> {
  const loadTwice = async (load: Reload): Promise<string[]> => {
    const first = await load()
    await pause(core.runtime, RELOAD_AFTER_MS)
    return differingFields(core, lookup, first, await load())
  }
  const volatile = reload ? await loadTwice(reload).catch((): string[] => []) : []
  if (fields.every((field) => volatile.includes(field))) return { fields, cause: 'not-repeatable' }
  return { fields, cause: isFeedBehind ? 'feed-behind' : 'no-invalidation' }
}

/** A test's fake timers would never fire. Nor does its clock move, which ends this wait. */
async function pauseByTurns(runtime: Runtime, ms: number): Promise<void> {
  const endsAt = runtime.now() + ms
  for (let before = Number.NEGATIVE_INFINITY; runtime.now() > before && runtime.now() < endsAt; ) {
    before = runtime.now()
    await new Promise<void>((resolve) => runtime.endOfTurn(resolve))
  }
}

/** Gives the feeds a while to deliver what has been committed so far, and says whether they did. */
export async function feedsCatchUp({ runtime, parts: { watermarks } }: Core, all: readonly Feed[]): Promise<boolean> {
  const feeds = all.filter((feed) => !isLocal(feed))
  if (feeds.length < all.length && !(await watermarks.catchUpLocally(all, true))) return false
  if (feeds.length === 0 || !watermarks.expectsFeeds) return true
  const giveUpAt = runtime.now() + Math.min(MAX_FEED_WAIT_MS, ...feeds.map(({ maxLagMs }) => maxLagMs))
  const moment = await watermarks.read()
  while (!feeds.every(({ watermark }) => watermarks.hasPassed(watermark, moment))) {
    if (runtime.now() >= giveUpAt) return false
    await sleep(runtime, FEED_POLL_MS)
    await watermarks.read()
  }
  return true
}

export function staleValueError(lookup: Request, mismatch: Mismatch, givenAgeMs: number | undefined): StaleValueError {
  const { state, id, idText, scope } = lookup
  const ageMs = givenAgeMs === undefined ? undefined : Math.round(givenAgeMs)
  const [cause, remedy] = CAUSES[mismatch.cause]
  const entry = `${JSON.stringify(idText)} of ${JSON.stringify(state.name)}`
  const age = ageMs === undefined ? '' : `, ${ageMs} ms old,`
  const problem = `The cached value for ${entry}${age} differs from the loader's in ${mismatch.fields.join(', ')}. The likeliest cause is that ${cause}.`
  const details = { collection: state.name, id, scope, ageMs, mismatch }
  return Object.assign(new UnstaleError('STALE_VALUE', problem, remedy), details) as StaleValueError
}

export function invalidateStale({ writer }: Core, { state, key, id, scope }: Request): Promise<void> {
  return writer.invalidate(entryTarget(state, key.slice(state.keyPrefix.length), id, scope))
}

const isNotFound = (value: unknown): boolean => value === null || value === undefined
