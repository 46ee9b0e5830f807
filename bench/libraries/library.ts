import type { Settings } from '../harness/case.ts'
import type { Value } from '../harness/values.ts'

export const TTL_MS = 3_600_000
/** Local tiers hold every id of a workload. */
export const NEAR_ENTRIES = 100_000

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
  readonly tagged?: boolean
  readonly load: (id: number) => Promise<Value>
}

/** What each module here returns from `open(options)`. */
export interface Library {
  readonly get: (id: number) => Promise<Value | undefined>
  /** Only where the library has a batch read. */
  readonly getMany?: (ids: number[]) => Promise<(Value | undefined)[]>
  readonly invalidate: (id: number) => Promise<unknown>
}
