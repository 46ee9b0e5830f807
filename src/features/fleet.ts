import { ignore, sleep } from '../base/waits.ts'
import type { Core } from '../cache/core.ts'
import type { CollectionStats, Health, HotId } from '../contract/api.ts'
import { offers, requirePart } from '../contract/parts.ts'
import { REPORT_MS } from '../contract/store.ts'
import { hottestFirst, MAX_HOT_IDS, nameOfHotId } from '../read/meter.ts'
import type { State } from '../read/request.ts'

const FORMAT = 1
/** Watermarks that stand for questions. */
export const ASK_FOR_STATS = '(stats)'
const ASK_FOR_HOT_IDS = '(hot ids)'
const MIN_PAUSE_MS = 200
/** How long processes get to answer. */
export const ANSWER_MS = 1_000

/** One process's account of itself. */
export interface Report {
  readonly format: number
  readonly process: string
  /** On its own clock. */
  readonly at: number
  readonly health: Health
  readonly collections: Record<string, CollectionStats>
  /** The collections whose ids lie within scopes. */
  readonly scoped: readonly string[]
  /** The collections that have a near cache. */
  readonly near: readonly string[]
  /** Only on request: many more than `collections` shows, and with their own types. */
  readonly hotIds?: Record<string, HotId[]>
}

/**
 * Processes post reports only when asked. The question is a watermark, which every process that reads
 * sees anyway, so a fleet that nobody is watching pays nothing.
 */
export class Reports {
  readonly #core: Core
  #postedAt = Number.NEGATIVE_INFINITY
  #postedIdsAt = Number.NEGATIVE_INFINITY

  constructor(core: Core) {
    this.#core = core
  }

  async ask(question: string): Promise<void> {
    const { client, watermarks } = this.#core.parts
    requirePart(client.session, 'ReportStore', 'Asking other processes for their figures')
    await watermarks.read({ names: [question], ...(await watermarks.read()) })
  }

  /** The latest reports of the other processes. */
  async collect(): Promise<Report[]> {
    const { client, codec } = this.#core.parts
    return (await client.call(client.shardOfPartition(0), (store) => store.collect())).flatMap((data) => {
      try {
        const report = codec.decode(data, 0) as Report
        return report.format === FORMAT && report.process !== this.#core.near.id ? report : []
      } catch {
        // From a release with another format.
        return []
      }
    })
  }

  async hotIds(collection: string): Promise<HotId[]> {
    const { parts, states } = this.#core
    const state = states.get(collection)
    const own = state?.stats.hotIds(MAX_HOT_IDS) ?? []
    if (state?.mode === 'off') return own
    await this.ask(ASK_FOR_HOT_IDS)
    await sleep(parts.runtime, ANSWER_MS)
    return mergeHotIds([
      ...own,
      ...(await this.collect()).flatMap(({ hotIds = {} }) =>
        Object.hasOwn(hotIds, collection) ? hotIds[collection] : [],
      ),
    ])
  }

  answer(): void {
    const { watermarks, runtime, client, codec } = this.#core.parts
    const now = runtime.now()
    const isOpen = (question: string, answeredAt: number): boolean =>
      watermarks.reachedAt(question) > Math.max(answeredAt + MIN_PAUSE_MS, now - REPORT_MS)
    const wantsIds = isOpen(ASK_FOR_HOT_IDS, this.#postedIdsAt)
    if ((!wantsIds && !isOpen(ASK_FOR_STATS, this.#postedAt)) || !offers(client.session, 'ReportStore')) return
    this.#postedAt = now
    if (wantsIds) this.#postedIdsAt = now
    // A report replaces the last, which whoever asked for ids may not have collected yet.
    const withIds = now < this.#postedIdsAt + REPORT_MS
    client
      .attempt(client.shardOfPartition(0), (store) =>
        store.post(this.#core.near.id, codec.encode(this.#report(withIds), 0)),
      )
      .catch(ignore)
  }

  #report(withIds: boolean): Report {
    const { parts, states, health, stats } = this.#core
    const byName = <T>(read: (state: State) => T): Record<string, T> =>
      Object.fromEntries([...states].map(([name, state]) => [name, read(state)]))
    const namesOf = (is: (state: State) => boolean): string[] => [...states.values()].filter(is).map(({ name }) => name)
    return {
      format: FORMAT,
      process: this.#core.near.id,
      at: parts.runtime.now(),
      health: health(),
      collections: stats(),
      scoped: namesOf(({ isScoped }) => isScoped),
      near: namesOf(({ near }) => near !== undefined),
      ...(withIds && { hotIds: byName(({ stats }) => stats.hotIds(MAX_HOT_IDS)) }),
    }
  }
}

export function mergeHotIds(all: readonly HotId[]): HotId[] {
  const merged = new Map<string, HotId>()
  for (const hot of all) {
    const name = nameOfHotId(hot)
    merged.set(name, { ...hot, reads: hot.reads + (merged.get(name)?.reads ?? 0) })
  }
  return [...merged.values()].sort(hottestFirst)
}
