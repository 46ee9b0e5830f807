import { LRUCache } from 'lru-cache'
import {
  type Claim,
  type EntryRef,
  type Fill,
  HANDOFF_MS,
  type Lease,
  type LeaseRequest,
  type Stored,
  type Target,
} from '../../core/store.ts'
import { changeGuards, dropLapsed, type Guards } from './guards.ts'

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
  readonly guards: LRUCache<string, Guards>
  #issuedTokens = 0

  constructor(maxBytes: number) {
    this.slots = new LRUCache({
      maxSize: maxBytes,
      sizeCalculation: (slots, key) =>
        slots.reduce((bytes, slot) => bytes + ENTRY_OVERHEAD_BYTES + (slot.value?.data.length ?? 0), key.length + 1),
    })
    this.guards = new LRUCache({ maxSize: 1_000_000, sizeCalculation: (guards) => guards.size })
  }

  read(ref: EntryRef, now: number): Stored | undefined {
    const value = this.#liveSlot(ref, now)?.value
    return value && !value.handoff ? stored(value, now) : undefined
  }

  acquire(request: LeaseRequest, nonce: string, leaseMs: number, now: number): Claim {
    if (this.#isGuarded(request.key, now)) return { kind: 'guarded' }
    const { value, lease } = this.#liveSlot(request, now) ?? {}
    if (value && value.token !== request.rejected) {
      if (!value.handoff) return { kind: 'value', stored: stored(value, now) }
      if (value.token === request.awaited) return { kind: 'handoff', stored: stored(value, now) }
    }
    if (lease?.nonce === nonce) return { kind: 'leased', token: lease.token }
    if (lease) {
      lease.waiting ??= newWaiting()
      return { kind: 'busy', token: lease.token, ended: lease.waiting.ended }
    }
    const token = `${nonce}.${++this.#issuedTokens}`
    // A handoff stays for those who are still on their way to collect it.
    const handoff = value?.handoff ? value : undefined
    this.#put(request, handoff, { token, nonce, takenAt: now, expiresAt: now + leaseMs })
    return { kind: 'leased', token }
  }

  renew(ref: Lease, leaseMs: number, now: number): void {
    const lease = this.#liveSlot(ref, now)?.lease
    if (lease?.token === ref.token) lease.expiresAt = now + leaseMs
  }

  fill(fill: Fill, now: number): boolean {
    const lease = this.#liveSlot(fill, now)?.lease
    if (lease?.token !== fill.token) return false
    const { token, data, handoff } = fill
    const expiresAt = Math.min(lease.takenAt + fill.ttlMs, handoff ? now + HANDOFF_MS : Number.POSITIVE_INFINITY)
    const keep = data && expiresAt > now && (!handoff || lease.waiting)
    this.#put(fill, keep ? { token, data: ownCopy(data), expiresAt, handoff } : undefined, undefined)
    lease.waiting?.end()
    return true
  }

  invalidate(target: Target, now: number): boolean {
    const { key } = target
    for (const slot of this.slots.peek(key) ?? []) slot.lease?.waiting?.end()
    this.slots.delete(key)
    const guards: Guards = new Map(this.guards.get(key))
    const held = changeGuards(guards, target, now)
    this.guards.set(key, guards.size > 0 ? guards : undefined)
    return held
  }

  #isGuarded(key: string, now: number): boolean {
    const guards = this.guards.get(key)
    if (!guards) return false
    dropLapsed(guards, now)
    return guards.size > 0 || !this.guards.delete(key)
  }

  #liveSlot({ key, shape }: EntryRef, now: number): Slot | undefined {
    const slot = this.slots.get(key)?.find((candidate) => candidate.shape === shape)
    if (slot?.value && slot.value.expiresAt <= now) slot.value = undefined
    if (slot?.lease && slot.lease.expiresAt <= now) slot.lease = undefined
    return slot
  }

  #put({ key, shape }: EntryRef, value: Value | undefined, lease: HeldLease | undefined): void {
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
