import assert from 'node:assert/strict'
import { readFile } from 'node:fs/promises'
import { describe, test } from 'node:test'
import fc from 'fast-check'
import { check, explore, formatResult } from '../../../src/check/index.ts'
import { decodeChoices, encodeChoices } from '../../../src/check/result.ts'
import { cacheAside, forgetsCollection, guarded, invalidatesBeforeCommit } from './apps.ts'

const PATIENT = { timeLimit: '200s' }
const texts = ({ timeline }) => timeline.steps.map(({ text }) => text)
const reading = (get, more) => ({ name: 'test', app: (tools) => ({ reads: { get: () => get(tools) } }), ...more })

describe("users' scenarios", () => {
  test('a guarded write holds, also to No gap', async () => {
    const { verdict, seen } = await check({ ...guarded, promise: 'No gap' }, PATIENT)
    assert.equal(verdict, 'holds')
    assert(seen.includes('hit') && seen.includes('refused fill'))
  })

  test('invalidating before the commit is caught, and its schedule replays', async () => {
    const found = await explore(invalidatesBeforeCommit, PATIENT)
    assert.equal(found.violation.promise, 'Fresh')
    assert.match(found.violation.message, /getUser returned \{ name: 'Ada' \}, though rename had finished.*'Grace'/)
    assert.deepEqual(found.timeline.steps.map(({ isStale }) => isStale).indexOf(true), found.timeline.steps.length - 1)
    const replayed = await explore(invalidatesBeforeCommit, { replay: found.violation.replay })
    assert.deepEqual([replayed.violation, replayed.timeline], [found.violation, found.timeline])
  })

  test('forgetting one of two collections is caught', async () => {
    await assert.rejects(
      check(forgetsCollection, PATIENT),
      /listNames returned \[ 'Ada' \], though rename had finished/,
    )
  })

  test('a plain cache shows the textbook race', async () => {
    const events = texts(await explore(cacheAside, PATIENT)).filter((text) =>
      /^(queries|commits|deletes|sets)/.test(text),
    )
    assert.deepEqual(
      events.map((text) => text.split(' ')[0]),
      ['queries', 'commits', 'deletes', 'sets'],
    )
  })

  test('invalidating after the commit keeps Fresh, but not No gap', async () => {
    const app = ({ db, createCache }) => {
      const rows = createCache().define('row', { load: () => db.get('row'), ttl: '1h' })
      return { reads: { get: () => rows.get() }, writes: { set: () => db.set('row', 2).then(() => rows.invalidate()) } }
    }
    const scenario = { name: 'test', rows: { row: 1 }, app, before: ['get'] }
    await check(scenario, PATIENT)
    assert.equal((await explore({ ...scenario, promise: 'No gap' }, PATIENT)).violation.promise, 'No gap')
  })

  test('a read of two queries may mix two versions while a write overlaps it', async () => {
    const app = ({ db }) => ({
      reads: { both: async () => [await db.get('a'), await db.get('b')] },
      writes: { swap: () => db.transaction((tx) => Promise.all([tx.set('a', 2), tx.set('b', 1)])) },
    })
    await check({ name: 'test', rows: { a: 1, b: 2 }, app }, PATIENT)
  })

  test('a failed assertion is a violation', async () => {
    const app = ({ db }) => ({
      tasks: {
        add: async () => db.set('n', (await db.get('n')) + 1),
        audit: async () => assert.equal(await db.get('n'), 2),
      },
    })
    const scenario = {
      name: 'test',
      rows: { n: 0 },
      app,
      processes: { a: ['add'], b: ['add'] },
      after: { a: ['audit'] },
    }
    assert.equal((await explore(scenario, PATIENT)).violation.promise, 'Assertion')
  })

  test('a search that is cut short is no pass', async () => {
    const options = { ...PATIENT, maxRuns: 3, randomRuns: 20 }
    assert.equal((await explore(guarded, options)).verdict, 'incomplete')
    await assert.rejects(check(guarded, options), /incomplete.*raise timeLimit/s)
  })

  test('a seed fixes the random search', async () => {
    const search = async (seed) => (await explore(cacheAside, { ...PATIENT, maxRuns: 0, seed })).violation.replay
    assert.equal(await search(7), await search(7))
    assert.notEqual(new Set([await search(1), await search(2), await search(3), await search(4)]).size, 1)
  })

  test('control characters do not reach the terminal', async () => {
    const text = formatResult(
      await explore({ ...cacheAside, name: 'a\x1b[2Jb', processes: { '\x07': ['getUser', 'rename'] } }),
    )
    assert.doesNotMatch(text.replaceAll('\n', ''), /\p{Cc}/u)
  })
})

describe('a scenario that cannot be checked says why', () => {
  let shared = 0
  const IO = /I\/O that the explorer does not control/
  for (const [name, scenario, message] of [
    ['a real timer', reading(() => new Promise((resolve) => setTimeout(resolve, 1))), IO],
    ['a file', reading(() => readFile(import.meta.filename, 'utf8')), IO],
    ['a promise from elsewhere', reading(() => new Promise(() => {})), /get waits for something that the explorer/],
    [
      'a loader that waits for one',
      reading(({ createCache }) => createCache().getOrLoad('key', () => new Promise(() => {}), { ttl: '1m' })),
      /The loader of get waits for something/,
    ],
    ['Math.random', reading(({ db }) => db.get(`${Math.random()}`)), /not deterministic/],
    ['a variable that runs share', reading(({ db }) => db.get(`${shared++}`)), /not deterministic/],
    ['an error', reading(({ db }) => db.get('none').then(({ name }) => name)), /get threw: .*null/],
    [
      'an endless loop',
      reading(async ({ db }) => {
        for (;;) await db.get('row')
      }),
      /has not ended after/,
    ],
    ['an unknown call', reading(() => 1, { processes: { a: ['gte'] } }), /Process a has no call 'gte'/],
    ['an unknown process', reading(() => 1, { processes: { a: ['get'] }, before: { b: ['get'] } }), /no option "b"/],
    ['a misspelt member', reading(() => 1, { fault: 1 }), /no option "fault"/],
    ['an unknown fault', reading(() => 1, { faultKinds: ['fire'] }), /A fault is a string. Pass one of "lost-reply"/],
    ['no reads', { name: 'test', app() {} }, /app returned no reads/],
    ['a misspelt kind of call', { name: 'test', app: () => ({ read: {} }) }, /unknown member 'read'/],
  ]) {
    test(name, () => assert.rejects(explore(scenario, PATIENT), { name: 'UnstaleError', message }))
  }

  test('a replay of another scenario', async () => {
    for (const replay of ['r0', 'rzz', 'nonsense'])
      await assert.rejects(explore(guarded, { replay }), /not a schedule of/)
  })
})

test('a replay keeps its choices', () => {
  const property = fc.property(fc.array(fc.nat(100)), (choices) => {
    assert.deepEqual(decodeChoices(encodeChoices(choices)), choices)
  })
  fc.assert(property, { seed: 1 })
})
