/** Keeps a cached function or a static page that reads a collection from being stored, since no invalidation would reach it. */
import type { AsyncLocalStorage } from 'node:async_hooks'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { LRUCache } from 'lru-cache'
import { UnstaleError } from '../../base/errors.ts'
import { framework } from '../../base/foreign-reads.ts'
import type { Extension } from '../../cache/extension.ts'
import { DO_NOT_STORE } from './queries.ts'
import { localTime } from './renders.ts'

/** Every bundle of an application shares this module. `cacheTag` reads it, but works only inside a bundle. */
const STORAGE_MODULE = join('next', 'dist', 'server', 'app-render', 'work-unit-async-storage.external.js')
const MAX_PATHS = 10_000
const NAMES: Readonly<Record<string, string>> = {
  cache: "A 'use cache' function",
  'unstable-cache': 'A function of unstable_cache',
  'prerender-legacy': 'A static page',
  prerender: 'A static page',
}

/** What Next.js is running. */
interface WorkUnit {
  readonly type: string
  tags?: string[] | null
  readonly implicitTags?: { readonly tags: object }
}

function doNotStore(unit: WorkUnit): void {
  if (!unit.tags?.includes(DO_NOT_STORE)) unit.tags = [...(unit.tags ?? []), DO_NOT_STORE]
}

/** There is one for the process, as there is one Next.js. */
export const collectionReads = (extension: Extension): CollectionReads =>
  extension.runtime.shared('collection reads', () => new CollectionReads(extension))

class CollectionReads {
  readonly #extension: Extension
  readonly #reported = new Set<string>()
  /** `unstable_cache` collects no tags, and all that its work unit shows is the request's list of soft tags. */
  readonly #listeners = new WeakMap<object, Set<() => void>>()
  /** By the soft tag of a path, when a call of `unstable_cache` last read a collection for it. */
  readonly #readAt = new LRUCache<string, number>({ max: MAX_PATHS })
  #storage: AsyncLocalStorage<WorkUnit> | undefined
  #isWatching = false

  constructor(extension: Extension) {
    this.#extension = extension
  }

  /** Call it once Next.js is about to run code of the App Router. */
  watch(): void {
    if (this.#isWatching) return
    this.#isWatching = true
    const loaded = createRequire(join(process.cwd(), 'package.json')).cache
    const path = Object.keys(loaded).find((name) => name.endsWith(STORAGE_MODULE))
    this.#storage = path && loaded[path]?.exports.workUnitAsyncStorage
    if (this.#storage) framework.noteRead = this.#noteRead
    else if (process.env.NEXT_RUNTIME) {
      const problem = 'With this version of Next.js, a cached function or page that reads a collection goes unnoticed.'
      this.#extension.report(new UnstaleError('BAD_OPTION', problem, 'Read collections outside them.'))
    }
  }

  /**
   * For a call of `unstable_cache` that is about to run. The function that this returns ends the call, and says whether
   * it has read a collection. Which of a request's calls made a read cannot be told, so it counts for all that are running.
   */
  beginCall(softTags: readonly string[]): () => boolean {
    const enclosing = this.#storage?.getStore()
    let hasRead = false
    const listener = (): void => {
      hasRead = true
      if (enclosing?.type === 'cache') doNotStore(enclosing)
      this.#readAt.set(softTags.at(-1) ?? '', localTime())
    }
    const listeners = this.#listeners.get(softTags) ?? new Set()
    this.#listeners.set(softTags, listeners.add(listener))
    return () => {
      listeners.delete(listener)
      return hasRead
    }
  }

  /** Whether such a call has read a collection for the page with these tags, since its render began. */
  wasReadFor(tags: readonly string[], since: number): boolean {
    return tags.some((tag) => (this.#readAt.get(tag) ?? Number.NEGATIVE_INFINITY) >= since)
  }

  readonly #noteRead = (mayBeNearHit: boolean): void => {
    const unit = this.#storage?.getStore()
    const name = unit && NAMES[unit.type]
    if (!name) return
    // With `cacheComponents`, a read that has to wait is left out of the static page, and made for each request.
    if (unit.type === 'prerender' && !mayBeNearHit && !this.#extension.isEmbedded) return
    if (unit.type !== 'unstable-cache') doNotStore(unit)
    else for (const listener of this.#listeners.get(unit.implicitTags?.tags ?? unit) ?? []) listener()
    if (this.#reported.has(name)) return
    this.#reported.add(name)
    const problem = `${name} read a collection, so Next.js cached neither it nor anything that was built from it.`
    const remedy = 'Query the database there, or read the collection in a dynamic part of the page.'
    this.#extension.report(new UnstaleError('NOT_STORED', problem, remedy))
  }
}
