import { type EntryChange, WRITE_LEASE_MS } from '../../contract/entries.ts'

export interface WriteLease {
  readonly ticket: string
  readonly shape: number
  readonly versioned: boolean
  readonly expiresAt: number
  readonly best?: { readonly version: string; readonly data: Buffer; readonly expiresAt: number }
}

/** What a change to its entry leaves of a write lease. */
export function nextWriteLease(
  lease: WriteLease,
  { enter, offer, version = '' }: EntryChange,
  held: boolean,
): WriteLease | undefined {
  if (enter)
    return /* @both-versioned */ lease.versioned && enter.versioned /* @ */ && lease.shape === enter.shape
      ? lease
      : undefined
  if (!offer || !held || lease.ticket !== offer.ticket) return /* @end-write-lease */ undefined
  // Two commits with one version cannot be put in order.
  if (/* @equal-versions */ lease.best?.version === version) return undefined
  if (lease.best && /* @older-offer */ lease.best.version > version) return /* @write-lease */ lease
  return { ...lease, best: { version, data: offer.data, expiresAt: lease.expiresAt - WRITE_LEASE_MS + offer.ttlMs } }
}
