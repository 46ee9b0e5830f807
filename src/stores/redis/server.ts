import slotOf from 'cluster-key-slot'
import { groupBy, pick } from '../../base/group.ts'
import type { Client, Command } from './clients/types.ts'
import { hasCode } from './info.ts'
import { Keys } from './keys.ts'
import { WATERMARKS } from './lua/log.ts'
import { type Script, vitalScript } from './lua/script.ts'
import type { Call, RedisNode, Reply } from './node.ts'
import { Router } from './router.ts'

/** Where a script may publish. Some services run PUBLISH as SPUBLISH, which keeps it to the slot of its keys. */
type Reach = 'anywhere' | 'own slot' | 'nowhere'

/** KEYS: a log. ARGV: stamp, two channels in different slots, and one in the log's slot. */
const FIND_REACH = vitalScript(`
local function reaches(channel) return type(redis.pcall('PUBLISH', channel, '')) == 'number' end
return reaches(ARGV[2]) and reaches(ARGV[3]) and 'anywhere' or reaches(ARGV[4]) and 'own slot' or 'nowhere'
`)

/** What the parts of one session share: the way to the keys and channels of its prefix. */
export class Server {
  readonly router: Router
  readonly stem: string
  /** Unset until it is known whether the server is sharded. No call but `prepare` comes before that. */
  keys!: Keys
  /** Of each partition's notices. Empty until `findChannels` has resolved. */
  channels: readonly string[] = []
  #reach: Reach = 'nowhere'

  constructor(client: Client, stem: string) {
    // No entry's key has an empty collection name.
    this.router = new Router(client, `${stem}#`)
    this.stem = stem
    if (this.router.isSharded) this.keys = new Keys(this.router, stem)
  }

  async prepare(): Promise<void> {
    if (!this.keys) await this.router.prepare()
    this.keys ??= new Keys(this.router, this.stem)
  }

  /** A Cluster client that is still connecting knows no node yet; a call makes it. */
  async findNodes(): Promise<void> {
    if (!this.nodeOf(0)) await this.onLog(WATERMARKS, 0, [])
  }

  /** Asks the partition's shard, until an answer has shown that notices work. Every process asks alike, so all agree. */
  async findChannels(partition: number): Promise<Reach> {
    const { keys, stem, router } = this
    const probes = [`${stem}#probe0`, `${stem}#probe1`, `${keys.logs[partition]}.probe`]
    if (this.#reach === 'nowhere')
      this.#reach = String((await this.onLog(FIND_REACH, partition, probes)).value) as Reach
    // All databases share their channels.
    this.channels = keys.logs.map((log, one) =>
      this.#reach === 'own slot' ? `${log}.${router.database}` : `${stem}#${router.database}.${one}`,
    )
    return this.#reach
  }

  /** Undefined while the client knows of no owner. */
  nodeOf(partition: number): RedisNode | undefined {
    return this.router.nodeFor(this.keys.logs[partition])
  }

  onLog(script: Script, partition: number, args: Command): Promise<Reply> {
    return this.router.runOne({ script, keys: [this.keys.logs[partition]], args })
  }

  async onKey<R>(script: Script, key: string, args: Command): Promise<R> {
    return (await this.router.runOne({ script, keys: [key], args })).value as R
  }

  /** One call for all items or, on a sharded store, one for each slot that their keys are in. Results keep their order. */
  async bySlot<T, R>(
    items: readonly T[],
    keys: readonly string[],
    toCall: (items: readonly T[], keys: readonly string[]) => Call,
    read: (reply: Reply, items: readonly T[]) => R[],
  ): Promise<R[]> {
    if (items.length === 0) return []
    if (!this.keys.layout.isSharded) return read(await this.router.runOne(toCall(items, keys)), items)

    const results = new Array<R>(keys.length)
    let groups = [...groupBy(keys.keys(), (at) => slotOf(keys[at]))]
    while (groups.length > 0) {
      const grouped = groups.map(([, positions]) => pick(items, positions))
      const calls = groups.map(([slot, positions], index) => {
        const call = toCall(grouped[index], pick(keys, positions))
        call.slot = slot
        return call
      })
      const replies = await this.router.runAll(calls)
      const refused: typeof groups = []
      groups.forEach(([slot, positions], index) => {
        const { value } = replies[index]
        if (value instanceof Error) {
          // A migrating slot refuses a command for several keys, before it has changed any.
          const byKey = groupBy(positions, (position) => keys[position])
          if (!hasCode(value, 'TRYAGAIN') || byKey.size === 1) throw value
          for (const sharing of byKey.values()) refused.push([slot, sharing])
        } else {
          const found = read(replies[index], grouped[index])
          for (let at = 0; at < found.length; at++) results[positions[at]] = found[at]
        }
      })
      groups = refused
    }
    return results
  }
}
