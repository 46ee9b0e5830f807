import { LRUCache } from 'lru-cache'
import {
  type EntryChange,
  type EntryRecord,
  type Fill,
  HANDOFF_MS,
  type Lease,
  type LeaseOptions,
  type LeaseRequest,
  type LeaseResult,
  type Stored,
  TOMBSTONE_MS,
  WRITE_LEASE_MS,
} from '../../contract/entries.ts'
import type { Outcome } from '../outcomes.ts'
import { GuardTable } from './guards.ts'

interface Value {
  readonly token: string
  readonly data: Buffer
  readonly expiresAt: number
  readonly handoff: boolean
}

interface HeldLease {
  readonly token: string
  readonly nonce: string
  readonly takenAt: number
  expiresAt: number
  /** Set once someone has been told `busy`. */
  waiting?: { readonly ended: Promise<void>; readonly end: () => void }
}

interface Slot {
  readonly shape: number
  value?: Value | undefined
  lease?: HeldLease | undefined
}

const ENTRY_OVERHEAD_BYTES = 400

export class MemoryEntries {
  readonly slots: LRUCache<string, Slot[]>
  /** Kept apart from the slots, so that a flood of values cannot evict a guard. */
  readonly guards = new GuardTable()
  readonly tombstones = new LRUCache<string, { version: string; expiresAt: number }>({
    maxSize: 100_000,
    sizeCalculation: () => 1,
  })
  #issuedTokens = 0

  constructor(maxBytes: number) {
    this.slots = new LRUCache({
      maxSize: maxBytes,
      sizeCalculation: (slots, key) =>
        slots.reduce((bytes, slot) => bytes + ENTRY_OVERHEAD_BYTES + (slot.value?.data.length ?? 0), key.length + 1),
    })
  }

  read(key: string, shape: number, now: number): Stored | null {
    const value = this.#liveSlot(key, shape, now)?.value
    return value && !value.handoff ? stored(value, now) : null
  }

  acquire(key: string, request: LeaseRequest, options: LeaseOptions, now: number): LeaseResult {
    if (/* @entry-guarded */ this.guards.stateOf(key, now) === 'guarded') return { kind: 'guarded' }
    const { value, lease } = this.#liveSlot(key, request.shape, now) ?? {}
    if (value && value.token !== request.rejected) {
      if (!value.handoff) return { kind: 'value', stored: stored(value, now) }
      if (value.token === request.awaited) return { kind: 'handoff', stored: stored(value, now) }
    }
    if (lease?.nonce === options.nonce) return { kind: 'leased', token: lease.token }
    if (lease) {
      lease.waiting ??= newWaiting()
      return { kind: 'busy', token: lease.token, ended: lease.waiting.ended }
    }
    return { kind: 'leased', token: this.#lease(key, request.shape, value, options, now) }
  }

  renew(key: string, ref: Lease, leaseMs: number, now: number): void {
    const lease = this.#liveSlot(key, ref.shape, now)?.lease
    if (lease?.token === ref.token) lease.expiresAt = now + leaseMs
  }

  fill(key: string, fill: Fill, now: number): boolean {
    const { value, lease } = this.#liveSlot(key, fill.shape, now) ?? {}
    if (/* @lease-token */ lease?.token !== fill.token) return false
    const { token, data, handoff } = fill
    const isOutdated = data !== undefined && /* @fill-tombstone */ (fill.version ?? '') < this.#tombstone(key, now)
    const expiresAt = Math.min(
      /* @ttl-from-lease */ lease.takenAt + fill.ttlMs,
      handoff ? /* @handoff-end */ now + HANDOFF_MS : Number.POSITIVE_INFINITY,
    )
    const keep = data && !isOutdated && expiresAt > now && (!handoff || lease.waiting)
    const earlier = data || handoff ? undefined : value
    this.#put(key, fill.shape, keep ? { token, data: ownCopy(data), expiresAt, handoff } : earlier, undefined)
    lease.waiting?.end()
    return !isOutdated
  }

  invalidate(key: string, change: EntryChange, now: number): Outcome {
    const { guard = '', version = '', takeLease, offer } = change
    const slots = this.slots.peek(key) ?? []
    const offered = offer && slots.find(({ lease }) => lease?.token === offer.ticket)
    for (const slot of slots) /* @wake-waiters */ slot.lease?.waiting?.end()
    /* @drop-slots */ this.slots.delete(key)
    const outcome = this.guards.change(key, change, now)
    if (version && version >= this.#tombstone(key, now))
      this.tombstones.set(key, { version, expiresAt: now + TOMBSTONE_MS })
    if (offered) {
      this.#put(key, offered.shape, undefined, offered.lease)
      this.fill(key, { ...offer, key, shape: offered.shape, token: offer.ticket, version, handoff: false }, now)
    }
    if (takeLease && /* @only-guard */ this.guards.peek(key)?.size === 1)
      outcome.ticket = this.#lease(key, takeLease.shape, undefined, { nonce: guard, leaseMs: WRITE_LEASE_MS }, now)
    return outcome
  }

  inspect(key: string, now: number): EntryRecord[] {
    const records: EntryRecord[] = []
    const add = (kind: EntryRecord['kind'], expiresAt = now, more = {}): void => {
      if (expiresAt > now) records.push({ kind, leftMs: expiresAt - now, ...more })
    }
    for (const { shape, value, lease } of this.slots.peek(key) ?? []) {
      add(value?.handoff ? 'handoff' : 'value', value?.expiresAt, { shape, data: value?.data })
      add('lease', lease?.expiresAt, { shape })
    }
    for (const { expiresAt } of this.guards.peek(key)?.values() ?? []) add('guard', expiresAt)
    add('tombstone', this.tombstones.peek(key)?.expiresAt)
    return records
  }

  /** The empty text, which is older than every version, if none stands. */
  #tombstone(key: string, now: number): string {
    const tombstone = this.tombstones.get(key)
    return tombstone && tombstone.expiresAt > now ? tombstone.version : ''
  }

  #liveSlot(key: string, shape: number, now: number): Slot | undefined {
    const slot = this.slots.get(key)?.find((candidate) => candidate.shape === shape)
    if (slot?.value && slot.value.expiresAt <= now) /* @drop-value */ slot.value = undefined
    if (slot?.lease && slot.lease.expiresAt <= now) slot.lease = undefined
    return slot
  }

  #lease(key: string, shape: number, value: Value | undefined, { nonce, leaseMs }: LeaseOptions, now: number): string {
    const token = `${nonce}.${++this.#issuedTokens}`
    this.#put(key, shape, value, { token, nonce, takenAt: now, expiresAt: now + leaseMs })
    return token
  }

  #put(key: string, shape: number, value: Value | undefined, lease: HeldLease | undefined): void {
    const slots = this.slots.peek(key)?.filter((slot) => slot.shape !== shape) ?? []
    if (value || lease) slots.push({ shape, value, lease })
    this.slots.set(key, slots.length > 0 ? slots : undefined)
  }
}

function stored({ data, token, expiresAt }: Value, now: number): Stored {
  return { data, token, ttlMs: expiresAt - now }
}

/** A slice of a pooled buffer would keep the whole pool alive, beyond the store's limit. */
function ownCopy(data: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(data.length)
  copy.set(data)
  return copy
}

function newWaiting(): NonNullable<HeldLease['waiting']> {
  let end = (): void => {}
  const ended = new Promise<void>((resolve) => {
    end = resolve
  })
  return { ended, end }
}
