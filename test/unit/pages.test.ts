import assert from 'node:assert/strict'
import { existsSync, readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'
import { ROOT } from '../support/manifest.ts'
import { pages, readPage } from '../support/pages.ts'

const OTHERS = [
  'CHANGELOG.md',
  'bench/README.md',
  'examples/blog/README.md',
  'examples/shop/README.md',
  'test/unit/check/README.md',
  'test/faults/README.md',
]

const proseOf = (page: string): string => readPage(page).replace(/^```.*?^```/gms, '')
const anchorsOf = (page: string): string[] =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )

function leadsSomewhere(file: string, anchor: string | undefined): boolean {
  return existsSync(join(ROOT, file)) && (!anchor || anchorsOf(file).includes(anchor))
}

test('every link leads to a file and a heading that exist', () => {
  const broken = [...pages(), ...OTHERS].flatMap((page) =>
    [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)]
      .filter(([, path, anchor]) => !leadsSomewhere(path ? join(dirname(page), path) : page, anchor))
      .map(([link]) => `${page}: ${link}`),
  )
  assert.deepEqual(broken, [])
})

test('the source names only pages that exist', () => {
  const sources = readdirSync(join(ROOT, 'src'), { recursive: true }).filter((path) => path.endsWith('.ts'))
  const named = sources.flatMap((path) => [...readPage(`src/${path}`).matchAll(/(docs\/[\w-]+\.md)(?:#([\w-]+))?/g)])
  assert.ok(named.length > 0)
  assert.deepEqual(
    named.filter(([, page, anchor]) => !leadsSomewhere(page, anchor)).map(([name]) => name),
    [],
  )
})

test('the README leads to every page', () => {
  const unlisted = pages().filter((page) => page !== 'README.md' && !readPage('README.md').includes(`](${page}`))
  assert.deepEqual(unlisted, [])
})

test('no table has more than five columns', () => {
  const wide = [...pages(), ...OTHERS].filter((page) => /^(\|[ :-]+){6}/m.test(proseOf(page)))
  assert.deepEqual(wide, [])
})

test('the manual explains every error code', () => {
  const codes = [...readPage('src/base/errors.ts').matchAll(/^ {2}\| '(?!BAD_)(\w+)'/gm)].map(([, code]) => code)
  assert.ok(codes.length > 10)
  assert.deepEqual(
    codes.filter((code) => !readPage('docs/operating.md').includes(`\`${code}\``)),
    [],
  )
})
