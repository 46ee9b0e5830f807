import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { test } from 'node:test'
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import pg from 'pg'
import { internalsOf } from '../../../src/cache/internals.ts'
import { ASK_FOR_STATS, Reports } from '../../../src/features/fleet.ts'
import { instrument } from '../../../src/observe/otel.ts'
import { stretch } from '../../support/stretch.ts'
import { until } from '../../support/wait.ts'
import { HOSTILE, OBEYED } from '../cli/operator.ts'
import { ageLog, BLOG, startStages } from './stage.ts'

stretch(['report'])
const stage = await startStages()

const unstale = (args, env = {}, cwd = '.') =>
  new Promise((done) =>
    execFile(process.execPath, ['dist/cli/main.js', ...args], { env, cwd }, (error, stdout, stderr) =>
      done({ code: error?.code ?? 0, stdout, stderr }),
    ),
  )

async function setUp(t, schema, options = { install: false }) {
  const staged = await stage(t, schema, options)
  const sql = (...args) => unstale(['sql', ...args, '--prefix', staged.name], { DATABASE_URL: staged.url })
  return { ...staged, sql }
}

test('install is repeatable, status says what it would do, and uninstall leaves nothing', async (t) => {
  const { sql, plain, schema, ends, name } = await setUp(
    t,
    `${BLOG}; CREATE UNLOGGED TABLE scratch (id int); CREATE TABLE "a'b%s $body$ ${HOSTILE}" ("c""%1$s" text PRIMARY KEY)`,
  )
  assert.match(
    (await sql('install', '--exclude', 'comments')).stdout,
    /scratch, which is.* unlogged.*\n.* 3 tables; 0 had/,
  )
  await ends('SELECT name FROM users WHERE id=1', "UPDATE users SET name='x' WHERE id=1")
  const odd = `"a'b%s $body$ ${HOSTILE}"`
  await ends(`SELECT * FROM ${odd} WHERE "c""%1$s" = 'k'`, `INSERT INTO ${odd} VALUES ('k')`)

  await plain.query('CREATE INDEX ON posts (views)')
  const status = await sql('status')
  assert.equal(status.code, 1)
  assert.match(status.stdout, /public.comments +not cached: its trigger is missing\n/)
  assert.match(status.stdout, /public.posts +cached by author_id, id; not yet by views\n/)
  assert.ok(status.stdout.endsWith(`Run "npx unstale sql install --prefix ${name}" for 2 tables.\n`))
  assert.doesNotMatch(status.stdout, OBEYED)

  assert.match((await sql('install')).stdout, /2 tables; 2 had them already/)
  assert.match((await sql('uninstall')).stdout, /from 4 tables/)
  const left = await plain.query(
    `SELECT to_regnamespace('${schema}') AS schema, count(*)::int FROM pg_trigger WHERE NOT tgisinternal`,
  )
  assert.deepEqual(left.rows, [{ schema: null, count: 0 }])
})

test('the tables of migration tools get no trigger, and status asks for none', async (t) => {
  const { sql, plain } = await setUp(t, BLOG, { install: true })
  const tables = ['migrations', 'knex_migrations_lock', '"SequelizeMeta"']
  for (const table of tables) await plain.query(`CREATE TABLE ${table} (id int PRIMARY KEY)`)
  const status = await sql('status')
  assert.equal(status.code, 0)
  for (const table of tables) {
    assert.match(status.stdout, new RegExp(`public.${table} +not cached: it is the table of a migration tool\n`))
    assert.match((await sql('explain', `SELECT * FROM ${table}`)).stdout, /^Not cached: .* a migration tool/)
  }
  assert.match((await sql('install')).stdout, /Installed triggers on 0 tables; 3 had them already/)

  // A parent is cached only while all its children have the trigger.
  await plain.query('CREATE TABLE events (id int PRIMARY KEY); ALTER TABLE migrations INHERIT events')
  await sql('install')
  assert.match((await sql('explain', 'SELECT * FROM events')).stdout, /^Cached/)
  assert.equal((await sql('status')).code, 0)
})

test('the printed SQL installs the same, as often as it is run', async (t) => {
  const { sql, plain, ends, name, schema } = await setUp(t, BLOG)
  const { stdout } = await unstale(['sql', 'install', '--print', '--prefix', name, '--table', 'users,public.posts'])
  await plain.query(stdout)
  await plain.query(stdout)
  await ageLog(plain, schema)
  await ends('SELECT name FROM users WHERE id=1', "UPDATE users SET name='x' WHERE id=1")
  assert.match((await sql('install')).stdout, /1 table; 2 had them already/)
})

test('install gives up on a locked table and does the others, and mistakes are named', async (t) => {
  const { sql, connect } = await setUp(t, BLOG)
  await (await connect(pg.Client)).query('BEGIN; LOCK posts IN ROW EXCLUSIVE MODE')
  const [busy, misspelt] = await Promise.all([
    sql('install', '--lock-timeout', '100ms'),
    sql('install', '--table', 'user'),
  ])
  assert.deepEqual([busy.code, misspelt.code], [1, 1])
  assert.match(busy.stderr, /held public.posts for more than 100 ms/)
  assert.match(misspelt.stderr, /There is no table user\./)
  const tables = JSON.parse((await sql('status', '--json')).stdout)
  assert.deepEqual(
    tables.filter(({ keys }) => keys).map(({ name }) => name),
    ['comments', 'users'],
  )
})

