import { extensionOf } from '../../../../src/cache/extension.ts'
import type { App, Scenario, Tools } from '../../../../src/check/scenario.ts'
import { Invalidations } from '../../../../src/feeds/invalidations.ts'
import { Pipeline } from '../../../../src/feeds/pipeline.ts'
import { Watches } from '../../../../src/feeds/rules.ts'
import { inBothLayouts, TTL_MS } from './rows.ts'

const MAX_LAG_MS = 1_000
const REPLICA_LAG_MS = 300

/** The row `log` is the position of the database's log, and `slot` the one that the feed has acknowledged. */
function withFeed({ db, createCache, sleep }: Tools): App {
  const cache = createCache()
  const dependsOn = [{ table: 'rows', id: 'id' }]
  const rows = cache.define('row', { load: (_: number) => db.get('row'), ttl: TTL_MS, dependsOn, maxLag: MAX_LAG_MS })
  const pages = cache.define('page', { load: (id: number) => rows.get(id), ttl: TTL_MS })
  const extension = extensionOf(cache)
  const [watch] = new Watches(extension, undefined).current()

  /** Starts a feed, which reads the log once and leaves the rest to its pipeline. */
  async function feed(): Promise<void> {
    const heartbeat = { moment: await extension.watermarks.now(), watermarks: [watch.watermark] }
    const { log, slot } = await db.scan<number>('')
    const pipeline = new Pipeline<number>(
      extension,
      {
        areVisible: async () => (await db.get('row')) >= log,
        acknowledge: (position) => db.set('slot', position),
        setPaused() {},
      },
      () => {},
    )
    if (log > slot) pipeline.changed(log, new Invalidations().add(watch, watch.targets([['1']])))
    pipeline.reached(log, heartbeat)
  }

  return {
    reads: { get: () => rows.get(1), getPage: () => pages.get(1) },
    // A commit reaches the log before other connections can see it.
    writes: { update: () => db.set('log', 1).then(() => db.set('row', 1)) },
    tasks: {
      // A feed is at work for as long as its pipeline is.
      feed: () => feed().then(() => sleep(10)),
      wait: () => sleep(MAX_LAG_MS + 1),
    },
  }
}

const feed = (name: string, cast: Partial<Scenario>): Scenario => ({
  name,
  rows: { row: 0, log: 0, slot: 0 },
  app: withFeed,
  expected: (_, { row }) => row,
  maxLag: MAX_LAG_MS,
  before: { standby: ['feed'] },
  // First with no feed at all, and then with the one that has taken over.
  after: { reader: ['wait', 'get'], standby: ['feed', 'get'] },
  ...cast,
})

function withReplica({ db, createCache, sleep }: Tools): App {
  const cache = createCache()
  const rows = cache.define('row', {
    load: (_: number, { writtenWithin }) =>
      (writtenWithin(REPLICA_LAG_MS) ? db : db.replica(REPLICA_LAG_MS)).get('row'),
    ttl: TTL_MS,
    tags: (id) => (id === 1 ? ['tag'] : []),
    trackWrites: true,
  })
  return {
    reads: { get: () => rows.get(1) },
    writes: {
      invalidate: () => db.set('row', 1).then(() => rows.invalidate(1)),
      write: () => rows.write(1, () => db.set('row', 1)),
      invalidateTags: () => db.set('row', 1).then(() => cache.invalidateTags(['tag'])),
    },
    // A process trusts a replica only once it has watched the log for longer than the lag.
    tasks: { watch: () => rows.get(2).then(() => sleep(REPLICA_LAG_MS + 1)) },
  }
}

const replica = (name: string, write: string, cast?: Partial<Scenario>): Scenario => ({
  name,
  rows: { row: 0 },
  app: withReplica,
  expected: (_, { row }) => row,
  before: { reader: ['watch'] },
  processes: { reader: ['get'], writer: [write] },
  ...cast,
})

export const FEEDS: readonly Scenario[] = [
  feed('feed', { processes: { reader: ['get'], writer: ['update'], feed: ['feed'], standby: [] } }),
  feed('feed-fault', {
    processes: { reader: [], feed: ['feed'], standby: [] },
    before: { standby: ['feed', 'get', 'get', 'update'] },
    faults: 1,
  }),
  feed('nested-feed', {
    processes: { reader: ['getPage'], writer: ['update'], standby: [] },
    after: { reader: ['wait', 'getPage'], standby: ['feed', 'getPage', 'getPage'] },
  }),
  ...inBothLayouts(
    replica('replica', 'invalidate'),
    replica('replica-write', 'write', { promise: 'No gap' }),
    replica('replica-tags', 'invalidateTags'),
  ),
  replica('replica-fault', 'invalidate', { faults: 1 }),
]
