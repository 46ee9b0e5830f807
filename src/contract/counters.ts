/** Keeps write-behind counters until they are flushed. Every call must be safe when it runs twice or late. */
export interface CounterStore {
  /** Adds to the open batch of a shard of counters. An addition without amounts changes nothing, and only gets a reply. */
  addCounts(key: string, addition: Addition): Promise<AdditionReply>
  /** The shard's batches, oldest first, with the amount that each holds for `field`. */
  readCounts(key: string, field: string): Promise<PendingBatch[]>
  /** Closes the oldest batch and leases it, or extends the lease. Without amounts if it cannot be had whole just now. */
  takeCounts(key: string, flusher: string, leaseMs: number): Promise<TakenBatch | undefined>
  /** Removes a batch that has been applied. */
  dropCounts(key: string, batch: string): Promise<void>
}

/** No addition names more fields than this, so that none blocks a server for long. */
export const MAX_FIELDS = 1_000
/** How long a shard of counters knows a writer's last serial number. */
export const WRITER_MEMORY_MS = 86_400_000
/** In the message with which a store refuses every call on a shard of counters that it cannot read. */
export const LATER_FORMAT = 'stored by a later release'

/** One writer has one addition under way per shard. One that is not above its last changes nothing, and a repeat gets the same answer. */
export interface Addition {
  readonly writer: string
  readonly serial: number
  /** Of the writer's last addition that was answered. */
  readonly answeredSerial?: number | undefined
  readonly amounts: readonly (readonly [field: string, by: number])[]
  /** Of fields, over all the shard's batches. */
  readonly limit: number
}

/** A store's answer to an addition to a counter. */
export interface AdditionReply {
  /** `refused` would pass the limit. `declined` comes from a store that is full, or may evict the shard. Neither adds. */
  readonly outcome: 'added' | 'refused' | 'declined'
  /** From a store that can lose data. */
  readonly shard?: ShardHistory | undefined
}

/** What a shard of counters still holds of one writer's additions. */
export interface ShardHistory {
  /** The shard has lost the writer's additions above this one, up to `answeredSerial`. */
  readonly keptSerial: number
  /** Changes when the shard is lost, or may have been rolled back. Empty until something has been added to it. */
  readonly life: string
  /** The ids of the pending batches, oldest first. An addition is in the last, or in an earlier one. */
  readonly batches: readonly string[]
}

/** A batch of additions that has not been flushed yet. */
export interface PendingBatch {
  /** Never reused. Once a flusher has seen it, or the store has rolled back, the batch takes no more additions. */
  readonly id: string
  readonly size: number
  readonly ageMs: number
  readonly amount: number
}

/** A batch as a flusher reads it. */
export interface TakenBatch {
  readonly id: string
  readonly amounts: readonly (readonly [field: string, by: number])[] | undefined
}
