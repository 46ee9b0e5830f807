/** A page is built from the row, and a site from the page. `get` reads the outermost, and nobody invalidates either. */
import type { Scenario, Tools } from '../../../../src/check/scenario.ts'
import { type Cast, failure, inBothLayouts, type Options, onOneRow, racing, spread, TAGGED, TTL_MS } from './rows.ts'

const BRIEF_MS = 3_000

function builtOn(
  inner: Options | ((tools: Tools) => Options),
  { levels = 1, near = false } = {},
): ReturnType<typeof onOneRow> {
  return onOneRow(inner, ({ cache, rows, db, bump, sleep, now }) => {
    const pages = cache.define('page', { load: (id: number) => rows.get(id).catch(() => 0), ttl: TTL_MS, near })
    const outermost =
      levels === 1 ? pages : cache.define('site', { load: (id: number) => pages.get(id), ttl: TTL_MS, near })
    return {
      reads: { get: () => outermost.get(1), getRow: () => rows.get(1) },
      writes: {
        slowWrite: () =>
          rows.write(1, () =>
            sleep(50)
              .then(bump)
              .then(() => sleep(50)),
          ),
      },
      tasks: {
        setPage: () => pages.writeThrough(1, () => db.get('row')),
        nap: () => sleep(BRIEF_MS / 2),
        outlast: () => sleep(BRIEF_MS + 100 - now()),
      },
    }
  })
}

const oneLoadAtATime = (scenario: Scenario): Scenario => ({
  ...scenario,
  app: (tools) => scenario.app({ ...tools, createCache: () => tools.createCache({ maxConcurrentLoads: 1 }) }),
})

const nearInReader = (options: Options) => (tools: Tools) => ({ ...options, near: tools.process === 'reader' })

const plain = builtOn({ ttl: TTL_MS })
const tagged = builtOn(TAGGED)
const failing = builtOn(({ db }) => ({ ttl: TTL_MS, load: async () => (await db.get('row')) || failure('ETIMEDOUT') }))

const underOtherPrefix = onOneRow(undefined, ({ createCache, rows }) => {
  const pages = createCache({ prefix: 'other' }).define('page', { load: (id: number) => rows.get(id), ttl: TTL_MS })
  return { reads: { get: () => pages.get(1) } }
})

/** The name's second definition has another loader, and the first is still in use. */
const definedTwice = onOneRow(undefined, ({ cache }) => {
  const others = cache.define('row', { load: (_: number) => -1, ttl: TTL_MS })
  return { tasks: { getOther: () => others.get(1) } }
})

const rowIsCached = { before: { reader: ['getRow'] } }
const rowIsNear = { before: { reader: ['settle', 'getRow', 'getRow'] } }
const expiring = { processes: { reader: ['get'] }, after: { auditor: ['outlast', 'get'] }, maxAge: BRIEF_MS }

/** The row's load has its lease, and waits for its turn, when the guard is placed. */
const queued = oneLoadAtATime(
  builtOn(({ db, sleep }) => ({ ttl: TTL_MS, load: (id) => (id === 1 ? db.get('row') : sleep(200).then(() => 0)) }))(
    'nested-queued',
    {
      processes: {
        reader: ['getAnother', 'getRow', ['settle', 'settle', 'get', 'settle', 'get']],
        writer: [['settle', 'slowWrite']],
      },
      promise: 'No gap',
    },
  ),
)
const deep = builtOn(TAGGED, { levels: 2 })('nested-deep', racing('invalidate'))
const near = builtOn(nearInReader({ ttl: TTL_MS }))('nested-near', { ...racing('invalidate'), ...rowIsNear })
const fault = tagged('nested-fault', { ...racing('write'), promise: 'No gap', faults: 1 })

/** Too large to search to the end. Its random schedules let every rule meet every other. */
const mixed = (name: string, writes: string[], promise: Cast['promise']): Scenario =>
  builtOn({ ...TAGGED, near: true }, { levels: 2, near: true })(name, {
    processes: {
      reader: [
        ['get', 'get', 'settle', 'get'],
        ['getRow', 'get', 'getRow'],
      ],
      'second reader': [['getRow', 'get', writes[0], 'get']],
      writer: [writes.slice(1)],
    },
    before: { reader: ['settle', 'get', 'get'], 'second reader': ['getRow', 'getRow'] },
    after: { reader: ['get', 'getRow'], 'second reader': ['get', 'getRow'] },
    promise,
    faults: 3,
    pauses: [150, 800, 4_000],
  })
const MIXED = [
  mixed('mixed', ['invalidate', 'invalidateTags', 'clear'], 'Fresh'),
  mixed('mixed-guarded', ['write', 'guardTags', 'write'], 'No gap'),
]

export const NESTED: readonly Scenario[] = [
  ...inBothLayouts(
    plain('nested-hit', { ...racing('invalidate'), ...rowIsCached }),
    tagged('nested-hit-tags', { ...racing('invalidateTags'), ...rowIsCached }),
    tagged('nested-miss', racing('invalidateTags')),
    near,
    builtOn({ ttl: TTL_MS }, { near: true })('nested-near-outer', {
      ...racing('invalidate'),
      before: { reader: ['settle', 'get', 'get', 'get'] },
      after: { reader: ['get'] },
    }),
    plain('nested-write-through', {
      processes: { reader: [], writer: [['setPage', 'invalidate']] },
      before: { reader: ['get', 'get'] },
      after: { auditor: ['get'], reader: ['get'] },
    }),
    plain('nested-guarded', { processes: { reader: [['get', 'get']], writer: ['write'] }, promise: 'No gap' }),
    queued,
    plain('nested-clear', { ...racing('clear'), before: { reader: ['getRow', 'getRow'] } }),
    deep,
    plain('nested-late-joiner', { processes: { reader: ['get', 'get'], writer: ['invalidate'] }, ...rowIsCached }),
    tagged('nested-joins-inner', { processes: { reader: ['getRow', 'get'], writer: ['invalidateTags'] } }),
    underOtherPrefix('other-prefix', racing('invalidate')),
    definedTwice('defined-twice', { processes: { reader: ['get', 'getOther'], writer: ['invalidate'] } }),
    failing('nested-error', racing('invalidate')),
    builtOn({ ttl: BRIEF_MS })('nested-expiry', {
      ...expiring,
      before: { reader: ['getRow', 'nap'] },
      faults: 1,
      faultKinds: ['pause'],
      pauses: [500],
    }),
    builtOn({ ttl: BRIEF_MS })('nested-miss-expiry', expiring),
    builtOn(nearInReader({ ttl: BRIEF_MS }))('nested-near-expiry', { ...expiring, ...rowIsNear }),
    fault,
    ...MIXED,
  ),
  ...[deep, near, fault, ...MIXED].map(spread),
]
