import type { App, Scenario, Tools } from '../../../../src/check/scenario.ts'
import type { Cache, Collection, CollectionOptions } from '../../../../src/contract/api.ts'

export type Cast = Omit<Scenario, 'name' | 'app'>

export interface Fixture extends Tools {
  readonly cache: Cache
  readonly rows: Collection<number, number>
  /** Commits the next version of the row. */
  bump(): Promise<number>
  /** Starts that commit, and fails with this code while it is still on its way. */
  giveUp(code?: string): Promise<unknown>
}

export type Options = CollectionOptions<number, number, false> & Partial<{ load: (id: number) => Promise<number> }>

export const TTL_MS = 60_000
export const TAGGED = { ttl: TTL_MS, tags: (): string[] => ['tag'] }

export const failure = (code: string): Promise<never> => Promise.reject(Object.assign(new Error(code), { code }))

export function ignore(): void {}

/** Scenarios over one row, whose value is its version. `more` adds calls to the usual ones. */
export function onOneRow(
  optionsOf: Options | ((tools: Tools) => Options) = { ttl: TTL_MS },
  more: (fixture: Fixture) => App = () => ({}),
): (name: string, cast: Cast) => Scenario {
  const app = (tools: Tools): App => {
    const { db, createCache, sleep } = tools
    const cache = createCache()
    const options = typeof optionsOf === 'function' ? optionsOf(tools) : optionsOf
    const rows = cache.define('row', { load: (_: number) => db.get<number>('row'), ...options })
    const bump = (): Promise<number> => db.update<number>('row', (version) => version + 1)
    const giveUp = (code = 'ETIMEDOUT'): Promise<unknown> => Promise.race([bump(), failure(code)])
    const { reads, writes, tasks } = more({ ...tools, cache, rows, bump, giveUp })
    return {
      reads: { get: () => rows.get(1), ...reads },
      writes: {
        write: () => rows.write(1, bump),
        invalidate: () => bump().then(() => rows.invalidate(1)),
        invalidateTags: () => bump().then(() => cache.invalidateTags(['tag'])),
        guardTags: () => cache.write((write) => write.guardTags(['tag']).then(bump)),
        clear: () => bump().then(() => rows.clear()),
        ...writes,
      },
      tasks: {
        getAnother: () => rows.get(2),
        // Long enough for a near cache to have its lease.
        settle: () => sleep(30),
        expire: () => sleep(TTL_MS + 1),
        ...tasks,
      },
    }
  }
  return (name, cast) => audited({ name, rows: { row: 0 }, app, expected: (_, { row }) => row ?? null, ...cast })
}

/** Queries the row and, in the process named `reader`, then takes this long. */
export const slowLoad =
  ({ db, process, sleep }: Tools, ms: number) =>
  async (): Promise<number> => {
    const row = await db.get<number>('row')
    if (process === 'reader') await sleep(ms)
    return row
  }

export const racing = (write: string): Cast => ({ processes: { reader: ['get'], writer: [write] } })

/** Leaves the last read to a new process, so that the others can exit. That keeps the search small. */
function audited(scenario: Scenario): Scenario {
  return { after: { auditor: ['get'] }, ...scenario, processes: { ...scenario.processes, auditor: [] } }
}

/** The same scenario with entries and their log apart, as on Redis Cluster. */
const sharded = (scenario: Scenario): Scenario => ({
  ...scenario,
  name: `${scenario.name}-sharded`,
  layout: 'sharded',
})

export const inBothLayouts = (...scenarios: Scenario[]): Scenario[] => [...scenarios, ...scenarios.map(sharded)]

/** The same scenario with its ids and tags spread over several shards. */
export const spread = (scenario: Scenario): Scenario => ({
  ...scenario,
  name: `${scenario.name}-spread`,
  layout: 'sharded',
  shards: 3,
})
