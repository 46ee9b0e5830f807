import type { InvalidateReply } from '../contract/entries.ts'

/** What one change found of its guard, and what it left. */
export interface Outcome {
  readonly held: boolean
  readonly placement: string | undefined
  ticket?: string | undefined
}

export const replyOf = <R>(
  outcomes: readonly Outcome[],
  receipt: R,
): Omit<InvalidateReply, 'receipt'> & { receipt: R } => ({
  held: outcomes.map(({ held }) => held),
  placements: outcomes.map(({ placement }) => placement),
  tickets: outcomes.map(({ ticket }) => ticket),
  receipt,
})
