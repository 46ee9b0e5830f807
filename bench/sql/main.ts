// The query cache against plain pg. Arguments keep the cases whose names match one of them; see docs/performance.md.
import { parseArgs } from 'node:util'
import { TABLES } from '../../test/packages/orms/apps.ts'
import { startPostgres } from '../../test/support/postgres.ts'
import { startRedis } from '../../test/support/redis.ts'
import type { serve as serveRelay } from '../harness/distance.ts'
import { median, range, show } from '../harness/numbers.ts'
import { startProcess, withProcesses } from '../harness/process.ts'
import type { LaneOptions, serve } from './lane.ts'
import { MIX_TABLES, USERS } from './work.ts'

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { short: { type: 'boolean' }, limits: { type: 'boolean' }, profile: { type: 'boolean' } },
})
const [ROUNDS, ROUND_MS, WARM_UP_MS] = flags.short ? [3, 400, 1_500] : [3, 1_000, 3_000]
const ORMS = ['Prisma', 'Drizzle', 'Kysely', 'Knex', 'TypeORM', 'Sequelize', 'MikroORM']
const limit = flags.limits ? { limit: '' } : {}

/** `targets` has a lane for each set-up that is compared with the plain driver. */
const mix = (callers, percent, [near, far], [exactNear, exactFar]) => {
  const each = { work: 'mix', callers, writeEvery: 100 / percent }
  const name = `mix, ${callers} callers, ${percent}% writes`
  return [
    { ...each, name: `${name}, loopback`, targets: { default: near, exact: exactNear } },
    { ...each, name: `${name}, 1 ms`, targets: { default: far, exact: exactFar }, isDistant: true },
  ]
}
const PASSES = { name: 'passes through', work: 'pass', callers: 16, targets: { default: 0.9 } }
const CEILINGS = {
  mix: { optimized: '', triggers: '', 'by hand': '', 'exact by hand': '' },
  pass: { optimized: '', 'bare socket': '' },
}
const CASES = [
  ...mix(1, 1, [5, 7], [1, 0.95]),
  ...mix(16, 1, [4, 6], [2.3, 1.4]),
  ...mix(64, 1, [3.3, 4.5], [3.5, 4]),
  ...mix(16, 20, [0.85, 0.9], [0.85, 0.9]),
  {
    name: '8 processes, 4 callers each',
    work: 'mix',
    callers: 4,
    processes: 8,
    targets: { default: 0.9, 'no Redis': 0.9 },
  },
  { name: 'hit by primary key', work: 'hit', callers: 1, targets: { default: '' } },
  PASSES,
  { name: 'never hits', work: 'miss', callers: 16, targets: { default: 0.9 } },
  { name: 'one-row write, 1 caller', work: 'write', callers: 1, targets: { default: 0.5, triggers: '' } },
  { name: 'one-row write, 16 callers', work: 'write', callers: 16, targets: { default: 0.5, triggers: '' } },
  ...[...mix(16, 1, [3, 4.5], [1.7, 1.05]), ...mix(16, 20, [0.64, 0.68], [0.64, 0.68]), PASSES].map((each) => ({
    ...each,
    name: `postgres.js: ${each.name}`,
    targets: { ...each.targets, ...(flags.limits && CEILINGS[each.work]) },
    isPostgresJs: true,
  })),
  ...ORMS.flatMap((work) => {
    const targets = { default: '', ...limit, ...(flags.limits && work === 'Drizzle' && { drizzle: '' }) }
    return [
      { name: `ORM ${work}, loopback`, work, callers: 16, targets },
      { name: `ORM ${work}, 1 ms`, work, callers: 16, targets, isDistant: true },
    ]
  }),
].filter(({ name }) => positionals.length === 0 || positionals.some((pattern) => new RegExp(pattern).test(name)))

const settings = { max_connections: 300, shared_buffers: '128MB', wal_level: 'replica' }
const [postgres, redis] = await Promise.all([startPostgres({ settings }), startRedis()])
await postgres.query(`${TABLES}; INSERT INTO users (name) SELECT '0' FROM generate_series(1, ${USERS});
  INSERT INTO posts (author_id, title) SELECT id, 'Post ' || n FROM users, generate_series(1, 5) n; ${MIX_TABLES}; ANALYZE`)
const relay = await startProcess<typeof serveRelay>(new URL('../harness/distance.ts', import.meta.url).href, undefined)
const distant = { url: await relay.call('relay', postgres.url), redisUrl: await relay.call('relay', redis.url) }
const sum = (all, name) => all.reduce((total, figures) => total + figures[name], 0)
let databases = 0

console.log(
  '| Case | Set-up | Plain, ops/s | Ops/s | Ratio | Target | Hits | Stale reads |\n|---|---|---|---|---|---|---|---|',
)
for (const { name, work, callers, targets, isDistant, isPostgresJs, writeEvery = 100, processes = 1 } of CASES) {
  const kinds = ['plain', ...Object.keys(targets)]
  const options: LaneOptions[] = []
  for (const cache of kinds) {
    // A database for each lane, so that the plain one has no triggers.
    const prefix = `bench${++databases}`
    await postgres.query(`CREATE DATABASE ${prefix} TEMPLATE postgres`)
    const { url, redisUrl } = isDistant ? distant : { url: postgres.url, redisUrl: redis.url }
    const lane = {
      cache,
      work,
      isPostgresJs,
      callers,
      writeEvery,
      prefix,
      redisUrl,
      url: url.replace(/postgres$/, prefix),
    }
    options.push(...range(processes, 1).map((seed) => ({ ...lane, seed })))
  }
  await withProcesses<typeof serve, void>(new URL('lane.ts', import.meta.url).href, options, async (remotes) => {
    const all = (lane, ...call) =>
      Promise.all(remotes.slice(lane * processes, (lane + 1) * processes).map((remote) => remote.call(...call)))
    for (const lane of kinds.keys()) await all(lane, 'warm')
    const turns = kinds.map(() => [])
    for (const round of range(ROUNDS + 1)) {
      for (const turn of range(kinds.length, round)) {
        const lane = turn % kinds.length
        const figures = await all(lane, 'run', round === 0 ? WARM_UP_MS : ROUND_MS)
        if (round > 0) turns[lane].push(figures)
      }
    }
    const rates = turns.map((rounds) => median(rounds.map((figures) => sum(figures, 'rate'))))
    for (const [lane, kind] of [...kinds.entries()].slice(1)) {
      const [reads, stale] = [sum(turns[lane].flat(), 'reads'), sum(turns[lane].at(-1), 'stale')]
      const hits = reads > 0 ? `${Math.round((100 * sum(turns[lane].flat(), 'hits')) / reads)}%` : ''
      const figures = [rates[0], rates[lane], rates[lane] / rates[0]].map(show)
      console.log(`| ${[name, kind, ...figures, targets[kind], hits, stale].join(' | ')} |`)
      if (stale > 0 && !/limit|drizzle|by hand/.test(kind)) process.exitCode = 1
    }
    if (flags.profile) await remotes[processes].call('profile', 3_000)
  })
}
await Promise.all([relay.stop(), postgres.stop(), redis.stop()])
