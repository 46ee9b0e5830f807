import { once } from 'node:events'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { HOST } from '../../support/ports.ts'
import { gate } from '../integrations/gate.ts'

/** The application's database: every row reads `old` until it is set. A row set to null fails. */
export async function startOrigin() {
  const rows = new Map()
  const reads = new Map()
  const holds = new Map()
  let delayMs = 0
  const server = createServer(async (request, response) => {
    const id = decodeURIComponent(request.url.slice(1))
    const value = rows.has(id) ? rows.get(id) : 'old'
    reads.set(id, (reads.get(id) ?? 0) + 1)
    const hold = holds.get(id)
    holds.delete(id)
    await (hold?.pass() ?? sleep(delayMs))
    response.writeHead(value === null ? 500 : 200, { connection: 'close' }).end(value)
  }).listen(0, HOST)
  await once(server, 'listening')
  return {
    url: `http://${HOST}:${server.address().port}`,
    set: (id, value) => void rows.set(id, value),
    reads: (id) => reads.get(id) ?? 0,
    /** The next read of the row takes its value, and then waits. */
    hold(id) {
      holds.set(id, gate())
      return holds.get(id)
    },
    delay(ms) {
      delayMs = ms
    },
    stop() {
      server.close()
      server.closeAllConnections()
    },
  }
}
