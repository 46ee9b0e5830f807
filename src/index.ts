import { assembleCache } from './assemble.ts'
import type { Cache, CacheOptions } from './core/api.ts'
import { nodeRuntime } from './runtime.ts'

export type {
  Cache,
  CacheOptions,
  Collection,
  CollectionOptions,
  CollectionStats,
  FilterOptions,
  Health,
  Inspection,
  InvalidateOptions,
  InvalidationEvent,
  KeyOptions,
  LoadContext,
  ReadOptions,
  WarmOptions,
  WarmProgress,
  Write,
} from './core/api.ts'
export type { Duration } from './core/duration.ts'
export { type ErrorCode, UnstaleError } from './core/errors.ts'
export type { Id } from './core/ids.ts'
export type { HotId } from './core/meter.ts'
export type { Mode } from './core/modes.ts'
export type { Store } from './core/store.ts'
export type { DeepReadonly, ValueTypes } from './core/values/index.ts'
export type { RowVersion } from './core/versions.ts'
export type { StaleValueError } from './observe/sampler.ts'
export { type MemoryStoreOptions, memoryStore } from './stores/memory/index.ts'

export function createCache(options: CacheOptions): Cache {
  return assembleCache(options, nodeRuntime(options?.store?.embedded))
}
