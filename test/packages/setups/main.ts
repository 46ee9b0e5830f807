// Runs the tests of this folder on Node 22, which its ORMs need, and then more of pg's tests through postgres.js.
import { spawnSync } from 'node:child_process'
import { POSTGRES_JS } from '../../servers/sql/drivers.ts'
import { node22 } from '../../support/node22.ts'

function run(node: string, files: string[], env = {}): void {
  const args = ['--import', 'tsx', '--test', '--test-concurrency=2', '--test-reporter=spec', ...files]
  if (spawnSync(node, args, { stdio: 'inherit', env: { ...process.env, ...env } }).status !== 0) process.exitCode = 1
}

run(node22(), ['test/packages/setups/orms.ts', 'test/packages/setups/hosts.ts'])
for (const SQL_DRIVER of Object.keys(POSTGRES_JS)) {
  const files = ['narrowing', 'fuzz', 'security'].map((name) => `test/servers/sql/${name}.test.ts`)
  run(process.execPath, files, { SQL_DRIVER })
  run(process.execPath, ['--test-name-pattern=PgBouncer|replica', 'test/servers/sql/deployments.test.ts'], {
    SQL_DRIVER,
  })
}
