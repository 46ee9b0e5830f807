import assert from 'node:assert/strict'
import { test } from 'node:test'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import pg from 'pg'
import { Codec } from '../../../src/codec/index.ts'

const plain = new Codec(undefined)
const roundTrip = (value, codec = plain) => codec.decode(codec.encode(value, 7), 7)
/** Bytes beside the value force the other format. */
const padded = (value) => [value, Buffer.from('a'), ...Array.from({ length: 20 }, (_, n) => ({ n }))]

function assertSurvives(value, expected = value, codec = plain) {
  assert.deepEqual(roundTrip(value, codec), expected)
  assert.deepEqual(roundTrip(padded(value), codec), padded(expected))
  for (const frozen of [false, true]) assert.deepEqual(codec.share(roundTrip(value, codec), frozen)(), expected)
}

test('any value of the supported kinds survives', () => {
  const anything = fc.anything({
    withBigInt: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
    key: fc.oneof(fc.string(), fc.constantFrom('__proto__', 'constructor', 'toJSON', 'hasOwnProperty', '0', '\ud800')),
    values: [fc.double(), fc.maxSafeInteger(), fc.string({ unit: 'binary' }), fc.date({ noInvalidDate: true })].concat(
      fc.constantFrom(null, undefined, true, '\0', '\udc00', -0),
    ),
  })
  fc.assert(
    fc.property(anything, (value) => assertSurvives(value)),
    { seed: 1, numRuns: 1_000 },
  )
})

test('what looks like a stored form stays what it was', () => {
  const dictionary = Object.fromEntries(Array.from({ length: 500 }, (_, n) => [`k${n}`, new Date(n)]))
  for (const value of [
    ['\0', 3, 5],
    new Set(['\0']),
    new Map([['\0', ['\0']]]),
    '1970-01-01T00:00:00.000Z',
    '5n',
    dictionary,
  ]) {
    assertSurvives(value)
  }
  assertSurvives([Buffer.from('ab'), new Uint8Array([1]), new ArrayBuffer(2), new Float64Array([1, 2]).subarray(1)])
  assert.ok(Number.isNaN(roundTrip(new Date(Number.NaN)).getTime()))
})

test('a decoded buffer shares no memory with the stored bytes', () => {
  const data = plain.encode(Buffer.from('abc'), 0)
  plain.decode(data, 0).fill(0)
  assert.deepEqual(plain.decode(data, 0), Buffer.from('abc'))
})

test("values from another realm, as in Jest, and drivers' rows come back as ordinary ones", () => {
  const source = '({ at: new Date(1), map: new Map([[1, new Set([2])]]), list: [new Int16Array([3])] })'
  assertSurvives(runInNewContext(source), {
    at: new Date(1),
    map: new Map([[1, new Set([2])]]),
    list: [new Int16Array([3])],
  })
  class Result extends Array {}
  assertSurvives(Result.from([Object.assign(Object.create(null), { id: 1 })]), [{ id: 1 }])
})

/** As Prisma ships it: a minified name, and an own `constructor`. */
class i {
  constructor(digits) {
    this.constructor = i
    this.d = digits
  }
}
const parseInterval = pg.types.getTypeParser(pg.types.builtins.INTERVAL)

