/**
 * The keys of one prefix:
 *
 *     <prefix>:users#42          an entry
 *     <prefix>:#users#42         the version of a tag, after its name
 *     <prefix>:#log              a partition's log, with its near leases and the feeds' progress
 *     <prefix>:#layout           the number of this layout
 *     <prefix>:#stamp<n>         the stamp of a primary that gives no replication id
 *     <prefix>:#probe<random>    shows for a moment who answers reads
 *     <prefix>:#reports          figures for `unstale top` and `hotIds`, while somebody asks
 *     <prefix>:(counter) <name>#<n>   pending write-behind counters, which are users' data
 *
 * A version outlives its entries by two seconds. A guarded key has no expiry, so that no `volatile-*` policy evicts it.
 *
 * On a sharded store versions and logs have a hash tag after the `#`, which puts a partition's keys in one slot. A partition
 * is a range of slots, and its own slot lies in the middle. Clusters of 2, 3, 4, 6, 8 or 12 even shards divide between
 * partitions, so there an entry and its partition are on one shard.
 */
import slotOf from 'cluster-key-slot'
import { type Layout, ONE_SERVER, partitionOf } from '../../contract/layout.ts'
import type { Router } from './router.ts'

const PARTITIONS = 24
const SLOTS = 16_384
const MAX_REMEMBERED_SLOTS = 1_024
const BRACES = /[{}%]/g

const positionOf = (slot: number): number => ((slot + 0.5) * PARTITIONS) / SLOTS

/** For each partition, the first short text whose slot is in the middle of its range. Part of the stored format. */
function findAnchors(): string[] {
  const found: string[] = []
  for (let number = 0, missing = PARTITIONS; missing > 0; number++) {
    const position = positionOf(slotOf(number.toString(36)))
    if (Math.abs((position % 1) - 0.5) > 0.02 || found[Math.floor(position)]) continue
    found[Math.floor(position)] = number.toString(36)
    missing--
  }
  return found
}

export class Keys {
  readonly layout: Layout
  /** What starts an entry's key. */
  readonly stem: string
  /** By partition. */
  readonly logs: readonly string[]
  /** By partition, what starts its keys. */
  readonly #stems: readonly string[]
  /** One read asks for its entry's slot several times. */
  readonly #slots = new Map<string, number>()

  /** The router must know whether it is sharded. */
  constructor(router: Router, stem: string) {
    this.stem = stem
    this.#stems = router.isSharded ? findAnchors().map((anchor) => `${stem}#{${anchor}}`) : [`${stem}#`]
    this.logs = this.#stems.map((own) => `${own}log`)
    const slots = this.#stems.map((own) => slotOf(own))
    const sharded: Layout = {
      partitions: PARTITIONS,
      isSharded: true,
      partitionOfEntry: (key) => Math.floor(positionOf(this.#slotOfEntry(key))),
      shardOfEntry: (key) => router.shardOf(this.#slotOfEntry(key)),
      shardOfPartition: (partition) => router.shardOf(slots[partition]),
    }
    this.layout = router.isSharded ? sharded : ONE_SERVER
  }

  /** Some services take a key's last braces for its hash tag. */
  version(tag: string): string {
    if (!this.layout.isSharded) return this.#stems[0] + tag
    return this.#stems[partitionOf(this.layout, tag)] + tag.replace(BRACES, encodeURIComponent)
  }

  #slotOfEntry(key: string): number {
    let slot = this.#slots.get(key)
    if (slot !== undefined) return slot
    if (this.#slots.size >= MAX_REMEMBERED_SLOTS) this.#slots.clear()
    slot = slotOf(this.stem + key)
    this.#slots.set(key, slot)
    return slot
  }
}
