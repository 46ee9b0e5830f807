import assert from 'node:assert/strict'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { parseDuration } from '../../../src/base/duration.ts'
import { copyId, idText } from '../../../src/base/ids.ts'

test('ids that mean the same have one text', () => {
  for (const same of [
    [42, 42n, '42'],
    [0, -0, '0'],
    [{ org: 1, user: 'a' }, { user: 'a', org: '1', role: undefined }, runInNewContext('({ org: 1n, user: "a" })')],
    [[new Date(5)], runInNewContext('[new Date(5)]')],
  ]) {
    assert.equal(new Set(same.map(idText)).size, 1)
  }
})

test('distinct ids never share their bytes, even with the text of another', () => {
  const text = fc.string({
    unit: fc.constantFrom(...'~"[](),:@\\a1', '\ud800', '\udc00', '\ufffd', '\0'),
    maxLength: 4,
  })
  const { composite } = fc.letrec((tie) => ({
    part: fc.oneof({ maxDepth: 2 }, fc.oneof(text, fc.constantFrom(null, true, 'null', new Date(1))), tie('composite')),
    composite: fc.oneof(fc.array(tie('part'), { maxLength: 3 }), fc.dictionary(text, tie('part'), { maxKeys: 2 })),
  }))
  const long = text.map((end) => 'x'.repeat(300) + end)
  const seen = new Map()
  for (const sample of fc.sample(fc.oneof(text, long, composite), { seed: 1, numRuns: 10_000 })) {
    for (const id of [copyId(sample), idText(sample)]) {
      const bytes = Buffer.from(idText(id)).toString('hex')
      assert.ok(bytes !== '' && !bytes.startsWith('00') && bytes.length < 1_300)
      if (seen.has(bytes)) assert.ok(isDeepStrictEqual(seen.get(bytes), id), bytes)
      seen.set(bytes, id)
    }
  }
})

test('the texts of ids are the same in every release', () => {
  assert.deepEqual([7, 'a:b', '', { b: [1, null], a: new Date(5) }].map(idText), [
    '7',
    'a:b',
    '~""',
    '~("a":@5,"b":["1",null])',
  ])
})

test('a bad id is refused with its cause', () => {
  const circular = []
  circular.push(circular)
  for (const [id, message] of [
    [true, /The id is a boolean/],
    [2 ** 60, /past 2\^53/],
    [{ org: Number.NaN }, /id\.org is NaN/],
    [[1, undefined], /id\[1\] is undefined/],
    [[new Date('')], /invalid Date/],
    [new (class ObjectId {})(), /instance of ObjectId.*key option/],
    [{ age: { [Symbol.for('gt')]: 5 } }, /id\.age is an object with a symbol/],
    [Buffer.from('a'), /instance of Buffer/],
    [circular, /circular/],
    ['x'.repeat(1_000_001), /longer than/],
  ]) {
    assert.throws(() => idText(id), { code: 'BAD_ID', message })
  }
})

test('durations are read as people write them', () => {
  const written = [
    '90m',
    '1.5h',
    ' 90 minutes ',
    '90 MINUTES',
    '1h30m',
    '1h 30min',
    '1 Hour 30 Minutes',
    '5400000',
    5_400_000,
  ]
  assert.deepEqual(new Set(written.map((text) => parseDuration(text, 'ttl'))), new Set([5_400_000]))
  fc.assert(
    fc.property(fc.nat(999), fc.nat(59), fc.integer({ min: 1, max: 59 }), (h, m, s) => {
      assert.equal(parseDuration(`${h}h${m}m ${s}s`, 'ttl'), ((h * 60 + m) * 60 + s) * 1_000)
    }),
    { seed: 1 },
  )
})

test('what is not plainly a duration is refused, not guessed', () => {
  for (const bad of [
    '',
    'soon',
    '10 foo',
    '1M',
    '1 month',
    '1h30',
    '1,5h',
    '-5s',
    '-1h90m',
    0,
    Number.NaN,
    Infinity,
    null,
    {},
  ]) {
    assert.throws(() => parseDuration(bad, 'ttl'), { code: 'BAD_OPTION', message: /^ttl is .*'10m'/ })
  }
})
