/** What is remembered of each statement's text, and counted for its shape. */
import { LRUCache } from 'lru-cache'
import type { StatementStats } from '../../contract/api.ts'
import { renamesOnlyAliases, shapeOf, withNumberedAliases, withoutComments } from '../analysis/shape.ts'
import {
  type Effects,
  effectsOf,
  MAX_PARSED_LENGTH,
  obviousEffectsOf,
  parse,
  parser,
  worstEffectsOf,
} from '../analysis/statement.ts'

/** Twice as many are kept between two prunings. */
const MAX_SHAPES = 1_000
const MAX_SHOWN_LENGTH = 2_000
export const TEXT_LIMITS = { max: 20_000, maxSize: 8_000_000 }

/** A miss costs one credit, so a shape is stored while a fifth of its reads hit. */
const CREDIT_FOR_HIT = 4
const MAX_CREDIT = 500
const TRY_EVERY = 32

export class Shape {
  readonly text: string
  hits = 0
  misses = 0
  passes = 0
  reason: string | undefined
  wholeTables: readonly string[] = []
  missingIndex: string | undefined
  invalidated = 0
  /** How many of its results each cause has invalidated. */
  readonly causes = new Map<string, number>()
  /** What its misses and passes took, from the call to the server's answer. */
  missMs = 0
  passMs = 0
  /** For the catalog: the last plan of one of its statements. */
  lastPlan: unknown
  /** Its counts are among those that `stats` gives. */
  isListed = true
  #credit = MAX_CREDIT

  constructor(text: string) {
    this.text = text
  }

  get reads(): number {
    return this.hits + this.misses + this.passes
  }

  /** A shape that seldom hits is stored only now and then, until it hits again. */
  get isWorthStoring(): boolean {
    return this.#credit > 0 || this.reads % TRY_EVERY === 0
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

  noteInvalidated(cause: string): void {
    this.invalidated++
    if (this.causes.size < 20 || this.causes.has(cause)) this.causes.set(cause, (this.causes.get(cause) ?? 0) + 1)
  }
}

let lastId = 0

export class Statement {
  readonly id = ++lastId
  readonly text: string
  /** It has the comment that keeps it out of the cache. */
  readonly isUncached: boolean
  /** Only if it starts as a read does. */
  shape: Shape | undefined
  /** For the catalog, which it spares most searches. */
  lastPlan: unknown
  #effects: Effects | undefined

  constructor(text: string) {
    this.text = text
    this.isUncached = UNCACHED.test(text)
    this.#effects = obviousEffectsOf(text)
  }

  get effects(): Effects {
    if (parser.isLoaded) this.#effects ??= effectsOf(this.text)
    return this.#effects ?? worstEffectsOf(this.text)
  }
}

/** A shape that has been harmless before is taken for a read without parsing it. */
export function isRead<Call extends { readonly statement: Statement | undefined }>(
  call: Call,
): call is Call & { readonly statement: Statement & { readonly shape: Shape } } {
  const { statement } = call
  if (!statement?.shape) return false
  return statement.shape.lastPlan !== undefined || !parser.isLoaded || statement.effects.kind === 'read'
}

const UNCACHED = /\/\*\s*uncached\s*\*\//i
const WRITE = /^\s*(insert|update|delete)\s/i

export class Statements {
  readonly #byText = new LRUCache<string, Statement>({ ...TEXT_LIMITS, sizeCalculation: (_, text) => text.length + 1 })
  /** Writes with parameters, and texts with comments or generated aliases. Many never come again, so they must not push the others out. */
  readonly #byVariant = new LRUCache<string, Statement>({
    max: 500,
    maxSize: 1_000_000,
    sizeCalculation: (_, text) => text.length + 1,
  })
  readonly #onlyAliases = new WeakMap<Statement, boolean>()
  #shapes = new Map<string, Shape>()
  #shapeCharacters = 0

  /** Texts that differ only in their comments or generated aliases give one statement. */
  get(text: string): Statement {
    if (text.length > MAX_PARSED_LENGTH) return new Statement(text)
    const known = this.#byText.get(text) ?? this.#byVariant.get(text)
    if (known && known.shape?.isListed !== false) return known
    if (WRITE.test(text)) {
      const write = new Statement(text)
      if (text.includes('$1')) this.#byVariant.set(text, write)
      return write
    }
    const bare = UNCACHED.test(text) ? text : (withoutComments(text) ?? text)
    const numbered = parser.isLoaded ? withNumberedAliases(bare) : bare
    const shared = this.#remembered(numbered)
    const statement = numbered === bare || this.#hasOnlyAliases(shared) ? shared : this.#remembered(bare)
    if (parser.isLoaded && statement.text !== text) this.#byVariant.set(text, statement)
    return statement
  }

  /** The most read first. */
  stats(): StatementStats[] {
    return this.#busiest()
      .filter(([, shape]) => shape.reads > 0)
      .map(
        ([
          ,
          { text, hits, misses, passes, reason, wholeTables, missingIndex, invalidated, causes, missMs, passMs },
        ]) => ({
          shape: text,
          hits,
          misses,
          passes,
          reason,
          wholeTables,
          missingIndex,
          invalidated,
          invalidatedBy: Object.fromEntries(causes),
          missMs,
          passMs,
        }),
      )
  }

  #remembered(text: string): Statement {
    const statement = this.#byText.get(text) ?? new Statement(text)
    if (!statement.shape?.isListed) statement.shape = this.#shapeOf(text)
    this.#byText.set(text, statement)
    return statement
  }

  #hasOnlyAliases(statement: Statement): boolean {
    if (!this.#onlyAliases.has(statement))
      this.#onlyAliases.set(statement, statement.effects.kind === 'read' && renamesOnlyAliases(parse(statement.text)))
    return this.#onlyAliases.get(statement) as boolean
  }

  #shapeOf(statement: string): Shape | undefined {
    const text = shapeOf(statement)
    if (!/^[\s(;]*(select|with|table|values)\b/i.test(text)) return undefined
    const known = this.#shapes.get(text)
    if (known) return known
    if (this.#shapes.size >= 2 * MAX_SHAPES || this.#shapeCharacters >= TEXT_LIMITS.maxSize) this.#prune()
    // Cutting a string keeps the whole of it alive.
    const shape = new Shape(Buffer.from(text.slice(0, MAX_SHOWN_LENGTH)).toString())
    this.#shapes.set(text, shape)
    this.#shapeCharacters += text.length
    return shape
  }

  #prune(): void {
    const all = this.#busiest()
    this.#shapeCharacters = 0
    for (const [index, [text, shape]] of all.entries()) {
      shape.isListed = index < MAX_SHAPES && this.#shapeCharacters < TEXT_LIMITS.maxSize / 2
      if (shape.isListed) this.#shapeCharacters += text.length
    }
    this.#shapes = new Map(all.filter(([, shape]) => shape.isListed))
  }

  #busiest(): [string, Shape][] {
    return [...this.#shapes].sort(([, one], [, other]) => other.reads - one.reads)
  }
}
