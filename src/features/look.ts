import type { Core } from '../cache/core.ts'
import type { Peeked, Request } from '../read/request.ts'

/** Reads without loading, counting or keeping. Also undefined when the store cannot be trusted. Never rejects. */
export function look({ reader }: Core, lookup: Request): Promise<Peeked | undefined> {
  return new Promise((resolve) => reader.submit(lookup.again('look', resolve, () => resolve(undefined))))
}
