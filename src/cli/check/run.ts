import { existsSync, writeFileSync } from 'node:fs'
import { checkPattern } from '../../check/catalogue.ts'
import { type CheckOptions, explore } from '../../check/explore.ts'
import { HEADLINE } from '../../check/headline.ts'
import { timelinePage } from '../../check/page.ts'
import { PATTERNS } from '../../check/patterns.ts'
import { formatCount, formatResult, formatTable } from '../../check/report.ts'
import type { CheckResult } from '../../check/result.ts'
import type { Scenario } from '../../check/scenario.ts'
import type { Timeline } from '../../check/timeline.ts'
import { describeError, printProblem, startProgress } from '../terminal.ts'
import { exitOnceFlushed, importExports } from '../user-module.ts'

interface Flags extends Pick<CheckOptions, 'replay' | 'seed' | 'timeLimit' | 'maxRuns' | 'randomRuns'> {
  json?: boolean
  html?: string
  scenario?: string
  faults?: number
}

const EXIT_CODES = { holds: 0, violated: 1, incomplete: 2 }
const CANNOT_CHECK = 3

const isScenario = (value: unknown): value is Scenario => typeof Object(value).app === 'function'

async function importScenarios(file: string): Promise<Scenario[]> {
  if (!existsSync(file)) {
    const names = [...PATTERNS, HEADLINE].map(({ name }) => name).join(', ')
    throw new Error(`${file} is neither a file nor a pattern. The patterns are ${names}.`)
  }
  const exported = await importExports(file, 'For TypeScript, set NODE_OPTIONS="--import tsx".')
  const found = new Set(exported.flatMap(([, value]) => value).filter(isScenario))
  if (found.size === 0) throw new Error(`${file} exports no scenario. Export an object with name and app.`)
  return [...found]
}

function chosen(scenarios: readonly Scenario[], { scenario: name, replay }: Flags): readonly Scenario[] {
  const matching = scenarios.filter((scenario) => scenario.name === (name ?? scenario.name))
  if (matching.length === 1 || (matching.length > 0 && replay === undefined)) return matching
  throw new Error(`Choose one scenario with --scenario: ${scenarios.map((scenario) => scenario.name).join(', ')}.`)
}

async function exploreAll(scenarios: readonly Scenario[], flags: Flags): Promise<CheckResult[]> {
  const { replay, seed, timeLimit, maxRuns, randomRuns, faults } = flags
  const results: CheckResult[] = []
  const progress = process.stderr.isTTY ? startProgress('Checking') : undefined
  try {
    for (const scenario of scenarios) {
      progress?.update(results.length / scenarios.length, String(scenario.name).replace(/\p{Cc}/gu, ' '))
      const options = { replay, seed, timeLimit, maxRuns, randomRuns }
      results.push(await explore({ ...scenario, faults: faults ?? scenario.faults }, options))
    }
    return results
  } finally {
    progress?.end()
  }
}

const checkPatterns = (): Promise<CheckResult[]> => Promise.all(PATTERNS.map((pattern) => checkPattern(pattern)))

function formatCatalogue(results: readonly CheckResult[]): string {
  const rows = results.map(({ name, schedules, stale, verdict, bounds }) => [
    name,
    formatCount(schedules),
    formatCount(stale),
    verdict,
    name === HEADLINE.name ? `the shipped library: ${bounds}` : bounds,
  ])
  const table = formatTable([['pattern', 'schedules', 'stale', 'verdict', 'model'], ...rows], [1, 2])
  return `${table}\n\nRun "unstale check PATTERN" to see a schedule, or add --html FILE.`
}

function writePage(file: string, results: readonly CheckResult[], first: CheckResult): void {
  const timelineOf = (result: CheckResult): Timeline =>
    result.timeline ?? { title: result.name, summary: formatResult(result).replace(/\n +/g, '; '), steps: [] }
  try {
    writeFileSync(file, timelinePage(results.map(timelineOf), results.indexOf(first)))
  } catch (error) {
    throw new Error(`Cannot write ${file}: ${describeError(error)}`)
  }
}

/** A textbook pattern that is stale is no failure, since showing that is its purpose. So only scenarios are judged. */
async function resultsFor(
  target: string | undefined,
  flags: Flags,
): Promise<Record<'patterns' | 'scenarios', CheckResult[]>> {
  if (target === undefined) {
    if (flags.replay !== undefined) throw new Error('Name the pattern or file that --replay belongs to.')
    return { scenarios: await exploreAll([HEADLINE], flags), patterns: await checkPatterns() }
  }
  const pattern = PATTERNS.find(({ name }) => name === target)
  if (pattern) return { scenarios: [], patterns: [await checkPattern(pattern, flags.replay)] }
  const scenarios = target === HEADLINE.name ? [HEADLINE] : await importScenarios(target)
  return { scenarios: await exploreAll(chosen(scenarios, flags), flags), patterns: [] }
}

/** The page of one pattern also shows the others. */
async function withOtherPatterns(result: CheckResult): Promise<CheckResult[]> {
  return (await checkPatterns()).map((other) => (other.name === result.name ? result : other))
}

/** Returns the exit code. */
async function check(target: string | undefined, flags: Flags): Promise<number> {
  const { patterns, scenarios } = await resultsFor(target, flags)
  const results = [...patterns, ...scenarios]
  const text = target === undefined ? formatCatalogue(results) : results.map(formatResult).join('\n\n')
  const sum = (count: 'schedules' | 'stale'): number => results.reduce((total, result) => total + result[count], 0)
  const json = results.length === 1 ? results[0] : { schedules: sum('schedules'), stale: sum('stale'), results }
  console.log(flags.json ? JSON.stringify(json, undefined, 2) : text)
  if (flags.html !== undefined) {
    const paged = scenarios.length === 0 ? await withOtherPatterns(patterns[0]) : results
    writePage(flags.html, paged, results.find(({ violation }) => violation) ?? results[0])
  }
  if (scenarios.some(({ verdict }) => verdict === 'violated')) return EXIT_CODES.violated
  return scenarios.some(({ verdict }) => verdict === 'incomplete') ? EXIT_CODES.incomplete : EXIT_CODES.holds
}

export async function checkThenExit(target: string | undefined, flags: Flags): Promise<void> {
  try {
    process.exitCode = await check(target, flags)
  } catch (error) {
    printProblem(describeError(error))
    process.exitCode = CANNOT_CHECK
  }
  exitOnceFlushed()
}
