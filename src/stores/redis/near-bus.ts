import { shared } from '../../base/node-runtime.ts'
import { ignore } from '../../base/waits.ts'
import type { Holding, NearBus } from '../../contract/near.ts'
import type { Command } from './clients/types.ts'
import type { LayoutCheck } from './layout-check.ts'
import { HOLD, LEAVE } from './lua/holders.ts'
import { acknowledgementText, deliver } from './notices.ts'
import type { Server } from './server.ts'

/** Nothing is served once the process is exiting, so no later call can need the lease. */
const LAST_SERIAL = `${Number.MAX_SAFE_INTEGER}`

/** One listener for the whole process, however many caches and copies of the library it has. */
const farewells = (): Set<() => void> =>
  shared('farewells', () => {
    const all = new Set<() => void>()
    process.on('exit', () => {
      for (const farewell of all) farewell()
    })
    return all
  })

export function redisNearBus(server: Server, { checked }: LayoutCheck): NearBus & { close(): void } {
  /** By shard. */
  const subscriptions = new Map<string, { stop: () => void }>()
  /** By partition, the command that gives its lease back. */
  const returns = new Map<number, Command>()

  function stopListening(shard: string): void {
    const subscription = subscriptions.get(shard)
    subscriptions.delete(shard)
    subscription?.stop()
  }

  async function hold(partition: number, holder: string, serial: number, interests: Buffer): Promise<Holding> {
    const { value, stamp } = await server.onLog(HOLD, partition, [holder, `${serial}`, interests])
    returns.set(partition, ['eval', LEAVE.source, '1', server.keys.logs[partition], stamp, holder, LAST_SERIAL])
    const [epoch, sequence, leaseId, at, now] = [0, 8, 16, 24, 32].map((offset) =>
      (value as Buffer).readDoubleLE(offset),
    )
    return { epoch, sequence, leaseId, position: { epoch, at }, now }
  }

  return {
    hold: (...given) => checked(hold(...given), (holding) => ({ ...holding, leaseId: Number.NaN })),

    async leave(partition, holder, serial) {
      await server.onLog(LEAVE, partition, [holder, `${serial}`])
      returns.delete(partition)
    },

    async listen(shard, self, listener) {
      stopListening(shard)
      const own = { stop: ignore }
      subscriptions.set(shard, own)
      await server.findNodes()
      const { layout } = server.keys
      const partitions = [...Array(layout.partitions).keys()].filter((one) => layout.shardOfPartition(one) === shard)
      const reach = partitions.length > 0 && (await server.findChannels(partitions[0]))
      if (reach === 'nowhere') throw new Error('Its scripts may not PUBLISH, so no near copies are held')
      const connection = reach && server.nodeOf(partitions[0])?.connection
      // The shard's partitions have moved, or the client has just learned where they are.
      if (!connection || subscriptions.get(shard) !== own) return listener.onLost?.()
      const subscriber = connection.duplicate(() => subscriptions.get(shard) === own && listener.onLost?.())
      // A script that ends without `close()` must not leave writers waiting for its leases to run out.
      const farewell = (): void =>
        subscriber.sayAtExit(partitions.map((one) => returns.get(one)).filter((one) => !!one))
      farewells().add(farewell)
      own.stop = () => {
        farewells().delete(farewell)
        subscriber.close()
      }
      const byPartition = partitions.map((partition) => {
        const notices = server.channels[partition]
        return listener.onNotice ? [notices, `${notices}:${self}`] : [`${notices}:${self}`]
      })
      // Where channels have slots, one command may not cross them.
      const groups = reach === 'own slot' ? byPartition : [byPartition.flat()]
      await Promise.all(groups.map((channels) => subscriber.subscribe(channels, (text) => deliver(text, listener))))
    },

    stopListening,
    acknowledge: (writer, ack) =>
      server.nodeOf(ack.partition)?.publish(`${server.channels[ack.partition]}:${writer}`, acknowledgementText(ack)),
    close: () => [...subscriptions.keys()].forEach(stopListening),
  }
}
