import { extensionOf } from '../../cache/extension.ts'
import type { Cache } from '../../contract/api.ts'
import { type Build, buildAt } from './build-files.ts'
import { collectionReads } from './collection-reads.ts'
import { rendersOf } from './open.ts'
import { DO_NOT_STORE } from './queries.ts'
import { type Fence, graceOf, isDue, type Key, type Lookup, localTime } from './renders.ts'
import { isUserTag, keyOf } from './tags.ts'

interface HandlerContext {
  readonly serverDistDir?: string | undefined
  readonly _requestHeaders: Readonly<Record<string, unknown>>
}

interface CacheControl {
  revalidate: number | false
  expire: number | undefined
}

interface GetContext {
  readonly kind: string
  readonly revalidate?: number | false | undefined
  readonly tags?: string[] | undefined
  readonly softTags?: string[] | undefined
  readonly fetchUrl?: string | undefined
}

interface SetContext {
  readonly fetchCache?: boolean | undefined
  readonly tags?: string[] | undefined
  readonly cacheControl?: CacheControl | undefined
}

interface Value {
  readonly kind: string
  readonly headers?: Readonly<Record<string, unknown>> | undefined
  readonly revalidate?: number | undefined
  readonly pageData?: unknown
}

interface Page {
  lastModified: number
  // biome-ignore lint/suspicious/noExplicitAny: must fit the union of Next.js, whose tags are its own enum
  value: any
  cacheControl?: CacheControl | undefined
}

/** Fits the class that the option `cacheHandler` of Next.js expects. */
export interface PageCacheHandler {
  get(key: string, context: GetContext): Promise<Page | null>
  set(key: string, value: Value | null, context: SetContext): Promise<void>
  revalidateTag(tags: string | string[], durations?: { expire?: number }): Promise<void>
  resetRequestCache(): void
}

const TAGS_HEADER = 'x-next-cache-tags'
/** Calls that fetch one URL may each give other tags, and the entry gathers them. */
const MAX_GATHERED_TAGS = 256
/**
 * Given nothing for a path that was `notFound` at build, Next.js answers 404 without rendering. An expired entry makes it
 * render. If that fails it stores the entry again, which shows in a `revalidate` that no page may have.
 */
const EXPIRED_REVALIDATE = 3.5
const expiredPage = (): Page => ({
  lastModified: -1,
  value: null,
  cacheControl: { revalidate: EXPIRED_REVALIDATE, expire: undefined },
})

/**
 * The handler for pages, route handlers, images and the `fetch` cache. Export it as the default of the module that
 * `cacheHandler` names in the Next.js config.
 *
 * @example
 * export default cacheHandler(cache)
 */
