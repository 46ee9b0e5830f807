/** Whether a stored value suits its reader, who may be of another release than its writer, or have other options. */
import { isWrittenThrough, type Names, readAskedTtl, readTtl } from '../codec/entry.ts'
import { tagList, tagName } from '../tags/names.ts'
import { type KeptCopy, valueOfCopy } from './near-copies.ts'
import { type Policy, ttlOf } from './policy.ts'
import type { Request } from './request.ts'

const MAX_COUNTDOWN_SLACK_MS = 500

export interface Life {
  readonly loadedAt: number
  readonly expiresAt: number
}

/** A tag reaches only the entries that carry it. */
export function hasDeclaredTags(
  { policy, id, scope }: Pick<Request, 'policy' | 'id' | 'scope'>,
  value: unknown,
  names: Names,
): boolean {
  if (!policy.tags) return true
  for (const tag of tagList(policy.tags(id, value)))
    if (!(/* @reader-tags */ names.has(tagName(tag, scope)))) return false
  return true
}

export function suitsReader(request: Request, value: unknown, data: Buffer, names: Names): boolean {
  // What a write returned does not say which other entries the loader would have read.
  if (/* @written-through */ isWrittenThrough(data) && request.state.inherits !== false) return false
  return hasDeclaredTags(request, value, names)
}

/** Each call of `getOrLoad` has options of its own. One that throws is left to the store's path, which reports it. */
export function copySuitsCall(call: Pick<Request, 'policy' | 'id' | 'scope'>, copy: KeptCopy, now: number): boolean {
  const { ttlMs, tags } = call.policy
  const ageMs = now - copy.loadedAt
  if (!tags && typeof ttlMs === 'number' && ageMs < ttlMs && (copy.source ?? copy.copy ?? null) !== null) return true
  try {
    const value = valueOfCopy(copy)
    return ageMs < ttlOf(call.policy, value) && hasDeclaredTags(call, value, copy.names)
  } catch {
    return false
  }
}

/** The entry's life, cut short if the reader's `ttl` is lower than its writer's. `storedUntil` is on the local clock. */
export function lifeOf(
  policy: Policy,
  value: unknown,
  data: Buffer,
  storedUntil: number,
  now: number,
): Life | undefined {
  const ttlMs = readTtl(data)
  const loadedAt = storedUntil - ttlMs
  // A handoff has no life of its own.
  if (ttlMs === 0) return { loadedAt, expiresAt: storedUntil }
  let ownTtlMs: number
  try {
    ownTtlMs = ttlOf(policy, value)
  } catch {
    return undefined
  }
  if (ownTtlMs >= ttlMs) return { loadedAt, expiresAt: storedUntil }
  // A function that gives the time left until some moment, such as a token's expiry, has not been lowered.
  const askedMs = readAskedTtl(data)
  const slackMs = Math.min(MAX_COUNTDOWN_SLACK_MS, askedMs / 20)
  const isCountdown = typeof policy.ttlMs === 'function' && Math.abs(loadedAt + askedMs - now - ownTtlMs) <= slackMs
  return { loadedAt, expiresAt: isCountdown ? storedUntil : loadedAt + ownTtlMs }
}

/** From then on a hit starts a refresh, so a near copy must end there. */
export function dueTime({ refreshAheadMs }: Policy, { loadedAt, expiresAt }: Life): number {
  return refreshAheadMs > 0 ? expiresAt - Math.min(refreshAheadMs, (expiresAt - loadedAt) / 2) : expiresAt
}
