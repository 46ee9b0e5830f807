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
    return this.router.runOne({ script, keys: [key], args: () => args })
  }

  /** One call for each slot that the keys are in; results in the keys' order. */
  async bySlot<R>(
    keys: readonly string[],
    slotAt: (position: number) => number | undefined,
    toCall: (positions: readonly number[], keys: string[]) => Call,
    read: (reply: Reply, positions: readonly number[]) => readonly R[],
  ): Promise<R[]> {
    const run = async (groups: [slot: number, positions: number[]][]): Promise<R[]> => {
      const calls = groups.map(([slot, positions]): Call => {
        const {
          script,
          args,
          keys: own,
        } = toCall(
          positions,
          positions.map((position) => keys[position]),
        )
        return { script, keys: own, args, slot, failsOnTryAgain: true }
      })
      const replies = await this.router.runAll(calls)
      const results = new Array<R>(keys.length)
      for (let index = 0; index < groups.length; index++) {
        const positions = groups[index][1]
        const found = read(replies[index], positions)
        for (let at = 0; at < found.length; at++) results[positions[at]] = found[at]
      }
      return results
    }
    if (keys.length === 0) return []
    const slotOfKey = (position: number): number => slotAt(position) ?? slotOf(keys[position])
    try {
      return await run([...groupBy(keys.keys(), slotOfKey)])
    } catch (error) {
      // A migrating slot refuses a command for several keys. Every call is safe to run twice.
      if (!hasCode(error, 'TRYAGAIN')) throw error
      return run(
        [...groupBy(keys.keys(), (position) => keys[position]).values()].map((own) => [slotOfKey(own[0]), own]),
      )
    }
  }
}
