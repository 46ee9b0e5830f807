import slotOf from 'cluster-key-slot'
import { getOrAdd, groupBy, pick } from '../../base/group.ts'
import { sleep } from '../../base/real-timers.ts'
import { ignore, oneAtATime } from '../../base/waits.ts'
import { ask, type Client, type ClusterAccess, type Connection, memoized } from './clients/types.ts'
import { hasCode, isRedirection } from './info.ts'
import { type Call, RedisNode, type Reply } from './node.ts'

const MAX_REDIRECTIONS = 8
const REDISCOVERY_WAIT_MS = 250

/** Takes each call to the primary that owns its keys. */
export class Router {
  /** Whether a command must keep to one slot. Undefined until `prepare` has found out. */
  isSharded: boolean | undefined
  /** The number of the selected database. Known once `isSharded` is. */
  database = 0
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
    } else this.#single = this.#nodeOf(client.connection)
  }

  /** Calls made in one turn share a write to each node. On Cluster each must have its `slot`. */
  runAll(calls: readonly Call[]): Promise<Reply[]> {
    return this.#single ? this.#single.run(calls) : this.#route(calls, 0)
  }

  /** Rejects if the reply is an error. */
  async runOne(call: Call): Promise<Reply> {
    if (this.#cluster) call.slot = slotOf(call.keys[0])
    const [reply] = await this.runAll([call])
    if (reply.value instanceof Error) throw reply.value
    return reply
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

  async #route(calls: readonly Call[], hops: number, importer?: string): Promise<Reply[]> {
    const replies = new Array<Reply>(calls.length)
    const sendTo = async ([address, positions]: [string, number[]]): Promise<void> => {
      const connection = this.#cluster?.connectionTo(address)
      // A node that fails may have failed over.
      const own = connection && (await this.#nodeOf(connection).run(pick(calls, positions), !!importer).catch(ignore))
      const following: Promise<unknown>[] = []
      positions.forEach((at, index) => {
        const reply = own?.[index]
        if (reply && !isMisdirected(reply.value)) replies[at] = reply
        else following.push(this.#follow(calls[at], address, reply?.value, hops).then((last) => (replies[at] = last)))
      })
      if (following.length > 0) await Promise.all(following)
    }
    const groups = groupBy(calls.keys(), (at) => importer ?? this.shardOf(calls[at].slot as number))
    await Promise.all(Array.from(groups, sendTo))
    return replies
  }

  async #follow(call: Call, failedAddress: string, error: unknown, hops: number): Promise<Reply> {
    const cluster = this.#cluster as ClusterAccess
    if (hops >= MAX_REDIRECTIONS) throw new Error('The cluster has no primary for a slot, or keeps redirecting')
    const importer = hasCode(error, 'ASK ') ? cluster.translate((error as Error).message.split(' ')[2]) : undefined
    if (!importer) {
      // The pauses of one renewal after another would keep a process alive that has nothing left to do.
      if (cluster.isClosed()) throw new Error('The client is closed')
      if (hops > 0) await sleep(2 ** hops)
      await this.#rediscover(cluster, failedAddress, call.keys[0])
    }
    return (await this.#route([call], hops + 1, importer))[0]
  }

  /** The client may keep a command for a dead node for ever, so wait for it only briefly. */
  #rediscover(cluster: ClusterAccess, address: string, key: string): Promise<unknown> {
    return getOrAdd(this.#rediscovering, address, () => {
      const waiting = Promise.race([cluster.rediscover(key).catch(ignore), sleep(REDISCOVERY_WAIT_MS, false)])
      return waiting.then(() => this.#rediscovering.delete(address))
    })
  }
}

const isMisdirected = (value: unknown): boolean =>
  value instanceof Error && (isRedirection(value) || hasCode(value, 'READONLY'))
