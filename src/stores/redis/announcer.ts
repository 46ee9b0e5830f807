import { performance } from 'node:perf_hooks'
import type { EntryChange, InvalidateReply } from '../../contract/entries.ts'
import type { Receipt } from '../../contract/near.ts'
import type { AnnounceReply, GuardChange } from '../../contract/tags.ts'
import { ignore, orError } from './clients/types.ts'
import { invalidateCall, readInvalidation } from './entries.ts'
import { hasCode, infoField } from './info.ts'
import { LostHolders } from './lost-holders.ts'
import { PIN } from './lua/log.ts'
import { announcement, readReceipt } from './notices.ts'
import type { Server } from './server.ts'

const POLICY_REVIEW_MS = 60_000

/** Invalidates entries and tags, and has their partition log them and notify near holders. */
export class Announcer {
  readonly #server: Server
  readonly #lostHolders: LostHolders
  #hasOpenedLogs = false
  /** Assumed until the server says otherwise. */
  #evictsByFrequency = true
  #policyReadAt = Number.NEGATIVE_INFINITY

  constructor(server: Server) {
    this.#server = server
    this.#lostHolders = new LostHolders(server.router)
  }

  async invalidate(changes: readonly EntryChange[], writer: string): Promise<InvalidateReply> {
    const server = this.#server
    const keys = server.known ?? (await server.prepare())
    const all: string[] = []
    for (const { key } of changes) all.push(server.stem + key)
    if (keys.layout.isSharded)
      return this.#changeBySlot(changes, all, (position) => keys.slotOfEntry(changes[position].key))
    for (const { key } of changes) all.push(keys.version(key))
    all.push(keys.log(0))
    return this.#changeAndAnnounce(0, changes, all, changes, writer)
  }

  async announce(partition: number, changes: readonly GuardChange[], writer: string): Promise<AnnounceReply> {
    const server = this.#server
    const keys = server.known ?? (await server.prepare())
    const versions = changes.map(({ key }) => keys.version(key))
    const log = keys.log(partition)
    try {
      return await this.#changeAndAnnounce(partition, changes, [...versions, log], changes, writer)
    } catch (error) {
      if (!hasCode(error, 'TRYAGAIN')) throw error
    }
    // A migrating slot takes one key at a time. Loads need the log before a version goes, and holders a notice after.
    await this.#changeAndAnnounce(partition, [], [log], changes, writer)
    const { held } = await this.#changeBySlot(changes, versions, () => undefined)
    return { held, receipt: (await this.#changeAndAnnounce(partition, [], [log], changes, writer)).receipt }
  }

  async #changeAndAnnounce(
    partition: number,
    changes: readonly EntryChange[],
    keys: string[],
    announced: readonly GuardChange[],
    writer: string,
  ): Promise<InvalidateReply & AnnounceReply> {
    const server = this.#server
    const channel = server.channel(partition) ?? (await server.findChannel(partition))
    const said = announcement(announced, partition, channel, writer)
    const call = invalidateCall(changes, keys, this.#boosts(changes), said)
    const {
      held,
      placements,
      tickets,
      receipt: bytes,
    } = readInvalidation(await server.router.runOne(call), changes.length)
    const receipt = readReceipt(bytes, partition)
    this.#lostHolders.note(receipt)
    return {
      held,
      placements,
      tickets,
      receipt: receipt.unknownHoldersMs > 0 ? await this.#reviewNewLog(receipt) : receipt,
    }
  }

  async #changeBySlot(
    changes: readonly EntryChange[],
    keys: string[],
    slotAt: (position: number) => number | undefined,
  ): Promise<InvalidateReply> {
    const boosts = this.#boosts(changes)
    const outcomes = await this.#server.bySlot(
      keys,
      slotAt,
      (positions, own) =>
        invalidateCall(
          positions.map((position) => changes[position]),
          own,
          boosts,
        ),
      (reply, positions) => {
        const { held, placements, tickets } = readInvalidation(reply, positions.length)
        return positions.map((_, index) => ({
          held: held[index],
          placement: placements[index],
          ticket: tickets[index],
        }))
      },
    )
    return {
      held: outcomes.map(({ held }) => held),
      placements: outcomes.map(({ placement }) => placement),
      tickets: outcomes.map(({ ticket }) => ticket),
    }
  }

  /** Each new log has its first second, so let them all have it at once. */
  #reviewNewLog(receipt: Receipt): Promise<Receipt> {
    const server = this.#server
    const partitions = this.#hasOpenedLogs ? 0 : (server.known?.layout.partitions ?? 0)
    for (let partition = 0; partition < partitions; partition++)
      if (partition !== receipt.partition) server.onLog(PIN, partition, ['0', '0']).catch(ignore)
    this.#hasOpenedLogs = true
    return this.#lostHolders.review(receipt)
  }

  /** Whether new guards need to look popular. A new key has the lowest count of all, and would be evicted first. */
  #boosts(changes: readonly GuardChange[]): boolean {
    if (!changes.some(({ guard }) => guard)) return false
    if (performance.now() >= this.#policyReadAt + POLICY_REVIEW_MS) {
      this.#policyReadAt = performance.now()
      const asked = this.#server.router
        .primaries()
        .map((connection) => connection && orError(connection.send([['info', 'memory']])[0]))
      void Promise.all(asked).then((replies) => {
        this.#evictsByFrequency = replies.some(
          (reply) => (infoField(String(reply), 'maxmemory_policy') ?? 'allkeys-lfu') === 'allkeys-lfu',
        )
      })
    }
    return this.#evictsByFrequency
  }
}
