import type { CollectionStats } from './api.ts'
import { bucketMark, collectionMark } from './board.ts'
import { FeedGate } from './feed-gate.ts'
import type { NearCopies } from './near-tier.ts'
import type { Subject } from './open-write.ts'
import type { Policy } from './options.ts'
import type { Parts } from './parts.ts'
import { bucketsOf, hashText, keyBucket } from './tags.ts'

/** What a collection's entries have in common: where they live, and how a write names them. */
export class Space {
  readonly name: string
  readonly keyPrefix: string
  readonly mark: string
  readonly shape: number
  readonly isScoped: boolean
  readonly near: NearCopies | undefined
  readonly feedGate: FeedGate | undefined
  readonly stats: CollectionStats = {
    hits: 0,
    nearHits: 0,
    misses: 0,
    loads: 0,
    refusedFills: 0,
    oversizeValues: 0,
    invalidations: 0,
    lostGuards: 0,
  }
  readonly #tracksWrites: boolean

  /** `getOrLoad` has no policy of its own; each call brings one. */
  constructor(parts: Parts, name: string, policy: Policy | undefined) {
    const { keyPrefix, scope, shape } = parts.settings
    this.name = name
    // A key's first `#` ends the collection's name and the last `:` before that starts it, so no two keys can collide.
    this.keyPrefix = `${keyPrefix}:${name.replace(/[%#:{}]/g, encodeURIComponent)}#`
    this.mark = collectionMark(name)
    this.isScoped = scope !== undefined && policy?.optsOutOfScope !== true
    this.shape = hashText(`${this.isScoped}:${policy?.shape ?? shape}`)
    this.near = policy?.nearBytes ? parts.near.copies(this.keyPrefix, this.mark, policy.nearBytes) : undefined
    this.feedGate = policy?.rules.length ? new FeedGate(parts, name, policy) : undefined
    this.#tracksWrites = policy?.tracksWrites ?? false
  }

  entry(idText: string): Subject {
    const key = this.keyPrefix + idText
    const companion = this.#tracksWrites ? bucketSubject(keyBucket(key)) : undefined
    return { key, parent: this.mark, stats: this.stats, companion }
  }

  whole(): Subject {
    return { key: this.mark, parent: undefined, stats: this.stats, companion: undefined }
  }
}

/** Pass the scope for the tags of scoped collections, and none for the others'. */
export function tagSubjects(tags: Iterable<string>, scope: string | undefined): Subject[] {
  return bucketsOf(tags, scope).map(bucketSubject)
}

function bucketSubject(bucket: number): Subject {
  return { key: bucketMark(bucket), parent: undefined, stats: undefined, companion: undefined }
}
