import type { Timer } from '../../base/runtime.ts'
import { ignore, sleep, TIMER_SLACK_MS } from '../../base/waits.ts'
import type { Acknowledgement, Receipt } from '../../contract/near.ts'
import type { StoreClient } from '../../transport/client.ts'
import type { Subscription } from './subscription.ts'

const ASK_AGAIN_MS = 50
const MAX_REMEMBERED_HOLDERS = 10_000

interface Wait {
  readonly receipt: Receipt
  /** Holder to the time by which its lease has run out. */
  readonly silent: Map<string, number>
  readonly acknowledgementsBefore: number
  readonly resolve: () => void
}

/**
 * A writer's wait for one partition's near holders. The leases make it safe: a renewal after a notice counts only once
 * the holder has applied that notice. Acknowledgements only make it short.
 */
export class Acknowledgements {
  readonly #client: StoreClient
  readonly #partition: number
  readonly #subscription: () => Subscription
  readonly #self: string
  /** An acknowledgement often arrives before the receipt does. */
  readonly #latest = new Map<string, Acknowledgement>()
  readonly #waits = new Set<Wait>()
  #received = 0
  #timer: Timer | undefined
  #isAsking = false

  constructor(client: StoreClient, partition: number, subscription: () => Subscription, self: string) {
    this.#client = client
    this.#partition = partition
    this.#subscription = subscription
    this.#self = self
  }

  get isWaiting(): boolean {
    return this.#waits.size > 0
  }

  /** `mustAsk` is for a notice that holders do not answer unasked. */
  waitFor(receipt: Receipt, mustAsk: boolean): Promise<void> | undefined {
    const unknown = sleep(this.#client.runtime, /* @unknown-holders */ receipt.unknownHoldersMs)
    const known = /* @has-holders */ receipt.holders.length > 0 ? this.#waitForKnown(receipt, mustAsk) : undefined
    return unknown && known ? unknown.then(() => known) : (unknown ?? known)
  }

  note(ack: Acknowledgement): void {
    this.#received++
    if (this.#latest.size >= MAX_REMEMBERED_HOLDERS) this.#latest.clear()
    this.#latest.set(ack.holder, ack)
    for (const wait of this.#waits) if (covers(ack, wait.receipt)) this.#excuse(wait, ack.holder)
  }

  #waitForKnown(receipt: Receipt, mustAsk: boolean): Promise<void> | undefined {
    const now = this.#client.runtime.now()
    const silent = new Map<string, number>()
    for (const { id, leftMs } of receipt.holders)
      if (!covers(this.#latest.get(id), receipt)) silent.set(id, now + leftMs)
    if (silent.size === 0) return undefined
    return new Promise((resolve) => {
      this.#waits.add({ receipt, silent, acknowledgementsBefore: this.#received, resolve })
      this.#timer ??= this.#nextCheck(now)
      if (mustAsk || !this.#subscription().isLive) void this.#askAgain()
    })
  }

  #excuse(wait: Wait, holder: string): void {
    if (!wait.silent.delete(holder) || wait.silent.size > 0) return
    this.#waits.delete(wait)
    wait.resolve()
    if (this.#waits.size > 0) return
    this.#timer?.cancel()
    this.#timer = undefined
  }

  #nextCheck(now: number): Timer {
    let pauseMs = ASK_AGAIN_MS
    for (const { silent } of this.#waits)
      for (const lapsesAt of silent.values()) pauseMs = Math.min(pauseMs, lapsesAt - now)
    return this.#client.runtime.timer(pauseMs + TIMER_SLACK_MS, this.#check, true)
  }

  readonly #check = (): void => {
    const now = this.#client.runtime.now()
    for (const wait of this.#waits) {
      for (const [holder, lapsesAt] of wait.silent) {
        if (lapsesAt > now) continue
        // Perhaps it is this end that is deaf. A holder finds that out through its renewals instead.
        const heardNothing = wait.acknowledgementsBefore === this.#received
        if (heardNothing && !this.#subscription().takesNotices) this.#subscription().doubt()
        this.#excuse(wait, holder)
      }
    }
    this.#timer = this.#waits.size > 0 ? this.#nextCheck(now) : undefined
    if (this.#timer) void this.#askAgain()
  }

  /** Makes up for a lost acknowledgement, and finds the holders that have left. */
  async #askAgain(): Promise<void> {
    if (this.#isAsking) return
    this.#isAsking = true
    const client = this.#client
    if (!this.#subscription().isLive) await this.#subscription().open()
    const waits = [...this.#waits]
    const reply = await client
      .attempt(client.shardOfPartition(this.#partition), (store) => store.announce(this.#partition, [], this.#self))
      .catch(ignore)
    this.#isAsking = false
    if (!reply) return
    const present = new Set(reply.receipt.holders.map(({ id }) => id))
    for (const wait of waits) {
      // A holder that a new log does not know may still be serving under the old one's lease.
      if (/* @other-log */ wait.receipt.epoch !== reply.receipt.epoch) continue
      for (const holder of wait.silent.keys())
        if (!(/* @holder-present */ present.has(holder))) this.#excuse(wait, holder)
    }
  }
}

function covers(ack: Acknowledgement | undefined, { epoch, sequence }: Receipt): boolean {
  return ack !== undefined && ack.epoch === epoch && /* @acknowledged-sequence */ ack.sequence >= sequence
}
