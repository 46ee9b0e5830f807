import { performance } from 'node:perf_hooks'
import type { EntryChange, EntryStore, InvalidateReply } from '../../contract/entries.ts'
import type { AnnounceReply, GuardChange, TagStore } from '../../contract/tags.ts'
import { type Outcome, replyOf } from '../outcomes.ts'
import { hasCode, infoField } from './info.ts'
import { lostHolders } from './lost-holders.ts'
import { INVALIDATE } from './lua/invalidate.ts'
import { ADD_TO_JOURNALS } from './lua/journals.ts'
import type { Call, Reply } from './node.ts'
import { announcement, readReceipt } from './notices.ts'
import type { Server } from './server.ts'

const POLICY_REVIEW_MS = 60_000
const LFU = 'allkeys-lfu'
const NO_ANNOUNCEMENT = ['', '', '', '', '']
/** The position of the first offer's data among the script's arguments. */
const FIRST_OFFER_ARGUMENT = 9

/** Invalidates entries and tags, and has their partition log them and notify near holders. */
export function redisAnnouncer(server: Server): Pick<EntryStore, 'invalidate'> & Pick<TagStore, 'announce'> {
  const review = lostHolders(server)
  /** By partition, as of its last announcement. */
  const hasJournals: boolean[] = []
  /** Assumed until the server says otherwise. */
  let evictsByFrequency = true
  let policyReadAt = Number.NEGATIVE_INFINITY

  /** `keys` start with those of the changes, and end with the log. Without `keys`, the changes are only announced. */
  async function changeAndAnnounce(
    partition: number,
    changes: readonly GuardChange[],
    keys: string[] | undefined,
    writer: string,
  ): Promise<InvalidateReply & AnnounceReply> {
    if (server.channels.length === 0) await server.findChannels(partition)
    const made = keys ? changes : []
    const said = announcement(changes, partition, server.channels[partition], writer)
    const addToJournals = (): Promise<unknown> => server.onLog(ADD_TO_JOURNALS, partition, [said[0]])
    const changing = server.router.runOne(toCall(made, keys ?? [server.keys.logs[partition]], said))
    // Either order will do, so a partition that is known to have journals needs no second trip.
    const adding = hasJournals[partition] && addToJournals()
    const reply = adding ? (await Promise.all([changing, adding]))[0] : await changing
    const { outcomes, rest } = readOutcomes(reply, made.length)
    hasJournals[partition] = rest[0] === 1
    if (rest[0] === 1 && !adding) await addToJournals()
    return replyOf(outcomes, await review(readReceipt(rest.subarray(1), partition)))
  }

  async function changeBySlot(changes: readonly EntryChange[], keys: string[]): Promise<InvalidateReply> {
    const read = (reply: Reply, group: readonly EntryChange[]): Outcome[] => readOutcomes(reply, group.length).outcomes
    return replyOf(await server.bySlot(changes, keys, toCall, read), undefined)
  }

  function toCall(changes: readonly EntryChange[], keys: readonly string[], said = NO_ANNOUNCEMENT): Call {
    const offered: Buffer[] = []
    const described = changes.map(({ guard, lapses, release, version, takeLease, offer }) => {
      const argument = offer && FIRST_OFFER_ARGUMENT + offered.push(offer.data) - 1
      return { guard, lapses, release, version, takeLease, offer: offer && { ...offer, data: undefined, argument } }
    })
    return {
      script: INVALIDATE,
      keys,
      args: [JSON.stringify(described), boosts(changes) ? '1' : '', ...said, ...offered],
    }
  }

  /** Whether new guards need to look popular. A new key has the lowest count of all, and would be evicted first. */
  function boosts(changes: readonly GuardChange[]): boolean {
    if (!changes.some(({ guard }) => guard)) return false
    if (performance.now() >= policyReadAt + POLICY_REVIEW_MS) {
      policyReadAt = performance.now()
      void server.router.infoOfAll('memory').then((replies) => {
        evictsByFrequency = replies.some((reply) => (infoField(reply, 'maxmemory_policy') ?? LFU) === LFU)
      })
    }
    return evictsByFrequency
  }

  return {
    invalidate(changes, writer) {
      const { keys, stem } = server
      const all = changes.map(({ key }) => stem + key)
      if (keys.layout.isSharded) return changeBySlot(changes, all)
      for (const { key } of changes) all.push(keys.version(key))
      all.push(keys.logs[0])
      return changeAndAnnounce(0, changes, all, writer)
    },

    async announce(partition, changes, writer) {
      const versions = changes.map(({ key }) => server.keys.version(key))
      try {
        return await changeAndAnnounce(partition, changes, [...versions, server.keys.logs[partition]], writer)
      } catch (error) {
        if (!hasCode(error, 'TRYAGAIN')) throw error
      }
      // A migrating slot takes one key at a time. Loads need the log before a version goes, and holders a notice after.
      await changeAndAnnounce(partition, changes, undefined, writer)
      const { held } = await changeBySlot(changes, versions)
      return { held, receipt: (await changeAndAnnounce(partition, changes, undefined, writer)).receipt }
    },
  }
}

function readOutcomes({ value, stamp }: Reply, count: number): { outcomes: Outcome[]; rest: Buffer } {
  const bytes = value as Buffer
  const outcomes: Outcome[] = []
  let at = 0
  while (outcomes.length < count) {
    const expiry = bytes.readDoubleLE(at + 1)
    const ticket = bytes[at + 9] ? bytes.toString('latin1', at + 9, bytes.indexOf(0, at + 9)) : undefined
    // Each placement sets an expiry of its own. A guard that a rollback has brought back is met under another stamp.
    outcomes.push({ held: bytes[at] === 1, placement: expiry > 0 ? stamp + expiry : undefined, ticket })
    at += 10 + (ticket?.length ?? 0)
  }
  return { outcomes, rest: bytes.subarray(at) }
}
