/** `npm run faults`. See the README here. */
import { randomInt } from 'node:crypto'
import { mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Command, InvalidArgumentError, Option } from 'commander'
import { timelinePage } from '../../src/check/page.ts'
import { DEPLOYMENTS } from './deployments.ts'
import { now } from './plan.ts'
import { DEFAULTS, runFaults } from './run.ts'
import { describe, objections, sum } from './verdict.ts'

const CONTROL_SECONDS = 12
const TOPOLOGIES = Object.keys(DEPLOYMENTS)

const wholeNumber = (least, most) => (text) => {
  if (/^\d+$/.test(text) && least <= Number(text) && Number(text) <= most) return Number(text)
  throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`)
}

function pattern(text) {
  try {
    return new RegExp(text, 'i')
  } catch (error) {
    throw new InvalidArgumentError(error.message)
  }
}

const { topology, control, verbose, html, reads, writes, calm, ...chosen } = new Command('npm run faults --')
  .description('Injects faults into real Redis and PostgreSQL under load, and checks every call against the promises.')
  .addOption(
    new Option('--topology <names...>', 'the first runs throughout, the others in turn')
      .choices(TOPOLOGIES)
      .default(TOPOLOGIES),
  )
  .addOption(new Option('--subject <name>', 'the cache to judge').choices(['unstale', 'textbook']).default('unstale'))
  .addOption(
    new Option('--clients <names...>', 'one process for each').choices(DEFAULTS.clients).default(DEFAULTS.clients),
  )
  .option('--slack <factor>', 'multiplies the deadlines, for a busy machine', wholeNumber(1, 100), DEFAULTS.slack)
  .option('--seed <number>', 'decides the faults and the workload', wholeNumber(0, 2 ** 32), randomInt(1e6))
  .option('--seconds <number>', 'length of the run', wholeNumber(1, 86_400), DEFAULTS.seconds)
  .option('--reads <number>', 'per second and topology', wholeNumber(1, 1e6), DEFAULTS.readsPerSecond)
  .option('--writes <number>', 'per second and topology', wholeNumber(1, 1e4), DEFAULTS.writesPerSecond)
  .option('--calm <ms>', 'mean pause after a fault', wholeNumber(0, 1e6), DEFAULTS.calmMs)
  .option('--only <pattern>', 'inject only the faults whose names match', pattern)
  .option('--html <file>', 'where to draw violations (default: a temporary file)')
  .option('--no-control', 'skip the run on textbook cache-aside, which must fail')
  .option('--verbose', 'print each fault as it happens')
  .parse()
  .opts()

const startedAt = now()

/** The first topology runs throughout, and the others take turns beside it: two cores cannot carry three at once. */
async function runAll(overrides) {
  const { seconds } = { ...chosen, ...overrides }
  const run = (name, seconds) => {
    const say = (text) => console.log(`${((now() - startedAt) / 1_000).toFixed(1).padStart(6)} s  ${name}: ${text}`)
    const onIncident = ({ text }) => verbose && say(text)
    const onProgress = ({ operations, violations }) =>
      say(`${operations.reads + operations.writes} operations, ${sum(Object.values(violations))} violations`)
    const pace = { readsPerSecond: reads, writesPerSecond: writes, calmMs: calm }
    return runFaults({ ...chosen, ...pace, topology: name, onIncident, onProgress, ...overrides, seconds })
  }
  const [first, ...others] = new Set(topology)
  async function takeTurns() {
    const results = []
    for (const name of others) results.push(await run(name, Math.ceil(seconds / others.length)))
    return results
  }
  return (await Promise.all([run(first, seconds), takeTurns()])).flat()
}

function draw(results) {
  const timelines = results.flatMap(({ settings, judge }) =>
    judge.timelines.map((timeline) => ({ ...timeline, title: `${settings.topology}, ${timeline.title}` })),
  )
  if (timelines.length === 0) return
  const file = html ?? join(mkdtempSync(join(tmpdir(), 'unstale-faults-')), 'violations.html')
  writeFileSync(file, timelinePage(timelines))
  console.log(`${timelines[0].summary}\nTimelines: ${file}`)
}

console.log(`Running ${chosen.subject} on ${topology.join(', ')} for ${chosen.seconds} s with --seed ${chosen.seed}.`)
const results = await runAll({})
for (const result of results) console.log(`\n${describe(result)}`)
const problems = results.flatMap((result) => objections(result).map((text) => `${result.settings.topology}: ${text}`))
console.log()
draw(results)

if (control && chosen.subject === 'unstale') {
  for (const { settings, judge } of await runAll({ subject: 'textbook', seconds: CONTROL_SECONDS })) {
    const stale = judge.violations.Fresh ?? 0
    console.log(`Textbook cache-aside on ${settings.topology}: ${stale} of ${judge.operations.reads} reads were stale.`)
    if (stale === 0) problems.push(`${settings.topology}: The run did not catch textbook cache-aside.`)
  }
}

const checked = sum(results.map(({ judge }) => judge.operations.reads + judge.operations.writes))
const injected = sum(results.flatMap(({ faults }) => Object.values(faults)))
console.log(['', ...problems].join('\n'))
console.log(
  `${problems.length > 0 ? 'FAILED' : 'Passed'}: ${checked.toLocaleString('en')} operations, ${injected} faults.`,
)
process.exitCode = problems.length > 0 ? 1 : 0
