import type { WholeSession } from '../../contract/store.ts'
import { Announcer } from './announcer.ts'
import { redisBroadcast } from './broadcast.ts'
import type { Client, Command } from './clients/types.ts'
import { redisCounters } from './counters.ts'
import { redisEntries } from './entries.ts'
import { withLayoutCheck } from './layout-check.ts'
import { COLLECT, POST } from './lua/reports.ts'
import type { Script } from './lua/script.ts'
import { redisNearBus } from './near-bus.ts'
import { Router } from './router.ts'
import { Server } from './server.ts'
import { redisTags } from './tag-store.ts'

export function openSession(client: Client, prefix: string, report: (error: Error) => void): WholeSession {
  const stem = `${client.keyPrefix}${prefix}:`
  // No entry's key has an empty collection name.
  const router = new Router(client, `${stem}#`)
  const server = new Server(router, stem)
  const announcer = new Announcer(server)
  const bus = redisNearBus(server)
  const onReports = async (script: Script, args: Command): Promise<unknown> =>
    (await router.runOne({ script, keys: [`${stem}#reports`], args })).value

  const session: WholeSession = {
    ...redisEntries(server),
    invalidate: (changes, writer) => announcer.invalidate(changes, writer),
    ...redisTags(server, announcer),
    ...redisCounters(router, client.keyPrefix),
    ...bus,
    openBroadcast: (self, receive) => redisBroadcast(server, self, receive),
    post: async (author, data) => void (await onReports(POST, [author, data])),
    collect: () => onReports(COLLECT, []) as Promise<Buffer[]>,
    layout: () => server.known?.layout,
    prepare: async () => void (await server.prepare()),
    close() {
      bus.close()
      router.close()
    },
  }
  return withLayoutCheck(session, server, report)
}
