import type { Position } from '../../contract/near.ts'
import { Bloom } from './bloom.ts'

/** One scan's filter. */
export interface BuiltFilter {
  /** Has every id that existed when the scan began, and every id announced before `positions`. */
  readonly ids: Bloom
  /** The tags invalidated since the scan began, which may stand for rows that were never named. */
  readonly tags: Bloom
  /** In each partition's journal. */
  readonly positions: Position[]
}

export const newTagFilter = (hasTags: boolean): Bloom => new Bloom(new Uint8Array(hasTags ? 65_536 : 1))

/**
 * The scan adds one of these for each kind of id that it gives, and only such kinds are ruled out. So a scan that gave
 * rows for ids, or that row-level security left empty, does not hide the whole table. No id's text starts with NUL.
 */
export function kindMarker(id: unknown): string {
  return typeof id !== 'object' ? '\0plain' : Array.isArray(id) ? '\0array' : '\0object'
}

/** Stored as the length (u32) of a JSON header, that header, and then the bits of the tags and of the ids. */
const FORMAT = 2

export function encodeFilter({ ids, tags, positions }: BuiltFilter): Buffer {
  const header = Buffer.from(JSON.stringify({ format: FORMAT, positions, tagBytes: tags.bytes.length }))
  const length = Buffer.alloc(4)
  length.writeUInt32LE(header.length)
  return Buffer.concat([length, header, tags.bytes, ids.bytes])
}

export function decodeFilter(data: Buffer): BuiltFilter | undefined {
  try {
    const tagsAt = 4 + data.readUInt32LE(0)
    const { format, positions, tagBytes } = JSON.parse(data.toString('utf8', 4, tagsAt))
    if (format !== FORMAT) return undefined
    const bloomOf = (from: number, to?: number): Bloom => new Bloom(new Uint8Array(data.subarray(from, to)))
    return { positions, tags: bloomOf(tagsAt, tagsAt + tagBytes), ids: bloomOf(tagsAt + tagBytes) }
  } catch {
    return undefined
  }
}
