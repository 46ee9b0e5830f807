import { abortable, checkSignal } from './aborts.ts'
import type { Collection, ReadOptions } from './api.ts'
import { listOf, requiredFunction } from './checks.ts'
import { copyId, idText } from './ids.ts'
import type { Subject } from './open-write.ts'
import type { Policy } from './options.ts'
import type { Parts } from './parts.ts'
import type { Reader } from './reader.ts'
import { type Caller, Request } from './request.ts'
import { type Scopes, scoped } from './scopes.ts'
import type { Space } from './space.ts'
import type { Writer } from './writer.ts'

/** A larger `getMany` is read in parts, so that it cannot overflow the queue of loads by itself. */
const IDS_AT_ONCE = 10_000
/** No id has this text. */
const NO_ID = ''

export interface Engine {
  readonly parts: Parts
  readonly reader: Reader
  readonly writer: Writer
  readonly scopes: Scopes | undefined
  checkOpen(): void
}

/** The calls of a collection: each turns ids into requests for the reader, or subjects for the writer. */
export class CacheCollection implements Collection<unknown, unknown> {
  readonly name: string
  readonly space: Space
  readonly policy: Policy
  readonly #engine: Engine

  constructor(engine: Engine, space: Space, policy: Policy) {
    this.name = space.name
    this.#engine = engine
    this.space = space
    this.policy = policy
  }

  get(given: unknown, options?: ReadOptions): Promise<unknown> {
    try {
      const signal = options?.signal
      if (signal) checkSignal(signal)
      const id = this.#normalize(given)
      const scope = this.#scope()
      const text = this.#text(id, scope)
      const give = this.#findNear(text)
      return give ? Promise.resolve(give()) : this.#getFromStore(id, text, scope, signal)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async getMany(given: Iterable<unknown>, options?: ReadOptions): Promise<unknown[]> {
    const signal = options?.signal
    const ids = listOf(given, 'The ids of getMany', 'BAD_ID').map((id) => this.#normalize(id))
    const scope = this.#scope()
    const texts = ids.map((id) => this.#text(id, scope))
    // A caller may change its own object while the read waits.
    const ownIds = ids.map(copyId)
    const values = new Array<unknown>(ids.length)
    for (let from = 0; from < ids.length; from += IDS_AT_ONCE) {
      if (signal) checkSignal(signal)
      await this.#getPart(ownIds, texts, values, from, scope, signal)
    }
    return values
  }

  async write<R>(id: unknown, commit: () => R | PromiseLike<R>): Promise<R> {
    requiredFunction(commit, 'The callback of write')
    return this.#writer().write([this.subject(id)], () => commit())
  }

  invalidate(id: unknown): Promise<void> {
    try {
      return this.#writer().invalidate(this.subject(id))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(ids: Iterable<unknown>): Promise<void> {
    const subjects: Subject[] = []
    const errors: unknown[] = []
    // The writes have committed, so one bad id must not leave the others stale.
    for (const id of listOf(ids, 'The ids of invalidateMany', 'BAD_ID')) {
      try {
        subjects.push(this.subject(id))
      } catch (error) {
        if (errors.length === 0) errors.push(error)
      }
    }
    await this.#writer().invalidateAll(subjects)
    if (errors.length > 0) throw errors[0]
  }

  async clear(): Promise<void> {
    await this.#writer().invalidate(this.space.whole())
  }

  subject(id: unknown, scope = this.#scope()): Subject {
    return this.space.entry(this.#text(this.#normalize(id), scope))
  }

  #scope(): string | undefined {
    return this.space.isScoped ? this.#engine.scopes?.current() : undefined
  }

  #writer(): Writer {
    this.#engine.checkOpen()
    return this.#engine.writer
  }

  #normalize(id: unknown): unknown {
    const { normalize } = this.policy
    return normalize && id !== undefined && id !== null ? normalize(id) : id
  }

  #text(id: unknown, scope: string | undefined): string {
    return scoped(scope, id === undefined && this.policy.mayLackId ? NO_ID : idText(id))
  }

  #findNear(text: string): (() => unknown) | undefined {
    const { near, stats, feedGate } = this.space
    const give = feedGate?.isOpen() === false ? undefined : near?.find(text)
    if (give) {
      stats.hits++
      stats.nearHits++
    }
    return give
  }

  #getFromStore(id: unknown, text: string, scope: string | undefined, signal?: AbortSignal): Promise<unknown> {
    const { reader, parts } = this.#engine
    this.#engine.checkOpen()
    let request!: Request
    const result = new Promise((resolve, reject) => {
      const caller = { resolve, reject, scope, lender: parts.loading.current()?.slot }
      request = new Request(this.space, this.policy, copyId(id), text, caller, 0)
      reader.submit(request)
    })
    return signal ? abortable(result, signal, () => request.abort(signal.reason)) : result
  }

  #getPart(
    ids: unknown[],
    texts: string[],
    values: unknown[],
    from: number,
    scope: string | undefined,
    signal?: AbortSignal,
  ): Promise<void> {
    const { reader, parts } = this.#engine
    this.#engine.checkOpen()
    const requests: Request[] = []
    const result = new Promise<void>((resolve, reject) => {
      let answered = 0
      const caller: Caller = {
        resolve(value, index) {
          values[index] = value
          if (++answered === requests.length) resolve()
        },
        reject,
        scope,
        lender: parts.loading.current()?.slot,
      }
      for (let index = from; index < Math.min(ids.length, from + IDS_AT_ONCE); index++) {
        const give = this.#findNear(texts[index])
        if (give) values[index] = give()
        else requests.push(new Request(this.space, this.policy, ids[index], texts[index], caller, index))
      }
      if (requests.length === 0) resolve()
      for (const request of requests) reader.submit(request)
    })
    if (!signal) return result
    return abortable(result, signal, () => {
      for (const request of requests) request.abort(signal.reason)
    })
  }
}
