import type { Store, WholeSession } from '../../contract/store.ts'
import { redisAnnouncer } from './announcer.ts'
import { redisBroadcast } from './broadcast.ts'
import { recognize } from './clients/index.ts'
import type { Client } from './clients/types.ts'
import { redisCounters } from './counters.ts'
import { redisEntries } from './entries.ts'
import { layoutCheck } from './layout-check.ts'
import { COLLECT, POST } from './lua/reports.ts'
import { redisNearBus } from './near-bus.ts'
import { Server } from './server.ts'
import { redisTags } from './tag-store.ts'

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

function openSession(client: Client, prefix: string, report: (error: Error) => void): WholeSession {
  const server = new Server(client, `${client.keyPrefix}${prefix}:`)
  const check = layoutCheck(server, report)
  const bus = redisNearBus(server, check)
  const reports = `${server.stem}#reports`
  return {
    ...redisEntries(server, check),
    ...redisTags(server, check),
    ...redisAnnouncer(server),
    ...redisCounters(server, client.keyPrefix),
    ...bus,
    openBroadcast: (self, receive) => redisBroadcast(server, self, receive),
    post: (author, data) => server.onKey(POST, reports, [author, data]),
    collect: () => server.onKey(COLLECT, reports, []),
    layout: () => server.keys?.layout,
    prepare: () => server.prepare(),
    close() {
      bus.close()
      server.router.close()
    },
  }
}
