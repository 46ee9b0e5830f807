/** Runs real applications with and without unstale/register. `bench/README.md` has the method. */
import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { freePort } from '../../test/support/ports.ts'
import { startPostgres } from '../../test/support/postgres.ts'
import { postgresProgram } from '../../test/support/programs.ts'
import { startRedis } from '../../test/support/redis.ts'
import { show } from '../harness/numbers.ts'
import { type Bar, chartOf } from './chart.ts'
import { compare, type Figures } from './compare.ts'
import { environment, type Lane, ROOT, run, SCRATCH, startLane } from './lane.ts'
import { APPLICATIONS } from './mixes.ts'

/** No package that was published later is installed. */
const PACKAGES_BEFORE = '2027-01-02'
/** Sessions and tokens in an older seed may be due for renewal. */
const SEED_LIFE_MS = 3_600_000

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    processes: { type: 'string', default: '1,3' },
    scale: { type: 'string', default: '1' },
    rate: { type: 'string', default: 'Infinity' },
    'no-redis': { type: 'boolean' },
    'no-cache': { type: 'boolean' },
    profile: { type: 'boolean' },
    chart: { type: 'string' },
  },
})
const names = positionals.length > 0 ? positionals : Object.keys(APPLICATIONS)
const counts = flags.processes.split(',').map(Number)

function refuse(problem: string): never {
  console.error(problem)
  process.exit(1)
}
if (process.platform !== 'linux' || Number.parseInt(process.versions.node, 10) < 22)
  refuse('The applications need Node.js 22 or later, and their CPU is read from the /proc of Linux.')
if (!names.every((name) => Object.hasOwn(APPLICATIONS, name)))
  refuse(`Choose from ${Object.keys(APPLICATIONS).join(', ')}.`)
if (!counts.every((count) => Number.isInteger(count) && count > 0)) refuse('--processes takes counts, such as 1,3.')
for (const flag of ['scale', 'rate'] as const)
  if (!(Number(flags[flag]) > 0)) refuse(`--${flag} takes a number above zero.`)

/** Every lane starts from one dump, so that generated ids and tokens are the same in all. */
async function seed(name: string): Promise<{ dump: string; facts: never }> {
  const cwd = join(import.meta.dirname, name)
  const [dump, factsFile] = ['sql', 'json'].map((ending) => join(SCRATCH, `${name}.${ending}`))
  const changedAt = (file: string) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0
  const inputs = ['server.js', 'schema.sql', 'package.json', '../content.js'].map((file) => changedAt(join(cwd, file)))
  if (changedAt(dump) < Math.max(Date.now() - SEED_LIFE_MS, ...inputs)) {
    console.error(`Installing and seeding ${name}...`)
    const install = [join(ROOT, 'scripts/install.js'), cwd]
    await run(process.execPath, install, { env: { ...process.env, npm_config_before: PACKAGES_BEFORE } })
    const postgres = await startPostgres()
    const env = { ...environment(postgres.url, await freePort()), SEED_FILE: factsFile }
    await run(process.execPath, ['server.js'], { cwd, env, timeout: 600_000 })
    const { stdout } = await run(postgresProgram('pg_dumpall'), ['-d', postgres.url], { maxBuffer: 2 ** 28 })
    writeFileSync(dump, stdout)
    await postgres.stop()
  }
  return { dump, facts: JSON.parse(readFileSync(factsFile, 'utf8')) as never }
}

async function printProfile(lane: Lane): Promise<void> {
  const dearest = await lane.postgres.query(`
    SELECT calls, round(total_plan_time + total_exec_time)::text AS ms, left(regexp_replace(query, '\\s+', ' ', 'g'), 150) AS text
    FROM profile.pg_stat_statements ORDER BY total_plan_time + total_exec_time DESC LIMIT 12`)
  for (const { calls, ms, text } of dearest) console.error(`${ms.padStart(6)} ms ${calls.padStart(6)} calls  ${text}`)
  console.error()
}

function rowOf(name: string, processes: number, [plain, cached]: Figures[]): string {
  const cell = (key: keyof Figures) =>
    cached ? `${show(plain[key])} → ${show(cached[key])} (${(cached[key] / plain[key]).toFixed(2)})` : show(plain[key])
  const figures = (['serverMs', 'applicationMs', 'memoryMb', 'perSecond'] as const).map(cell)
  const own = cached
    ? [`${Math.round(100 * cached.hitRate)}%`, (cached.followingMs / plain.serverMs).toFixed(2)]
    : ['', '']
  return `| ${[name, processes, ...figures, ...own].join(' | ')} |`
}

async function measure(name: string, processes: number): Promise<Figures[]> {
  const { requests, roles, mix } = APPLICATIONS[name]
  const { dump, facts } = await seed(name)
  const redis = processes > 1 && !flags['no-redis'] ? await startRedis() : undefined
  const report = join(SCRATCH, `${name}${processes > 1 ? '-{pid}' : ''}.html`)
  const variables = { UNSTALE_REDIS_URL: redis?.url, UNSTALE_REPORT: flags.profile ? report : undefined }
  const common = { name, dump, processes, isProfiled: Boolean(flags.profile) }
  const caches = flags['no-cache'] ? [undefined] : [undefined, { roles, variables }]
  const lanes = await Promise.all(caches.map((cache) => startLane({ ...common, cache })))
  const profiled = flags.profile ? lanes : []
  try {
    const reset = () =>
      Promise.all(profiled.map(({ postgres }) => postgres.query('SELECT profile.pg_stat_statements_reset()')))
    const figures = await compare(lanes, mix(facts), requests * Number(flags.scale), Number(flags.rate), reset)
    for (const lane of profiled) await printProfile(lane)
    if (flags.profile)
      writeFileSync(join(SCRATCH, `${name}-statements.json`), JSON.stringify(await lanes.at(-1)?.statements()))
    return figures
  } finally {
    await Promise.all([...lanes.map((lane) => lane.stop()), redis?.stop()])
  }
}

mkdirSync(SCRATCH, { recursive: true })
console.log(
  "| Application | Processes | PostgreSQL's CPU, ms a request | Application's CPU, ms a request | Memory, MB a process | Requests a second | Hits | The cache's own connections, of plain PostgreSQL's CPU |",
)
console.log(`|${' --- |'.repeat(8)}`)
const bars: Bar[] = []
for (const name of names) {
  for (const processes of counts) {
    const figures = await measure(name, processes)
    const [plain, cached] = figures
    console.log(rowOf(name, processes, figures))
    if (cached) bars.push({ title: APPLICATIONS[name].title, processes, share: cached.serverMs / plain.serverMs })
  }
}
if (flags.chart) writeFileSync(flags.chart, chartOf(bars, !flags['no-redis']))