export function cacheHandler(cache: Cache): new (context: HandlerContext) => PageCacheHandler {
  const extension = extensionOf(cache)
  const renders = rendersOf(extension)
  const reads = collectionReads(extension)
  /** After a render fails, Next.js stores the page that it was served again. */
  const receipts = new WeakMap<object, string>()

  // Next.js makes one for each request.
  return class UnstaleCacheHandler implements PageCacheHandler {
    readonly #context: HandlerContext
    /** For a result that Next.js did not ask this handler for. */
    readonly #earlierFence = renders.lastFence
    #fence: Promise<Fence> | undefined
    /** The keys that Next.js may be rendering, with tags that their `set` will not name. */
    #expected: Map<string, readonly string[]> | undefined
    /** By key, what ends each running call of `unstable_cache`. */
    #calls: Map<string, () => boolean> | undefined

    constructor(context: HandlerContext) {
      this.#context = context
    }

    async get(cacheKey: string, context: GetContext): Promise<Page | null> {
      const { kind, softTags: paths = [], tags } = context
      if (kind !== 'IMAGE' && kind !== 'PAGES') reads.watch()
      const key = this.#keyOf(cacheKey, kind)
      const isOld = (page: Page): boolean => isDue(page.lastModified, lifeOf(page, context))
      const lookup = await renders.read<Page>(key, { paths, tags, isDue: isOld })
      const page = pageOf(lookup, context)
      const isOnDemand = key.build !== '' && this.#isOnDemand()
      if (isOnDemand) await renders.expireKey(key)
      // The handler for images outlives its requests, and an image has no tags.
      if (kind !== 'IMAGE' && (isOnDemand || !page || isOld(page))) {
        const gathered = kind === 'FETCH' ? lookup.tags.filter(isUserTag).slice(0, MAX_GATHERED_TAGS) : []
        this.#expected ??= new Map()
        this.#expected.set(cacheKey, [...paths, ...gathered])
        if (context.fetchUrl?.startsWith('unstable_cache')) {
          this.#calls ??= new Map()
          if (!this.#calls.has(cacheKey)) this.#calls.set(cacheKey, reads.beginCall(paths))
        }
        this.#fence ??= renders.fence()
        await this.#fence
      }
      if (lookup.kind !== 'miss' && page?.value) receipts.set(page.value, lookup.receipt)
      return page ?? (kind === 'PAGES' && this.#build().wasNotFound(cacheKey) ? expiredPage() : null)
    }

    async set(
      cacheKey: string,
      value: Value | null,
      { tags = [], cacheControl, fetchCache }: SetContext,
    ): Promise<void> {
      if (!value && cacheControl?.revalidate === EXPIRED_REVALIDATE) return
      const kind = fetchCache ? 'FETCH' : value?.kind
      const expected = this.#expected?.get(cacheKey)
      const fence = kind === 'IMAGE' ? await renders.fence() : expected ? await this.#fence : this.#earlierFence
      const header = value?.headers?.[TAGS_HEADER]
      const pageTags = typeof header === 'string' ? header.split(',') : []
      const hasReadCollection = this.#calls?.get(cacheKey)?.() || reads.wasReadFor(pageTags, fence?.at ?? 0)
      const receipt = value && receipts.get(value)
      const payload: Page = { lastModified: Math.floor(localTime()), value: storable(value), cacheControl }
      const result = {
        key: this.#keyOf(cacheKey, kind),
        id: extension.runtime.detached(extension.runtime.uniqueId),
        payload,
        tags: [...tags, ...(expected ?? []), ...pageTags, receipt ?? '', hasReadCollection ? DO_NOT_STORE : ''],
        expireSeconds: cacheControl?.expire,
        isForced: !expected && kind !== 'IMAGE',
      }
      await renders.write(result, fence)
    }

    revalidateTag(tags: string | string[], durations?: { expire?: number }): Promise<void> {
      return renders.revalidate([tags].flat(), graceOf(durations))
    }

    resetRequestCache(): void {}

    /** A page names the scripts of its build. Data and images outlive a deploy, as they do on disk. */
    #keyOf(cacheKey: string, kind: string | undefined): Key {
      const isPage = kind !== 'FETCH' && kind !== 'IMAGE'
      return keyOf(cacheKey, isPage ? this.#build().id : '')
    }

    #isOnDemand(): boolean {
      return this.#context._requestHeaders['x-prerender-revalidate'] === this.#build().revalidateToken
    }

    #build(): Build {
      return buildAt(this.#context.serverDistDir as string)
    }
  }
}

/** Next.js sends the props of the Pages Router as JSON. */
function storable(value: Value | null): Value | null {
  return value?.pageData ? { ...value, pageData: JSON.parse(JSON.stringify(value.pageData)) } : value
}

/** In seconds, as Next.js will reckon it. */
function lifeOf({ value, cacheControl }: Page, context: GetContext): number {
  if (context.kind === 'FETCH') return context.revalidate || value.revalidate
  const { revalidate = 0, expire = Number.POSITIVE_INFINITY } = cacheControl ?? {}
  return Math.min(revalidate === false ? Number.POSITIVE_INFINITY : revalidate, expire)
}

/** A handler cannot call an entry stale, only make it look too old. */
function pageOf(lookup: Lookup<Page>, context: GetContext): Page | null {
  if (lookup.kind === 'miss') return null
  const page = lookup.payload
  if (lookup.kind === 'fresh') return page
  const aged = context.kind === 'FETCH' ? page : { ...page, cacheControl: { revalidate: 1, expire: undefined } }
  return { ...aged, lastModified: Math.floor(localTime()) - (lifeOf(aged, context) + 1) * 1_000 }
}
