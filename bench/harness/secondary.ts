import type { Case } from './case.ts'
import { type PeerRace, peerCase } from './race.ts'

/** The fastest on Redis in the cases that race all the peers. */
const LEADERS = ['cacheable', 'cache-manager']

/** A race without a target, against only the peers that can be the best. Default: hits by 64 callers. */
export const secondary = (name: string, title: string, spec: Partial<PeerRace> = {}): Case =>
  peerCase({ name, title, operation: 'hit', callers: 64, ids: 2000, peers: LEADERS, ...spec })
