import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { rmSync } from 'node:fs'
import { after, test } from 'node:test'
import { bundle } from './bundle.ts'
import { HOOK_VARIANTS } from './hook-variants.ts'

const { NODE_TEST_CONTEXT, ...env } = process.env

for (const [file, rows] of Object.entries(HOOK_VARIANTS)) {
  const edits = rows.map(([name, mark, replacement]) => ({ name, mark, replacement }))
  const path = await bundle(`globalThis.brokenVariant = process.argv[2]; import './${file}'`, edits)
  after(() => rmSync(path))
  const run = (name, tests) => {
    const flags = ['--test-reporter=tap', ...tests.map((part) => `--test-name-pattern=${part}`)]
    return spawnSync(process.execPath, [...flags, path, name], { env, encoding: 'utf8' })
  }

  test(`${file} passes in a bundle with nothing broken`, () => {
    const { status, stdout } = run(
      'none',
      rows.map((row) => row.at(-1)),
    )
    assert.equal(status, 0, stdout)
    assert.match(stdout, /^# pass [1-9]/m)
  })
  for (const [name, , , part] of rows)
    test(`a test catches it if ${name}`, () => assert.match(run(name, [part]).stdout, /code: 'ERR_ASSERTION'/))
}
