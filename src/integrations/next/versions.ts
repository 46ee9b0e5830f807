import type { Entries, Extension } from '../../cache/extension.ts'
import { staleTag } from './tags.ts'

/** Longer than any result is kept. */
const VERSION_TTL_MS = 30 * 86_400_000

/** A pseudo-tag whose version changes with every path. */
export const ANY_PATH = '_N_T_'

/**
 * What an invalidation cannot say, since it only removes entries: that a result is stale but may be served, or that some
 * path has been revalidated. A tag's version is a random text in an entry of its own. Losing it only causes misses.
 */
export class Versions {
  readonly #extension: Extension
  readonly #entries: Entries

  constructor(extension: Extension) {
    this.#extension = extension
    this.#entries = extension.entries('(next tags)', { near: { maxBytes: 8 * 2 ** 20 } })
  }

  /** Makes one if there is none. */
  take(tag: string): Promise<string> {
    const options = { ttl: VERSION_TTL_MS, tags: [staleTag(tag)] }
    return this.#entries.get(`version ${tag}`, this.#extension.runtime.uniqueId, options)
  }

  async isCurrent(tag: string, version: string): Promise<boolean> {
    const key = `version ${tag}`
    return (this.#entries.findNear(key) ?? (await this.#entries.find(key))?.value) === version
  }

  /** Whether results of an earlier version may still be served. The store's own expiry ends that. */
  async isInGrace(tag: string): Promise<boolean> {
    return (await this.#entries.find(`grace ${tag}`)) !== undefined
  }

  /** Call it before the version changes. The latest period counts, as in Next.js. */
  async startGrace(tag: string, seconds: number): Promise<void> {
    const key = `grace ${tag}`
    await this.#extension.invalidate([this.#entries.target(key)])
    const load = await this.#entries.begin(key)
    await load.fill(true, { ttlMs: Math.min(seconds * 1_000, VERSION_TTL_MS), tags: [] })
  }
}
