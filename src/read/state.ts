import { hashText } from '../base/hash.ts'
import type { Runtime } from '../base/runtime.ts'
import type { Feed } from '../codec/entry.ts'
import type { Mode } from '../contract/api.ts'
import { generationName } from '../contract/layout.ts'
import { Meter } from './meter.ts'
import type { NearCopies } from './near-copies.ts'
import { Slots } from './slots.ts'

export interface StateSettings {
  readonly name: string
  readonly isScoped: boolean
  readonly shape: string
  /** How often the name has been defined before in this cache. */
  readonly definition: number
  readonly maxConcurrentLoads: number
  readonly feeds: readonly Feed[]
}

/** A key's first `#` ends the collection's name and the last `:` before that starts it, so no two keys can collide. */
export const keyPrefixOf = (name: string): string => `${name.replace(/[%#:{}]/g, encodeURIComponent)}#`

/** What a collection's reads have in common. */
export class CollectionState<Seams> {
  readonly name: string
  readonly keyPrefix: string
  /** Starts the names under which this process shares loads, which two definitions must not do. */
  readonly loadPrefix: string
  readonly definition: number
  readonly shape: number
  readonly isScoped: boolean
  readonly feeds: readonly Feed[]
  readonly stats: Meter
  readonly slots: Slots
  /** Where features join in. A plain collection has none. */
  readonly seams: Seams
  mode: Mode = 'on'
  near: NearCopies | undefined
  /** Some of its entries have tags, declared or inherited. */
  hasTags = false
  /** Whether its loader has read other entries. Undefined until it has returned in this process. */
  inherits: boolean | undefined
  /** Rises with misses and falls with hits. */
  missScore = 0
  /** In a batch, of a read like the last one answered. Large values go in smaller batches. */
  readWeight = 1
  /** The reasons for not storing a value that have been reported. */
  readonly reportedFaults = new Set<string>()
  readonly #generations: string[] = []

  constructor(runtime: Runtime, settings: StateSettings, seams: Seams, stats = new Meter(runtime)) {
    this.name = settings.name
    this.keyPrefix = keyPrefixOf(settings.name)
    this.definition = settings.definition
    this.loadPrefix = settings.definition === 0 ? this.keyPrefix : `:${settings.definition}:${this.keyPrefix}`
    // The leading number keeps apart the values of releases whose entry formats differ.
    this.shape = hashText(`2:${settings.isScoped}:${/* @shape-in-key */ settings.shape}`)
    this.isScoped = settings.isScoped
    this.feeds = settings.feeds
    this.stats = stats
    this.slots = new Slots(settings.maxConcurrentLoads)
    this.seams = seams
  }

  generation(partition: number): string {
    this.#generations[partition] ??= generationName(this.keyPrefix, partition)
    return this.#generations[partition]
  }
}
