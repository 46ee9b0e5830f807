// The rules that live in the log's SQL, on a real server. Each has broken variants of that SQL, which it must catch.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import pg from 'pg'
import { installTriggers } from '../../../src/sql/index.ts'
import { schemaOf } from '../../../src/sql/names.ts'
import { logFunctions } from '../../../src/sql/postgres/log.ts'
import { broken } from '../../support/marks.ts'
import { startPostgres } from '../../support/postgres.ts'
import { until } from '../../support/wait.ts'

const SCHEMA = schemaOf('rules')
const postgres = await startPostgres({ settings: { autovacuum: 'off' } })
after(() => postgres.stop())
await postgres.query(`CREATE TABLE things AS SELECT id, 0 AS value FROM generate_series(1, 2) id;
  CREATE TABLE secrets AS TABLE things; CREATE TABLE tenants AS TABLE things;
  ALTER TABLE things ADD PRIMARY KEY (id); ALTER TABLE secrets ADD PRIMARY KEY (id);
  ALTER TABLE tenants ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
  CREATE ROLE app LOGIN; GRANT SELECT ON things, tenants TO app`)
await installTriggers({ connection: postgres.url, prefix: 'rules' })
const [{ trigger }] = await postgres.query(
  "SELECT pg_get_functiondef(tgfoid) AS trigger FROM pg_trigger WHERE tgrelid = 'things'::regclass LIMIT 1",
)
const DEFINITIONS = `${logFunctions(SCHEMA)}\n${trigger};`

const bump = (id, table = 'things') => `UPDATE ${table} SET value = value + 1 WHERE id = ${id}`

/** An empty log with these functions, which has just been woken. */
async function openLog(t, definitions) {
  let serial = 0
  async function connect(user = 'postgres') {
    const client = new pg.Client(postgres.url.replace('postgres@', `${user}@`)).on('error', () => {})
    await client.connect()
    t.after(() => client.end())
    await client.query(`SET search_path = ${SCHEMA}, public`)
    return async (text, values?) => [await client.query(text, values)].flat().at(-1).rows[0]
  }
  const log = {
    connect,
    sql: await connect(),
    /** `changes` has the first key of each row, or null for a whole table. It is null itself if the log cannot tell. */
    async check(since?, sql = log.sql) {
      const { answer } = await sql('SELECT changes_since($1, $2) AS answer', [since?.snapshot, since?.epoch])
      const [, epoch, snapshot, , changes] = answer
      return { epoch, snapshot, changes: changes?.map(([, keys]) => keys?.[0] ?? null) ?? null }
    },
    changesSince: async (since, sql?) => (await log.check(since, sql)).changes,
    renew: (sql = log.sql) => sql(`SELECT renew('follower', ${++serial}, 100, '{}')`),
    async wake() {
      for (let step = 0; step < 3; step++) await log.renew()
    },
    makeTrimDue: () => log.sql("UPDATE log SET cut_at = now() - interval '1 hour' WHERE xid = '0'"),
    trim: () => log.makeTrimDue().then(() => log.renew()),
    /** Brings forward the transaction at which the triggers stop, which would take 100,000 others to reach. */
    async goDormant() {
      await log.sql(
        "UPDATE log SET hi = setval('awake', pg_current_xact_id()::text::int8 + 1)::text::xid8 WHERE xid = '0'",
      )
      await log.sql('SELECT pg_current_xact_id()')
    },
    /** Returns the way to commit it. A later transaction ends first, so that snapshots list it as running. */
    async beginWrite(id) {
      const sql = await connect()
      await sql(`BEGIN; ${bump(id)}`)
      await log.sql('SELECT pg_current_xact_id()')
      return () => sql('COMMIT')
    },
    rows: async () => (await log.sql("SELECT count(*)::int FROM log WHERE xid <> '0'")).count,
  }
  await log.sql(`${definitions} TRUNCATE log, processes; SELECT setval('awake', 1)`)
  await log.wake()
  const start = await log.check()
  assert.ok(start.epoch)
  return [log, start]
}

/** Each variant is a mark in the SQL and what replaces the marked code. */
function rule(name, variants, body, definitions = DEFINITIONS) {
  test(name, async (t) => body(...(await openLog(t, definitions))))
  for (const [flaw, [mark, replacement]] of Object.entries(variants)) {
    test(`  and that fails if ${flaw}`, async (t) => {
      const opened = await openLog(t, broken(definitions, mark, replacement))
      await assert.rejects(body(...opened), assert.AssertionError)
    })
  }
}

