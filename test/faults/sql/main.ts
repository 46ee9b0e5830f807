// The query cache's long fault run: npm run faults:sql -- [seconds]
import { writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { violationTimeline } from '../../../src/check/history.ts'
import { timelinePage } from '../../../src/check/page.ts'
import { FAULTS } from './faults.ts'
import { judge, readsBehind } from './judge.ts'
import { MODES, pick } from './plan.ts'
import { runRounds } from './run.ts'

const MIN_HIT_SHARE = 0.25
/** Shorter and longer than each `maxLag`, and than a registration stands. */
const LENGTHS_MS = [50, 300, 1_200, 3_500]
/** Hits need checks for three seconds after a crash, so some calms are longer. */
const CALMS_MS = [0, 1_000, 4_000]

const seconds = Number(process.argv[2] ?? 240)
if (!(seconds > 0)) throw new Error(`Pass a number of seconds, not ${process.argv[2]}.`)

/** Every fault in turn, half of the time beside one of another target. */
function* rounds() {
  const all = Object.entries(FAULTS).flatMap(([target, own]) => Object.keys(own).map((name) => ({ target, name })))
  const endsAt = performance.now() + 1_000 * seconds
  for (let round = 0; performance.now() < endsAt; round++) {
    const first = all[round % all.length]
    const others = pick([[], [pick(all.filter(({ target }) => target !== first.target))]])
    yield { names: [first, ...others].map(({ name }) => name), ms: pick(LENGTHS_MS), calmMs: pick(CALMS_MS) }
  }
}

const { history, hits } = await runRounds(rounds())
const { operations, violations, failures, lostCommits } = judge(history)
const problems = [
  ...violations.map(({ message }) => message),
  ...failures.map(({ lane, kind, mode, error }) => `A ${kind} of ${lane} in the mode ${mode} failed: ${error}`),
  ...history.crashedProcesses.map((status) => `A process ended with ${status}.`),
]

const table = {}
for (const mode of Object.keys(MODES)) {
  const count = (items, test) => items.filter((item) => item.mode === mode && !item.error && test(item)).length
  const own = Object.entries(hits).filter(([name]) => name.startsWith(`${mode} `))
  table[mode] = {
    reads: count(history.calls, ({ kind }) => kind === 'read'),
    hits: own.reduce((sum, [, count]) => sum + count, 0),
    writes: count(history.calls, ({ kind }) => kind === 'write'),
    "other program's writes": count(history.commits, ({ isForeign }) => isForeign),
    violations: violations.filter(({ operation }) => operation.key.startsWith(`${mode} `)).length,
  }
  for (const [name, hit] of own) {
    const reads = count(history.calls, ({ way }) => name === `${mode} ${way}`)
    if (hit < MIN_HIT_SHARE * reads) problems.push(`Only ${hit} of ${reads} reads hit in "${name}".`)
  }
}
console.table(table)
const faults = {}
for (const { text } of history.incidents) faults[text] = (faults[text] ?? 0) + 1
console.table(faults)
console.log(`${lostCommits} commits were lost, and ${readsBehind(history)} reads were behind a commit within maxLag.`)

if (violations.length > 0) {
  const file = join(tmpdir(), `unstale-sql-faults-${process.pid}.html`)
  const timelines = violations.slice(0, 10).map((one) => violationTimeline(one, operations, history.incidents))
  writeFileSync(file, timelinePage(timelines))
  console.log(`The timelines are in ${file}.`)
}
console.log(
  problems.length > 0 ? `FAILED, with ${problems.length} problems:\n${problems.slice(0, 20).join('\n')}` : 'Passed.',
)
process.exitCode = problems.length > 0 ? 1 : 0
