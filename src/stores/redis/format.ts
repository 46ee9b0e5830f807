/**
 * An entry is one Redis string, so that a hit is one native read and a migrating slot never holds half of it.
 * Numbers are little-endian; times are the server's, in milliseconds.
 *
 *     entry      format (u8), then records, of which guards and tombstones come first
 *     record     kind (1 letter), expiry (f64), length of body (u32), body
 *     V, H       value, handoff:  stamp (8), shape (u32), token (26), data
 *     L, W       lease, and lease that someone waits on:  stamp, shape, token
 *     G          guard:  its token, or nothing for merged guards
 *     T          tombstone:  version
 *
 * A tag's key holds its guards in the same form, or else `v2`, the stamp and its version (f64).
 *
 * The stamp names the replication history of the node that wrote the record. A promoted replica or a restored dump has
 * another, so what it brings back counts as missing. Guards and tombstones only forbid, and need none.
 */
import type { EntryRecord, Stored } from '../../contract/entries.ts'
import type { Position } from '../../contract/near.ts'
import type { Version } from '../../contract/tags.ts'

export const FORMAT = 1
export const VERSION_LEAD = 'v2'
export const HEADER_BYTES = 13
/** Of an entry's first record. */
export const BODY_AT = 1 + HEADER_BYTES
export const STAMP_BYTES = 8
export const TOKEN_AT = STAMP_BYTES + 4
const TOKEN_BYTES = 26
export const IDENTITY_BYTES = TOKEN_AT + TOKEN_BYTES

/** Of a guard's token, and of the id of a writer or a holder. */
export const ID_BYTES = 12

export const VALUE = 'V'.charCodeAt(0)
const KINDS: Record<string, EntryRecord['kind']> = {
  V: 'value',
  H: 'handoff',
  L: 'lease',
  W: 'lease',
  G: 'guard',
  T: 'tombstone',
}

export class StoredValue implements Stored {
  readonly data: Buffer
  readonly ttlMs: number
  readonly #bytes: Buffer
  readonly #bodyAt: number

  constructor(bytes: Buffer, bodyAt: number, end: number, ttlMs: number) {
    this.data = bytes.subarray(bodyAt + IDENTITY_BYTES, end)
    this.ttlMs = ttlMs
    this.#bytes = bytes
    this.#bodyAt = bodyAt
  }

  get token(): string {
    return this.#bytes.toString('latin1', this.#bodyAt + TOKEN_AT, this.#bodyAt + IDENTITY_BYTES)
  }
}

function hasStamp(bytes: Buffer, at: number, stamp: string): boolean {
  for (let index = 0; index < STAMP_BYTES; index++) if (bytes[at + index] !== stamp.charCodeAt(index)) return false
  return true
}

/** The end of the record that starts at `at`, or 0 if no whole one does. */
function recordEnd(entry: Buffer, at: number): number {
  if (at + HEADER_BYTES > entry.length) return 0
  const end = at + HEADER_BYTES + entry.readUInt32LE(at + 9)
  return end <= entry.length ? end : 0
}

export function findValue(entry: Buffer | null, shape: number, stamp: string, now: number): Stored | null {
  if (entry?.[0] !== FORMAT) return null
  for (let at = 1, end = recordEnd(entry, at); end > 0; at = end, end = recordEnd(entry, at)) {
    const bodyAt = at + HEADER_BYTES
    if (entry[at] !== VALUE || end - bodyAt < IDENTITY_BYTES) continue
    if (entry.readUInt32LE(bodyAt + STAMP_BYTES) !== shape || !hasStamp(entry, bodyAt, stamp)) continue
    const ttlMs = entry.readDoubleLE(at + 1) - now
    return ttlMs > 0 ? new StoredValue(entry, bodyAt, end, ttlMs) : null
  }
  return null
}

export function listRecords(entry: Buffer | null, stamp: string, now: number): EntryRecord[] {
  const records: EntryRecord[] = []
  if (entry?.[0] !== FORMAT) return records
  for (let at = 1, end = recordEnd(entry, at); end > 0; at = end, end = recordEnd(entry, at)) {
    const kind = KINDS[String.fromCharCode(entry[at])]
    const leftMs = entry.readDoubleLE(at + 1) - now
    const body = entry.subarray(at + HEADER_BYTES, end)
    if (!kind || leftMs <= 0) continue
    if (kind === 'guard' || kind === 'tombstone') records.push({ kind, leftMs })
    else if (body.length >= IDENTITY_BYTES && hasStamp(body, 0, stamp)) {
      const data = kind === 'value' || kind === 'handoff' ? { data: body.subarray(IDENTITY_BYTES) } : {}
      records.push({ kind, leftMs, shape: body.readUInt32LE(STAMP_BYTES), ...data })
    }
  }
  return records
}

export function readVersion(bytes: Buffer | null, stamp: string): Version {
  const versionAt = VERSION_LEAD.length + STAMP_BYTES
  const isVersion =
    bytes?.length === versionAt + 8 && bytes[0] !== FORMAT && hasStamp(bytes, VERSION_LEAD.length, stamp)
  return isVersion ? bytes.readDoubleLE(versionAt) : 0
}

/** From the start of a log's state. */
export function readPosition(state: Buffer | null, stamp: string): Position | undefined {
  if (!state || state.length < STAMP_BYTES + 16 || !hasStamp(state, 0, stamp)) return undefined
  return { epoch: state.readDoubleLE(STAMP_BYTES), at: state.readDoubleLE(STAMP_BYTES + 8) }
}