rule(
  'a check reports each transaction once, when it has committed',
  {
    'it skips those that were running': ['were-running', 'false'],
    'it skips the first new one': ['first-new', '$1 > $3'],
  },
  async (log, start) => {
    await log.sql(bump(1))
    const commit = await log.beginWrite(2)
    const during = await log.check(start)
    assert.deepEqual(during.changes, ['id=1'])
    await commit()
    assert.deepEqual(await log.changesSince(during), ['id=2'])
  },
)

rule(
  'a check reads the marker and the rows in one snapshot',
  { 'it is volatile': ['one-snapshot', 'VOLATILE'] },
  async (log, start) => {
    await log.sql(bump(1))
    await log.trim()
    await log.makeTrimDue()
    const trimmer = await log.connect()
    await trimmer('BEGIN')
    await log.renew(trimmer)
    // A check reads the sequence after the marker and before the rows, so this lock holds it there.
    await trimmer('ALTER SEQUENCE awake CACHE 1')
    const changes = log.changesSince(start)
    await until(() => trimmer('SELECT FROM pg_locks WHERE NOT granted'))
    await trimmer('COMMIT')
    assert.deepEqual(await changes, ['id=1'])
  },
)

rule(
  'a check leaves out the log only if no transaction has finished, and reads it only in READ COMMITTED',
  {
    'it always does': ['none-finished', 'true'],
    'any isolation level will do': ['check-isolation', 'false'],
  },
  async (log, { snapshot, epoch }) => {
    const check = async () =>
      (await log.sql('SELECT check_log($1, $2, 0, pg_backend_pid())::json AS answer', [snapshot, epoch])).answer
    assert.equal((await check())[0], null)
    await log.sql(bump(1))
    assert.notEqual((await check())[0], null)
    await log.sql('BEGIN ISOLATION LEVEL SERIALIZABLE')
    assert.equal(await check(), null)
  },
)

rule(
  'a check of very many rows reports whole tables',
  { 'it reports the first rows': ['many-rows', 'false'] },
  async (log, start) => {
    await log.sql("INSERT INTO log (family, keys) SELECT 'busy', '{id=0}' FROM generate_series(1, 20000)")
    await log.sql(bump(1))
    assert.deepEqual(await log.changesSince(start), [null, null])
  },
)

rule(
  'a follower that is behind the trim is told so',
  {
    'the check ignores the floor': ['above-floor', 'true'],
    'the trim leaves the floor': ['raise-floor', '0'],
  },
  async (log, start) => {
    await log.sql(bump(1))
    await log.trim()
    assert.deepEqual(await log.changesSince(start), ['id=1'])
    await log.trim()
    assert.equal(await log.changesSince(start), null)
  },
)

rule(
  'a trim spares a long transaction, and the next takes it',
  {
    'it goes by the xid alone': ['trim-visible', 'true'],
    'the next starts too late': ['next-trim', '@trim-end'],
  },
  async (log) => {
    const commit = await log.beginWrite(1)
    await log.trim()
    const during = await log.check()
    await commit()
    await log.trim()
    assert.deepEqual(await log.changesSince(during), ['id=1'])
    await log.trim()
    assert.equal(await log.rows(), 0)
  },
)

rule('only a READ COMMITTED transaction trims', { 'any does': ['trim-isolation', 'false'] }, async (log) => {
  await log.sql(bump(1))
  await log.trim()
  await log.makeTrimDue()
  await log.sql('BEGIN ISOLATION LEVEL REPEATABLE READ')
  await log.renew()
  await log.sql('COMMIT')
  assert.equal(await log.rows(), 1)
})

rule(
  'a restart begins a new epoch, though the server has kept the log',
  {
    "the marker's server is not compared": ['marker-server', 'true'],
  },
  async (log, start) => {
    await postgres.restart()
    log.sql = await log.connect()
    assert.deepEqual(await log.sql('SELECT epoch FROM log'), { epoch: start.epoch })
    await log.wake()
    assert.notEqual((await log.check(start)).epoch, start.epoch)
  },
)

rule('a log that was emptied begins a new epoch', { 'epochs repeat': ['unique-epoch', '0'] }, async (log, start) => {
  await log.sql('TRUNCATE log')
  assert.equal((await log.check(start)).epoch, null)
  await log.wake()
  assert.notEqual((await log.check(start)).epoch, start.epoch)
})

rule(
  'a position of another epoch tells nothing',
  { 'epochs are not compared': ['known-epoch', 'true'] },
  async (log, start) => assert.equal(await log.changesSince({ ...start, epoch: 'another' }), null),
)

