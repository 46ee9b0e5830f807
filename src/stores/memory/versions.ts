import { LRUCache } from 'lru-cache'
import type { GuardChange, Version } from '../../contract/tags.ts'
import { changeGuards, dropLapsed, type GuardOutcome, type Guards } from './guards.ts'

const VERSION_BYTES = 150

/** The versions of tags, and the guards on them. */
export class MemoryVersions {
  readonly versions: LRUCache<string, { readonly version: Version; expiresAt: number }>
  readonly guards = new LRUCache<string, Guards>({ maxSize: 1_000_000, sizeCalculation: (guards) => guards.size })
  issued = 0
  #placements = 0

  constructor(maxBytes: number) {
    this.versions = new LRUCache({ maxSize: maxBytes, sizeCalculation: (_, key) => VERSION_BYTES + key.length })
  }

  read(key: string, now: number): Version {
    const found = this.versions.get(key)
    return found && found.expiresAt > now ? found.version : 0
  }

  /** Calls `onLapse` if the tag had only guards that have lapsed. */
  pin(key: string, keepMs: number, now: number, onLapse: () => void): Version {
    const guards = this.guards.get(key)
    if (guards) {
      const live = new Map(guards)
      dropLapsed(live, now)
      if (live.size > 0) return 0
      this.guards.delete(key)
      onLapse()
    }
    const found = this.versions.get(key)
    const kept = found && found.expiresAt > now ? found : { version: ++this.issued, expiresAt: 0 }
    kept.expiresAt = Math.max(kept.expiresAt, now + keepMs)
    this.versions.set(key, kept)
    return kept.version
  }

  invalidate(key: string, change: GuardChange, now: number): GuardOutcome {
    this.versions.delete(key)
    const before = this.guards.get(key)
    const guards: Guards = new Map(before)
    const outcome = changeGuards(guards, change, now, change.guard ? ++this.#placements : 0)
    this.guards.set(key, guards.size > 0 ? guards : undefined)
    return outcome
  }
}
