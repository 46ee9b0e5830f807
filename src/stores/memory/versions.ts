import { LRUCache } from 'lru-cache'
import type { GuardChange, Version } from '../../contract/tags.ts'
import type { Outcome } from '../outcomes.ts'
import { GuardTable } from './guards.ts'

const VERSION_BYTES = 150

/** The versions of tags, and the guards on them. */
export class MemoryVersions {
  readonly versions: LRUCache<string, { readonly version: Version; expiresAt: number }>
  readonly guards = new GuardTable()
  issued = 0

  constructor(maxBytes: number) {
    this.versions = new LRUCache({ maxSize: maxBytes, sizeCalculation: (_, key) => VERSION_BYTES + key.length })
  }

  read(key: string, now: number): Version {
    const found = this.versions.get(key)
    return found && found.expiresAt > now ? found.version : 0
  }

  /** Calls `onLapse` if the tag had only guards that have lapsed. */
  pin(key: string, keepMs: number, now: number, onLapse: () => void): Version {
    const guards = this.guards.stateOf(key, now)
    if (/* @tag-guarded */ guards === 'guarded') return 0
    if (guards === 'lapsed') /* @log-lapse */ onLapse()
    const found = this.versions.get(key)
    const kept = found && found.expiresAt > now ? found : { version: /* @new-version */ ++this.issued, expiresAt: 0 }
    kept.expiresAt = Math.max(kept.expiresAt, now + keepMs)
    this.versions.set(key, kept)
    return kept.version
  }

  invalidate(key: string, change: GuardChange, now: number): Outcome {
    this.versions.delete(key)
    return this.guards.change(key, change, now)
  }
}
