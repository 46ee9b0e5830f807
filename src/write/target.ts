import { copyId } from '../base/ids.ts'
import type { InvalidationEvent } from '../contract/api.ts'
import type { EntryChange, Offer } from '../contract/entries.ts'
import { TAG_PREFIX } from '../contract/layout.ts'
import { type Effect, REPLACED } from '../contract/near.ts'
import { tagList, tagName } from '../tags/names.ts'

/** What a write needs to know of a collection. */
export interface Owner {
  readonly name: string
  readonly keyPrefix: string
  readonly mode: string
  readonly stats: { invalidations: number; lostGuards: number }
}

/** What a write changes. */
export interface Target {
  /** An entry's key, a tag's name or, for all of a collection or all tags, what starts those. */
  readonly name: string
  readonly kind: 'entry' | 'tag' | 'all'
  readonly owner?: Owner | undefined
  readonly event?: InvalidationEvent | undefined
  readonly version?: string | undefined
  readonly writeThrough?: WriteThrough | undefined
  /** The store is about to be given its new value. */
  readonly isReplaced?: boolean | undefined
  /** A tag that is guarded whenever this entry is. */
  readonly companion?: Target | undefined
}

/** The write lease that a write-through asks for with its guard, and the value that it offers with its lift. */
export interface WriteThrough {
  readonly takeLease: EntryChange['takeLease']
  result?: { readonly data: Buffer; readonly ttlMs: number; readonly version: string | undefined }
}

export function entryTarget(owner: Owner, keyText: string, id: unknown, scope: string | undefined): Target {
  const event = { kind: 'id', collection: owner.name, id: copyId(id), scope } as const
  return { name: owner.keyPrefix + keyText, kind: 'entry', owner, event }
}

export const wholeTarget = (owner: Owner): Target => ({
  name: owner.keyPrefix,
  kind: 'all',
  owner,
  event: { kind: 'clear', collection: owner.name },
})

export const ALL_TAGS: Target = { name: TAG_PREFIX, kind: 'all' }

export const widened = ({ owner }: Target): Target => (owner ? wholeTarget(owner) : ALL_TAGS)

/** Pass the scope for the tags of scoped collections, and none for the others'. */
export function tagTargets(tags: Iterable<string>, scope: string | undefined): Target[] {
  return [...new Set(tagList(tags))].map((tag) => ({
    name: tagName(tag, scope),
    kind: 'tag',
    event: { kind: 'tag', tag, scope },
  }))
}

/** One call's worth of change to a target. As it is made, it is a plain invalidation. */
export class Change implements EntryChange {
  readonly key: string
  readonly target: Target
  /** A change that follows a commit must land some day; a guard is of no use later. */
  readonly mustLand: boolean
  guard: string | undefined
  lapses: boolean | undefined
  release: string | undefined
  version: string | undefined
  takeLease: EntryChange['takeLease']
  offer: Offer | undefined
  /** With `release`: the placement of the guard that every holder has answered. */
  answeredPlacement: string | undefined
  /** What the application is told once it has landed. */
  event: InvalidationEvent | undefined
  /** From the store's reply. */
  held = false
  placement: string | undefined
  ticket: string | undefined

  constructor(target: Target, mustLand: boolean) {
    this.key = target.name
    this.target = target
    this.mustLand = mustLand
  }

  get effect(): Effect | undefined {
    return !this.guard && (this.offer || this.target.isReplaced) ? REPLACED + (this.release ?? '') : undefined
  }

  /** Nothing can have been kept under a guard that has stood ever since the holders heard of it. */
  get needsNoWait(): boolean {
    return (
      /* @guard-stood */ this.placement !== undefined && /* @same-placement */ this.placement === this.answeredPlacement
    )
  }

  /** The same change to another target. */
  to(target: Target, mustLand = this.mustLand): Change {
    const { guard, lapses, release, version } = this
    return Object.assign(new Change(target, mustLand), /* @guard-of-clear */ { guard, lapses, release, version })
  }
}
