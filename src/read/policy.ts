import type { Rule } from '../base/rules.ts'
import type { Load, LoadMany } from '../contract/api.ts'

/** How one collection, or one `getOrLoad` call, loads and keeps its values. */
export interface Policy {
  readonly load: Load<unknown, unknown> | undefined
  readonly loadMany: LoadMany<unknown, unknown> | undefined
  /** The loader comes with the call, and belongs to its caller. */
  readonly isInline: boolean
  /** The loader takes no id, so `undefined` is no mistake. */
  readonly mayLackId: boolean
  readonly normalize: ((id: unknown) => unknown) | undefined
  readonly tags: ((id: unknown, value: unknown) => Iterable<string>) | undefined
  /** 0 for a value that is not to be kept. */
  readonly ttlMs: number | ((value: unknown) => number)
  readonly notFoundTtlMs: number
  readonly loadTimeoutMs: number
  readonly onOvertaken: 'return' | 'retry' | 'throw'
  readonly frozen: boolean
  /** 0 without a near cache. */
  readonly nearBytes: number
  /** False where a value needs the store for more than being shared. */
  readonly mayReloadLocally: boolean
  readonly shape: string | undefined
  readonly optsOutOfScope: boolean
  readonly rules: readonly Rule[]
  readonly maxLagMs: number
  readonly tracksWrites: boolean
  readonly holdOffMs: number
  readonly rowVersion: ((value: unknown) => unknown) | undefined
  readonly staleWhileRevalidateMs: number
  readonly staleIfErrorMs: number
  readonly refreshAheadMs: number
  readonly sample: number
  readonly equals: ((cached: unknown, loaded: unknown) => boolean) | undefined
  readonly filter: FilterPolicy | undefined
}

export interface FilterPolicy {
  readonly ids: () => Iterable<unknown> | AsyncIterable<unknown> | PromiseLike<Iterable<unknown>>
  readonly notFound: null | undefined
  readonly rebuildEveryMs: number
}

export function ttlOf({ ttlMs, notFoundTtlMs }: Policy, value: unknown): number {
  if (value === null || value === undefined) return notFoundTtlMs
  return typeof ttlMs === 'number' ? ttlMs : ttlMs(value)
}
