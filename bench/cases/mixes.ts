import assert from 'node:assert/strict'
import { startPostgres } from '../../test/support/postgres.ts'
import { type Application, IDS, POOL_SIZE, type serve } from '../harness/application.ts'
import type { Case, Comparison, Figure, Outcome, Settings } from '../harness/case.ts'
import { compiled } from '../harness/compiled.ts'
import { openCosts } from '../harness/costs.ts'
import { atDistance } from '../harness/distance.ts'
import { show } from '../harness/numbers.ts'
import { type Remote, withProcesses } from '../harness/process.ts'
import { detailOf, scoreOf } from '../harness/report.ts'
import { against, type Contender, chosen, fastest, type Turn, takeTurns } from '../harness/turns.ts'

/** Of a row as JSON, without its body. */
const ROW_BYTES = 95
/** Five programs share the cores, so code is compiled late, and turns and their warm-up must be longer. */
const TURN_FACTOR = 2
const WARM_UP_MS = 12_000
const PROFILE_MS = 2000

/** The shapes of three clusters in github.com/twitter/cache-trace, March 2020. */
const MIXES = [
  { cluster: 33, bytes: 1118, writeShare: 0.01, alpha: 1.35, target: 2.5, distantTarget: 2, plainTarget: 1 },
  { cluster: 4, bytes: 2439, writeShare: 0.07, alpha: 1.1, target: 1.2, distantTarget: 1.3, plainTarget: 1 },
  { cluster: 14, bytes: 414, writeShare: 0.35, alpha: 1.3, target: 0.9, distantTarget: 1, plainTarget: 0.9 },
]

type Mix = (typeof MIXES)[number]
type SetUp = Contender & Partial<Application> & { readonly library: string; readonly isThread?: true }
type Member = Remote<Awaited<ReturnType<typeof serve>>>

const OURS = { role: 'ours', library: 'unstale', withLoadMany: true } as const
const NEAR = { near: 'shared', bus: true } as const
const peer = (library: string, local?: Partial<SetUp>): SetUp => ({
  role: 'peer',
  library,
  label: local ? `${library}, near` : library,
  ...local,
})

/** A local tier takes part only where the other process can invalidate it, which rules out cache-manager's. */
function setUps({ peers }: Settings): SetUp[] {
  const best = [
    { ...OURS, ...NEAR, label: 'near' },
    { ...OURS, label: 'no near' },
    peer('cacheable', NEAR),
    peer('cache-manager'),
  ]
  if (peers === 'best') return best
  const versions = new Int32Array(new SharedArrayBuffer(4 * IDS))
  const leading: SetUp[] = [
    ...best,
    { ...OURS, ...NEAR, guarded: true, label: 'near, write' },
    { role: 'reference', library: 'node-redis', label: 'bare' },
    { role: 'reference', library: 'coherent', label: 'coherent', withLoadMany: true },
    { role: 'reference', library: 'coherent', label: 'coherent, write', withLoadMany: true, guarded: true },
    { role: 'reference', library: 'limit', label: 'limit', withLoadMany: true, isThread: true, versions },
  ]
  if (peers === 'leading') return leading
  return [
    ...leading,
    { ...OURS, guarded: true, label: 'no near, write' },
    peer('node-redis', NEAR),
    // With `serialize: false`, its reads throw once the bus has expired an entry.
    peer('bentocache', { ...NEAR, near: 'copy' }),
    ...['cacheable', 'async-cache-dedupe', 'cachified'].map((library) => peer(library)),
  ]
}

async function runPair(
  { role, library }: SetUp,
  pair: Member[],
  costs: Awaited<ReturnType<typeof openCosts>>,
  ms: number,
): Promise<Turn> {
  const before = await costs.spent()
  const [a, b] = await Promise.all(pair.map((member) => member.call('run', ms)))
  const after = await costs.spent()
  const counts = await Promise.all(pair.map((member) => member.call('countStale', [...a.writes, ...b.writes])))
  const [stale, reads, operations] = [counts[0] + counts[1], a.reads + b.reads, a.operations + b.operations]
  assert.ok(
    stale === 0 || (role !== 'ours' && library !== 'limit' && library !== 'coherent'),
    `${stale} reads were stale.`,
  )
  const details = {
    'ms p50': (a.latencies['ms p50'] + b.latencies['ms p50']) / 2,
    'ms p99': (a.latencies['ms p99'] + b.latencies['ms p99']) / 2,
    '% stale': (100 * stale) / reads,
    '% loaded': (100 * (a.loads + b.loads)) / reads,
    ...(role === 'ours' && { '% near': (100 * (a.nearHits + b.nearHits)) / reads }),
    'heap B/op': (a.heapBytes + b.heapBytes) / operations,
    'Redis µs/op': (after.cpuUs - before.cpuUs) / operations,
  }
  return { rate: a.rate + b.rate, details }
}

