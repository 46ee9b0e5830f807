import { randomInt } from 'node:crypto'
import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import { createServer } from 'node:net'

export const HOST = '127.0.0.1'
const CLUSTER_BUS_OFFSET = 10_000

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, HOST)
  try {
    await once(server, 'listening')
  } catch {
    return false
  }
  await once(server.close(), 'close')
  return true
}

/**
 * A loopback port that stays this process's until it exits, even while no server listens on it.
 * Holding the UDP port of the same number is the lock between test files. The port and its
 * Cluster bus port lie below the range that the system gives to outgoing connections.
 */
export async function freePort(): Promise<number> {
  for (let attempt = 0; attempt < 100; attempt++) {
    const port = randomInt(10_000, 20_000)
    const lock = createSocket('udp4').bind(port, HOST)
    const locked = await once(lock, 'listening').then(
      () => true,
      () => false,
    )
    if (locked && (await isFree(port)) && (await isFree(port + CLUSTER_BUS_OFFSET))) {
      lock.unref()
      return port
    }
    lock.close()
  }
  throw new Error(`No port between 10000 and 20000 is free on ${HOST}.`)
}
