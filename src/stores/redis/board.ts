/** Reading what the board's scripts reply and publish. */
import { Packr } from 'msgpackr'
import { bucketMark } from '../../core/board.ts'
import type { BoardUpdate, BoardVersion, Holding, JournalPage, Notice, Receipt } from '../../core/store.ts'
import { hasStamp, STAMP_BYTES } from './format.ts'
import { BUCKETS_PER_PAGE, COUNTER_BYTES } from './lua/board.ts'

const ID_BYTES = 12
const packr = new Packr({ useRecords: false, int64AsType: 'number' })

type Pairs = [string, number][]

export function readHead(head: Buffer | null, stamp: string): BoardVersion | undefined {
  if (head?.length !== STAMP_BYTES + 16 || !hasStamp(head, 0, stamp)) return undefined
  return { epoch: head.readDoubleLE(STAMP_BYTES), counter: head.readDoubleLE(STAMP_BYTES + 8) }
}

export function readReceipt(bytes: Buffer, trustMs: number): Receipt {
  const holders = []
  for (let at = 32; at < bytes.length; at += ID_BYTES + 8) {
    holders.push({ id: bytes.toString('latin1', at, at + ID_BYTES), leftMs: bytes.readDoubleLE(at + ID_BYTES) })
  }
  const unknownHoldersMs = Math.max(0, bytes.readDoubleLE(16))
  return {
    epoch: bytes.readDoubleLE(0),
    sequence: bytes.readDoubleLE(8),
    holders,
    unknownHoldersMs,
    hasJournals: bytes.readDoubleLE(24) > 0,
    trustMs,
  }
}

export function readHolding(bytes: Buffer, trustMs: number): Holding {
  const [epoch, counter, sequence, tenure] = [0, 8, 16, 24].map((at) => bytes.readDoubleLE(at))
  return { epoch, counter, sequence, tenure, trustMs }
}

export function readNotice(bytes: Buffer, keyPrefix: string): Notice {
  const keys: string[] = packr.unpack(bytes.subarray(24 + ID_BYTES))
  return {
    epoch: bytes.readDoubleLE(0),
    counter: bytes.readDoubleLE(8),
    sequence: bytes.readDoubleLE(16),
    writer: bytes.toString('latin1', 24, 24 + ID_BYTES),
    keys: keyPrefix ? keys.map((key) => key.slice(keyPrefix.length)) : keys,
  }
}

export function readJournal(reply: unknown): JournalPage {
  const [journal, at, isWhole, hasMore] = (reply as unknown[]).slice(0, 4).map(Number)
  const keys = (reply as Buffer[]).slice(4).flatMap((page): string[] => packr.unpack(page))
  return { next: { journal, at }, keys: isWhole ? keys : undefined, hasMore: hasMore > 0 }
}

export function readUpdate(reply: unknown, trustMs: number): BoardUpdate {
  const [summary, ...pages] = reply as [Buffer, ...(number | Buffer)[]]
  const [epoch, counter, since, now, marks, guards, watermarks]: [number, number, number, number, Pairs, Pairs, Pairs] =
    packr.unpack(summary)
  for (let index = 0; index < pages.length; index += 2) {
    const first = Number(pages[index]) * BUCKETS_PER_PAGE
    const page = pages[index + 1] as Buffer
    for (let bucket = 0; bucket < BUCKETS_PER_PAGE; bucket++) {
      const changedAt = page.readUIntLE(bucket * COUNTER_BYTES, COUNTER_BYTES)
      if (changedAt > since) marks.push([bucketMark(first + bucket), changedAt])
    }
  }
  return { epoch, counter, marks, guards, watermarks, now, trustMs }
}
