import { STAMP_BYTES } from './format.ts'

/**
 * The slots that a Cluster node owns, from `CLUSTER NODES`.
 *
 * A slot can migrate away, lose an invalidation in a failover there, and come back with records that bear this node's
 * stamp. Gaining slots from a newer owner raises the node's configuration epoch, so the epoch is made part of the stamp.
 */
export class OwnedSlots {
  #epoch = 0
  #highestEpoch = 0
  /** Undefined where the command is withheld. */
  #ranges: (readonly [from: number, to: number])[] | undefined
  #slots = ''
  /** Every call asks for it twice. */
  #varied = { stamp: '', by: 0, text: '' }

  /** Returns whether the node's slots have changed, or begun or ceased to migrate. */
  learn(nodes: string): boolean {
    const rows = nodes.split('\n').map((line) => line.split(' '))
    const own = rows.find(([, , flags]) => flags?.includes('myself'))
    const epochOf = (row: string[] | undefined): number => Number(row?.[6] ?? 0)
    this.#epoch = epochOf(own)
    this.#highestEpoch = Math.max(...rows.map(epochOf))
    this.#ranges = own?.slice(8).flatMap((range) => {
      const [from, to = from] = range.split('-').map(Number)
      return Number.isNaN(from) ? [] : [[from, to] as const]
    })
    const before = this.#slots
    this.#slots = own?.slice(8).join() ?? ''
    return this.#slots !== before
  }

  /** If the node answers for such a slot, it has gained it since it was last asked. */
  lacks(slot: number): boolean {
    return this.#ranges?.some((range) => range[0] <= slot && slot <= range[1]) === false
  }

  lacksAny(calls: readonly { readonly slot?: number }[]): boolean {
    return calls.some(({ slot = 0 }) => this.lacks(slot))
  }

  /** The epoch rises only when an import ends, so a slot that is still arriving has a stamp of its own. */
  vary(stamp: string, isImporting: boolean): string {
    const by = isImporting ? -1 - this.#highestEpoch : this.#epoch
    if (stamp !== this.#varied.stamp || by !== this.#varied.by) this.#varied = { stamp, by, text: added(stamp, by) }
    return this.#varied.text
  }
}

function added(stamp: string, by: number): string {
  const sum = Number.parseInt(stamp, 16) + by
  return Number.isNaN(sum) ? stamp : (sum >>> 0).toString(16).padStart(STAMP_BYTES, '0')
}
