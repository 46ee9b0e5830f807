import { execFileSync } from 'node:child_process'
import { availableParallelism, cpus } from 'node:os'
import { Command, InvalidArgumentError, Option } from 'commander'
import { startRedis } from '../test/support/redis.ts'
import { ALL_CASES, GROUPS } from './cases/index.ts'
import type { Case, Settings } from './harness/case.ts'
import { profiled } from './harness/profile.ts'
import { formatCase, formatSummary, type Result } from './harness/report.ts'
import { VALUES } from './harness/values.ts'
import { record } from './page/results.ts'
import { writePage } from './page/write.ts'

const collect = (text: string, earlier: string[] = []) => [...earlier, text]
const list = (text: string, earlier: string[] = []) => [...earlier, ...text.split(',').map((item) => item.trim())]

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text)
  throw new InvalidArgumentError('Give a positive number.')
}

const program = new Command('npm run bench --')
  .description('Times the built package beside its peers, on private servers. By default: the cases with a target.')
  .option(
    '-c, --case <names>',
    `cases, by name or first words ("mix-33"); "all"; or ${Object.keys(GROUPS).join(', ')}`,
    list,
  )
  .option('-q, --quick', 'only unstale and the best peer')
  .addOption(new Option('--all-peers', 'also the peers that do not lead a case').conflicts('quick'))
  .option('-l, --lane <label>', 'only this lane; repeat it for several', collect)
  .option('-r, --rounds <n>', 'timed rounds', positive, 3)
  .option('-s, --seconds <n>', "length of one lane's turn; a mix doubles it", positive, 0.5)
  .addOption(
    new Option('--client <name>', 'the client under unstale')
      .choices(['ioredis', 'redis', 'iovalkey'])
      .default('ioredis'),
  )
  .addOption(new Option('--value <kind>', "another kind of row than the case's own").choices(Object.keys(VALUES)))
  .option('--churn <seconds>', 'length of growth-churn', positive, 30)
  .option('--profile', "write a CPU profile of each case's first lane, and print its top")
  .addOption(
    new Option('--record', 'keep the results in bench/results.jsonl').conflicts(['quick', 'lane', 'value', 'profile']),
  )
  .option('--page', 'only write the tables of docs/performance.md and bench/README.md from the results that are kept')
  .option('--list', 'name the cases')
  .option('--json', 'print every sample as JSON')
  .parse()
const flags = program.opts()

if (flags.list) for (const { name, title } of ALL_CASES) console.log(`${name.padEnd(22)}${title}`)
if (flags.page) writePage()
if (flags.list || flags.page) process.exit()

function casesNamed(name: string): Case[] {
  if (name === 'all') return ALL_CASES
  if (Object.hasOwn(GROUPS, name)) return GROUPS[name]
  const exact = ALL_CASES.filter((candidate) => candidate.name === name)
  const found = exact.length > 0 ? exact : ALL_CASES.filter((candidate) => candidate.name.startsWith(`${name}-`))
  return found.length > 0 ? found : program.error(`There is no case "${name}". See --list.`)
}

const cases = [...new Set<Case>((flags.case ?? ['speed', 'mixes']).flatMap(casesNamed))]
const settings: Settings = {
  rounds: Math.ceil(flags.rounds),
  durationMs: flags.seconds * 1000,
  peers: flags.quick ? 'best' : flags.allPeers ? 'all' : 'leading',
  lanes: flags.lane ?? [],
  value: flags.value,
  churnMs: flags.churn * 1000,
  client: flags.client,
  profile: flags.profile === true,
}
let redisVersion: string | undefined

async function runCase(subject: Case): Promise<Result> {
  const { name, title } = subject
  const redis = await startRedis()
  redisVersion ??= /redis_version:(\S+)/.exec(String(await redis.command('INFO', 'server')))?.[1]
  const run = () => subject.run(redis, settings)
  try {
    const outcome = await (settings.profile && !subject.profilesItself ? profiled(name, run) : run())
    if (outcome.figures.length === 0) throw new Error('It has no lane with that label.')
    return { name, title, ...outcome }
  } catch (error) {
    return { name, title, figures: [], comparisons: [], error: (error as Error).message }
  } finally {
    await redis.stop()
  }
}

function conditions(): string {
  const model = cpus()[0]?.model ?? 'unknown'
  const commit = execFileSync('git', ['rev-parse', '--short', 'HEAD'], { encoding: 'utf8' }).trim()
  return (
    `Commit ${commit} on ${availableParallelism()} cores of ${process.arch}${model === 'unknown' ? '' : ` (${model})`}, ` +
    `Node ${process.version}, Redis ${redisVersion}, ${settings.client}; medians of ${settings.rounds} rounds of ${flags.seconds} s.`
  )
}

const results: Result[] = []
for (const subject of cases) {
  const startedAt = performance.now()
  const result = await runCase(subject)
  results.push(result)
  // After each case, so that an interrupted run keeps what it has measured.
  if (flags.record) record({ ...result, conditions: conditions() })
  const seconds = Math.round((performance.now() - startedAt) / 1000)
  console[flags.json ? 'error' : 'log'](`${formatCase(result)}\n  (${seconds} s)`)
}

const output = flags.json ? JSON.stringify({ settings, results }) : formatSummary(results)
// A missed target is a result; a wrong answer is a failure. A failed case may have left connections open.
const failed = results.some(({ error, figures }) => error || figures.some(({ wrong }) => wrong))
process.stdout.write(`${output}\n`, () => process.exit(failed ? 1 : 0))
