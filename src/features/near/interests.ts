import { GROUP_BITS, groupBit, tagHash } from '../../contract/near.ts'

const MIN_TAG_BITS = 256
const MAX_TAG_BITS = 65_536
/** So that few writes to other ids are taken for ones that this process holds. */
const BITS_PER_INTEREST = 64
/** Interests without a copy are forgotten after one or two of these, or when there are this many. */
const SWEEP_EVERY_MS = 30_000
const MAX_UNUSED = 100_000
/** After this many notices that ended no copy worth having, a tag is left alone for a while. A `write` sends two. */
const MAX_STRIKES = 8
const BAN_MS = 5_000
const READS_THAT_EXCUSE = 8
/** From this rate on, several readers would wait for each reload. */
const HOT_READS_PER_MS = 1
const RATE_MEMORY_MS = 50

/** The tags that share a pair of bits, and the copies that depend on them. */
export class Interest<Copy> {
  /** What the store answered after this mark may be kept. Infinite until the store knows of the interest. */
  clearFrom = Number.POSITIVE_INFINITY
  isWanted = true
  strikes = 0
  bannedUntil = 0
  /** Since the rate was last worked out. */
  reads = 0
  #readsPerMs = 0
  #ratedAt = 0
  /** Most have one copy at most. */
  #first: Copy | undefined
  #others: Set<Copy> | undefined

  get isUnused(): boolean {
    return this.#first === undefined && !this.#others?.size
  }

  isHot(now: number): boolean {
    this.#readsPerMs = (this.#readsPerMs * RATE_MEMORY_MS + this.reads) / (RATE_MEMORY_MS + now - this.#ratedAt)
    this.reads = 0
    this.#ratedAt = now
    return this.#readsPerMs >= HOT_READS_PER_MS
  }

  copies(): Copy[] {
    return [...(this.#first === undefined ? [] : [this.#first]), ...(this.#others ?? [])]
  }

  add(copy: Copy): void {
    if (this.#first === undefined) this.#first = copy
    else {
      this.#others ??= new Set()
      this.#others.add(copy)
    }
  }

  delete(copy: Copy): void {
    if (this.#first === copy) this.#first = undefined
    else this.#others?.delete(copy)
  }
}

const slotOf = (tag: string): number => (groupBit(tag) << 16) | tagHash(tag)

/** The tags of one partition that this process wants to hear of. Writers wait for it only when they change one. */
export class Interests<Copy> {
  readonly #bySlot = new Map<number, Interest<Copy>>()
  readonly #banned: Interest<Copy>[] = []
  #unsent: Interest<Copy>[] = []
  /** Undefined when it has to be drawn anew. */
  #bitmap: Buffer | undefined
  #sweptAt: number
  #sizeAfterSweep = 0

  constructor(now: number) {
    this.#sweptAt = now
  }

  get size(): number {
    return this.#bySlot.size
  }

  get hasUnsent(): boolean {
    return this.#unsent.length > 0
  }

  all(): Iterable<Interest<Copy>> {
    return this.#bySlot.values()
  }

  find(tag: string): Interest<Copy> | undefined {
    return this.#bySlot.get(slotOf(tag))
  }

  want(tag: string): Interest<Copy> {
    const slot = slotOf(tag)
    let interest = this.#bySlot.get(slot)
    if (!interest) {
      interest = new Interest()
      this.#bySlot.set(slot, interest)
      this.#unsent.push(interest)
      if (this.#bitmap) draw(this.#bitmap, slot)
    }
    interest.isWanted = true
    return interest
  }

  /** A tag that is written about as often as it is read costs its writers more than it saves. */
  noteWaste(interest: Interest<Copy>, now: number): void {
    // Its readers may be many, and all waiting for a load.
    if (interest.reads >= READS_THAT_EXCUSE) interest.strikes = 0
    if (interest.isHot(now) || ++interest.strikes < MAX_STRIKES || !interest.isUnused || interest.bannedUntil > 0)
      return
    interest.bannedUntil = now + BAN_MS
    interest.clearFrom = Number.POSITIVE_INFINITY
    this.#bitmap = undefined
    this.#banned.push(interest)
  }

  /** The bitmap to send, and what to call with a mark once the store has it. */
  take(now: number): { bitmap: Buffer; settle(mark: number | undefined): void } {
    while (this.#banned.length > 0 && this.#banned[0].bannedUntil <= now) {
      this.#unsent.push(
        Object.assign(this.#banned.shift() as Interest<Copy>, { bannedUntil: 0, strikes: MAX_STRIKES / 2 }),
      )
      this.#bitmap = undefined
    }
    if (now >= this.#sweptAt + SWEEP_EVERY_MS) this.#sweep(now, false)
    else if (this.size > this.#sizeAfterSweep + MAX_UNUSED) this.#sweep(now, true)
    const bits = Math.min(
      MAX_TAG_BITS,
      Math.max(MIN_TAG_BITS, 2 ** Math.ceil(Math.log2(this.size * BITS_PER_INTEREST))),
    )
    if (this.#bitmap?.length !== (GROUP_BITS + bits) / 8) {
      this.#bitmap = Buffer.alloc((GROUP_BITS + bits) / 8)
      for (const [slot, { bannedUntil }] of this.#bySlot) if (bannedUntil === 0) draw(this.#bitmap, slot)
    }
    const sent = this.#unsent.filter(({ bannedUntil }) => bannedUntil === 0)
    this.#unsent = []
    const settle = (mark: number | undefined): void => {
      if (mark === undefined) this.#unsent = [...sent, ...this.#unsent]
      else for (const interest of sent) if (interest.bannedUntil === 0) interest.clearFrom = mark
    }
    return { bitmap: Buffer.from(this.#bitmap), settle }
  }

  forgetUnused(now: number): void {
    this.#sweep(now, true)
  }

  #sweep(now: number, isThorough: boolean): void {
    for (const [slot, interest] of this.#bySlot) {
      if (interest.isUnused && (isThorough || !interest.isWanted)) this.#bySlot.delete(slot)
      interest.isWanted = false
    }
    this.#unsent = this.#unsent.length > MAX_UNUSED ? [...this.all()].filter(isUnconfirmed) : this.#unsent
    this.#sweptAt = now
    this.#sizeAfterSweep = this.size
    this.#bitmap = undefined
  }
}

const isUnconfirmed = ({ clearFrom }: Interest<unknown>): boolean => clearFrom === Number.POSITIVE_INFINITY

function draw(bitmap: Buffer, slot: number): void {
  const group = slot >> 16
  const tag = GROUP_BITS + ((slot & 0xffff) % (8 * bitmap.length - GROUP_BITS))
  bitmap[group >> 3] |= 1 << (group & 7)
  bitmap[tag >> 3] |= 1 << (tag & 7)
}
