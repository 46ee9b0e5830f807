/** Messages between the processes of one prefix. Their channels lie in one slot, as some services require. */
import { ignore } from '../../base/waits.ts'
import type { Broadcast } from '../../contract/store.ts'
import type { OwnConnection } from './clients/types.ts'
import type { Server } from './server.ts'

export function redisBroadcast(server: Server, self: string, receive: (text: string) => void): Broadcast {
  let subscriber: OwnConnection | undefined
  /** Set while the subscription is live. */
  let channel: string | undefined
  let isClosed = false

  async function subscribe(): Promise<void> {
    await server.prepare()
    await server.findNodes()
    if (isClosed) return
    const all = `${server.keys.logs[0]}.${server.router.database}.all`
    subscriber = server.nodeOf(0)?.connection.duplicate(() => {
      channel = undefined
    })
    await subscriber?.subscribe([all, `${all}:${self}`], (message) => receive(message.toString()))
    channel = all
  }
  // Whoever hears nothing opens another.
  subscribe().catch(ignore)

  return {
    send(to, text) {
      if (channel && !isClosed) server.nodeOf(0)?.publish(to ? `${channel}:${to}` : channel, text)
    },
    close() {
      isClosed = true
      subscriber?.close()
    },
  }
}
