/** What is remembered of each statement's text, and counted for its shape. */
import { LRUCache } from 'lru-cache'
import type { StatementStats } from '../contract/api.ts'
import { shapeOf } from './analysis/shape.ts'
import { type Effects, effectsOf, MAX_PARSED_LENGTH } from './analysis/statement.ts'
import { digest } from './tags.ts'

const MAX_SHAPES = 1_000
const MAX_SHOWN_LENGTH = 2_000
export const TEXT_LIMITS = { max: 20_000, maxSize: 8_000_000 }

/** A miss costs one credit, so a shape stays cached while a fifth of its reads hit. */
const CREDIT_FOR_HIT = 4
const MAX_CREDIT = 500
const TRY_EVERY = 512

export class Shape {
  readonly text: string
  hits = 0
  misses = 0
  passes = 0
  reason: string | undefined
  wholeTables: readonly string[] = []
  #credit = MAX_CREDIT
  /** A number of passes. */
  #nextTrial = 0
  /** As of its last plan: it can be sent as it is, since it writes nothing and changes no setting. */
  isHarmless = false
  isSampleDue = false

  constructor(text: string) {
    this.text = text
  }

  get isWorthTrying(): boolean {
    return this.#credit > 0 && this.hits + this.misses > 0
  }

  /** A shape that seldom hits is only tried now and then, until it hits again. */
  admits(): boolean {
    return this.#credit > 0 || this.passes >= this.#nextTrial
  }

  noteTried(): void {
    this.#nextTrial = this.passes + TRY_EVERY
  }

  hit(): void {
    this.hits++
    this.#credit = Math.min(MAX_CREDIT, this.#credit + CREDIT_FOR_HIT)
  }

  miss(): void {
    this.misses++
    if (this.#credit > 0) this.#credit--
  }

  pass(reason: string): void {
    this.passes++
    this.reason = reason
  }
}

export class Statement {
  readonly text: string
  /** It has the comment that keeps it out of the cache. */
  readonly isUncached: boolean
  /** Only if it starts as a read does. */
  readonly shape: Shape | undefined
  #effects: Effects | undefined
  #digest: string | undefined

  constructor(text: string, shape: Shape | undefined) {
    this.text = text
    this.shape = shape
    this.isUncached = /\/\*\s*uncached\s*\*\//i.test(text)
  }

  get effects(): Effects {
    this.#effects ??= effectsOf(this.text)
    return this.#effects
  }

  get digest(): string {
    this.#digest ??= digest(this.text)
    return this.#digest
  }
}

export class Statements {
  readonly #byText = new LRUCache<string, Statement>({ ...TEXT_LIMITS, sizeCalculation: ({ text }) => text.length + 1 })
  readonly #shapes = new LRUCache<string, Shape>({
    ...TEXT_LIMITS,
    max: MAX_SHAPES,
    sizeCalculation: (_, text) => text.length,
  })

  get(text: string): Statement {
    let statement = this.#byText.get(text)
    if (!statement) {
      const isShort = text.length <= MAX_PARSED_LENGTH
      statement = new Statement(
        text,
        isShort && !/^\s*(insert|update|delete)/i.test(text) ? this.#shapeOf(text) : undefined,
      )
      if (isShort) this.#byText.set(text, statement)
    }
    return statement
  }

  stats(): StatementStats[] {
    const reads = ({ hits, misses, passes }: Omit<StatementStats, 'shape'>): number => hits + misses + passes
    return [...this.#shapes.values()]
      .filter((shape) => reads(shape) > 0)
      .sort((one, other) => reads(other) - reads(one))
      .map(({ text, hits, misses, passes, reason, wholeTables }) => ({
        shape: text,
        hits,
        misses,
        passes,
        reason,
        wholeTables,
      }))
  }

  #shapeOf(statement: string): Shape | undefined {
    const text = shapeOf(statement)
    if (!/^[\s(;]*(select|with|table|values)\b/i.test(text)) return undefined
    let shape = this.#shapes.get(text)
    if (!shape) {
      shape = new Shape(text.slice(0, MAX_SHOWN_LENGTH))
      this.#shapes.set(text, shape)
    }
    return shape
  }
}
