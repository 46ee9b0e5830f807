import { LRUCache } from 'lru-cache'
import { GUARD_MS, type GuardChange, MAX_GUARDS } from '../../contract/tags.ts'
import type { Outcome } from '../outcomes.ts'

/** By token. */
type Guards = Map<string, { readonly expiresAt: number; readonly placement: string }>

const MERGED = ''

/** The guards on entries or on tags, by key. */
export class GuardTable extends LRUCache<string, Guards> {
  #placements = 0

  constructor() {
    super({ maxSize: 1_000_000, sizeCalculation: (guards) => guards.size })
  }

  /** Forgets a key's guards once they have all lapsed, so it says `lapsed` only once. */
  stateOf(key: string, now: number): 'none' | 'guarded' | 'lapsed' {
    if (!this.has(key)) return 'none'
    if (this.#live(key, now).size > 0) return 'guarded'
    this.delete(key)
    return 'lapsed'
  }

  /** Places or removes the change's guard. */
  change(key: string, { guard, release }: GuardChange, now: number): Outcome {
    const guards = this.#live(key, now)
    const token = guard ?? release
    const before = token === undefined ? undefined : guards.get(token)
    const held = token !== undefined && (before !== undefined || guards.has(MERGED))
    if (guard !== undefined) {
      const placed = { expiresAt: now + GUARD_MS, placement: `${++this.#placements}` }
      guards.set(before || guards.size < MAX_GUARDS ? guard : MERGED, placed)
    } else if (/* @is-release */ release !== undefined) guards.delete(release)
    this.set(key, /* @other-guards */ guards.size > 0 ? guards : undefined)
    return { held, placement: (guard === undefined ? before : guards.get(guard))?.placement }
  }

  #live(key: string, now: number): Guards {
    return new Map([...(this.get(key) ?? [])].filter(([, { expiresAt }]) => expiresAt > now))
  }
}
