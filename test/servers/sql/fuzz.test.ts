// Compares every cached answer with an uncached one. SQL_FUZZ=first-last runs other seeds.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { memoryStore } from '../../../src/index.ts'
import { installTriggers } from '../../../src/sql/index.ts'
import { randomSql } from './random-sql.ts'
import { NEW_ROLES, randomTenants } from './random-tenants.ts'
import { ageLog, startStages, total } from './stage.ts'

const [FIRST, LAST = FIRST] = (process.env.SQL_FUZZ ?? '1-3').split('-').map(Number)
const READS = 30
const WRITES = 25
const REQUESTS = 130
const SHORT_LAG_MS = 20

/** Who writes, by turns of the seed. */
const MODES = [
  { name: 'own writes', maxLag: '1s' },
  { name: "others' writes, with no lag", maxLag: 0, isOther: true },
  { name: "others' writes, after the lag", maxLag: `${SHORT_LAG_MS}ms`, isOther: true, waitMs: SHORT_LAG_MS + 2 },
]

const READ_FEATURES = {
  comments: /\/\*|--/,
  aliases: /r\d_7/,
  'time parameters': /\.at [<>=]+ \$/,
  'now()': /now\(\)/,
  functions: /\bf\(/,
  views: /\bv r/,
}
const WRITE_FEATURES = { MERGE: /^MERGE/, 'moves of rows': /SET id/, DDL: /^(ALTER|CREATE|DROP|TRUNCATE)/ }
const featuresOf = (patterns, text) => Object.keys(patterns).filter((name) => patterns[name].test(text))

const stage = await startStages({ jit: 'off', timezone: 'UTC' })

const answer = (client, { text, values }) =>
  client.query({ text, values, rowMode: 'array' }).then(
    (result) => {
      const { command, fields, rows } = [result].flat().at(-1)
      return [command, fields.map(({ name }) => name), ...rows.map((row) => JSON.stringify(row)).sort()]
    },
    ({ code }) => code,
  )

/** Counts comparisons, and the hits among them by feature. A run in which some feature had no hit has not tested it. */
function tally(t, expected) {
  const counts = { comparisons: 0, hits: 0, changes: 0, ...Object.fromEntries(expected.map((name) => [name, 0])) }
  return {
    counts,
    async compare(driver, [cached, plain], statement, features, describe) {
      const before = total(driver, 'hits')
      const [actual, wanted] = await Promise.all([answer(cached, statement), answer(plain, statement)])
      if (JSON.stringify(actual) !== JSON.stringify(wanted))
        assert.fail(`${describe()};\n${JSON.stringify(statement)}\ngave ${actual}\nand not ${wanted}`)
      counts.comparisons++
      if (total(driver, 'hits') > before) for (const name of ['hits', ...features]) counts[name]++
      return wanted
    },
    end() {
      t.diagnostic(JSON.stringify(counts))
      assert.deepEqual(
        Object.keys(counts).filter((name) => counts[name] === 0),
        [],
      )
    },
  }
}

/** A new process, on a new schema. */
async function begin({ plain, url, instance, schema }, setUp, maxLag) {
  await plain.query(`DROP SCHEMA IF EXISTS public, other CASCADE; CREATE SCHEMA public; ${setUp}`)
  const own = instance({ store: memoryStore(), maxLag })
  await installTriggers(own.cache, { connection: url })
  await ageLog(plain, schema)
  return own
}

/** Tables that DDL has left without their triggers are reported, and pass through. */
const faultsAmong = (errors) => errors.filter(({ code }) => code !== 'SQL_SETUP')

test('cached answers equal uncached ones, over random schemas, reads, writes and DDL', async (t) => {
  const database = await stage(t, 'CREATE SCHEMA citext; CREATE EXTENSION citext SCHEMA citext')
  const { plain } = database
  await database.client.end()
  await plain.query(
    `ALTER DATABASE ${database.name} SET search_path = public, citext; SET search_path = public, citext`,
  )
  const { counts, compare, end } = tally(t, [
    ...MODES.map(({ name }) => name),
    ...Object.keys(READ_FEATURES),
    ...Object.keys(WRITE_FEATURES),
    'partitions',
    'transactions',
  ])
  // PostgreSQL 14 has no MERGE.
  if ((await plain.query('SHOW server_version_num')).rows[0].server_version_num < 150_000) delete counts.MERGE

  for (let seed = FIRST; seed <= LAST; seed++) {
    const sql = randomSql(seed)
    const mode = MODES[seed % MODES.length]
    const log = [sql.schema()]
    const { cache, driver, client, errors } = await begin(database, log[0], mode.maxLag)
    const [reader, writer] = [await client(), await client()]
    const describe = () => `Seed ${seed}, ${mode.name}:\n${log.join(';\n')}`

    const reads = []
    while (reads.length < READS) {
      const read = sql.read()
      if (Array.isArray(await answer(plain, read()))) reads.push({ read, last: undefined })
    }
    let written = []
    for (let round = 0; round <= WRITES; round++) {
      const isInTransaction = sql.below(4) === 0
      if (isInTransaction) await reader.query('BEGIN')
      for (const each of reads) {
        const read = each.read()
        const features = [mode.name, ...written, ...featuresOf(READ_FEATURES, read.text)]
        if (isInTransaction) features.push('transactions')
        if (sql.partitioned.some((name) => read.text.includes(name))) features.push('partitions')
        const expected = await compare(driver, [reader, plain], read, features, describe)
        if (round > 0 && each.last !== `${expected}`) counts.changes++
        each.last = `${expected}`
        if (isInTransaction && !Array.isArray(expected)) await reader.query('ROLLBACK; BEGIN')
      }
      if (isInTransaction) await reader.query('COMMIT')
      written = []
      for (const text of sql.write()) {
        // Another program's change of a function may take seconds to show.
        const { code } = await (mode.isOther && !text.includes('FUNCTION') ? plain : writer)
          .query(text)
          .catch((error) => error)
        if (code) continue
        log.push(text)
        written.push(...featuresOf(WRITE_FEATURES, text))
      }
      await sleep(mode.waitMs ?? 0)
    }
    assert.deepEqual(faultsAmong(errors), [])
    await Promise.all([reader.end(), writer.end(), cache.close()])
  }
  end()
  assert.ok(counts.hits > counts.comparisons / 4 && counts.changes > counts.comparisons / 100, JSON.stringify(counts))
})

test('each caller gets its own rows, over random policies, roles, settings, functions and transactions', async (t) => {
  const database = await stage(t, '')
  await database.client.end()
  const features = ['in transactions', 'outside transactions', 'views', 'functions', 'after an unseen change']
  const { counts, compare, end } = tally(t, features)

  for (let seed = FIRST; seed <= LAST; seed++) {
    const sql = randomTenants(seed)
    const log = [sql.schema()]
    const forget = 'DO $$ BEGIN DROP OWNED BY red, blue, boss, crew; EXCEPTION WHEN undefined_object THEN END $$'
    const { cache, driver, client, errors } = await begin(database, `${forget}; ${NEW_ROLES}; ${log[0]}`, '1s')
    const connect = async () => [await client(), await database.connect(database.plain.constructor)]
    const hangUp = (clients) => Promise.all(clients.map((each) => each.end()))
    const [admin, pairs] = [await client(), [await connect(), await connect()]]
    const describe = () => `Seed ${seed}:\n${log.join(';\n')}`
    const last = new Map()
    let isAfterUnseen = false

    for (let count = 0; count < REQUESTS; count++) {
      const which = sql.below(pairs.length)
      // Only a new connection has settings that are null.
      if (sql.below(40) === 0) {
        await hangUp(pairs[which])
        pairs[which] = await connect()
        log.push(`-- ${which} is new`)
      }
      const steps = sql.request().map((step) => (typeof step === 'string' ? { text: step } : step))
      for (const step of steps) {
        if (step.elsewhere) {
          await admin.query(step.elsewhere).then(
            () => log.push(step.elsewhere),
            () => {},
          )
          continue
        }
        const seen = [
          steps[0].isRead ? 'outside transactions' : 'in transactions',
          ...featuresOf({ views: /shown/, functions: /who|mine/ }, step.text),
          ...(isAfterUnseen ? ['after an unseen change'] : []),
        ]
        const expected = `${await compare(driver, pairs[which], step, seen, describe)}`
        log.push(`/* ${which} */ ${step.text} ${step.values ?? ''}`)
        if (step.isRead && last.has(step.text) && last.get(step.text) !== expected) counts.changes++
        last.set(step.text, expected)
        if (step.isRead) isAfterUnseen = false
        else isAfterUnseen ||= /by_|switches/.test(step.text)
      }
    }
    assert.deepEqual(faultsAmong(errors), [])
    await Promise.all([hangUp([admin, ...pairs.flat()]), cache.close()])
  }
  end()
})
