import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join, resolve } from 'node:path'
import { after, test } from 'node:test'
import { promisify } from 'node:util'
import pg from 'pg'
import { installTriggers } from '../../../src/sql/index.ts'
import { ageLog } from '../../servers/sql/stage.ts'
import { manifest, ROOT } from '../../support/manifest.ts'
import { freePort } from '../../support/ports.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
const home = mkdtempSync(join(tmpdir(), 'unstale-register-'))
after(async () => {
  await Promise.all([postgres.stop(), redis.stop()])
  rmSync(home, { recursive: true })
})

const TABLE = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada')"
await postgres.query(TABLE)
await postgres.query('CREATE DATABASE bare')
const bareUrl = postgres.url.replace(/postgres$/, 'bare')
const [admin, bare] = [new pg.Client(postgres.url), new pg.Client(bareUrl)]
await Promise.all([admin.connect(), bare.connect()])
await bare.query(TABLE)
await installTriggers({ connection: postgres.url })
await installTriggers({ connection: bareUrl, prefix: 'shop' })
await ageLog(admin, 'pgunstale')
await Promise.all([admin.end(), bare.end()])

function link(folder, name, target) {
  mkdirSync(dirname(join(folder, 'node_modules', name)), { recursive: true })
  symlinkSync(target, join(folder, 'node_modules', name))
}

// Copies, since a link would find the Redis clients of this repository.
for (const path of ['package.json', 'dist'])
  cpSync(join(ROOT, path), join(home, 'node_modules/unstale', path), { recursive: true })
for (const name of Object.keys(manifest.dependencies)) link(home, name, join(ROOT, 'node_modules', name))
const packages = join(import.meta.dirname, 'node_modules')
for (const name of readdirSync(packages)) {
  if (/^(pg|postgres-)/.test(name)) cpSync(join(packages, name), join(home, 'node_modules', name), { recursive: true })
  else if (!(name in manifest.dependencies)) link(home, name, join(packages, name))
}
cpSync(join(import.meta.dirname, 'steps.cjs'), join(home, 'steps.cjs'))

const NAMES = '{ asClient, caches, config, hitsOf, nameBy, showsWrite, warm }'
const FORMATS = {
  mjs: (source) => `import assert from 'node:assert/strict'; import ${NAMES} from '../steps.cjs'\n${source}`,
  cjs: (source) =>
    `const assert = require('node:assert/strict'), ${NAMES} = require('../steps.cjs');(async () => {\n${source}\n})()`,
}

/** Runs a program in a folder of its own. It must end by itself, and its assertions must hold. */
async function run(source, { format = 'mjs', flags = ['--import', 'unstale/register'], env = {}, has = {} } = {}) {
  const cwd = mkdtempSync(join(home, 'app-'))
  for (const [name, installed] of Object.entries<string>(has)) link(cwd, name, resolve(ROOT, 'node_modules', installed))
  writeFileSync(join(cwd, `app.${format}`), FORMATS[format](`${source}\nconsole.log('done')`))
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [...flags, `app.${format}`], {
    cwd,
    env: { DATABASE_URL: postgres.url, UNSTALE_MAX_LAG: '1s', ...env },
    timeout: 120_000,
  })
  assert.match(stdout, /done\n$/)
  return { cwd, lines: stderr.split('\n').filter(Boolean) }
}

const quietly = async (source, options?) => assert.deepEqual((await run(source, options)).lines, [])
const withPool = (steps) => `import pg from 'pg'\nconst pool = new pg.Pool(config)\n${steps}\nawait pool.end()`

const EVERY_COPY = `
  const client = new Client(config)
  await client.connect()
  const all = [client, new Pool(config), new oldest.Pool(config), new BarePool(config)]
  assert.notEqual(oldest.Query, pg.Query)
  for (const [index, reader] of all.entries()) await caches(pg, reader, all.at(index - 1))
  assert.equal(hitsOf(oldest), hitsOf(pg))
  await Promise.all(all.map((one) => one.end()))`

test("with --import, an ES module's copies of pg and pg-pool share one cache", () =>
  quietly(
    `import oldest from 'pg-oldest'; import BarePool from 'pg-pool'; import pg, { Client, Pool } from 'pg'${EVERY_COPY}`,
  ))

test('with --require, so do those of CommonJS', () =>
  quietly(
    `const BarePool = require('pg-pool'), pg = require('pg'), oldest = require('pg-oldest'), { Client, Pool } = pg${EVERY_COPY}`,
    { format: 'cjs', flags: ['--require', 'unstale/register'] },
  ))

const POSTGRES_JS = { 3: 'postgres3', 4: 'postgres' }
const ON_POSTGRES_JS = `
  const [sql, pool] = [postgres(config.connectionString), new pg.Pool(config)]
  const connection = asClient(sql)
  await caches(postgres, connection, pool)
  await caches(pg, pool, connection)
  assert.equal(hitsOf(postgres), hitsOf(pg))
  await Promise.all([sql.end(), pool.end()])`

