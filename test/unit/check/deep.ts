// Searches the library's own scenarios to the end, or for so many runs each: npm run check:deep -- [name pattern] [runs]
import { importExplorer } from './bundle.ts'

const [pattern = '', runsEach = '500'] = process.argv.slice(2)
const { explore, formatResult, SHIPPED } = await importExplorer()
const scenarios = SHIPPED.filter(({ name }) => new RegExp(pattern).test(name))
if (scenarios.length === 0) throw new Error(`No scenario's name matches ${pattern}.`)

// Bounded by runs and not by time, so that every machine covers the same schedules.
const limits = { maxRuns: Number(runsEach), randomRuns: Math.ceil(runsEach / 10), timeLimit: '1d' }
const row = (name, ...cells) => console.log(name.padEnd(32) + cells.map((cell) => `${cell}`.padStart(12)).join(''))
const cpuSeconds = ({ user, system }) => ((user + system) / 1e6).toFixed(1)
const totals = { holds: 0, incomplete: 0, violated: 0, runs: 0 }

row('scenario', 'verdict', 'schedules', 'states', 'runs', 'CPU seconds')
for (const scenario of scenarios) {
  const before = process.cpuUsage()
  const result = await explore(scenario, limits)
  const { name, verdict, schedules, states, runs } = result
  const covered = schedules < 1e9 ? schedules : schedules.toExponential(1)
  row(name, verdict, covered, states, runs, cpuSeconds(process.cpuUsage(before)))
  totals[verdict]++
  totals.runs += runs
  if (verdict === 'violated') console.log(`\n${formatResult(result)}\n`)
}
const { holds, incomplete, violated, runs } = totals
console.log(
  `\n${holds} hold, ${incomplete} incomplete, ${violated} violated: ${runs} runs in ${cpuSeconds(process.cpuUsage())} s of CPU`,
)
if (violated > 0) process.exitCode = 1
