/** What a cache is made of, and what it needs of the features, which are passed in so that it imports none of them. */
import type { Runtime } from '../base/runtime.ts'
import type { CollectionStats, Health, HotId, Inspection } from '../contract/api.ts'
import type { NearCopies } from '../read/near-copies.ts'
import type { Parts } from '../read/parts.ts'
import type { Policy } from '../read/policy.ts'
import type { Reader } from '../read/reader.ts'
import type { Request, State } from '../read/request.ts'
import type { Watermarks } from '../tags/watermarks.ts'
import type { StoreClient } from '../transport/client.ts'
import type { Holders } from '../write/invalidator.ts'
import type { Target } from '../write/target.ts'
import type { Writer } from '../write/writer.ts'
import type { CacheSettings } from './options.ts'
import type { Scopes } from './scopes.ts'

/** The collection behind `getOrLoad`. */
export const KEYS = '(keys)'

export interface Core {
  readonly settings: CacheSettings
  readonly runtime: Runtime
  readonly parts: Parts
  readonly reader: Reader
  readonly writer: Writer
  readonly near: Near
  readonly scopes: Scopes | undefined
  /** By name: the user's collections, that of `getOrLoad`, and those of extensions. */
  readonly states: Map<string, State>
  /** What `close` does first. */
  readonly beforeClose: Set<() => Promise<void>>
  isClosed: boolean
  stats(): Record<string, CollectionStats>
  health(): Health
  /** Asks the features for each collection's read strategy again. */
  recompose(): void
}

export interface Near extends Holders {
  readonly holdsLease: boolean
  /** Makes room for a collection's copies, and this process a holder. */
  copies(state: State, maxBytes: number): NearCopies
  stopHolding(): Promise<void>
  close(): Promise<void>
}

export interface FeatureMakers {
  near(client: StoreClient, watermarks: Watermarks, prefix: string): Near
  others(core: Core): Features
}

export interface Features extends Pick<Parts, 'refresh' | 'rescue'> {
  /** Sets the seams that the policy needs. Entries whose loader comes with each call have a policy that says so. */
  attach(state: State, policy: Policy): Attachment
  writeThrough<R>(lookup: Request, target: Target, commit: () => R): Promise<Awaited<R>>
  inspect(lookup: Request, compares: boolean): Promise<Inspection<unknown>>
  readonly checks: {
    readonly checksEveryHit: boolean
    add(check: Promise<Error | undefined>): void
    checkEveryHit(): () => Promise<void>
    /** The read strategy of the mode `on` while hits are being compared. */
    routeOf(state: State, policy: Policy): ((request: Request) => void) | undefined
  }
  hotIds(collection: string): Promise<HotId[]>
}

/** The features of one collection. */
export interface Attachment {
  /** The read strategy of the mode `shadow`. */
  shadow(request: Request): void
  stats(): Pick<CollectionStats, 'feedLagMs' | 'filterReady'>
}

export const mayStore = ({ isClosed }: Core, { mode }: State): boolean =>
  !isClosed && (mode === 'on' || mode === 'shadow')