test('stats, metrics, top and doctor name statement shapes, without their values', async (t) => {
  const { cache, client, plain, warm, name, url } = await setUp(t, BLOG, { install: true })
  const metrics = new PrometheusExporter({ preventServerStart: true })
  instrument(cache, { meterProvider: new MeterProvider({ readers: [metrics] }) })
  await plain.query('CREATE TABLE later (id int)')
  const [hit, pass] = [
    "SELECT name FROM users WHERE email = 'secret'",
    "SELECT now(), 'secret' FROM users WHERE id = 1",
  ]
  await warm(hit)
  for (let count = 0; count < 100; count++) await client.query(pass)

  // A command waits only a second for reports, so one is posted first. A process answers only while it is in use.
  const internals = internalsOf(cache)
  await until(async () => {
    await new Reports(internals).ask(ASK_FOR_STATS)
    await client.query(hit)
    return (await internals.parts.client.session.collect()).length > 0
  })
  const printed = async (...args) => (await unstale([...args, '--redis', stage.redis.url, '--prefix', name])).stdout
  const [top, doctor] = await Promise.all([printed('top', '--once'), printed('doctor', '--postgres', url)])
  assert.match(top, /100 +0.0% +SELECT now\(\), \? FROM users WHERE id = \?\n/)
  assert.match(doctor, /statements +0 of 100 reads hit, as it calls now/)
  assert.match(doctor, /triggers +Missing.*public.later/)
  const stats = cache.stats()['(sql)']
  assert.ok(stats.statements.some(({ shape, hits }) => shape === 'SELECT name FROM users WHERE email = ?' && hits > 0))
  const scraped = new PrometheusSerializer().serialize((await metrics.collect()).resourceMetrics)
  assert.match(scraped, /unstale_sql_reads_total\{.*statement="SELECT now.*outcome="pass".* 100\n/)
  assert.doesNotMatch(top + doctor + scraped + JSON.stringify(stats), /secret/)
})

test('explain says what a statement depends on, or why it is not cached, and does not run it', async (t) => {
  const { sql, plain, name } = await setUp(t, BLOG, { install: true })
  const [join, time, write, misspelt] = await Promise.all(
    [
      'SELECT * FROM posts p JOIN users u ON u.id = author_id, comments c WHERE p.id = $1 AND c.body = $2; -- note',
      'SELECT now() FROM users',
      'DELETE FROM users',
      'SELECT nam FROM users',
    ].map((query) => sql('explain', query)),
  )
  assert.equal(
    join.stdout,
    `Cached. It depends on:
  public.posts: the rows with its values of id
  public.users: the rows with its values of id, looked up in posts.author_id
  public.comments: every row. To depend on rows only, run:
    CREATE INDEX ON public.comments ("body")
    npx unstale sql install --prefix ${name}\n`,
  )
  assert.equal(time.stdout, 'Not cached: it calls now(), whose result can change without a write.\n')
  assert.match(write.stdout, /^Not cached/)
  assert.match(misspelt.stderr, /column "nam" does not exist/)
  assert.equal((await plain.query('SELECT FROM users')).rowCount, 200)
})

test('status and doctor, which needs no Redis, tell of a log that has lost its grants and of keys that a role lacks', async (t) => {
  const { sql, plain, schema, name, url } = await setUp(
    t,
    `CREATE TABLE notes (id int PRIMARY KEY); ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE ROLE tenant LOGIN; GRANT SELECT ON notes TO tenant`,
    { install: true },
  )
  const doctor = async () =>
    (await unstale(['doctor', '--prefix', name, '--postgres', url.replace('postgres@', 'tenant@')])).stdout
  await plain.query(`REVOKE USAGE ON SCHEMA ${schema} FROM PUBLIC`)
  const [status, before] = await Promise.all([sql('status'), doctor()])
  assert.equal(status.code, 1)
  assert.match(status.stdout, /for the log, which is missing or out of date/)
  assert.match(before, /query log .*lost its grants.*keys .*public.notes.*--role NAME/s)

  await sql('install', '--role', 'tenant')
  const [repaired, after] = await Promise.all([sql('status'), doctor()])
  assert.equal(repaired.code, 0)
  assert.match(after, /query log +Installed/)
  assert.doesNotMatch(after, /warning {2}/)
})

test('the commands work in a project that has postgres.js and no pg', async (t) => {
  const { url, name } = await setUp(t, BLOG)
  const project = mkdtempSync(join(tmpdir(), 'unstale-project-'))
  t.after(() => rmSync(project, { recursive: true }))
  for (const part of ['dist', 'package.json'])
    cpSync(part, join(project, part), { recursive: true, filter: (path) => !/cjs$|\.d\.ts$/.test(path) })
  mkdirSync(join(project, 'node_modules'))
  for (const other of readdirSync('node_modules').filter((other) => other !== 'pg'))
    symlinkSync(resolve('node_modules', other), join(project, 'node_modules', other))
  const run = async (...args) => {
    const { stdout, stderr } = await unstale([...args, '--prefix', name, '--postgres', url], {}, project)
    return stdout + stderr
  }
  assert.match(await run('sql', 'install'), /Installed triggers on 3 tables/)
  const [explained, doctor] = await Promise.all([
    run('sql', 'explain', 'SELECT name FROM users WHERE id = $1'),
    run('doctor'),
  ])
  assert.match(explained, /public.users: the rows with its values of id/)
  assert.match(doctor, /triggers +Intact on 3 tables/)
  assert.match(await run('sql', 'uninstall'), /from 3 tables/)
})