for (const [version, installed] of Object.entries(POSTGRES_JS)) {
  test(`postgres.js ${version} shares the cache with pg, whether it is imported or required`, async () => {
    const has = { postgres: installed }
    const flags = [version === '3' ? '--import' : '--require', 'unstale/register']
    await quietly(`import postgres from 'postgres'; import pg from 'pg'${ON_POSTGRES_JS}`, { has, flags })
    const required =
      "const all = require('postgres'), postgres = all.__esModule ? all.default : all, pg = require('pg')"
    await quietly(required + ON_POSTGRES_JS, { has, flags, format: 'cjs' })
  })
}

test('an explicit cachedPostgres is the only cache under its own pools', (t) => {
  link(home, 'postgres', join(ROOT, 'node_modules/postgres'))
  t.after(() => rmSync(join(home, 'node_modules/postgres')))
  return quietly(
    `import registered from 'postgres'
    import { cachedPostgres } from 'unstale/postgres-js'
    const postgres = cachedPostgres()
    const sql = postgres(config.connectionString)
    await caches(postgres, asClient(sql))
    await sql.end()
    assert.deepEqual(registered.stats(), [])`,
  )
})

test('a pg that an earlier preload has required is cached, and registering twice changes nothing', () =>
  quietly(withPool('await caches(pg, pool)'), {
    flags: ['--require', 'pg', '--require', 'unstale/register', '--import', 'unstale/register'],
  }))

test('the cache is loaded with the first driver', () =>
  quietly(
    `const isLoaded = () => Object.keys(require.cache).some((file) => /lru-cache/.test(file))
    assert.equal(isLoaded(), false)
    require('pg')
    assert.equal(isLoaded(), true)`,
    { format: 'cjs' },
  ))

test('an explicit cachedPg, of either build, is the only cache under its own pools', () =>
  quietly(`
    import { createRequire } from 'node:module'
    import pg from 'pg'
    import { cachedPg, installTriggers } from 'unstale/sql'
    await installTriggers({ connection: config })
    for (const driver of [cachedPg(), createRequire(import.meta.url)('unstale/sql').cachedPg()]) {
      const pool = new driver.Pool(config)
      assert.ok(pool instanceof pg.Pool)
      await caches(driver, pool)
      await pool.end()
    }
    assert.deepEqual(pg.stats(), [])`))

test("OpenTelemetry gets one span for each of a client's queries, and none for the cache's", () =>
  quietly(
    `const { PgInstrumentation } = require('@opentelemetry/instrumentation-pg')
    const { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } = require('sdk')
    const exporter = new InMemorySpanExporter()
    const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] })
    new PgInstrumentation({ addSqlCommenterCommentToQueries: true }).setTracerProvider(provider)
    const pg = require('pg')
    const client = new pg.Client(config)
    await client.connect()
    let queries = 0
    await caches(pg, { query: (...args) => ++queries && client.query(...args) })
    await client.end()
    await provider.forceFlush()
    assert.equal(exporter.getFinishedSpans().filter(({ name }) => name.startsWith('pg.query')).length, queries)`,
    { format: 'cjs', has: { sdk: '@opentelemetry/sdk-trace-base' } },
  ))

test('a worker thread has a cache and a report of its own, and its writes show at once', async () => {
  const { cwd, lines } = await run(
    `import { once } from 'node:events'
    import { isMainThread, Worker } from 'node:worker_threads'
    ${withPool(`
      await warm(pg, pool)
      if (isMainThread) {
        await once(new Worker(new URL(import.meta.url)), 'exit')
        assert.equal(await nameBy(pool), 'from a worker')
      } else await pool.query("UPDATE users SET name = 'from a worker'")`)}`,
    { env: { UNSTALE_REPORT: 'cache.html', UNSTALE_MAX_LAG: '200' } },
  )
  assert.deepEqual(lines, [])
  assert.match(readdirSync(cwd).sort().join(' '), /^app.mjs cache.html cache.thread-\d+.html$/)
})

test('the variables reach the cache, and the report is written at the exit', async () => {
  const { cwd, lines } = await run(
    withPool(`
      while (!/excluded/.test(pg.stats()[0]?.reason)) await nameBy(pool)
      await showsWrite(pool)`),
    {
      env: {
        DATABASE_URL: bareUrl,
        UNSTALE_PREFIX: 'shop',
        UNSTALE_EXCLUDE: 'orders, users',
        UNSTALE_MEMORY_MB: '0.5',
        UNSTALE_REDIS_URL: '',
        UNSTALE_REPORT: 'cache-{pid}.html',
      },
    },
  )
  assert.deepEqual(lines, [])
  const [report] = readdirSync(cwd).filter((name) => /^cache-\d+\.html$/.test(name))
  assert.match(readFileSync(join(cwd, report), 'utf8'), /public.users is excluded/)
})

test("UNSTALE_PRIMARY has a replica's reads cached", async (t) => {
  const standby = await startPostgres({ standbyOf: postgres })
  t.after(standby.stop)
  await quietly(withPool('await warm(pg, pool)'), { env: { DATABASE_URL: standby.url, UNSTALE_PRIMARY: postgres.url } })
})

