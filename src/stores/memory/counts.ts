import {
  type Addition,
  type AdditionReply,
  type PendingBatch,
  type TakenBatch,
  WRITER_MEMORY_MS,
} from '../../contract/counters.ts'

interface Batch {
  readonly id: string
  readonly openedAt: number
  readonly amounts: Map<string, number>
  lease?: { readonly flusher: string; readonly expiresAt: number }
}

/** One shard of write-behind counters. */
export class MemoryCounts {
  #batches: Batch[] = []
  readonly #writers = new Map<string, { readonly serial: number; readonly at: number; readonly isAdded: boolean }>()

  add(addition: Addition, now: number): AdditionReply {
    return { outcome: addition.amounts.length === 0 || this.#addOnce(addition, now) ? 'added' : 'refused' }
  }

  #addOnce(addition: Addition, now: number): boolean {
    const { writer, serial } = addition
    const known = this.#writers.get(writer)
    if (known && /* @resent-increment */ serial <= known.serial) return serial < known.serial || known.isAdded
    const isAdded = this.#addNew(addition, now)
    this.#writers.set(writer, { serial, at: now, isAdded })
    return isAdded
  }

  #addNew({ writer, serial, amounts, limit }: Addition, now: number): boolean {
    const last = this.#batches.at(-1)
    const batch =
      last && /* @batch-untaken */ !last.lease ? last : { id: `${writer}.${serial}`, openedAt: now, amounts: new Map() }
    const added = amounts.filter(([field]) => !batch.amounts.has(field)).length
    if (this.#batches.reduce((size, { amounts }) => size + amounts.size, added) > limit && added > 0) return false
    if (batch !== last) this.#batches.push(batch)
    for (const [field, by] of amounts) batch.amounts.set(field, (batch.amounts.get(field) ?? 0) + by)
    return true
  }

  read(field: string, now: number): PendingBatch[] {
    return this.#batches.map(({ id, openedAt, amounts }) => ({
      id,
      size: amounts.size,
      ageMs: now - openedAt,
      amount: amounts.get(field) ?? 0,
    }))
  }

  take(flusher: string, leaseMs: number, now: number): TakenBatch | undefined {
    const [batch] = this.#batches
    if (!batch) return undefined
    const { id, lease } = batch
    if (lease && lease.flusher !== flusher && lease.expiresAt > now) return { id, amounts: undefined }
    batch.lease = { flusher, expiresAt: now + leaseMs }
    return { id, amounts: [...batch.amounts] }
  }

  drop(batch: string, now: number): void {
    this.#batches = this.#batches.filter(({ id }) => id !== batch)
    for (const [writer, { at }] of this.#writers) if (at + WRITER_MEMORY_MS < now) this.#writers.delete(writer)
  }
}
