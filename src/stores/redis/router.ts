import slotOf from 'cluster-key-slot'
import { getOrAdd } from '../../base/group.ts'
import { sleep } from '../../base/real-timers.ts'
import { oneAtATime } from '../../base/waits.ts'
import { ask, type Client, type ClusterAccess, type Connection, ignore, memoized } from './clients/types.ts'
import { hasCode } from './info.ts'
import { type Call, RedisNode, type Reply } from './node.ts'

const MAX_REDIRECTIONS = 8
const REDISCOVERY_WAIT_MS = 250

/** Takes each call to the primary that owns its keys. */
export class Router {
  /** Whether a command must keep to one slot. Undefined until `prepare` has found out. */
  isSharded: boolean | undefined
  /** The number of the selected database. Known once `isSharded` is. */
  database = 0
  /** Calls made in one turn share a write to each node. Rejects if the reply is an error. */
  readonly runOne: (call: Call, slot?: number) => Promise<Reply>
  readonly #cluster: ClusterAccess | undefined
  readonly #single: RedisNode | undefined
  readonly #nodeOf: (connection: Connection) => RedisNode
  readonly #keyStem: string
  /** By the address that failed, so that no shard waits for another. */
  readonly #rediscovering = new Map<string, Promise<unknown>>()

  constructor(client: Client, keyStem: string) {
    const { cluster } = client
    this.#keyStem = keyStem
    this.#cluster = cluster
    this.#nodeOf = memoized(
      (connection) => new RedisNode(connection, keyStem, cluster ? undefined : client.sentinel, !!cluster),
    )
    if (cluster) {
      this.database = cluster.database
      this.isSharded = true
      this.runOne = (call, slot = slotOf(call.keys[0])) => this.#route(cluster, call, slot)
    } else {
      this.#single = this.#nodeOf(client.connection)
      this.runOne = this.#single.run
    }
  }

  /** Some hosted services are sharded behind one address. Every process asks the same way, so all agree. */
  readonly prepare = oneAtATime(async (): Promise<void> => {
    const { connection } = this.#single as RedisNode
    const reply = await ask(connection, ['eval', 'return 0', '2', `${this.#keyStem}a`, `${this.#keyStem}b`])
    if (reply instanceof Error && !/CROSSSLOT/.test(reply.message)) throw reply
    // Only now, behind any `SELECT` that the client has queued.
    this.database = await connection.database()
    this.isSharded = reply instanceof Error
  })

  /** The address of the slot's primary. Empty without Cluster, and while the client knows of none. */
  shardOf(slot: number): string {
    return this.#cluster?.addressOf(slot) ?? ''
  }

  /** Undefined while the client knows of no owner. */
  nodeFor(key: string): RedisNode | undefined {
    const connection = this.#cluster?.connectionTo(this.shardOf(slotOf(key)))
    return connection ? this.#nodeOf(connection) : this.#single
  }

  /** Each primary's reply to `INFO`, or its error as text. */
  infoOfAll(...sections: string[]): Promise<string[]> {
    const all = this.#cluster?.primaries().map(this.#cluster.connectionTo) ?? [this.#single?.connection]
    return Promise.all(all.map(async (one) => String(one && (await ask(one, ['info', ...sections])))))
  }

  close(): void {
    this.#single?.sentinel?.close()
  }

  async #route(cluster: ClusterAccess, call: Call, slot: number): Promise<Reply> {
    let importer: string | undefined
    for (let hops = 0; hops <= MAX_REDIRECTIONS; hops++) {
      const address = importer ?? this.shardOf(slot)
      const connection = cluster.connectionTo(address)
      // A node that fails may have failed over.
      const reply = connection && (await this.#nodeOf(connection).run(call, slot, !!importer).catch(ignore))
      if (reply && !(reply.value instanceof Error)) return reply
      const error = reply?.value as Error | undefined
      importer = error && hasCode(error, 'ASK ') ? cluster.translate(error.message.split(' ')[2]) : undefined
      if (importer) continue
      // A migrating slot that holds only some of the keys says `TRYAGAIN`, and only the caller can split the call.
      if (error && !hasCode(error, 'MOVED') && !hasCode(error, 'READONLY')) throw error
      // The pauses of one renewal after another would keep a process alive that has nothing left to do.
      if (cluster.isClosed()) throw new Error('The client is closed')
      if (hops > 0) await sleep(2 ** hops)
      await this.#rediscover(cluster, address, call.keys[0])
    }
    throw new Error('The cluster has no primary for a slot, or keeps redirecting')
  }

  /** The client may keep a command for a dead node for ever, so wait for it only briefly. */
  #rediscover(cluster: ClusterAccess, address: string, key: string): Promise<unknown> {
    return getOrAdd(this.#rediscovering, address, () => {
      const waiting = Promise.race([cluster.rediscover(key).catch(ignore), sleep(REDISCOVERY_WAIT_MS, false)])
      return waiting.then(() => this.#rediscovering.delete(address))
    })
  }
}
