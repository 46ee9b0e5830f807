/** The calls on entries, each for keys that may share a command: how to ask, and how to read the reply. */
import type {
  EntryChange,
  Fill,
  InvalidateReply,
  Lease,
  LeaseRequest,
  LeaseResult,
  LeaseTerms,
} from '../../contract/entries.ts'
import type { Command } from './clients/types.ts'
import { BODY_AT, FORMAT, IDENTITY_BYTES, STAMP_BYTES, StoredValue, TOKEN_AT, VALUE } from './format.ts'
import { INVALIDATE } from './lua/invalidate.ts'
import { ACQUIRE, FILL, FILL_MODES, RENEW } from './lua/leases.ts'
import type { Call } from './node.ts'
import type { Reply } from './router.ts'

const ZERO = '0'.charCodeAt(0)
const ONE = '1'.charCodeAt(0)

export function readFlags(flags: Buffer): boolean[] {
  const list: boolean[] = []
  for (let index = 0; index < flags.length; index++) list.push(flags[index] === ONE)
  return list
}

export function acquireCall(wanted: readonly LeaseRequest[], keys: string[], { nonce, leaseMs }: LeaseTerms): Call {
  const shapes = Buffer.allocUnsafe(4 * wanted.length)
  let notes: Record<number, [string, string]> | undefined
  for (let index = 0; index < wanted.length; index++) {
    const { shape, rejected, awaited } = wanted[index]
    shapes.writeUInt32LE(shape, 4 * index)
    if (rejected === undefined && awaited === undefined) continue
    notes ??= {}
    notes[index + 1] = [rejected ?? '', awaited ?? '']
  }
  return { script: ACQUIRE, keys, args: () => [nonce, `${leaseMs}`, shapes, notes ? JSON.stringify(notes) : ''] }
}

/** The details follow what the script read from this many other keys. */
export function readLeaseResults(reply: Buffer[], otherKeys: number): LeaseResult[] {
  const [letters, token] = reply
  const leased: LeaseResult = { kind: 'leased', token: token.toString('latin1') }
  let next = 2 + otherKeys
  return letters
    .toString('latin1')
    .split('')
    .map((letter): LeaseResult => {
      if (letter === 'l') return leased
      if (letter === 'g' || letter === 'f') return { kind: letter === 'g' ? 'guarded' : 'full' }
      const detail = reply[next++]
      if (letter === 'o' || letter === 'b')
        return { kind: letter === 'o' ? 'leased' : 'busy', token: detail.toString('latin1') }
      return {
        kind: letter === 'v' ? 'value' : 'handoff',
        stored: new StoredValue(detail, 8, detail.length, detail.readDoubleLE(0)),
      }
    })
}

/** Leases taken together have one identity, so it is built once and copied. */
function identities(stamp: string): (lease: Lease) => Buffer {
  const bytes = Buffer.alloc(IDENTITY_BYTES, stamp, 'latin1')
  let last: Lease | undefined
  return (lease) => {
    if (lease.shape !== last?.shape) bytes.writeUInt32LE(lease.shape, STAMP_BYTES)
    if (lease.token !== last?.token) bytes.fill(0, TOKEN_AT).write(lease.token, TOKEN_AT, 'latin1')
    last = lease
    return bytes
  }
}

export function renewCall(leases: readonly Lease[], keys: string[], leaseMs: number): Call {
  const args = (stamp: string): [string, Buffer] => {
    const identityOf = identities(stamp)
    return [`${leaseMs}`, Buffer.concat(leases.map((lease) => Buffer.from(identityOf(lease))))]
  }
  return { script: RENEW, keys, args }
}

/** Of milliseconds since 1970, for the next 250 years. */
const EXPIRY_DIGITS = 13

