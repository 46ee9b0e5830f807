import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { typeErrors } from './compile.ts'

test('ids, values, dependsOn and frozen are inferred', () => {
  const inference = readFileSync(new URL('inference.ts', import.meta.url), 'utf8')
  assert.deepEqual(typeErrors({ inference }), [])
})
