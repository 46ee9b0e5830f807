/** What an announcement sends, and reading what it replies and publishes. */
import {
  type Acknowledgement,
  groupBit,
  type Listener,
  NEAR_LEASE_MS,
  type Notice,
  type Receipt,
  tagHash,
} from '../../contract/near.ts'
import { effectOf, type GuardChange } from '../../contract/tags.ts'
import { ID_BYTES } from './format.ts'

const NOTICE = 'N'
const ACKNOWLEDGEMENT = 'A'
/** A message is its kind, its partition as a letter, and the id of its sender. */
const BODY_AT = 2 + ID_BYTES
const FIRST_PARTITION = 'a'.charCodeAt(0)
/** Where a receipt has each part. */
const AT = { epoch: 0, sequence: 8, end: 16, now: 24, born: 32, holders: 40 }
const HOLDER_BYTES = ID_BYTES + 8

const headerOf = (kind: string, partition: number, sender: string): string =>
  kind + String.fromCharCode(FIRST_PARTITION + partition) + sender

/**
 * The arguments of the Lua's `announce`: record, channel, header, bits and ending. The ending gives the record one more
 * item in a notice, which lists the effects. It has no `#`, so release 0.2 takes it for a tag that nothing depends on.
 */
export function announcement(
  changes: readonly GuardChange[],
  partition: number,
  channel: string,
  writer: string,
): string[] {
  const tags: string[] = []
  let bits = ''
  for (const { key } of changes) {
    const hash = tagHash(key)
    tags.push(key)
    bits += String.fromCharCode(groupBit(key), hash >> 12, (hash >> 6) & 63, hash & 63)
  }
  const ending = tags.length > 0 ? `,${JSON.stringify(changes.map(effectOf).join(','))}]` : ']'
  return [JSON.stringify(tags), channel, headerOf(NOTICE, partition, writer), bits, ending]
}

export function readReceipt(bytes: Buffer, partition: number): Receipt {
  const now = bytes.readDoubleLE(AT.now)
  const holders = []
  for (let at = AT.holders; at < bytes.length; at += HOLDER_BYTES)
    holders.push({ id: bytes.toString('latin1', at, at + ID_BYTES), leftMs: bytes.readDoubleLE(at + ID_BYTES) - now })
  return {
    partition,
    epoch: bytes.readDoubleLE(AT.epoch),
    sequence: bytes.readDoubleLE(AT.sequence),
    holders,
    unknownHoldersMs: Math.max(0, bytes.readDoubleLE(AT.born) + NEAR_LEASE_MS - now),
  }
}

export const acknowledgementText = ({ partition, holder, epoch, sequence }: Acknowledgement): string =>
  `${headerOf(ACKNOWLEDGEMENT, partition, holder)}${epoch} ${sequence}`

/** Ignores a message that is not ours. Had it been a notice, the gap in the sequence would show. */
export function deliver(message: Buffer, { onNotice, onAcknowledgement }: Listener): void {
  const kind = String.fromCharCode(message[0])
  const partition = message[1] - FIRST_PARTITION
  const sender = message.toString('latin1', 2, BODY_AT)
  if (kind === ACKNOWLEDGEMENT && partition >= 0) {
    const [epoch, sequence] = message.toString('latin1', BODY_AT).split(' ')
    onAcknowledgement({ partition, holder: sender, epoch: Number(epoch), sequence: Number(sequence) })
  } else if (kind === NOTICE && onNotice) {
    const notice = readNotice(message, partition, sender)
    if (notice) onNotice(notice)
  }
}

function readNotice(message: Buffer, partition: number, writer: string): Notice | undefined {
  try {
    const receipt = message.subarray(BODY_AT + 4, BODY_AT + 4 + message.readUInt32LE(BODY_AT))
    const tags: string[] = JSON.parse(message.toString('utf8', BODY_AT + 4 + receipt.length))
    const { epoch, sequence, holders } = readReceipt(receipt, partition)
    const [at, sentAt] = [receipt.readDoubleLE(AT.end), receipt.readDoubleLE(AT.now)]
    const effects = tags.at(-1)?.includes('#') ? undefined : (tags.pop()?.split(',') ?? [])
    return { partition, epoch, sequence, at, sentAt, writer, awaited: holders.map(({ id }) => id), tags, effects }
  } catch {
    return undefined
  }
}
