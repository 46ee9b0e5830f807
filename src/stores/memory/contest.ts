import { type EntryChange, WRITE_LEASE_MS } from '../../contract/entries.ts'
import type { Guards } from './guards.ts'

export interface Contest {
  readonly ticket: string
  readonly shape: number
  readonly versioned: boolean
  readonly expiresAt: number
  readonly best?: { readonly version: string; readonly data: Buffer; readonly expiresAt: number }
}

interface Circumstances {
  /** With the change itself made. */
  readonly guards: Guards
  readonly held: boolean
  readonly now: number
  readonly newTicket: () => string
}

/** The contest that stands after a change to its entry. */
export function nextContest(
  before: Contest | undefined,
  { enter, offer, version = '' }: EntryChange,
  { guards, held, now, newTicket }: Circumstances,
): Contest | undefined {
  const contest = before && before.expiresAt > now ? before : undefined
  if (enter) {
    if (guards.size === 1) return { ...enter, ticket: newTicket(), expiresAt: now + WRITE_LEASE_MS }
    return contest?.versioned && enter.versioned && contest.shape === enter.shape ? contest : undefined
  }
  if (!offer || !held || contest?.ticket !== offer.ticket) return undefined
  // Two commits with one version cannot be put in order.
  if (contest.best?.version === version) return undefined
  if (contest.best && contest.best.version > version) return contest
  return {
    ...contest,
    best: { version, data: offer.data, expiresAt: contest.expiresAt - WRITE_LEASE_MS + offer.ttlMs },
  }
}
