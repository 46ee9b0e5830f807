import { UnstaleError } from '../../base/errors.ts'
import { EXTENSION, type Extension } from '../../cache/extension.ts'
import { ORIGIN } from './instances.ts'
import type { CacheManager } from './manager.ts'

// The little that is needed of Nest and RxJS, so that neither is a dependency.
interface Observer {
  next(value: unknown): void
  error(error: unknown): void
  complete(): void
}
interface Observable {
  subscribe(observer: Observer): unknown
}
interface ExecutionContext {
  getHandler(): { readonly name: string }
  getClass(): { readonly name: string }
}
interface StockInterceptor {
  readonly cacheManager: CacheManager & { [EXTENSION]?: Extension }
  readonly reflector: { get<T>(key: string, target: unknown): T | undefined }
  trackBy(context: ExecutionContext): string | undefined | Promise<string | undefined>
  setHeadersWhenHttp?(context: ExecutionContext, hit: unknown): void
}
type Ttl = number | ((context: ExecutionContext) => number | Promise<number>)

const TTL_METADATA = 'cache_module:cache_ttl'
const SSE_METADATA = '__sse__'
const ROUTE_METADATA = ['path', 'host', '__version__']

/**
 * Given Nest's `CacheInterceptor`, returns a subclass that runs the handler inside one `wrap`. The stock one calls
 * `get` and then `set`, which stores a response that a write has overtaken.
 *
 * Errors, files and event streams are never cached or shared, and responses are not sampled. A handler counts as a
 * load, so at most `maxConcurrentLoads` run at once. An instance with private, non-enumerable or symbol fields, or a
 * native base class, needs an entry in `types`; without one it is sent uncached, and the fault goes to `onError`.
 * @example
 * export class FreshInterceptor extends freshInterceptor(CacheInterceptor) {}
 */
export function freshInterceptor<Stock extends new (...args: never[]) => { intercept(...args: never[]): unknown }>(
  CacheInterceptor: Stock,
): Stock {
  if (typeof CacheInterceptor?.prototype?.trackBy !== 'function') {
    const remedy = "Pass the class CacheInterceptor of '@nestjs/cache-manager', or a subclass."
    throw new UnstaleError('BAD_OPTION', 'freshInterceptor did not get a cache interceptor.', remedy)
  }
  class FreshCacheInterceptor extends (CacheInterceptor as unknown as new () => StockInterceptor) {
    async intercept(context: ExecutionContext, next: { handle(): Observable }): Promise<Observable> {
      const key = this.reflector.get(SSE_METADATA, context.getHandler()) ? undefined : await this.trackBy(context)
      if (!key) return next.handle()
      const given =
        this.reflector.get<Ttl>(TTL_METADATA, context.getHandler()) ??
        this.reflector.get<Ttl>(TTL_METADATA, context.getClass())
      const ttl = async (): Promise<number | undefined> => (typeof given === 'function' ? given(context) : given)
      const onLookup = (hit: unknown): void => this.setHeadersWhenHttp?.(context, hit)
      const origin = this.#origin(context)
      const response = await respond(this.cacheManager, { key, ttl, origin }, () => lastValue(next.handle()), onLookup)
      return single(next.handle(), response)
    }

    /** Two versions of a controller often differ only in their routes and in the DTOs that they import. */
    #origin(context: ExecutionContext): string {
      const routes = [context.getClass(), context.getHandler()].map((target) => [
        target.name,
        ...ROUTE_METADATA.map((name) => String(this.reflector.get(name, target))),
      ])
      return routes.join()
    }
  }
  return FreshCacheInterceptor as unknown as Stock
}

/** Only a response that can be cached is shared. After an error or a stream, each request runs its own handler. */
async function respond(
  manager: StockInterceptor['cacheManager'],
  { key, ttl, origin }: { key: string; ttl: () => Promise<number | undefined>; origin: string },
  handle: () => Promise<unknown>,
  onLookup: (hit: unknown) => void,
): Promise<unknown> {
  const extension = manager[EXTENSION]
  if (!extension) {
    const remedy = "Provide cacheManager(cache, options) of 'unstale/cache-manager' in place of CacheModule."
    throw new UnstaleError('BAD_OPTION', 'CACHE_MANAGER is not backed by unstale.', remedy)
  }
  const miss = async (): Promise<unknown> => {
    onLookup(undefined)
    return handle()
  }
  let own: Promise<unknown> | undefined

  const load = (): Promise<unknown> => {
    own = miss()
    return own.then(
      (response) => (isStream(response) ? undefined : response),
      () => undefined,
    )
  }

  // A handler belongs to its request, and must not run again once that has been answered.
  const wrap = async (): Promise<unknown> =>
    manager.wrap(key, Object.assign(load, { [ORIGIN]: origin }), { ttl: await ttl(), refreshThreshold: 0, sample: 0 })
  // As with Nest's own interceptor, no fault of the cache fails a request.
  const cached = await wrap().catch((error) => extension.report(error))
  if (own) return own
  if (cached === undefined || cached === null) return miss()
  onLookup(cached)
  return cached
}

function isStream(response: unknown): boolean {
  const { getStream, [Symbol.asyncIterator]: iterate, [Symbol.toStringTag]: tag } = Object(response)
  return typeof getStream === 'function' || typeof iterate === 'function' || tag === 'Response'
}

function lastValue(source: Observable): Promise<unknown> {
  let last: unknown
  return new Promise((resolve, reject) => {
    const next = (value: unknown): void => {
      last = value
    }
    source.subscribe({ next, error: reject, complete: () => resolve(last) })
  })
}

/** An observable of the same class as `like`, which does nothing until it is subscribed to. */
function single(like: Observable, value: unknown): Observable {
  return new (like.constructor as new (emit: (observer: Observer) => void) => Observable)((observer) => {
    observer.next(value)
    observer.complete()
  })
}
