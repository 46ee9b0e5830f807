// Runs the tests of this folder on Node 22, which its ORMs need, and then the query cache's through postgres.js.
import { spawnSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { POSTGRES_JS } from '../../servers/sql/drivers.ts'
import { node22 } from '../../support/node22.ts'

function run(node: string, files: string[], env = {}): void {
  const args = ['--import', 'tsx', '--test', '--test-concurrency=2', '--test-reporter=spec', ...files]
  if (spawnSync(node, args, { stdio: 'inherit', env: { ...process.env, ...env } }).status !== 0) process.exitCode = 1
}

run(node22(), ['test/packages/setups/orms.ts', 'test/packages/setups/hosts.ts'])

// The other files have no driver, or name theirs.
const staged = readdirSync('test/servers/sql')
  .filter((name) => name.endsWith('.test.ts') && !/^(drivers|postgres-js)/.test(name))
  .map((name) => `test/servers/sql/${name}`)
  .filter((file) => readFileSync(file, 'utf8').includes('startStages'))
for (const SQL_DRIVER of Object.keys(POSTGRES_JS)) run(process.execPath, staged, { SQL_DRIVER })
