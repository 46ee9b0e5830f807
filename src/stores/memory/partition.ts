import { type Journal, MAX_JOURNAL_BYTES } from '../../contract/journals.ts'
import { TAG_PREFIX } from '../../contract/layout.ts'
import {
  groupBit,
  type Holding,
  NEAR_LEASE_MS,
  type Notice,
  type Position,
  type Receipt,
  tagBit,
} from '../../contract/near.ts'
import {
  type Advance,
  effectOf,
  type GuardChange,
  type LogPage,
  MAX_LOG_BYTES,
  type WatermarkReply,
} from '../../contract/tags.ts'
import { MemoryLog } from './log.ts'

interface Holder {
  readonly leaseId: number
  readonly serial: number
  readonly interests: Buffer
  readonly expiresAt: number
}

const hasBit = (bitmap: Buffer, bit: number): boolean => (bitmap[bit >> 3] & (1 << (bit & 7))) !== 0
const isInterested = ({ interests }: Holder, tag: string): boolean =>
  hasBit(interests, groupBit(tag)) && hasBit(interests, tagBit(tag, interests))

/** One life of a partition: its log, and all that is lost with it. */
export class MemoryPartition {
  readonly partition: number
  readonly log: MemoryLog
  readonly bornAt: number
  sequence = 0
  leaseIds = 0
  readonly holders = new Map<string, Holder>()
  readonly journals = new Map<string, { readonly log: MemoryLog; readonly hasTags: boolean; expiresAt: number }>()
  readonly marks = new Map<string, number>()

  constructor(partition: number, epoch: number, bornAt: number) {
    this.partition = partition
    this.log = new MemoryLog(epoch, MAX_LOG_BYTES)
    this.bornAt = bornAt
  }

  get position(): Position {
    return { epoch: this.log.epoch, at: this.log.end }
  }

  announce(changes: readonly GuardChange[], writer: string, now: number, publish: (notice: Notice) => void): Receipt {
    const { partition, log } = this
    const tags = changes.map(({ key }) => key)
    /* @log-invalidation */ log.append(tags)
    for (const [keyPrefix, { log, hasTags, expiresAt }] of this.journals) {
      if (expiresAt <= now) this.journals.delete(keyPrefix)
      else log.append(tags.filter((tag) => tag.startsWith(keyPrefix) || (hasTags && tag.startsWith(TAG_PREFIX))))
    }
    const holders: Receipt['holders'][0][] = []
    for (const [id, holder] of this.holders) {
      if (holder.expiresAt <= now) this.holders.delete(id)
      else if (tags.length === 0 || tags.some((tag) => /* @holder-interested */ isInterested(holder, tag)))
        holders.push({ id, leftMs: holder.expiresAt - now })
    }
    const { epoch } = log
    if (holders.length > 0) {
      const awaited = holders.map(({ id }) => id)
      const effects = changes.map(effectOf)
      publish({ partition, epoch, sequence: ++this.sequence, at: log.end, sentAt: now, writer, awaited, tags, effects })
    }
    const unknownHoldersMs = Math.max(0, this.bornAt + NEAR_LEASE_MS - now)
    return { partition, epoch, sequence: this.sequence, holders, unknownHoldersMs }
  }

  hold(id: string, serial: number, interests: Buffer, now: number): Holding {
    const known = this.holders.get(id)
    const live = known && known.expiresAt > now ? known : undefined
    const leaseId = live?.leaseId ?? ++this.leaseIds
    const latest = live && /* @late-renewal */ live.serial > serial ? live : { serial, interests }
    this.holders.set(id, { ...latest, leaseId, expiresAt: now + NEAR_LEASE_MS })
    return { epoch: this.log.epoch, sequence: this.sequence, leaseId, position: this.position, now }
  }

  leave(id: string, serial: number): void {
    if (/* @late-return */ (this.holders.get(id)?.serial ?? 0) < serial) this.holders.delete(id)
  }

  journal(
    { keyPrefix, hasTags, keepMs }: Journal,
    since: Position | undefined,
    now: number,
    newEpoch: () => number,
  ): LogPage {
    const known = this.journals.get(keyPrefix)
    const goesOn = known && known.expiresAt > now && (known.hasTags || !hasTags)
    const journal = goesOn ? known : { log: new MemoryLog(newEpoch(), MAX_JOURNAL_BYTES), hasTags, expiresAt: 0 }
    journal.expiresAt = Math.max(journal.expiresAt, now + keepMs)
    this.journals.set(keyPrefix, journal)
    return journal.log.read(since)
  }

  watermarks(advance: Advance | undefined, now: number): WatermarkReply {
    const { epoch } = this.log
    if (advance?.epoch === epoch)
      for (const name of advance.names) this.marks.set(name, Math.max(advance.at, this.marks.get(name) ?? advance.at))
    return { epoch, now, watermarks: [...this.marks] }
  }
}
