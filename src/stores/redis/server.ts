import slotOf from 'cluster-key-slot'
import { groupBy } from '../../base/group.ts'
import { channelsOf, findReach, type Reach } from './channels.ts'
import type { Command } from './clients/types.ts'
import { hasCode } from './info.ts'
import { Keys } from './keys.ts'
import type { Script } from './lua/script.ts'
import type { Call } from './node.ts'
import type { Reply, Router } from './router.ts'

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

    const runGrouped = async (groupOf: (position: number) => unknown): Promise<R[]> => {
      const groups = [...groupBy(keys.keys(), groupOf).values()]
      const calls = groups.map((group) => ({ ...toCall(pick(items, group), pick(keys, group)), failsOnTryAgain: true }))
      const results = new Array<R>(keys.length)
      for (const [index, reply] of (await this.router.runAll(calls)).entries())
        for (const [at, result] of read(reply, pick(items, groups[index])).entries())
          results[groups[index][at]] = result
      return results
    }
    return runGrouped((position) => slotOf(keys[position])).catch((error) => {
      // A migrating slot refuses a command for several keys. Every call is safe to run twice.
      if (!hasCode(error, 'TRYAGAIN')) throw error
      return runGrouped((position) => keys[position])
    })
  }
}

const pick = <T>(all: readonly T[], positions: readonly number[]): T[] => positions.map((position) => all[position])
