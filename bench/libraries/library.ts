import type { Settings } from '../harness/case.ts'
import type { Value, ValueKind } from '../harness/values.ts'
import type { IdKind } from './ids.ts'

export const TTL_MS = 3_600_000
/** Local tiers hold every id of a workload. */
export const NEAR_ENTRIES = 100_000

/** With the feature `stale`, values are due for a reload this soon, and are served meanwhile. */
export const FRESH_MS = 100

export interface Connection {
  readonly url: string
  /** `url` is one node of a Cluster. */
  readonly cluster?: boolean
  /** Turns on ioredis's automatic pipelining, which only slows a lone command. */
  readonly pipelining?: boolean
}

export interface LibraryOptions extends Connection {
  readonly prefix: string
  readonly client: Settings['client']
  /** Adds a local tier, which gives each caller a copy or may share one object. */
  readonly near?: 'copy' | 'shared'
  /** Other processes write too, so the local tier must hear from them. */
  readonly bus?: boolean
  /** No Redis at all. */
  readonly memory?: boolean
  /** A peer that has no equivalent does without. */
  readonly feature?: 'tags' | 'stale' | 'sample' | 'shape' | 'getOrLoad' | 'counter'
  readonly idKind?: IdKind
  readonly value?: ValueKind
  /** The URL of another build of unstale. */
  readonly build?: string
  readonly loadMany?: (ids: number[]) => Promise<Map<number, Value>>
  readonly load: (id: number) => Promise<Value>
}

/** What each module here returns from `open(options)`. */
export interface Library {
  readonly get: (id: number) => Promise<Value | undefined>
  /** Only where the library has a batch read. */
  readonly getMany?: (ids: number[]) => Promise<(Value | undefined)[]>
  /** Whether `getMany` also loads what is missing. */
  readonly loadsBatches?: boolean
  readonly invalidate: (id: number) => Promise<unknown>
  /** Only where it is more than a commit followed by `invalidate`. */
  readonly write?: (id: number, commit: () => Promise<unknown>) => Promise<unknown>
  readonly writeThrough?: (id: number, commit: () => Promise<Value>) => Promise<unknown>
  readonly invalidateTag?: (id: number) => Promise<unknown>
  readonly counter?: { increment(id: number): Promise<unknown>; get(id: number): Promise<number> }
}

export const tagsOf = (id: number): string[] => [`item:${id}`, `group:${id % 100}`]

export const openLibrary = async (name: string, options: LibraryOptions): Promise<Library> =>
  (await import(`./${name}.ts`)).open(options)
