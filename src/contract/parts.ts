import { UnstaleError } from '../base/errors.ts'
import type { OptionalParts, StoreSession } from './store.ts'

/** The methods of each part that a store may leave out. */
const METHODS = {
  NearBus: ['hold', 'leave', 'listen', 'stopListening', 'acknowledge'],
  JournalStore: ['journal'],
  CounterStore: ['addCounts', 'readCounts', 'takeCounts', 'dropCounts'],
  ReportStore: ['post', 'collect'],
} as const satisfies Record<string, readonly (keyof OptionalParts)[]>

export type Part = keyof typeof METHODS

const missingFrom = (session: StoreSession, part: Part): string[] => METHODS[part].filter((name) => !session[name])

/** One method is enough, so that a part with a gap is not taken for one that was left out. */
export const offers = (session: StoreSession, part: Part): boolean =>
  missingFrom(session, part).length < METHODS[part].length

export function requirePart(session: StoreSession, part: Part, user: string): void {
  const missing = missingFrom(session, part)
  if (missing.length === 0) return
  const problem = `${user} needs a store with the part ${part}, but this store lacks ${missing.join(', ')}.`
  throw new UnstaleError('BAD_OPTION', problem, 'Use redisStore or memoryStore, or add that part to your store.')
}
