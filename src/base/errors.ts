/** The stable `code` of an `UnstaleError`. `docs/operating.md` explains each. */
export type ErrorCode =
  | 'BAD_OPTION'
  | 'BAD_ID'
  | 'BAD_TAG'
  | 'BAD_SCOPE'
  | 'BAD_VALUE'
  | 'BAD_VERSION'
  | 'BAD_LOADER_RESULT'
  | 'VALUE_TOO_LARGE'
  | 'NOT_STORED'
  | 'LOAD_TIMEOUT'
  | 'LOAD_CYCLE'
  | 'REFRESH_FAILED'
  | 'FILTER_FAILED'
  | 'FLUSH_FAILED'
  | 'INCREMENTS_LOST'
  | 'INCREMENTS_IN_DOUBT'
  | 'LATER_FORMAT'
  | 'STALE_VALUE'
  | 'SAMPLE_FAILED'
  | 'OVERLOADED'
  | 'OVERTAKEN'
  | 'STORE_UNAVAILABLE'
  | 'INVALIDATION_FAILED'
  | 'GUARD_FAILED'
  | 'GUARD_LOST'
  | 'WRITE_ENDED'
  | 'FEED_BEHIND'
  | 'FEED_SETUP'
  | 'FEED_FAILED'
  | 'BAD_EVENT'
  | 'SQL_SETUP'
  | 'CLOSED'

const BRAND = Symbol.for('unstale.error')

/**
 * Every error of the library's own. It never holds a cached value or a password.
 * @example if (error instanceof UnstaleError) console.error(error.code, error.remedy)
 */
export class UnstaleError extends Error {
  override readonly name = 'UnstaleError'
  readonly code: ErrorCode
  readonly remedy: string

  static {
    Object.defineProperty(UnstaleError.prototype, BRAND, { value: true })
  }

  /** The ES and CommonJS builds each have this class, and one program may load both. */
  static override [Symbol.hasInstance](value: unknown): value is UnstaleError {
    return BRAND in Object(value)
  }

  constructor(code: ErrorCode, problem: string, remedy: string, cause?: unknown) {
    super(`${problem} ${remedy}`, cause === undefined ? undefined : { cause })
    this.code = code
    this.remedy = remedy
  }
}

/** Says what arrived without quoting it, since it may be a cached value or a URL with a password. */
export function kindOf(value: unknown): string {
  if (value === null || value === undefined || Number.isNaN(value)) return String(value)
  if (Array.isArray(value)) return 'an array'
  if (typeof (value as PromiseLike<unknown>).then === 'function') return 'a promise'
  if (value === '') return 'an empty string'
  return typeof value === 'object' ? 'an object' : `a ${typeof value}`
}
