import { type Effect, GROUP_BITS, groupBit, PLACED, tagHash } from '../../contract/near.ts'
import { GUARD_MS } from '../../contract/tags.ts'

const MIN_TAG_BITS = 256
const MAX_TAG_BITS = 65_536
/** So that few writes to other ids are taken for ones that this process holds. */
const BITS_PER_INTEREST = 64
/** Interests without a copy are forgotten after one or two of these, or when there are this many. */
const SWEEP_EVERY_MS = 30_000
const MAX_UNUSED = 100_000
/** An id that is written this often with no read in between only keeps its writers waiting. */
export const MAX_UNREAD_WRITES = 8
const NOT_YET = Number.POSITIVE_INFINITY

/** What this process knows of one id or tag. Its times are marks of the near cache. */
export class Interest {
  /** Its two bits. */
  readonly slot: number
  /** From then on the store sends its notices. */
  registeredAt = NOT_YET
  /** The store had shown it to have no guard by then, and every notice since has said what it did to the guards. */
  knownFrom = NOT_YET
  /** Those placed since, by token, each with the time on this process's clock at which it lapses. The earliest is first. */
  guards: Map<string, number> | undefined
  /** Of an id, from a notice until it has a copy again: the token of the value that was held, and how many hold it. */
  invalidated: { readonly token: string; readonly holders: number } | undefined
  /** Its last load was. */
  isSlow = false
  isWanted = true
  unreadWrites = 0

  constructor(tag: string) {
    this.slot = (groupBit(tag) << 16) | tagHash(tag)
  }

  follow(effect: Effect | undefined, now: number): void {
    if (effect === undefined) this.knowFrom(NOT_YET)
    if (!effect || /* @known-from */ this.knownFrom /* @ */ === NOT_YET) return
    const token = effect.slice(1)
    this.guards?.delete(token)
    if (/* @guard-heard */ effect[0] === PLACED)
      this.guards = /* @earlier-guards */ (this.guards ?? /* @no-guards */ new Map()).set(token, now + GUARD_MS)
  }

  knowFrom(mark: number): void {
    this.knownFrom = mark
    this.guards = undefined
  }

  /** No notice tells of a guard that lapses, so only the store can say when it has. */
  forgetIfLapsed(now: number): void {
    if (this.guards?.size && now >= (this.guards.values().next().value as number))
      this.knowFrom(/* @guard-lapsed */ NOT_YET)
  }
}

/** The tags of one partition that this process wants to hear of. Writers wait for it only when they change one. */
export class Interests {
  readonly #byTag = new Map<string, Interest>()
  readonly #hasCopies: (tag: string) => boolean
  #unsent: Interest[] = []
  /** Left out of the next bitmap unless they are read first, since a hot id's notices may have come in a burst. */
  readonly #unread = new Set<string>()
  /** Undefined when it has to be drawn anew. */
  #bitmap: Buffer | undefined
  #sweptAt: number
  #sizeAfterSweep = 0

  constructor(hasCopies: (tag: string) => boolean, now: number) {
    this.#hasCopies = hasCopies
    this.#sweptAt = now
  }

  get size(): number {
    return this.#byTag.size
  }

  get hasUnsent(): boolean {
    return this.#unsent.length > 0
  }

  tags(): Iterable<string> {
    return this.#byTag.keys()
  }

  find(tag: string): Interest | undefined {
    return this.#byTag.get(tag)
  }

  want(tag: string): Interest {
    let interest = this.#byTag.get(tag)
    if (!interest) {
      interest = new Interest(tag)
      this.#byTag.set(tag, interest)
      this.#unsent.push(interest)
      if (this.#bitmap) draw(this.#bitmap, interest.slot)
    }
    interest.isWanted = true
    interest.unreadWrites = 0
    return interest
  }

  /** Call it once the write has dropped the tag's copies. */
  noteWrite(tag: string, interest: Interest): void {
    if (++interest.unreadWrites === MAX_UNREAD_WRITES) this.#unread.add(tag)
  }

  /** The bitmap to send, and what to call with a mark once the store has it. */
  take(now: number): { bitmap: Buffer; settle(mark: number | undefined): void } {
    for (const tag of this.#unread)
      if ((this.find(tag)?.unreadWrites ?? 0) >= MAX_UNREAD_WRITES && this.#byTag.delete(tag)) this.#bitmap = undefined
    this.#unread.clear()
    if (now >= this.#sweptAt + SWEEP_EVERY_MS) this.#sweep(now, false)
    else if (this.size > this.#sizeAfterSweep + MAX_UNUSED) this.#sweep(now, true)
    const bits = Math.min(
      MAX_TAG_BITS,
      Math.max(MIN_TAG_BITS, 2 ** Math.ceil(Math.log2(this.size * BITS_PER_INTEREST))),
    )
    if (this.#bitmap?.length !== (GROUP_BITS + bits) / 8) {
      this.#bitmap = Buffer.alloc((GROUP_BITS + bits) / 8)
      for (const { slot } of this.#byTag.values()) draw(this.#bitmap, slot)
    }
    const sent = this.#unsent
    this.#unsent = []
    const settle = (mark: number | undefined): void => {
      if (mark === undefined) this.#unsent = [...sent, ...this.#unsent]
      else for (const interest of sent) interest.registeredAt = mark
    }
    return { bitmap: Buffer.from(this.#bitmap), settle }
  }

  forgetUnused(now: number): void {
    this.#sweep(now, true)
  }

  #sweep(now: number, isThorough: boolean): void {
    for (const [tag, interest] of this.#byTag) {
      if ((isThorough || !interest.isWanted) && !this.#hasCopies(tag)) this.#byTag.delete(tag)
      interest.isWanted = false
    }
    if (this.#unsent.length > MAX_UNUSED)
      this.#unsent = [...this.#byTag.values()].filter(({ registeredAt }) => registeredAt === NOT_YET)
    this.#sweptAt = now
    this.#sizeAfterSweep = this.size
    this.#bitmap = undefined
  }
}

function draw(bitmap: Buffer, slot: number): void {
  const group = slot >> 16
  const tag = GROUP_BITS + ((slot & 0xffff) % (8 * bitmap.length - GROUP_BITS))
  bitmap[group >> 3] |= 1 << (group & 7)
  bitmap[tag >> 3] |= 1 << (tag & 7)
}
