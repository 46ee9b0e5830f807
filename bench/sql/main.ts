// The query cache against plain pg. Arguments keep the cases whose names contain them; see docs/sql.md.
import { parseArgs } from 'node:util'
import { TABLES } from '../../test/sql/orms/apps.ts'
import { startPostgres } from '../../test/support/postgres.ts'
import { startRedis } from '../../test/support/redis.ts'
import type { serve as serveRelay } from '../harness/distance.ts'
import { median, range, show } from '../harness/numbers.ts'
import { startProcess, withProcesses } from '../harness/process.ts'
import { type LaneOptions, type serve, USERS } from './lane.ts'

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { short: { type: 'boolean' }, profile: { type: 'boolean' } },
})
const [ROUNDS, ROUND_MS, WARM_UP_MS] = flags.short ? [3, 400, 3_000] : [3, 1_000, 8_000]
const ORMS =
  flags.short && positionals.length === 0
    ? ['pg', 'Drizzle']
    : ['pg', 'Prisma', 'Drizzle', 'Kysely', 'Knex', 'TypeORM', 'Sequelize', 'MikroORM']

const CASES = [
  { name: 'near hit by primary key', work: 'hit', callers: 1, target: 5 },
  { name: 'passes through', work: 'pass', callers: 16, target: 0.9 },
  { name: 'never hits', work: 'miss', callers: 16, target: 0.9 },
  { name: 'one-row write, 1 caller', work: 'write', callers: 1, target: 0.5 },
  { name: 'one-row write, 16 callers', work: 'write', callers: 16, target: 0.5 },
  ...ORMS.flatMap((work) => [
    { name: `${work} on loopback`, work, callers: 16, target: 2 },
    { name: `${work} at 1 ms`, work, callers: 16, target: 4, isDistant: true },
  ]),
].filter(({ name }) => positionals.length === 0 || positionals.some((part) => name.includes(part)))

const [postgres, redis] = await Promise.all([startPostgres({ settings: { fsync: 'on' } }), startRedis()])
await postgres.query(`${TABLES}; INSERT INTO users (name) SELECT '0' FROM generate_series(1, ${USERS});
  INSERT INTO posts (author_id, title) SELECT id, 'Post ' || n FROM users, generate_series(1, 5) n; ANALYZE`)
const relay = await startProcess<typeof serveRelay>(new URL('../harness/distance.ts', import.meta.url).href, undefined)
const distant = { url: await relay.call('relay', postgres.url), redisUrl: await relay.call('relay', redis.url) }
let databases = 0

console.log(
  '| Case | Plain pg, ops/s | unstale, ops/s | Ratio | Target | Limit | Reads spared | Stale reads |\n|---|---|---|---|---|---|---|---|',
)
for (const { name, work, callers, target, isDistant } of CASES) {
  const lanes: LaneOptions[] = []
  const others = { hit: [], pass: [], miss: [], write: ['limit', 'triggers'], Drizzle: ['limit', 'drizzle'] }[work] ?? [
    'limit',
  ]
  for (const cache of ['none', 'unstale', ...others]) {
    // A database for each lane, so that only ours has triggers.
    const prefix = `bench${++databases}`
    await postgres.query(`CREATE DATABASE ${prefix} TEMPLATE postgres`)
    const { url, redisUrl } = isDistant ? distant : { url: postgres.url, redisUrl: redis.url }
    lanes.push({ cache, work, callers, prefix, redisUrl, url: url.replace(/postgres$/, prefix) })
  }
  await redis.command('FLUSHALL')
  await withProcesses<typeof serve, void>(new URL('lane.ts', import.meta.url).href, lanes, async (remotes) => {
    for (const remote of remotes) await remote.call('warm')
    const turns = remotes.map(() => [])
    for (const round of range(ROUNDS + 1)) {
      for (const turn of range(remotes.length, round)) {
        const lane = turn % remotes.length
        const figures = await remotes[lane].call('run', round === 0 ? WARM_UP_MS : ROUND_MS)
        if (round > 0) turns[lane].push(figures)
      }
    }
    const [plain, ours, limit, other] = turns.map((all) => ({
      rate: median(all.map(({ rate }) => rate)),
      spared: median(all.map(({ spared }) => spared)),
      stale: all.at(-1).stale,
    }))
    const row = (label, { rate, stale }, ...rest) =>
      console.log(`| ${[label, ...[plain.rate, rate, rate / plain.rate].map(show), ...rest, stale].join(' | ')} |`)
    row(
      name,
      ours,
      target,
      limit ? show(limit.rate / plain.rate) : '',
      work === 'write' ? '' : `${Math.round(100 * ours.spared)}%`,
    )
    if (other)
      row(`${name}, ${work === 'write' ? 'plain pg with the triggers' : "Drizzle's own cache"}`, other, '', '', '')
    if (ours.stale > 0) process.exitCode = 1
    if (flags.profile) await remotes[1].call('profile', 3_000)
  })
}
await Promise.all([relay.stop(), postgres.stop(), redis.stop()])
