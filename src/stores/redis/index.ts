import type { Store } from '../../contract/store.ts'
import { recognize } from './clients/index.ts'
import { openSession } from './session.ts'

/** The little that all supported clients have in common. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown
  connect(): unknown
}

/**
 * A store on Redis 7 or later, or Valkey, through your own ioredis, iovalkey or node-redis client: single, Sentinel or
 * Cluster. The client stays yours to connect and to close.
 *
 * The cache keeps to the database that the client had selected at its first call, and counts as down while `select` has
 * moved it. When one address leads to a demoted primary, it reconnects your client until that reaches the new one. Its
 * own connections copy your client's settings, close when idle, and never keep the process alive. node-redis 5 hides
 * its Sentinel settings, so there a Sentinel must accept the primary's TLS settings, and its login or none.
 *
 * The client's traces show keys, but no values. Deadlines run on real time, even in a test that fakes timers. The store
 * uses no `CLIENT TRACKING`, `WAIT`, `CONFIG`, `FUNCTION`, `PSUBSCRIBE` or `SCAN`, and under 3,999 arguments at a time.
 * @example const cache = createCache({ store: redisStore(new Redis(url)) })
 */
export function redisStore(client: RedisClient): Store {
  const recognized = recognize(client)
  return { embedded: false, open: (prefix, report) => openSession(recognized, prefix, report) }
}
