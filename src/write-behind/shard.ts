import Denque from 'denque'
import type { UnstaleError } from '../base/errors.ts'
import type { Timer } from '../base/runtime.ts'
import type { Extension } from '../cache/extension.ts'
import { type AdditionReply, MAX_FIELDS } from '../contract/counters.ts'
import type { CallStore } from './calls.ts'
import type { DirectWriter } from './direct.ts'
import { overloaded, Sum } from './sum.ts'
import { Unflushed } from './unflushed.ts'

/** Lua's numbers are exact only up to 2^53, which a batch of such sums takes a long while to reach. */
export const MAX_STEP = 2 ** 32
const MAX_QUEUED_CALLS = 100
const CHECK_EVERY_MS = 1_000

/** What the shards of one counter share. */
export interface ShardSetUp {
  readonly extension: Extension
  readonly call: CallStore
  readonly direct: DirectWriter
  /** Of ids in one shard. */
  readonly limit: number
  isClosing(): boolean
  onStored(): void
  onFault(error: UnstaleError): void
  onLoss(count: number): void
  /** The shard may have lost what other processes added. */
  onDoubt(): void
}

/** This process's way into one shard. It has one numbered call under way, so the store can tell a resend by its number. */
export class Shard {
  readonly key: string
  readonly #setUp: ShardSetUp
  readonly #writer: string
  readonly #queue = new Denque<Sum>()
  readonly #unflushed = new Unflushed()
  #open: Sum | undefined
  #life = ''
  #serial = 0
  #answeredSerial = 0
  #sending: Promise<void> | undefined
  /** From a failed addition until the store answers a check. */
  #isFailing = false
  #checking: Promise<void> | undefined
  #nextCheck: Timer | undefined

  constructor(key: string, setUp: ShardSetUp) {
    this.key = key
    this.#setUp = setUp
    this.#writer = setUp.extension.runtime.uniqueId()
  }

  add(field: string, by: number): Promise<void> {
    const { extension, limit } = this.#setUp
    const sum = this.#open && this.#open.amounts.size < Math.min(MAX_FIELDS, limit) ? this.#open : this.#openSum()
    this.#sending ??= new Promise((resolve) => extension.defer(() => resolve(this.#sendAll())))
    return sum.add(field, by)
  }

  async idle(): Promise<void> {
    await this.#sending
  }

  /** Asks whether the store still has what this process acknowledged, and what it has seen of others. Never rejects. */
  async checkForLoss(): Promise<void> {
    await this.#checking
    // The reply to an addition tells the same.
    if (!this.#sending && !this.#setUp.extension.isEmbedded) await this.#check()
  }

  stopChecking(): void {
    this.#nextCheck?.cancel()
  }

  #openSum(): Sum {
    const sum = new Sum()
    // With this handler, an increment that nobody awaits cannot end the process.
    sum.landed.catch(this.#setUp.onFault)
    if (this.#queue.length >= MAX_QUEUED_CALLS) {
      sum.settle(Promise.reject(overloaded('Too many increments are waiting for the store.')))
    } else {
      this.#open = sum
      this.#queue.push(sum)
    }
    return sum
  }

  async #sendAll(): Promise<void> {
    const { direct } = this.#setUp
    for (let sum = this.#queue.shift(); sum; sum = this.#queue.shift()) {
      if (sum === this.#open) this.#open = undefined
      try {
        const isStored = this.#mayUseStore() && (await this.#store(sum))
        sum.settle(isStored ? undefined : direct.add(sum.amounts))
      } catch (error) {
        // The store may have it, so it cannot go to the database too. Those behind it can.
        if ((error as UnstaleError).code === 'STORE_UNAVAILABLE') this.#isFailing = true
        sum.settle(Promise.reject(error))
      }
    }
    this.#sending = undefined
  }

  #mayUseStore(): boolean {
    const { extension, isClosing } = this.#setUp
    if (this.#isFailing) void this.#check()
    // Nobody would flush a store that ends with this process.
    return !this.#isFailing && extension.isStoreUp && !(extension.isEmbedded && isClosing())
  }

  /** False if the store declines it. */
  async #store({ amounts, count }: Sum): Promise<boolean> {
    const serial = ++this.#serial
    const { outcome, shard } = await this.#send([...amounts])
    this.#answeredSerial = serial
    this.#review(shard)
    if (outcome === 'refused') throw overloaded("The counter's backlog is full.")
    if (outcome === 'declined') return false
    if (shard) this.#unflushed.note(shard, serial, count)
    this.#setUp.onStored()
    this.#scheduleCheck()
    return true
  }

  #send(amounts: [string, number][]): Promise<AdditionReply> {
    const { call, limit } = this.#setUp
    const addition = {
      writer: this.#writer,
      serial: this.#serial,
      answeredSerial: this.#answeredSerial,
      amounts,
      limit,
    }
    return call((store) => store.addCounts(this.key, addition))
  }

  #review(shard: AdditionReply['shard']): void {
    if (!shard) return
    const lost = this.#unflushed.review(shard)
    if (lost) this.#setUp.onLoss(lost)
    else if (this.#life !== '' && shard.life !== this.#life) this.#setUp.onDoubt()
    this.#life = shard.life
  }

  #check(): Promise<void> {
    const ask = async (serial: number): Promise<void> => {
      const reply = await this.#send([]).catch(() => undefined)
      this.#checking = undefined
      if (!reply || serial !== this.#serial) return
      this.#isFailing = false
      this.#review(reply.shard)
    }
    this.#checking ??= ask(this.#serial)
    return this.#checking
  }

  #scheduleCheck(): void {
    if (this.#nextCheck || this.#unflushed.isEmpty || this.#setUp.isClosing()) return
    this.#nextCheck = this.#setUp.extension.runtime.timer(CHECK_EVERY_MS, async () => {
      await this.checkForLoss()
      this.#nextCheck = undefined
      this.#scheduleCheck()
    })
  }
}
