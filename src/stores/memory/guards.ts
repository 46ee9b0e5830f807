import { GUARD_MS, type GuardChange, MAX_GUARDS } from '../../contract/tags.ts'

/** By token. */
export type Guards = Map<string, { readonly expiresAt: number; readonly placement: string }>

/** What a change found of its guard, or left. */
export interface GuardOutcome {
  readonly held: boolean
  readonly placement: string | undefined
}

const MERGED = ''

/** Returns whether any guard had lapsed. */
export function dropLapsed(guards: Guards, now: number): boolean {
  const before = guards.size
  for (const [token, { expiresAt }] of guards) if (expiresAt <= now) guards.delete(token)
  return guards.size < before
}

/** Places or removes the change's guard. `serial` is new for each placement. */
export function changeGuards(
  guards: Guards,
  { guard, release }: GuardChange,
  now: number,
  serial: number,
): GuardOutcome {
  dropLapsed(guards, now)
  const token = guard ?? release
  if (token === undefined) return { held: false, placement: undefined }
  const before = guards.get(token)
  const held = before !== undefined || guards.has(MERGED)
  if (guard === undefined) guards.delete(token)
  else
    guards.set(before || guards.size < MAX_GUARDS ? guard : MERGED, {
      expiresAt: now + GUARD_MS,
      placement: `${serial}`,
    })
  return { held, placement: (guard === undefined ? before : guards.get(guard))?.placement }
}