rule(
  'a restore of the data ends the epoch',
  { 'a second marker is overlooked': ['one-marker', 'true'] },
  async (log, start) => {
    await log.sql('INSERT INTO log TABLE log')
    assert.equal(await log.changesSince(start), null)
  },
)

rule(
  'a restore that puts the sequence back ends the epoch',
  {
    'the marker is believed': ['marker-in-sequence', 'true'],
    'the marker outlives the waking': ['drop-marker', 'PERFORM WHERE false'],
  },
  async (log, start) => {
    await log.sql(`SELECT setval('awake', 1); ${bump(1)}`)
    assert.equal(await log.changesSince(start), null)
    await log.wake()
    assert.equal(await log.changesSince(start), null)
  },
)

rule(
  'a restore that puts the sequence far ahead hides no write',
  { 'lo is believed': ['raise-lo', 'NULL'] },
  async (log, start) => {
    await log.sql(`SELECT setval('awake', 100000000); ${bump(1)}`)
    assert.equal(await log.changesSince(start), null)
  },
)

rule(
  'dormant triggers log nothing, and followers are told so, then and later',
  {
    'they never sleep': ['triggers-awake', 'true'],
    'the check ignores hi': ['below-hi', 'true'],
    'the check ignores lo': ['above-lo', 'true'],
    'waking leaves lo': ['lo-on-waking', 'false'],
  },
  async (log, start) => {
    await log.goDormant()
    await log.sql(bump(1))
    assert.equal(await log.rows(), 0)
    assert.equal((await log.check(start)).epoch, null)
    await log.wake()
    const awake = await log.check(start)
    assert.deepEqual([awake.epoch, awake.changes], [start.epoch, null])
    await log.sql(bump(2))
    assert.deepEqual(await log.changesSince(awake), ['id=2'])
  },
)

rule(
  'a write that began while the triggers were dormant is not overlooked',
  { 'lo is not compared with those that were running': ['running-above-lo', 'true'] },
  async (log) => {
    await log.goDormant()
    const commit = await log.beginWrite(1)
    await log.wake()
    const awake = await log.check()
    await commit()
    assert.equal(await log.changesSince(awake), null)
  },
)

rule(
  'a log above its size limit stops growing at once, and is emptied when nobody holds it',
  {
    'there is no limit': ['log-limit', '1e18'],
    'the triggers stay awake': ['go-dormant', 'NULL'],
    'it is never emptied': ['empty-log', 'NULL'],
  },
  async (log, start) => {
    const commit = await log.beginWrite(1)
    await log.sql("INSERT INTO log (family) SELECT 'busy' FROM generate_series(1, 5000)")
    await log.renew()
    await log.sql(bump(2))
    assert.equal(await log.rows(), 5000)
    assert.equal(await log.changesSince(start), null)
    await commit()
    await log.renew()
    assert.equal(await log.rows(), 0)
  },
  broken(DEFINITIONS, 'log-limit', '100000'),
)

rule(
  'a role gets the keys only of tables whose every row it may read',
  {
    'every role gets them': ['sees-keys', 'true'],
    'grants are ignored': ['table-grant', 'true'],
    'row-level security is ignored': ['row-security', 'true'],
  },
  async (log, start) => {
    for (const table of ['things', 'secrets', 'tenants']) await log.sql(bump(1, table))
    assert.deepEqual(await log.changesSince(start), ['id=1', 'id=1', 'id=1'])
    assert.deepEqual(await log.changesSince(start, await log.connect('app')), ['id=1', null, null])
  },
)

rule(
  'a registration stands as it was last sent, until it expires or its own role ends it',
  {
    'a late renewal counts': ['later-renewal', 'true'],
    'it never expires': ['unexpired', 'true'],
    'any role can end it': ['own-login', 'true'],
  },
  async (log) => {
    // The statements of one text share a time, so it cannot expire however slow the machine is.
    const registered = async (before) => {
      const { answer } = await log.sql(`${before}; SELECT changes_since(NULL, NULL) AS answer`)
      return answer.at(-1).filter(([id]) => id === 'writer')
    }
    const twice = "SELECT renew('writer', 2, 50, '{}'); SELECT renew('writer', 1, 50, '{reader}')"
    assert.deepEqual(await registered(twice), [['writer', 50, []]])
    await (await log.connect('app'))("SELECT leave('writer')")
    const expiresIn = (time) => `UPDATE processes SET expires_at = now() + interval '${time}'`
    assert.equal((await registered(expiresIn('1 s'))).length, 1)
    assert.deepEqual(await registered(expiresIn('-1 s')), [])
  },
)
