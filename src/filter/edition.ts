import type { BoardVersion, JournalPosition } from '../core/store.ts'
import { Bloom } from './bloom.ts'

/** One build of a filter. */
export interface Edition {
  /** Has every id that existed when the scan began, and every id announced before `position`. */
  readonly bloom: Bloom
  position: JournalPosition
  /** The board before the scan. A clear or a tag invalidated since may stand for rows that were never named. */
  readonly basis: BoardVersion
}

/**
 * The scan adds one of these for each kind of id that it gives, and only such kinds are ruled out. So a scan that gave
 * rows for ids, or that row-level security left empty, does not hide the whole table. No id's text starts with NUL.
 */
export function kindMarker(id: unknown): string {
  return typeof id !== 'object' ? '\0plain' : Array.isArray(id) ? '\0array' : '\0object'
}

/** Stored as format, epoch, counter, journal and position (f64 each), then the bits. */
const FORMAT = 1
const HEADER_BYTES = 40

export function encodeEdition({ bloom, position, basis }: Edition): Buffer {
  const header = Buffer.alloc(HEADER_BYTES)
  for (const [index, number] of [FORMAT, basis.epoch, basis.counter, position.journal, position.at].entries()) {
    header.writeDoubleLE(number, 8 * index)
  }
  return Buffer.concat([header, bloom.bytes])
}

export function decodeEdition(data: Buffer): Edition | undefined {
  if (data.length <= HEADER_BYTES) return undefined
  const [format, epoch, counter, journal, at] = [0, 8, 16, 24, 32].map((offset) => data.readDoubleLE(offset))
  if (format !== FORMAT) return undefined
  const bloom = new Bloom(new Uint8Array(data.subarray(HEADER_BYTES)))
  return { bloom, position: { journal, at }, basis: { epoch, counter } }
}
