import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { test } from 'node:test'
import fc from 'fast-check'
import { loadModule } from 'libpg-query'
import pg from 'pg'
import { quoteText } from '../../../src/base/postgres.ts'
import { createCache, memoryStore } from '../../../src/index.ts'
import { pathOf } from '../../../src/sql/analysis/facts.ts'
import { arrayElements } from '../../../src/sql/analysis/keys.ts'
import { settingsNamedIn } from '../../../src/sql/analysis/settings.ts'
import { renamesOnlyAliases, shapeOf, withNumberedAliases, withoutComments } from '../../../src/sql/analysis/shape.ts'
import { parse } from '../../../src/sql/analysis/statement.ts'
import { lengthOf, timeOf } from '../../../src/sql/analysis/times.ts'
import { cachedPg, installTriggers } from '../../../src/sql/index.ts'

await loadModule()
const awkward = fc.string({ unit: fc.constantFrom(...`'"\\{},$-/* \naé1;`, 'NULL', '--', '*/') })
const check = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 500 })

test('an array is read as pg wrote it', () => {
  check(fc.array(fc.option(awkward)), (values) => {
    assert.deepEqual(
      arrayElements(pg.utils.prepareValue(values)),
      values.filter((value) => value !== null),
    )
  })
  for (const text of ['{{1},{2}}', '[1:1]={1}', '{a b}', '{1', ',1}', '']) assert.equal(arrayElements(text), undefined)
})

test('a setting is found by its name in the text, or in the parameter that set_config is given', () => {
  const parameters = ['App.Tenant', 'jo.doe', 'not a name']
  const text = "SET x.y = 1; SELECT set_config($1, $2, false), set_config( $3, $2, false), set_config('a.b', $2, true)"
  assert.deepEqual(
    settingsNamedIn(text, (index) => parameters[index]),
    ['x.y', 'app.tenant', 'a.b'],
  )
})

test('quoted text stays text', () => {
  check(awkward, (text) => {
    const [{ SelectStmt }] = parse(`SELECT ${quoteText(text)}`)
    assert.equal(SelectStmt.targetList[0].ResTarget.val.A_Const.sval.sval ?? '', text)
  })
})

test('a shape holds no value, however that is quoted', () => {
  check(awkward, fc.double({ min: 0, max: 1e15, noNaN: true }), (text, number) => {
    const values = [`'${text.replaceAll("'", "''")}'`, quoteText(text), `$tag$${text}$tag$`, number.toFixed(2), '$12']
    assert.equal(
      shapeOf(`SELECT "a'1", t2.x /* it's */ FROM t2\nWHERE x IN (${values})`),
      `SELECT "a'1", t2.x FROM t2 WHERE x IN (?)`,
    )
  })
})

/** Without the positions, which comments move. Undefined if the server would refuse the text. */
function treeOf(text) {
  try {
    return JSON.stringify(parse(text), (field, value) => (/location|_start$|_end$/.test(field) ? undefined : value))
  } catch {
    return undefined
  }
}

test('a text without its comments means what it meant', () => {
  const unit = fc.constantFrom(...`'"\\ \n\ra1-/*\u00a0`, "E'", "''", '--', '/*', '*/', '$$', '$a$', "'\n'", '/**/')
  let shared = 0
  const property = fc.property(fc.string({ unit, maxLength: 9 }), (tail) => {
    const text = `SELECT ${tail}`
    const bare = withoutComments(text)
    if (bare === undefined || bare === text || !treeOf(text)) return
    shared++
    assert.equal(treeOf(bare), treeOf(text))
  })
  fc.assert(property, { seed: 1, numRuns: 10_000 })
  assert.ok(shared > 250, `${shared}`)
})

test('generated aliases are numbered, and no other generated name is', () => {
  const id = fc.uuid().map((uuid) => `${uuid}0`)
  const textOf = (one, other) =>
    `SELECT "${one}".*, '${'0'.repeat(8)}' FROM t "${one}", u "${other}" WHERE "${other}".id = 1`
  check(id, id, (one, other) => {
    const numbered = withNumberedAliases(textOf(one, other))
    assert.equal(numbered === withNumberedAliases(textOf('a0000001', 'a0000002')), one !== other)
    assert.ok(renamesOnlyAliases(parse(numbered)))
    for (const list of [
      `1 AS "${one}"`,
      `"${one}"`,
      `"${one}".*::text`,
      `"${one}".f()`,
      `"${other}_".id`,
      `t."${one}"`,
    ])
      assert.equal(renamesOnlyAliases(parse(withNumberedAliases(`SELECT ${list} FROM t "${one}"`))), false, list)
  })
})

test('a time is read as pg wrote it, and an interval as the server prints it', () => {
  const dates = fc.date({ min: new Date('1980-01-01'), max: new Date('9999-01-01'), noInvalidDate: true })
  check(dates, fc.integer({ min: -14, max: 14 }), (date, hours) => {
    assert.equal(timeOf(pg.utils.prepareValue(date), true), date.getTime())
    const wall = date.getTime() + hours * 3_600_000
    const zone = `${hours < 0 ? '-' : '+'}${`${Math.abs(hours)}`.padStart(2, '0')}:00`
    const text = new Date(wall).toISOString().replace('Z', zone)
    assert.deepEqual([timeOf(text, true), timeOf(text, false)], [date.getTime(), wall])
  })
  const unread = [
    '2021-02-30T00:00:00Z',
    '2021-01-01T00:00:00.0001Z',
    '2021-01-01T00:00:00',
    '2021-01-01T24:00:00Z',
    'now',
    null,
  ]
  for (const text of unread) assert.equal(timeOf(text, true), undefined)
  assert.deepEqual(['90 minutes', '01:30:00', '1 day', '1 day 01:00:00', '-01:00:00'].map(lengthOf), [
    5_400_000,
    5_400_000,
    undefined,
    undefined,
    undefined,
  ])
})

test('a search path is read as it was quoted', () => {
  check(fc.array(awkward), (names) => {
    const quoted = names.map((name) => pg.escapeIdentifier(name))
    assert.deepEqual(pathOf(['"$user"', 'École_A', ...quoted].join(', '), 'ada'), [
      'pg_catalog',
      'ada',
      'École_a',
      ...names,
    ])
  })
})

test('bad options are named', async () => {
  const cache = createCache({ store: memoryStore() })
  for (const options of [{ tll: '1h' }, { maxLag: -1 }, { exclude: 'users' }, { exclude: [''] }, { driver: {} }]) {
    assert.throws(() => cachedPg(cache, options), { code: 'BAD_OPTION', message: new RegExp(Object.keys(options)[0]) })
  }
  await assert.rejects(installTriggers(cache, {}), { code: 'BAD_OPTION', message: /connection/ })
})

test('only unstale/sql loads the parser', () => {
  const loads = (...names) => {
    const script = `for (const name of ${JSON.stringify(names)}) require(name)
      process.stdout.write(String(Object.keys(require.cache).some((path) => path.endsWith('parser.js') && path.includes('analysis'))))`
    return spawnSync(process.execPath, ['-e', script], { encoding: 'utf8' }).stdout
  }
  assert.deepEqual(
    [loads('unstale', 'unstale/redis', 'unstale/postgres', 'unstale/otel'), loads('unstale/sql')],
    ['false', 'true'],
  )
})
