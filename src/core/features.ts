/** What the core needs from the modules beside it. They are passed in, so that it imports none of them. */
import type { Board } from './board.ts'
import type { Internals } from './internals.ts'
import type { Link } from './link.ts'
import type { HotId } from './meter.ts'
import type { NearTier } from './near-tier.ts'
import type { Policy } from './options.ts'
import type { Sighting } from './peeks.ts'
import type { Lookup, Request } from './request.ts'
import type { Space } from './space.ts'

export interface Features {
  near(link: Link, board: Board): NearTier
  /** `getOrLoad` has no policy of its own, and is compared only in the mode `shadow`. */
  sampler(internals: Internals, space: Space, policy: Policy | undefined): Sampler
  filter(internals: Internals, space: Space, policy: Policy): Filter
  fleet(internals: Internals): Fleet
}

/** Compares cached values with the loader's. */
export interface Sampler {
  /** Called for every hit; picks its share. */
  offer(id: unknown, idText: string | number, scope: string | undefined): void
  /** `loaded` was loaded after the sighting, and is not kept. */
  compare(lookup: Lookup, sighting: Sighting, loaded: unknown): void
}

/** Knows which ids cannot exist. */
export interface Filter {
  readonly isReady: boolean
  /** Settles the requests for such ids. Never rejects. */
  answer(misses: readonly Request[]): Promise<void>
}

/** The other processes that use this store and prefix. */
export interface Fleet {
  hotIds(collection: string): Promise<HotId[]>
}

/** Sees each call of a loader. */
export interface Tracer {
  /** Runs in the context of a caller that is going to the store. */
  capture(): unknown
  /** `causes` are what `capture` returned for the callers that the load is for. */
  aroundLoad(
    load: { collection: string; ids: number; causes: unknown[]; signal: AbortSignal },
    call: () => unknown,
  ): unknown
}
