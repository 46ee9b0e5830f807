import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'
import { ROOT } from '../../support/manifest.ts'
import { moduleOf, pages, readPage } from '../../support/pages.ts'
import { typeErrors } from '../types/compile.ts'

const CONTROL = [
  '```ts',
  "import { createCache, type Cache } from 'unstale'",
  '```',
  '```sh',
  'npm install unstale',
  '```',
  '```ts',
  'import {',
  '  createCache,',
  '  memoryStore,',
  "} from 'unstale'",
  'const cache: Cache = createCache({ store: memoryStore() })',
  "await users.get('not a number')",
  '```',
].join('\n')

const texts = { ...Object.fromEntries(pages().map((page) => [page, readPage(page)])), control: CONTROL }
const modules = Object.fromEntries(Object.entries(texts).map(([page, text]) => [page, moduleOf(text)]))
const errors = typeErrors(modules, [join(ROOT, 'test/packages/docs/ambient.d.ts')])
const errorsOf = (page) => errors.filter((error) => error.startsWith(`${page}:`))
const expectNone = (found) => assert.ok(found.length === 0, `\n${found.join('\n')}`)

for (const page of pages()) test(`the samples of ${page} compile`, () => expectNone(errorsOf(page)))

test('what the samples import compiles', () => {
  expectNone(errors.filter((error) => !Object.keys(texts).some((page) => error.startsWith(`${page}:`))))
})

test('a mistake is reported at its line, and a repeated import is none', () => {
  assert.deepEqual(
    errorsOf('control').map((error) => error.split(': ', 2)),
    [['control:13:17', 'error TS2345']],
  )
})