for (const client of ['ioredis', 'redis', 'iovalkey']) {
  test(`UNSTALE_REDIS_URL uses ${client}, dials again when it is cut off, and lets the process end`, async () => {
    const { lines } = await run(
      `import { createRequire } from 'node:module'
      ${withPool(`
        const admin = new (createRequire(import.meta.url)('admin'))(process.env.UNSTALE_REDIS_URL)
        const publishes = async () => {
          await admin.config('RESETSTAT')
          while (!(await admin.info('commandstats')).includes('cmdstat_publish')) await warm(pg, pool)
        }
        await publishes()
        await admin.client('KILL', 'TYPE', 'normal')
        await publishes()
        await caches(pg, pool)
        admin.disconnect()`)}`,
      { env: { UNSTALE_REDIS_URL: redis.url }, has: { [client]: client, admin: 'ioredis5' } },
    )
    for (const line of lines) assert.match(line, /^unstale: Redis cannot be used/)
  })
}

test('with Redis down the cache works, says so, and lets the process end', async () => {
  const env = { UNSTALE_REDIS_URL: `redis://:secret@127.0.0.1:${await freePort()}` }
  for (const client of ['ioredis', 'redis']) {
    const { lines } = await run(withPool('await caches(pg, pool)'), { env, has: { [client]: client } })
    assert.match(lines[0], /^unstale: Redis cannot be used \((ECONNREFUSED|it failed)/)
    assert.equal(lines.length, 1, lines.join('\n'))
  }
})

test('a Redis client that is too old is passed over', async () => {
  const folder = mkdtempSync(join(home, 'old-'))
  writeFileSync(join(folder, 'package.json'), '{ "version": "4.7.0" }')
  writeFileSync(join(folder, 'index.js'), "throw new Error('The old client was loaded.')")
  const [env, old] = [{ UNSTALE_REDIS_URL: redis.url }, { ioredis: folder, redis: folder }]
  const { lines } = await run(withPool('await nameBy(pool)'), { env, has: old })
  assert.equal(lines.length, 1, lines.join('\n'))
  assert.match(lines[0], /needs a Redis client.*ioredis and redis must be 5 or later/)
  const beside = await run(withPool('await caches(pg, pool)'), { env, has: { ...old, iovalkey: 'iovalkey' } })
  for (const line of beside.lines) assert.match(line, /^unstale: Redis cannot be used/)
})

test('when the cache cannot work, the program runs and gets one line', async () => {
  const cases = [
    [{ UNSTALE_MAX_LAG: 'soon' }, /UNSTALE_MAX_LAG is not valid. Set it to a duration/],
    [{ UNSTALE_MEMORY_MB: '64MB' }, /UNSTALE_MEMORY_MB is not valid/],
    [{ UNSTALE_PRIMARY: 'secret' }, /UNSTALE_PRIMARY is not valid/],
    [{ UNSTALE_EXCLUDES: 'users' }, /UNSTALE_EXCLUDES is not known. Use .*UNSTALE_EXCLUDE,/],
    [{ UNSTALE_REDIS_URL: 'http://:secret@127.0.0.1' }, /UNSTALE_REDIS_URL is not valid/],
    [{ UNSTALE_REDIS_URL: redis.url }, /needs a Redis client. Run "npm install ioredis"/],
    [{ DATABASE_URL: bareUrl }, /has no triggers. Run "npx unstale sql install"/],
    [{ UNSTALE_REPORT: 'missing/cache.html' }, /The report cannot be written to .*missing.cache.html \(ENOENT\)/],
  ]
  const steps = `
    do {
      assert.ok(await nameBy(pool))
      await new Promise((resolve) => setTimeout(resolve, 50))
    } while (process.stderr.bytesWritten === 0)`
  const check = async ([env, line]) => {
    const { lines } = await run(`import 'pg-oldest'\n${withPool(steps)}`, { env })
    assert.equal(lines.length, 1, `${line}: ${lines.join('\n')}`)
    assert.match(lines[0], line)
    assert.doesNotMatch(lines[0], /secret/)
  }
  await Promise.all(cases.map(check))
})

test("a migration tool's first transaction can drop a table and then its schema", async () => {
  await postgres.query('CREATE SCHEMA old; CREATE TABLE old.notes (id int)')
  await installTriggers({ connection: postgres.url })
  await run(
    `const client = new (require('pg-oldest').Client)(process.env.DATABASE_URL)
    await client.connect()
    for (const text of ['BEGIN', 'DROP TABLE old.notes', 'DROP SCHEMA old', 'COMMIT']) await client.query(text)
    await client.end()`,
    { format: 'cjs' },
  )
})

test('a pg from before the peer range is left alone', async () => {
  const folder = join(home, 'node_modules/pg-earlier')
  cpSync(join(packages, 'pg-oldest'), folder, { recursive: true })
  writeFileSync(join(folder, 'package.json'), '{ "name": "pg", "version": "8.9.0", "main": "lib/index.js" }')
  const { lines } = await run("assert.equal(require('pg-earlier').stats, undefined)", { format: 'cjs' })
  assert.deepEqual(lines, ['unstale: Queries are not cached. pg 8.9.0 is too old. Upgrade it to 8.11 or later.'])
})
