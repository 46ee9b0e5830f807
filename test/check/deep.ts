// Searches the library's own scenarios to the end, or for a time each: npm run check:deep -- [name pattern] [time]
import { importExplorer } from './bundle.ts'

const [pattern = '', timeLimit = '2m'] = process.argv.slice(2)
const { explore, formatResult, SHIPPED } = await importExplorer()
const scenarios = SHIPPED.filter(({ name }) => new RegExp(pattern).test(name))
if (scenarios.length === 0) throw new Error(`No scenario's name matches ${pattern}.`)

const row = (name, ...cells) => console.log(name.padEnd(26) + cells.map((cell) => `${cell}`.padStart(12)).join(''))
row('scenario', 'verdict', 'schedules', 'states', 'runs', 'seconds', 'runs/s')
for (const scenario of scenarios) {
  const result = await explore(scenario, { timeLimit, randomRuns: 5_000 })
  const { name, verdict, schedules, states, runs, ms } = result
  const covered = schedules < 1e9 ? schedules : schedules.toExponential(1)
  row(name, verdict, covered, states, runs, (ms / 1_000).toFixed(1), Math.round((runs / ms) * 1_000))
  if (verdict !== 'violated') continue
  console.log(`\n${formatResult(result)}\n`)
  process.exitCode = 1
}