export function fillCall(fills: readonly Fill[], keys: string[]): Call {
  const pack = (stamp: string): [Buffer] => {
    const size = fills.reduce(
      (sum, { data, version = '' }) =>
        sum + 7 + EXPIRY_DIGITS + version.length + BODY_AT + IDENTITY_BYTES + (data?.length ?? 0),
      0,
    )
    const packed = Buffer.allocUnsafe(size)
    const identityOf = identities(stamp)
    let at = 0
    let lastToken = ''
    let leasedAt = 0
    for (const fill of fills) {
      const { token, data, handoff, version = '' } = fill
      // A token ends in the server's time, in hexadecimal microseconds.
      if (token !== lastToken) leasedAt = Number.parseInt(token.slice(-14), 16) / 1_000
      lastToken = token
      const mode = data ? (handoff ? 'handoff' : 'value') : handoff ? 'drop' : 'release'
      packed[at] = FILL_MODES[mode].charCodeAt(0)
      packed[at + 1] = version.length
      at += 2 + (version ? packed.write(version, at + 2, 'latin1') : 0)
      const expiry = leasedAt + fill.ttlMs
      packed[at] = EXPIRY_DIGITS
      for (let digit = EXPIRY_DIGITS, rest = Math.floor(expiry + 1); digit > 0; digit--, rest = Math.floor(rest / 10)) {
        packed[at + digit] = ZERO + (rest % 10)
      }
      const bodyBytes = IDENTITY_BYTES + (data?.length ?? 0)
      at = packed.writeUInt32LE(BODY_AT + bodyBytes, at + 1 + EXPIRY_DIGITS)
      packed[at] = FORMAT
      packed[at + 1] = VALUE
      at = packed.writeUInt32LE(bodyBytes, packed.writeDoubleLE(expiry, at + 2))
      packed.set(identityOf(fill), at)
      if (data) packed.set(data, at + IDENTITY_BYTES)
      at += bodyBytes
    }
    return [packed]
  }
  return { script: FILL, keys, args: pack }
}

/** The position of the first offer's data among the script's arguments. */
const FIRST_OFFER_ARGUMENT = 10
const NO_ANNOUNCEMENT = ['', '', '', '', '']

/** The keys start with those of the changes. With an announcement they end with the log, and those between are deleted. */
export function invalidateCall(
  changes: readonly EntryChange[],
  keys: string[],
  boosts: boolean,
  announcement = NO_ANNOUNCEMENT,
): Call {
  const offered: Buffer[] = []
  const described = changes.every(isPlain) ? '' : describe(changes, offered)
  const args: Command = [`${changes.length}`, described, boosts ? '1' : '', ...announcement, ...offered]
  return { script: INVALIDATE, keys, args: () => args, failsOnTryAgain: true }
}

const isPlain = ({ guard, release, version }: EntryChange): boolean => (guard ?? release ?? version) === undefined

function describe(changes: readonly EntryChange[], offered: Buffer[]): string {
  const described = changes.map(({ guard, lapses, release, version, enter, offer }) => {
    // Even an undefined field takes JSON.stringify its time.
    if (!(version ?? enter ?? offer ?? lapses)) return guard ? { guard } : { release }
    const argument = offer && FIRST_OFFER_ARGUMENT + offered.push(offer.data) - 1
    return {
      guard,
      lapses,
      release,
      version,
      enter,
      offer: offer && { ticket: offer.ticket, ttlMs: offer.ttlMs, argument },
    }
  })
  return JSON.stringify(described)
}

/** Of one change: whether its guard stood, and that guard's expiry. */
const OUTCOME_BYTES = 9

export function readInvalidation(
  { value, stamp }: Reply,
  count: number,
): Required<Omit<InvalidateReply, 'receipt'>> & { receipt: Buffer } {
  const held = new Array<boolean>(count).fill(false)
  const placements = new Array<string | undefined>(count).fill(undefined)
  const tickets: string[] = []
  if (!Array.isArray(value)) return { receipt: value as Buffer, held, placements, tickets }
  const [receipt, outcomes] = value as Buffer[]
  for (let index = 0; index < count; index++) {
    const expiry = outcomes.readDoubleLE(index * OUTCOME_BYTES + 1)
    held[index] = outcomes[index * OUTCOME_BYTES] === ONE
    // Each placement sets an expiry of its own. A guard that a rollback has brought back is met under another stamp.
    if (expiry > 0) placements[index] = stamp + expiry
  }
  for (let at = 2; at < value.length; at += 2) tickets[Number(value[at])] = value[at + 1].toString('latin1')
  return { receipt, held, placements, tickets }
}
