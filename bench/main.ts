import { readdirSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { Command, InvalidArgumentError, Option } from 'commander'
import { startRedis } from '../test/support/redis.ts'
import type { Case, Settings } from './harness/case.ts'
import { profiled } from './harness/profile.ts'
import { LIBRARIES } from './harness/race.ts'
import { formatCase, formatSummary, isMet, type Result, scoreOf } from './harness/report.ts'
import { writePage } from './page/write.ts'

/** Left out unless asked for, to keep a run within eight minutes on two cores. */
const SLOW = ['feed-bulk', 'near-invalidate-50', 'tags-size']

const list = (text: string, earlier: string[] = []) => [...earlier, ...text.split(',').map((item) => item.trim())]

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text)
  throw new InvalidArgumentError('Give a positive number.')
}

const program = new Command('npm run bench --')
  .description('Times the built package beside its peers, on a private Redis.')
  .option('-c, --case <names>', 'only these cases, by name or by its first words ("hit", "near-ratio")', list)
  .option('-l, --library <names>', `only these of ${LIBRARIES.join(', ')}`, list)
  .option('-r, --rounds <n>', 'timed rounds', positive, 3)
  .option('-s, --seconds <n>', "length of one library's turn in a throughput case", positive, 0.25)
  .addOption(
    new Option('--client <name>', 'the client under unstale')
      .choices(['ioredis', 'redis', 'iovalkey'])
      .default('ioredis'),
  )
  .option('--all', `also the slow cases: ${SLOW.join(', ')}`)
  .option('--profile', 'write a CPU profile of unstale for each case, and print its top')
  .option('--write', 'keep the results, and redraw docs/performance.md and its chart from all that are kept')
  .option('--redraw', 'only redraw them')
  .option('--list', 'name the cases')
  .option('--json', 'print every sample as JSON')
  .parse()
const flags = program.opts()

const folder = new URL('./cases/', import.meta.url)
const FIRST = ['redis.ts', 'near.ts', 'mixes.ts']
const files = [...new Set([...FIRST, ...readdirSync(folder)])]
const modules = await Promise.all(files.map((file) => import(new URL(file, folder).href)))
const allCases: Case[] = modules.flatMap((module) => module.default)

function casesNamed(name: string): Case[] {
  const found = allCases.filter((candidate) => `${candidate.name}-`.startsWith(`${name}-`))
  return found.length > 0 ? found : program.error(`There is no case "${name}". See --list.`)
}

const usualCases = allCases.filter(({ name }) => flags.all || flags.list || !SLOW.includes(name))
const cases: Case[] = flags.case ? [...new Set<Case>(flags.case.flatMap(casesNamed))] : usualCases
const settings: Settings = {
  rounds: Math.ceil(flags.rounds),
  durationMs: flags.seconds * 1000,
  libraries: flags.library ?? [],
  client: flags.client,
  profile: flags.profile === true,
}
for (const library of settings.libraries) {
  if (!LIBRARIES.includes(library)) program.error(`There is no library "${library}". See --help.`)
}
if (flags.list) {
  for (const { name, title } of cases) console.log(`${name.padEnd(22)}${title}`)
  process.exit()
}
const names = allCases.map(({ name }) => name)
if (flags.redraw) {
  writePage([], names)
  process.exit()
}
if (flags.write && (flags.library || flags.profile)) program.error('--write needs every library, and no profiler.')

const model = cpus()[0]?.model ?? 'unknown'
const machine = {
  cpu: `${process.arch}${model === 'unknown' ? '' : ` (${model})`}`,
  cores: availableParallelism(),
  node: process.version,
}
let redisVersion: string | undefined

async function runCase(subject: Case): Promise<Result> {
  const { name, title } = subject
  const redis = await startRedis()
  redisVersion ??= /redis_version:(\S+)/.exec(String(await redis.command('INFO', 'server')))?.[1]
  const run = () => subject.run(redis, settings)
  try {
    return { name, title, ...(await (settings.profile && !subject.profilesItself ? profiled(name, run) : run())) }
  } catch (error) {
    return { name, title, figures: [], comparisons: [], error: (error as Error).message }
  } finally {
    await redis.stop()
  }
}

const conditions = (): string =>
  `${machine.cores} cores of ${machine.cpu}, Node ${machine.node}, Redis ${redisVersion} on loopback, unstale on ${settings.client}. ` +
  `Medians (and ranges) of ${settings.rounds} rounds of ${flags.seconds} s.`

const results: Result[] = []
for (const subject of cases) {
  const startedAt = performance.now()
  const result = await runCase(subject)
  results.push(result)
  // After each case, so that an interrupted run keeps what it has measured.
  if (flags.write) writePage([{ ...result, conditions: conditions() }], names)
  console[flags.json ? 'error' : 'log'](
    `${formatCase(result)}\n  (${Math.round((performance.now() - startedAt) / 1000)} s)`,
  )
}

const output = flags.json
  ? JSON.stringify({
      machine: { ...machine, redis: redisVersion },
      settings,
      cases: results.map((result) => ({
        ...result,
        figures: result.figures.map((figure) => ({ ...figure, median: scoreOf(figure) })),
        comparisons: result.comparisons.map((comparison) => ({ ...comparison, met: isMet(comparison) })),
      })),
    })
  : `${formatSummary(results)}\n\n${conditions()}`

// A missed target is a result; a wrong answer is a failure. A failed case may have left connections open.
const failed = results.some(({ error, figures }) => error || figures.some(({ wrong }) => wrong))
process.stdout.write(`${output}\n`, () => process.exit(failed ? 1 : 0))
