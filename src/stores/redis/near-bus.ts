import { readF64 } from '../../base/bytes.ts'
import type { NearBus } from '../../contract/near.ts'
import type { Command, OwnConnection } from './clients/types.ts'
import type { Keys } from './keys.ts'
import { HOLD, LEAVE } from './lua/holders.ts'
import { WATERMARKS } from './lua/log.ts'
import { acknowledgementText, deliver } from './notices.ts'
import type { Server } from './server.ts'

/** Nothing is served once the process is exiting, so no later call can need the lease. */
const LAST_SERIAL = `${Number.MAX_SAFE_INTEGER}`
const FAREWELLS = Symbol.for('unstale.farewells')

/** One listener for the whole process, however many caches and copies of the library it has. */
function farewells(): Set<() => void> {
  const global = globalThis as { [FAREWELLS]?: Set<() => void> }
  if (!global[FAREWELLS]) {
    const all = new Set<() => void>()
    global[FAREWELLS] = all
    process.on('exit', () => {
      for (const farewell of all) farewell()
    })
  }
  return global[FAREWELLS]
}

export function redisNearBus(server: Server): NearBus & { close(): void } {
  const subscribers = new Map<string, OwnConnection>()
  /** How often each shard's subscription has been replaced or stopped. */
  const turns = new Map<string, number>()
  /** By partition, the command that gives its lease back, and its shard, which a closed client may have forgotten. */
  const leases = new Map<number, { shard: string; command: Command }>()

  /** A script that ends without `close()` must not leave writers waiting for its leases to run out. */
  function farewell(): void {
    for (const [shard, subscriber] of subscribers) {
      const own = [...leases.values()].filter((lease) => lease.shard === shard)
      if (own.length > 0) subscriber.sayAtExit(own.map(({ command }) => command))
    }
  }

  function stopListening(shard: string): void {
    const subscriber = subscribers.get(shard)
    turns.set(shard, (turns.get(shard) ?? 0) + 1)
    subscribers.delete(shard)
    if (subscribers.size === 0) farewells().delete(farewell)
    subscriber?.close()
  }

  return {
    async hold(partition, holder, serial, interests) {
      const { value, stamp } = await server.onLog(HOLD, partition, [holder, `${serial}`, interests])
      const keys = server.known as Keys
      const command = ['eval', LEAVE.source, '1', keys.log(partition), stamp, holder, LAST_SERIAL]
      leases.set(partition, { shard: keys.layout.shardOfPartition(partition), command })
      const [epoch, sequence, tenure, at, now] = [0, 8, 16, 24, 32].map((offset) => readF64(value as Buffer, offset))
      return { epoch, sequence, tenure, position: { epoch, at }, now }
    },

    async leave(partition, holder, serial) {
      await server.onLog(LEAVE, partition, [holder, `${serial}`])
      leases.delete(partition)
    },

    async listen(shard, self, listener) {
      stopListening(shard)
      const turn = turns.get(shard)
      const keys = server.known ?? (await server.prepare())
      // A Cluster client that is still connecting knows no node yet; a call makes it.
      if (!server.router.connectionFor(keys.log(0))) await server.onLog(WATERMARKS, 0, [])
      const all = Array.from({ length: keys.layout.partitions }, (_, partition) => partition)
      const partitions = all.filter((partition) => keys.layout.shardOfPartition(partition) === shard)
      const reach = partitions.length > 0 && (await server.findReach(partitions[0]))
      if (reach === 'nowhere') throw new Error('Its scripts may not PUBLISH, so no near copies are held')
      const connection = partitions.length > 0 && server.router.connectionFor(keys.log(partitions[0]))
      // The shard's partitions have moved, or the client has just learned where they are.
      if (!connection || turns.get(shard) !== turn) return listener.onLost?.()
      const subscriber = connection.duplicate(() => {
        if (subscribers.get(shard) === subscriber) listener.onLost?.()
      })
      subscribers.set(shard, subscriber)
      farewells().add(farewell)
      const byPartition = partitions.map((partition) => {
        const notices = server.channel(partition) as string
        return listener.onNotice ? [notices, `${notices}:${self}`] : [`${notices}:${self}`]
      })
      const onMessage = (message: Buffer): void => deliver(message, listener)
      // Where channels have slots, one command may not cross them.
      const groups = reach === 'own slot' ? byPartition : [byPartition.flat()]
      await Promise.all(groups.map((channels) => subscriber.subscribe(channels, onMessage)))
    },

    stopListening,

    acknowledge(writer, ack) {
      const { partition } = ack
      server.router.post(server.known?.log(partition) as string, [
        'publish',
        `${server.channel(partition)}:${writer}`,
        acknowledgementText(ack),
      ])
    },

    close: () => [...turns.keys()].forEach(stopListening),
  }
}
