import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { test } from 'node:test'
import { broken, marksIn, switchable } from '../../support/marks.ts'
import { bundle } from './bundle.ts'

const TABLES = [
  'unit/check/variants.ts',
  'unit/check/hook-variants.ts',
  'servers/sql/log.test.ts',
  'servers/stores/lua-variants.ts',
]

test('each mark in the source is there once, and some variant uses it', () => {
  const marks = readdirSync('src', { recursive: true, encoding: 'utf8' })
    .filter((path) => path.endsWith('.ts'))
    .flatMap((path) => marksIn(readFileSync(`src/${path}`, 'utf8')))
  const tables = TABLES.map((path) => readFileSync(`test/${path}`, 'utf8')).join()
  const isUsed = (mark) => new RegExp(`'${mark}', ['"]|@${mark}(?![\\w-])`).test(tables)
  assert.deepEqual(
    marks.filter((mark, index) => marks.indexOf(mark) !== index || !isUsed(mark)),
    [],
  )
})

test('a variant is the same after a renaming', (t) => {
  t.after(() => delete globalThis.brokenVariant)
  const source = `
    const seen = []
    /* @note */ seen.push(/* @age */ now - since)
    return [seen, /* @young */ now - since < limit && /* @clock */ now > 0]`
  const edits = [
    { name: 'silent', mark: 'note', replacement: 'undefined' },
    { name: 'ageless', mark: 'age', replacement: '$1' },
    { name: 'inverted', mark: 'young', replacement: '!($) && @clock' },
  ]
  for (const clock of ['now', 'presentMs']) {
    const run = new Function(clock, 'since', 'limit', switchable(source.replaceAll('now', clock), edits))
    const results = ['none', 'silent', 'ageless', 'inverted'].map((name) => {
      globalThis.brokenVariant = name
      return run(5, 2, 4).flat()
    })
    assert.deepEqual(results, [[3, true], [true], [5, true], [3, false]])
  }
})

test('a mark in Lua or SQL covers one operand, or all up to a nameless mark', () => {
  const lua = "if --[[@own]] find(a, 'x and y') == b and c then"
  assert.equal(broken(lua, 'own', 'true'), 'if --[[@own]] true and c then')
  assert.equal(broken('WHEN /* @late */ a < b THEN', 'late', '$3 < $1'), 'WHEN /* @late */ b < a THEN')
  assert.equal(broken('/* @empty */ TRUNCATE a, b /* @ */;', 'empty', 'NULL'), '/* @empty */ NULL /* @ */;')
})

test('a variant that cannot do what it says is an error', async () => {
  const entry = "export * from './src/base/started-work.ts'"
  const withEdit = (mark, replacement) => bundle(entry, [{ name: 'bad', mark, replacement }])
  await assert.rejects(withEdit('gone', 'true'), /"bad" needs the mark @gone/)
  await assert.rejects(withEdit('first-member', 'tally.started()'), /names tally, which may be renamed/)
  await assert.rejects(withEdit('all-not-race', '$2'), /has no word \$2/)
  const borrowing = { name: 'bad', mark: 'connection', replacement: '@old-memo' }
  await assert.rejects(
    bundle("export * from './src/base/running-loads.ts'", [borrowing]),
    /borrows trace where that is out/,
  )
})
