// Runs test/**/*.test.ts. Arguments keep the files whose path contains one of them; flags go to Node.
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'

/** Only ends a file that hangs, so it leaves room for a machine many times slower. */
const FILE_TIMEOUT_MS = 600_000

const args = process.argv.slice(2)
const flags = args.filter((arg) => arg.startsWith('--'))
const filters = args.filter((arg) => !arg.startsWith('--'))

function filesIn(dir: string): string[] {
  return readdirSync(dir, { withFileTypes: true })
    .filter(({ name }) => name !== 'node_modules')
    .flatMap((entry) => (entry.isDirectory() ? filesIn(join(dir, entry.name)) : join(dir, entry.name)))
}

const files = filesIn('test')
  .filter((path) => path.endsWith('.test.ts'))
  .filter((path) => filters.length === 0 || filters.some((filter) => path.includes(join(filter))))
  .sort()

if (files.length === 0) {
  console.error(`No test file's path contains ${filters.join(' or ')}.`)
  process.exit(1)
}

const runner = ['--test', '--test-concurrency=2', `--test-timeout=${FILE_TIMEOUT_MS}`, '--test-reporter=spec']
const { status } = spawnSync(process.execPath, ['--import', 'tsx', ...runner, ...flags, ...files], { stdio: 'inherit' })
process.exit(status ?? 1)
