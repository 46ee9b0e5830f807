import { performance } from 'node:perf_hooks'
import { readF64 } from '../../base/bytes.ts'
import type { EntryChange, InvalidateReply } from '../../contract/entries.ts'
import type { Receipt } from '../../contract/near.ts'
import type { AnnounceReply, GuardChange } from '../../contract/tags.ts'
import { type Outcome, replyOf } from '../outcomes.ts'
import { ignore } from './clients/types.ts'
import { hasCode, infoField } from './info.ts'
import { LostHolders } from './lost-holders.ts'
import { INVALIDATE } from './lua/invalidate.ts'
import { ADD_TO_JOURNALS } from './lua/journals.ts'
import { PIN } from './lua/log.ts'
import type { Call, Reply } from './node.ts'
import { announcement, readReceipt } from './notices.ts'
import type { Server } from './server.ts'

const POLICY_REVIEW_MS = 60_000
const NO_ANNOUNCEMENT = ['', '', '', '', '']
/** The position of the first offer's data among the script's arguments. */
const FIRST_OFFER_ARGUMENT = 9

/** Invalidates entries and tags, and has their partition log them and notify near holders. */
export class Announcer {
  readonly #server: Server
  readonly #lostHolders: LostHolders
  /** By partition, as of its last announcement. */
  readonly #hasJournals: boolean[] = []
  #hasOpenedLogs = false
  /** Assumed until the server says otherwise. */
  #evictsByFrequency = true
  #policyReadAt = Number.NEGATIVE_INFINITY

  constructor(server: Server) {
    this.#server = server
    this.#lostHolders = new LostHolders(server.router)
  }

  readonly invalidate = (changes: readonly EntryChange[], writer: string): Promise<InvalidateReply> => {
    const { keys, stem } = this.#server
    const all = changes.map(({ key }) => stem + key)
    if (keys.layout.isSharded) return this.#changeBySlot(changes, all)
    for (const { key } of changes) all.push(keys.version(key))
    all.push(keys.log(0))
    return this.#changeAndAnnounce(0, changes, all, changes, writer)
  }

  readonly announce = async (
    partition: number,
    changes: readonly GuardChange[],
    writer: string,
  ): Promise<AnnounceReply> => {
    const { keys } = this.#server
    const versions = changes.map(({ key }) => keys.version(key))
    const log = keys.log(partition)
    try {
      return await this.#changeAndAnnounce(partition, changes, [...versions, log], changes, writer)
    } catch (error) {
      if (!hasCode(error, 'TRYAGAIN')) throw error
    }
    // A migrating slot takes one key at a time. Loads need the log before a version goes, and holders a notice after.
    await this.#changeAndAnnounce(partition, [], [log], changes, writer)
    const { held } = await this.#changeBySlot(changes, versions)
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
    if (server.channels.length === 0) await server.findChannels(partition)
    const said = announcement(announced, partition, server.channels[partition], writer)
    const addToJournals = (): Promise<unknown> => server.onLog(ADD_TO_JOURNALS, partition, [said[0]])
    const changing = server.router.runOne(this.#call(changes, keys, said))
    // Either order will do, so a partition that is known to have journals needs no second trip.
    const adding = this.#hasJournals[partition] && addToJournals()
    const reply = adding ? (await Promise.all([changing, adding]))[0] : await changing
    const { outcomes, rest } = readOutcomes(reply, changes.length)
    this.#hasJournals[partition] = rest[0] === 1
    if (rest[0] === 1 && !adding) await addToJournals()

    const receipt = readReceipt(rest.subarray(1), partition)
    this.#lostHolders.note(receipt)
    return replyOf(outcomes, receipt.unknownHoldersMs > 0 ? await this.#reviewNewLog(receipt) : receipt)
  }

  async #changeBySlot(changes: readonly EntryChange[], keys: string[]): Promise<InvalidateReply> {
    const toCall = (group: readonly EntryChange[], own: readonly string[]): Call =>
      this.#call(group, own, NO_ANNOUNCEMENT)
    const read = (reply: Reply, group: readonly EntryChange[]): Outcome[] => readOutcomes(reply, group.length).outcomes
    return replyOf(await this.#server.bySlot(changes, keys, toCall, read), undefined)
  }

  #call(changes: readonly EntryChange[], keys: readonly string[], said: readonly string[]): Call {
    const offered: Buffer[] = []
    const described = changes.map(({ guard, lapses, release, version, takeLease, offer }) => {
      // Even an undefined field takes JSON.stringify its time.
      if (!(version ?? takeLease ?? offer ?? lapses)) return guard ? { guard } : { release }
      const argument = offer && FIRST_OFFER_ARGUMENT + offered.push(offer.data) - 1
      return { guard, lapses, release, version, takeLease, offer: offer && { ...offer, data: undefined, argument } }
    })
    const args = [JSON.stringify(described), this.#boosts(changes) ? '1' : '', ...said, ...offered]
    return { script: INVALIDATE, keys, args, failsOnTryAgain: true }
  }

  /** Each new log has its first second, so let them all have it at once. */
  #reviewNewLog(receipt: Receipt): Promise<Receipt> {
    const server = this.#server
    const partitions = this.#hasOpenedLogs ? 0 : server.keys.layout.partitions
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
      void this.#server.router.infoOfAll('memory').then((replies) => {
        this.#evictsByFrequency = replies.some(
          (reply) => (infoField(reply, 'maxmemory_policy') ?? 'allkeys-lfu') === 'allkeys-lfu',
        )
      })
    }
    return this.#evictsByFrequency
  }
}

function readOutcomes({ value, stamp }: Reply, count: number): { outcomes: Outcome[]; rest: Buffer } {
  const bytes = value as Buffer
  const outcomes: Outcome[] = []
  let at = 0
  while (outcomes.length < count) {
    const expiry = readF64(bytes, at + 1)
    const ticket = bytes[at + 9] ? bytes.toString('latin1', at + 9, bytes.indexOf(0, at + 9)) : undefined
    // Each placement sets an expiry of its own. A guard that a rollback has brought back is met under another stamp.
    outcomes.push({ held: bytes[at] === 1, placement: expiry > 0 ? stamp + expiry : undefined, ticket })
    at += 10 + (ticket?.length ?? 0)
  }
  return { outcomes, rest: bytes.subarray(at) }
}
