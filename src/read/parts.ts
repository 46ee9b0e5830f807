import type { CapturedContext, Runtime } from '../base/runtime.ts'
import type { Codec } from '../codec/index.ts'
import type { Fence } from '../tags/fence.ts'
import type { Watermarks } from '../tags/watermarks.ts'
import type { StoreClient } from '../transport/client.ts'
import type { Request } from './request.ts'

/** What the steps of one cache's reads share. */
export interface Parts {
  readonly prefix: string
  readonly runtime: Runtime
  readonly client: StoreClient
  readonly codec: Codec
  readonly fence: Fence
  readonly watermarks: Watermarks
  /** The cache's extension API. */
  owner: object | undefined
  /** Whether a scoped collection's loader may run in this context. */
  suitsScope(context: CapturedContext, scope: string): boolean
  /** For a hit that is due to be reloaded. */
  refresh(request: Request, token: string): void
  /** For a request with `staleIfError` whose load has failed. */
  rescue(request: Request, error: unknown): void
  tracer: Tracer | undefined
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