test('what cannot survive fails with its path and the fix, and without its content', () => {
  const circular = { name: 'secret' }
  circular.owner = circular
  let wide = ['secret']
  for (let level = 0; level < 40; level++) wide = [wide, wide]
  for (const [value, message] of [
    [
      { rows: [{ price: new i('secret') }] },
      /value\.rows\[0\]\.price is an instance of i\. .*types: \{ i: \{ is, encode/,
    ],
    [{ 'time left': parseInterval('1 day') }, /value\["time left"\] is an instance of PostgresInterval/],
    [new (class User {})(), /value is an instance of User/],
    [{ toJSON: () => 'secret' }, /value\.toJSON is a function/],
    [[Symbol('secret')], /value\[0\] is a symbol/],
    [{ posts: Promise.resolve() }, /value\.posts .* Await it/],
    [Object.assign(new (class Rows extends Array {})(), { count: 0 }), /properties of its own/],
    [{ a: { [Symbol('secret')]: 1 } }, /value\.a is an object with a symbol/],
    [Object.assign([1], { total: 'secret' }), /properties of its own/],
    [{ slots: new Array(2 ** 32 - 1) }, /value\.slots\[0\] is a hole.*Array\.from/],
    [
      new Map([
        [1, 1],
        ['secret', () => {}],
      ]),
      /value\.values\(\)\[1\] is a function/,
    ],
    [Object.assign(new (class TZDate extends Date {})(), { timeZone: 'secret' }), /instance of TZDate/],
    [Object.assign(new i(1), { [Symbol.toStringTag]: 'Decimal' }), /types: \{ Decimal:/],
    [circular, /value\.owner\.owner.* is circular/],
    [wide, /past 2000000 objects/],
    [Array(600).fill('secret'.padEnd(1_000_000)), /value\[500\] is past 500000000 characters and bytes/],
    [Array(600).fill(Buffer.alloc(1_000_000)), /value\[500\] is past 500000000 characters and bytes/],
    [[[1], Array(19_999_998).fill(0)], /value\[1\] is past 20000000 items and fields/],
  ]) {
    assert.throws(() => plain.encode(value, 0), { code: 'BAD_VALUE', message })
    assert.throws(
      () => plain.encode(value, 0),
      (error) => !error.message.includes('secret'),
    )
  }
})

test('types carry classes, and an entry with an unknown type cannot be decoded', () => {
  const Interval = parseInterval('1 day').constructor
  const codec = new Codec({
    Decimal: { is: (value) => value instanceof i, encode: (value) => value.d, decode: (digits) => new i(digits) },
    Interval: {
      is: (value) => value instanceof Interval,
      encode: (value) => ({ ...value }),
      decode: (fields) => Object.assign(parseInterval('0'), fields),
    },
  })
  const row = { prices: new Map([['net', new i([1n, 2n])]]), left: parseInterval('1 day 02:00:00') }
  assertSurvives(row, row, codec)
  assert.throws(() => plain.decode(codec.encode(row, 0), 0))
  assert.throws(() => new Codec({ Decimal: { is: () => true } }), /types\.Decimal\.encode is undefined/)
})

test('a decode that returns another class is refused', () => {
  const codec = new Codec({
    Decimal: { is: (value) => value instanceof i, encode: (value) => value.d, decode: Number },
  })
  assert.throws(() => roundTrip(new i('1'), codec), { code: 'BAD_VALUE', message: /types\.Decimal\.decode/ })
})

test('edge values survive', () => {
  const shared = { n: 1 }
  let deep = 1
  for (let level = 0; level < 200; level++) deep = new Map([[level, deep]])
  const marked = [1, 20, 100, 5_000].map((length) => `\ufeff${'é'.repeat(length)}`)
  const shapes = Array.from({ length: 3_000 }, (_, n) => ({ [`"}${n % 700}\u2028`]: { [`k${n % 90}`]: n } }))
  for (const value of [
    0,
    '',
    false,
    Number.NaN,
    [],
    null,
    undefined,
    -(7n ** 5_000n),
    [shared, shared],
    deep,
    shapes,
    marked,
    ...marked,
  ]) {
    assertSurvives(value)
  }
  let reads = 0
  assert.deepEqual(
    roundTrip({
      get n() {
        return ++reads
      },
    }),
    { n: 1 },
  )
})

test('a truncated record cannot be decoded', () => {
  for (const value of [{ name: 'Ann', at: new Date(1) }, padded({ name: 'Ann' }), { text: 'x'.repeat(1_200) }]) {
    const data = plain.encode(value, 0)
    for (let end = 0; end < data.length; end++) assert.throws(() => plain.decode(data.subarray(0, end), 0))
  }
})

test('no caller can change what another receives, frozen or not', () => {
  const row = () => ({ at: new Date(1), map: new Map([[1, { n: 1 }]]), bytes: Buffer.from('a'), list: [{ n: 1 }] })
  for (const frozen of [false, true]) {
    const give = plain.share(roundTrip(row()), frozen)
    const mine = give()
    mine.at.setTime(2)
    mine.map.get(1).n = 2
    mine.bytes.fill(0)
    assert.equal(Reflect.set(mine.list[0], 'n', 2), !frozen)
    assert.deepEqual(give(), row())
  }
})
