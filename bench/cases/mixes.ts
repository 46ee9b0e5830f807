import assert from 'node:assert/strict'
import { startPostgres } from '../../test/support/postgres.ts'
import { type Application, IDS, POOL_SIZE, type serve } from '../harness/application.ts'
import type { Case, Figure, Outcome } from '../harness/case.ts'
import { show } from '../harness/numbers.ts'
import { type Remote, withProcesses } from '../harness/process.ts'
import { fastest, isChosen, type Lane, ratio, takeTurns } from '../harness/race.ts'

const APPLICATION = new URL('../harness/application.ts', import.meta.url).href
/** Of a row as JSON, without its body. */
const ROW_BYTES = 95

/** The shapes of three clusters in github.com/twitter/cache-trace, March 2020. */
const MIXES = [
  { cluster: 33, bytes: 1118, writeShare: 0.01, alpha: 1.35, target: 2 },
  { cluster: 4, bytes: 2439, writeShare: 0.07, alpha: 1.1, target: 1.3 },
  { cluster: 14, bytes: 414, writeShare: 0.35, alpha: 1.3, target: 1 },
]

const OURS = { library: 'unstale', withLoadMany: true }
const NEAR = { near: 'shared', bus: true } as const
/** A local tier takes part only where the other process can invalidate it, which rules out cache-manager's. */
const SET_UPS: Record<string, Partial<Application> & { library: string }> = {
  'unstale, near': { ...OURS, ...NEAR },
  unstale: OURS,
  'unstale, near, write': { ...OURS, ...NEAR, guarded: true },
  'unstale, write': { ...OURS, guarded: true },
  // With `serialize: false`, its reads throw once the bus has expired an entry.
  'bentocache, near': { library: 'bentocache', ...NEAR, near: 'copy' },
  'cacheable, near': { library: 'cacheable', ...NEAR },
  'node-redis, near': { library: 'node-redis', ...NEAR },
  cacheable: { library: 'cacheable' },
  'cache-manager': { library: 'cache-manager' },
  'async-cache-dedupe': { library: 'async-cache-dedupe' },
  cachified: { library: 'cachified' },
}

function laneOf(label: string, pair: Remote<Awaited<ReturnType<typeof serve>>>[]): Lane {
  const isPeer = SET_UPS[label].library !== 'unstale'
  return {
    label,
    isPeer,
    async run(ms) {
      const [a, b] = await Promise.all(pair.map((member) => member.call('run', ms)))
      const counts = await Promise.all(pair.map((member) => member.call('countStale', [...a.writes, ...b.writes])))
      const [stale, reads] = [counts[0] + counts[1], a.reads + b.reads]
      assert.ok(isPeer || stale === 0, `${stale} reads were stale.`)
      const details = {
        'stale reads': stale,
        '% stale': (100 * stale) / reads,
        '% loaded': (100 * (a.loads + b.loads)) / reads,
      }
      return { rate: a.rate + b.rate, details }
    },
  }
}

function compare(figures: Figure[], target: number) {
  const best = (isOurs: boolean, guarded?: true) =>
    fastest(
      figures.filter(
        ({ label }) => (SET_UPS[label].library === 'unstale') === isOurs && SET_UPS[label].guarded === guarded,
      ),
    )
  const peer = best(false)
  return [best(true), best(true, true)].flatMap((ours, index) =>
    ours && peer ? { ...ratio(ours, peer, index === 0 ? target : undefined), againstPeer: true } : [],
  )
}

export default MIXES.map(
  ({ cluster, bytes, target, ...mix }): Case => ({
    name: `mix-${cluster}`,
    title: `Mix: ${show(bytes)} B, ${show(mix.writeShare * 100)}% writes, Zipf ${mix.alpha}`,
    profilesItself: true,
    async run({ url }, settings) {
      const labels = Object.keys(SET_UPS).filter((label) => isChosen(SET_UPS[label].library, settings))
      const postgres = await startPostgres({
        settings: { max_connections: 2 * POOL_SIZE * labels.length + 10, autovacuum: 'off', shared_buffers: '256MB' },
      })
      try {
        for (const index of labels.keys()) {
          await postgres.query(`create table items${index} with (fillfactor = 70) as
            select id, 0 as version, 'Customer number ' || id as name, 'customer' || id || '@example.com' as email,
              left(repeat(md5(id::text), 100), ${bytes - ROW_BYTES}) as body from generate_series(0, ${IDS - 1}) id;
            alter table items${index} add primary key (id); analyze items${index}`)
        }
        const common = { ...mix, url, postgresUrl: postgres.url, client: settings.client, pipelining: true }
        const applications = labels.flatMap((label, index) =>
          [1, 2].map((seed) => ({ ...common, ...SET_UPS[label], seed, table: `items${index}`, prefix: `m${index}` })),
        )
        return await withProcesses<typeof serve, Outcome>(APPLICATION, applications, async (remotes) => {
          const pairs = labels.map((_, index) => remotes.slice(2 * index, 2 * index + 2))
          for (const pair of pairs) await Promise.all(pair.map((member) => member.call('fill')))
          const figures = await takeTurns(
            labels.map((label, index) => laneOf(label, pairs[index])),
            // Five programs share the cores, so code is compiled late and turns must be longer.
            { ...settings, durationMs: 4 * settings.durationMs },
          )
          if (settings.profile)
            await Promise.all([remotes[0].call('profile', this.name, 2000), remotes[1].call('run', 2000)])
          return { figures, comparisons: compare(figures, target) }
        })
      } finally {
        await postgres.stop()
      }
    },
  }),
)
