import { hashText } from '../base/hash.ts'

/** Near leases, which are kept with their partition's log and lost with it, and the messages about them. */
export interface NearBus {
  /** Takes or extends a lease of `NEAR_LEASE_MS`, and replaces the holder's interests unless it has later ones. */
  hold(partition: number, holder: string, serial: number, interests: Buffer): Promise<Holding>
  /** Hands a lease back, unless a call with a later serial number has extended it. */
  leave(partition: number, holder: string, serial: number): Promise<void>
  /**
   * Starts to deliver the acknowledgements addressed to `self` from the shard's partitions, and their notices too if the
   * listener takes them. Replaces any earlier subscription to the shard, and resolves once the new one is live.
   * Delivery may stop without warning.
   */
  listen(shard: string, self: string, listener: Listener): Promise<void>
  stopListening(shard: string): void
  /** Best effort; never throws. */
  acknowledge(writer: string, ack: Acknowledgement): void
}

export const NEAR_LEASE_MS = 1_000

/** A point in a log. The epoch names one life of the log, and is never reused. */
export interface Position {
  readonly epoch: number
  readonly at: number
}

/** The state of a near cache's lease on one partition. */
export interface Holding {
  readonly epoch: number
  /** The number of the last notice. */
  readonly sequence: number
  /** Changes whenever the holder's lease had lapsed, for then it may have been left out of notices. */
  readonly leaseId: number
  readonly position: Position
  /** The store's clock. */
  readonly now: number
}

/** What a writer must wait for before its change holds everywhere. */
export interface Receipt {
  readonly partition: number
  readonly epoch: number
  /** The number of the notice. One is published, and numbered, only if some holder is interested. */
  readonly sequence: number
  readonly holders: readonly { readonly id: string; readonly leftMs: number }[]
  /** Until the log is `NEAR_LEASE_MS` old, holders known only to a lost log may still be serving. */
  readonly unknownHoldersMs: number
}

/** Tells near caches of an invalidation. */
export interface Notice {
  readonly partition: number
  readonly epoch: number
  readonly sequence: number
  /** Where it stands in the log. */
  readonly at: number
  /** On the store's clock. */
  readonly sentAt: number
  readonly writer: string
  /** The holders that the writer waits for. */
  readonly awaited: readonly string[]
  readonly tags: readonly string[]
  /** What was done to the guards of each tag. Without it, as from release 0.2, a holder must ask the store. */
  readonly effects?: readonly Effect[] | undefined
}

/** One of the signs below, followed by the token of the guard that was placed or removed, if any. */
export type Effect = string
export const UNGUARDED = '='
export const PLACED = '+'
export const LIFTED = '-'
/** Like `LIFTED` or `UNGUARDED`, but the store is given the new value, so a holder should look there. */
export const REPLACED = '?'

/** A near cache's confirmation that it has applied a notice. */
export interface Acknowledgement {
  readonly partition: number
  readonly holder: string
  readonly epoch: number
  readonly sequence: number
}

/** Receives the notices and acknowledgements that a store delivers. */
export interface Listener {
  readonly onNotice: ((notice: Notice) => void) | undefined
  readonly onAcknowledgement: (ack: Acknowledgement) => void
  /** For a store that does notice when delivery stops. */
  readonly onLost?: () => void
}

/**
 * A holder's interests are a bitmap: `GROUP_BITS` for collections, then a power of two for tags. It is interested in a
 * tag if both of the tag's bits are set.
 */
export const GROUP_BITS = 128

export function groupBit(tag: string): number {
  let hash = 0
  for (let index = 0, end = tag.indexOf('#'); index < end; index++) hash = Math.imul(hash, 31) + tag.charCodeAt(index)
  return (hash >>> 0) % (GROUP_BITS - 1)
}

/** Sixteen bits, of which a smaller bitmap uses the lowest. */
export function tagHash(tag: string): number {
  const hash = hashText(tag)
  return (hash ^ (hash >>> 16)) & 0xffff
}

export const tagBit = (tag: string, bitmap: Buffer): number =>
  GROUP_BITS + (tagHash(tag) % (8 * bitmap.length - GROUP_BITS))
