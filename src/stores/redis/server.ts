import slotOf from 'cluster-key-slot'
import { groupBy } from '../../base/group.ts'
import { channelsOf, findReach, type Reach } from './channels.ts'
import type { Command } from './clients/types.ts'
import { hasCode } from './info.ts'
import { Keys } from './keys.ts'
import type { Script } from './lua/script.ts'
import type { Call, Reply } from './node.ts'
import type { Router } from './router.ts'

/** What the parts of one session share: the way to the keys of its prefix. */
export class Server {
  readonly router: Router
  readonly stem: string
  /** Undefined until it is known whether the server is sharded. */
  known: Keys | undefined
  #reach: Reach = 'nowhere'
  #channels: readonly string[] | undefined

  constructor(router: Router, stem: string) {
    this.router = router
    this.stem = stem
    if (router.isSharded !== undefined) this.known = new Keys(router, stem)
  }

  async prepare(): Promise<Keys> {
    if (this.router.isSharded === undefined) await this.router.prepare()
    this.known ??= new Keys(this.router, this.stem)
    return this.known
  }

  /** Undefined until `findChannel` has resolved. */
  channel(partition: number): string | undefined {
    return this.#channels?.[partition]
  }

  async findChannel(partition: number): Promise<string> {
    const keys = this.known ?? (await this.prepare())
    // One server has no slots to keep to, so its writers need not ask.
    if (keys.layout.isSharded) await this.findReach(partition)
    else this.#channels = channelsOf(keys, await this.router.database(), 'anywhere')
    return this.channel(partition) as string
  }

  /** Asks the partition's shard, until some answer has shown that notices work. */
  async findReach(partition: number): Promise<Reach> {
    const keys = this.known ?? (await this.prepare())
    const database = await this.router.database()
    if (this.#reach === 'nowhere') this.#reach = await findReach(this.router, keys, partition)
    this.#channels = channelsOf(keys, database, this.#reach)
    return this.#reach
  }

  async onLog(script: Script, partition: number, args: Command): Promise<Reply> {
    const key = (this.known ?? (await this.prepare())).log(partition)
    return this.router.runOne({ script, keys: [key], args })
  }

  /** One call for all items or, on a sharded store, one for each slot that their keys are in. Results keep their order. */
  async bySlot<T, R>(
    items: readonly T[],
    keys: readonly string[],
    toCall: (items: readonly T[], keys: readonly string[]) => Call,
    read: (reply: Reply, items: readonly T[]) => R[],
  ): Promise<R[]> {
    if (items.length === 0) return []
    if (!(this.known ?? (await this.prepare())).layout.isSharded)
      return read(await this.router.runOne(toCall(items, keys)), items)

    const results = new Array<R>(keys.length)
    const run = async (slot: number, positions: readonly number[]): Promise<void> => {
      const group = pick(items, positions)
      const { script, keys: own, args } = toCall(group, pick(keys, positions))
      try {
        const found = read(await this.router.runOne({ script, keys: own, args, failsOnTryAgain: true }, slot), group)
        for (let at = 0; at < found.length; at++) results[positions[at]] = found[at]
      } catch (error) {
        // A migrating slot refuses a command for several keys, before it has changed any.
        const byKey = groupBy(positions, (position) => keys[position])
        if (!hasCode(error, 'TRYAGAIN') || byKey.size === 1) throw error
        await Promise.all(Array.from(byKey.values(), (sharing) => run(slot, sharing)))
      }
    }
    const running: Promise<unknown>[] = []
    for (const [slot, positions] of groupBy(keys.keys(), (at) => slotOf(keys[at]))) running.push(run(slot, positions))
    await Promise.all(running)
    return results
  }
}

const pick = <T>(all: readonly T[], positions: readonly number[]): T[] => positions.map((position) => all[position])