function compare(figures: (Figure & Contender)[], target: number, plainTarget: number): Comparison[] {
  const named = (wanted: string) => figures.find(({ label }) => label === wanted)
  const [near, plain] = [named('near'), named('no near')]
  const ours = fastest(
    figures.filter((figure) => figure === near || figure === plain),
    'ours',
  )
  const best = fastest(figures, 'peer')
  const bestPlain = fastest(
    figures.filter(({ label }) => !label.endsWith('near')),
    'peer',
  )
  const as = (label: string, found: Comparison[], change = {}) => found.map((each) => ({ ...each, label, ...change }))
  return [
    ...as('rate', against(ours, best, target)),
    ...as('p99 latency', against(ours, best, 1), { value: detailOf(best, 'ms p99') / detailOf(ours, 'ms p99') }),
    ...as('rate without near', against(plain, bestPlain, plainTarget)),
    ...as('rate with write', against(named('near, write'), best)),
    ...(near && plain
      ? [{ label: 'near on / off', value: scoreOf(near) / scoreOf(plain), unit: 'x', atLeast: 0.9 }]
      : []),
    ...as('limit', against(named('limit'), best), { peer: undefined }),
  ]
}

function mixCase(
  { cluster, bytes, writeShare, alpha, target, distantTarget, plainTarget }: Mix,
  isDistant: boolean,
): Case {
  const name = `mix-${cluster}-${isDistant ? 'distant' : 'loopback'}`

  async function measure([url, postgresUrl]: string[], redisUrl: string, settings: Settings): Promise<Outcome> {
    const entrants = chosen(setUps(settings.lanes.length > 0 ? { ...settings, peers: 'all' } : settings), settings)
    const common = { writeShare, alpha, url, postgresUrl, client: settings.client, pipelining: true }
    const applications = entrants.flatMap((setUp, index) =>
      [1, 2].map((seed) => ({ ...common, ...setUp, seed, prefix: `m${index}` })),
    )
    const costs = await openCosts([redisUrl])
    return withProcesses<typeof serve, Outcome>(compiled('application'), applications, async (members) => {
      const pairs = entrants.map((_, index) => members.slice(2 * index, 2 * index + 2))
      for (const pair of pairs) await Promise.all(pair.map((member) => member.call('fill')))
      const lanes = entrants.map((setUp, index) => ({
        ...setUp,
        run: (ms: number) => runPair(setUp, pairs[index], costs, ms),
      }))
      const figures = await takeTurns(lanes, { ...settings, durationMs: TURN_FACTOR * settings.durationMs }, WARM_UP_MS)
      if (settings.profile) {
        // A holder that stalls while another process writes gives up its near copies, so the profiler starts first.
        await members[0].call('startProfile')
        await Promise.all(pairs[0].map((member) => member.call('run', PROFILE_MS)))
        await members[0].call('endProfile', name)
      }
      return { figures, comparisons: compare(figures, isDistant ? distantTarget : target, plainTarget) }
    }).finally(costs.close)
  }

  return {
    name,
    title: `${show(writeShare * 100)}% writes, ${show(bytes)} B, Zipf ${alpha}${isDistant ? ', 1 ms away' : ''}`,
    profilesItself: true,
    async run(redis, settings) {
      const postgres = await startPostgres({
        settings: { max_connections: 30 * POOL_SIZE, autovacuum: 'off', shared_buffers: '128MB' },
      })
      try {
        // One table for all, so that each finds it as worn as the others do. A lane is judged by its own writes.
        await postgres.query(`create table items with (fillfactor = 70) as
          select id, 0 as version, 'Customer number ' || id as name, 'customer' || id || '@example.com' as email,
            left(repeat(md5(id::text), 100), ${bytes - ROW_BYTES}) as body from generate_series(0, ${IDS - 1}) id;
          alter table items add primary key (id); analyze items`)
        const task = (urls: string[]) => measure(urls, redis.url, settings)
        const urls = [redis.url, postgres.url]
        return await (isDistant ? atDistance(urls, task) : task(urls))
      } finally {
        await postgres.stop()
      }
    },
  }
}

export default MIXES.flatMap((mix) => [mixCase(mix, false), mixCase(mix, true)])
