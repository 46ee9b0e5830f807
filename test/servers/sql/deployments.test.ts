import assert from 'node:assert/strict'
import { chownSync, mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { cachedPg, installTriggers, uninstallTriggers } from '../../../src/sql/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect as connectRedis } from '../../support/clients.ts'
import { Daemon } from '../../support/daemon.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { serverAccount, startPostgres } from '../../support/postgres.ts'
import { programPath } from '../../support/programs.ts'
import { startProxy } from '../../support/proxy.ts'
import { startCluster } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { BLOG, ONLY_PG, startStages, total } from './stage.ts'

const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id = 1'
const rename = (name) => `UPDATE users SET name = '${name}' WHERE id = 1`
const nameOn = async (client) => (await client.query(NAME)).rows[0].name
const MAX_LAG_MS = 1_000
const maxLag = MAX_LAG_MS

/** A read that begins later than this cannot be old, however slow the machine. */
const pastMaxLag = () => sleep(MAX_LAG_MS + 50)

/** Reads are cached, and writes show: the application's at once, and another program's within maxLag. */
async function works({ hits }, reader, writer, plain) {
  for (const name of ['one', 'two']) {
    await until(() => hits(() => nameOn(reader)))
    await writer.query(rename(name))
    assert.equal(await nameOn(reader), name)
  }
  await until(() => hits(() => nameOn(reader)))
  await plain.query(rename('three'))
  await pastMaxLag()
  assert.equal(await nameOn(reader), 'three')
}

test('an owner and an application role that are no superusers', async (t) => {
  const { url, instance, plain, connect, schema } = await stage(
    t,
    `CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; CREATE TABLE foreign_owned (id int);
    DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO owner', current_database()); END $$;
    GRANT CREATE ON SCHEMA public TO owner; SET ROLE owner; ${BLOG}; GRANT SELECT, UPDATE ON users TO app`,
    { install: false, maxLag },
  )
  const as = (role) => url.replace('postgres@', `${role}@`)
  const [one, other] = [instance(), instance()]
  const { skipped } = await installTriggers(one.cache, { connection: as('owner') })
  assert.deepEqual(skipped, [{ table: 'public.foreign_owned', reason: 'belongs to another role' }])
  await works(one, await one.client(as('app')), await other.client(as('app')), plain)
  await assert.rejects((await connect(pg.Client, as('app'))).query(`TABLE ${schema}.log`), /permission denied/)
})

test('PgBouncer in transaction mode', async (t) => {
  const { name, instance, connect, cleanUp } = await stage(t, BLOG, { install: false, maxLag })
  const [dir, port, account] = [mkdtempSync(join(tmpdir(), 'unstale-bouncer-')), await freePort(), serverAccount()]
  if (account) chownSync(dir, account.uid, account.gid)
  writeFileSync(
    join(dir, 'config.ini'),
    `[databases]\n${name} = host=${HOST} port=${stage.postgres.port} user=postgres\n[pgbouncer]\nlisten_addr = ${HOST}
listen_port = ${port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1`,
  )
  const url = `postgres://postgres@${HOST}:${port}/${name}`
  const probe = async () => (await connect(pg.Client, url)).query('SELECT 1')
  const options = { program: programPath('pgbouncer'), args: ['config.ini'], dir, ownsDir: true, spawn: account, probe }
  const bouncer = new Daemon({ ...options, killSignal: 'KILL' })
  cleanUp(() => bouncer.dispose())
  await bouncer.start()

  const [one, other] = [instance(), instance()]
  await installTriggers(one.cache, { connection: url })
  const [reads, writes] = [one.pool({ connectionString: url }), other.pool({ connectionString: url })]
  await works(one, reads, writes, await connect(pg.Client, url))
  const joined = 'SELECT name FROM posts p JOIN users u ON u.id = author_id WHERE p.id = $1'
  await Promise.all(
    Array.from({ length: 8 }, async (_, id) => {
      for (let round = 0; round < 4; round++) {
        await writes.query('UPDATE users SET name = $1 WHERE id = $2', [round, id + 2])
        assert.deepEqual((await reads.query(joined, [id + 1])).rows, [{ name: `${round}` }])
      }
    }),
  )

  // A setting that one client has left in one of the server's sessions must not get into the cache.
  const careless = await connect(pg.Client, url)
  await careless.query("CREATE SCHEMA other; CREATE TABLE other.users AS SELECT id, 'other' AS name FROM users")
  await installTriggers(one.cache, { connection: url })
  const ids = Array.from({ length: 20 }, (_, index) => index + 50)
  const read = async (id) => (await reads.query('SELECT name FROM users WHERE id = $1', [id])).rows[0].name
  await pastMaxLag()
  await until(() => one.hits(() => read(1)))
  await careless.query('SET search_path = other')
  for (const id of ids) await read(id)
  const sessions = [careless, await connect(pg.Client, url)]
  for (const text of ['BEGIN', 'RESET search_path', 'COMMIT']) for (const session of sessions) await session.query(text)
  await reads.query('RESET search_path')
  for (const id of ids) assert.equal(await read(id), `U${id}`)
  assert.deepEqual([...one.errors, ...other.errors], [])
})

test("the cache's own statements have nothing for which RDS Proxy pins a connection", ONLY_PG, async (t) => {
  const names = Array.from({ length: 300 }, (_, index) => `a_table_with_a_rather_long_name_${index}`)
  const { url, instance, cleanUp } = await stage(t, `${BLOG}; CREATE TABLE codes (code text PRIMARY KEY, user_id int)`)
  const statements = []
  class Client extends pg.Client {
    query(config, ...rest) {
      statements.push(config.text ?? config)
      return super.query(config, ...rest)
    }
  }
  const { driver } = instance({ driver: { ...pg, Client } })
  const pool = new driver.Pool({ connectionString: url })
  cleanUp(() => pool.end())
  const codes = (round) => names.slice(0, 90).map((name) => name + round)
  const joined = (round) =>
    pool.query('SELECT name FROM codes JOIN users ON id = user_id WHERE code = ANY ($1)', [codes(round)])
  await until(() => joined(0).then(() => statements.some((text) => text.includes('keys0'))))
  await assert.rejects(pool.query(`SELECT FROM ${names}`), { code: '42P01' })
  await Promise.all(names.slice(0, 20).map(joined))
  await pool.query('DROP TABLE comments')
  for (const name of ['check_log', 'renew', 'facts', 'survey', 'announce', 'mend'])
    await until(() => joined(0).then(() => statements.some((text) => text.includes(`.${name}(`))))
  for (const text of statements) {
    assert.ok(Buffer.byteLength(text) <= 16_384, text)
    assert.doesNotMatch(text, /(^|;)\s*(SET|PREPARE|DISCARD|LISTEN)\b|set_config|advisory_lock|setval/i)
  }
})

test("projects behind one address, which Supavisor tells apart by the user's name, each get a connection", async (t) => {
  const { url, plain, pool } = await stage(t, 'CREATE ROLE "app.one" LOGIN; CREATE ROLE "app.two" LOGIN')
  for (const user of ['app.one', 'app.two'])
    await pool({ connectionString: url.replace('postgres@', `${user}@`) }).query('SELECT')
  const own = "SELECT FROM pg_stat_activity WHERE application_name = 'unstale' AND usename LIKE 'app.%'"
  await until(async () => (await plain.query(own)).rowCount === 2)
})

test('Redis Cluster', async (t) => {
  const { instance, plain, cleanUp } = await stage(t, BLOG, { maxLag })
  const cluster = await startCluster()
  cleanUp(cluster.stop)
  const { client, close } = await connectRedis('ioredis 6', cluster.address)
  cleanUp(close)
  const [one, other] = [1, 2].map(() => instance({ store: redisStore(client) }))
  await works(one, await one.client(), await other.client(), plain)
})

test('a process with another prefix counts as another program', async (t) => {
  const { url, instance, client } = await stage(t, BLOG, { maxLag })
  const other = instance({ prefix: 'other' })
  await installTriggers(other.cache, { connection: url })
  const reader = await other.client()
  await until(() => other.hits(() => nameOn(reader)))
  await client.query(rename('new'))
  await pastMaxLag()
  assert.equal(await nameOn(reader), 'new')
})

test('a table that the install has not named, and the removal of the triggers, fail no query and give one message each', async (t) => {
  const { cache, url, client, same, neverHits, ends, errors, name } = await stage(t, BLOG, { maxLag, install: false })
  const messages = () => errors.filter(({ code }) => code === 'SQL_SETUP').map(({ message }) => message)
  await until(async () => (await same(NAME)) && messages().length > 0)
  await installTriggers(cache, { connection: url, tables: ['users'] })
  await client.query('CREATE TABLE later (id int PRIMARY KEY)')
  await until(async () => (await same('TABLE later')) && messages().length > 1)
  await neverHits('TABLE later')
  assert.equal(messages().length, 2)
  assert.match(messages()[0], new RegExp(`has no triggers.* "npx unstale sql install --prefix ${name}"`))
  assert.match(messages()[1], new RegExp(`public.later .* "npx unstale sql install --prefix ${name}"`))
  await installTriggers(cache, { connection: url })
  await ends('TABLE later', 'INSERT INTO later VALUES (2)')

  await uninstallTriggers(cache, { connection: url })
  await client.query('INSERT INTO later VALUES (3)')
  await same('TABLE later')
  await neverHits('TABLE later')
  assert.deepEqual(
    errors.filter(({ code }) => code !== 'SQL_SETUP'),
    [],
  )
})

test('a process gives its own new and changed tables their triggers', async (t) => {
  const { client, ends, isHit, warm, errors } = await stage(t, BLOG)
  await client.query(
    'CREATE TABLE later (id int PRIMARY KEY, slug text UNIQUE, n int); INSERT INTO later VALUES (1), (2)',
  )
  await ends('SELECT n FROM later WHERE id = 1', 'UPDATE later SET n = 1')
  await client.query('ALTER TABLE later DROP slug')
  await until(async () => {
    await warm('SELECT n FROM later WHERE id = 1')
    await client.query('UPDATE later SET n = n + 1 WHERE id = 2')
    return isHit('SELECT n FROM later WHERE id = 1')
  })
  assert.deepEqual(errors, [])
})

test('installing again leaves the cache as it is', async (t) => {
  const { cache, url, warm, isHit } = await stage(t, BLOG, { maxLag: 0 })
  await warm(NAME)
  assert.deepEqual((await installTriggers(cache, { connection: url })).changed, [])
  assert.ok(await isHit(NAME))
})

test('a replica fills the cache only if its primary is named, and only with what it has replayed', async (t) => {
  const { url, cache, client, connect, driver, same, instance } = await stage(t, BLOG)
  const standby = await startPostgres({ standbyOf: stage.postgres, settings: { max_prepared_transactions: 5 } })
  t.after(standby.stop)
  const standbyUrl = url.replace(`${stage.postgres.port}`, standby.port)
  const replica = await connect(driver.Client, standbyUrl)
  const informed = instance({ primary: url })
  const pool = informed.pool({ connectionString: standbyUrl })
  await until(() => nameOn(replica))
  await until(() => informed.hits(() => nameOn(pool)))

  await replica.query('SELECT pg_wal_replay_pause()')
  await until(async () => (await standby.query('SELECT pg_get_wal_replay_pause_state() AS s'))[0].s === 'paused')
  await client.query(rename('new'))
  const load = (from) => cache.getOrLoad('name', () => nameOn(from), { ttl: '1h' })
  assert.deepEqual([await nameOn(replica), await load(replica), await load(replica)], ['U1', 'U1', 'U1'])
  for (const text of ['BEGIN', 'SELECT now()', 'COMMIT', 'SELECT 1; SELECT 2']) await replica.query(text)
  assert.deepEqual([await same(NAME), await load(client)], [[{ name: 'new' }], 'new'])
  for (let read = 0; read < 5; read++) assert.equal(await informed.hits(() => nameOn(pool)), false)

  await replica.query('SELECT pg_wal_replay_resume()')
  await until(async () => (await nameOn(replica)) === 'new')
  assert.equal(await nameOn(pool), 'new')
  await until(() => informed.hits(async () => assert.equal(await nameOn(pool), 'new')))
  assert.deepEqual(informed.errors, [])
})

test('an address that comes to lead to a promoted standby is followed there, while the old server still runs', async (t) => {
  const { url, instance, connect, cleanUp } = await stage(t, BLOG, { maxLag })
  const standby = await startPostgres({ standbyOf: stage.postgres, settings: { max_prepared_transactions: 5 } })
  t.after(standby.stop)
  const proxy = await startProxy(stage.postgres.port)
  cleanUp(proxy.stop)
  const through = (port) => url.replace(`${stage.postgres.port}`, port)
  const [one, other] = [instance(), instance()]
  const [oldReader, oldWriter] = [await one.client(through(proxy.port)), await other.client(through(proxy.port))]
  await until(() => one.hits(() => nameOn(oldReader)))
  await oldWriter.query(rename('U1'))

  await standby.query('SELECT pg_promote()')
  proxy.redirectNew(standby.port)
  const [reader, writer] = [await one.client(through(proxy.port)), await other.client(through(proxy.port))]
  await writer.query(rename('promoted'))
  assert.deepEqual([await nameOn(reader), await nameOn(oldReader)], ['promoted', 'U1'])
  await works(one, reader, writer, await connect(pg.Client, through(standby.port)))
  assert.equal(await nameOn(oldReader), 'U1')
})

test("the cache's own connection takes the newest credentials", async (t) => {
  const server = await startPostgres()
  t.after(server.stop)
  await server.query(`${BLOG}; CREATE ROLE app LOGIN PASSWORD 'token 0'; GRANT ALL ON users TO app`)
  await installTriggers({ connection: server.url })
  writeFileSync(
    join(server.dataDir, 'pg_hba.conf'),
    `host all app ${HOST}/32 scram-sha-256\nhost all all ${HOST}/32 trust\n`,
  )
  await server.query('SELECT pg_reload_conf()')
  const settings = { host: HOST, port: server.port, user: 'app', database: 'postgres' }
  let token = 0
  for (const passwordOf of [() => () => `token ${token}`, () => `token ${token}`]) {
    const driver = cachedPg({ onError() {} })
    const clients = []
    for (let round = 0; round < 2; round++) {
      await server.query(`ALTER ROLE app PASSWORD 'token ${++token}'`)
      const client = new driver.Client({ ...settings, password: passwordOf() })
      clients.push(client)
      await client.connect()
      await server.query(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'unstale'",
      )
      await client.query(rename(token))
      const before = total(driver, 'hits')
      await until(async () => (await nameOn(client)) && total(driver, 'hits') > before)
      assert.equal(await nameOn(client), `${token}`)
    }
    for (const client of clients) await client.end()
  }
})

test('a writer that cannot reach Redis commits, and every process sees its write at once', async (t) => {
  const { instance, client, warm, cleanUp } = await stage(t, BLOG, { maxLag: '300ms' })
  const proxy = await startProxy(stage.redis.port)
  cleanUp(proxy.stop)
  const cut = instance({ redisUrl: proxy.url, storeTimeout: '300ms' })
  const writer = await cut.client()
  await until(() => cut.hits(() => nameOn(writer)))
  proxy.blackHole()
  for (const name of ['first', 'second']) {
    await warm(NAME)
    await writer.query(rename(name))
    assert.deepEqual([await nameOn(writer), await nameOn(client)], [name, name])
  }
})

test('a large UPDATE logs one row', async (t) => {
  const count = Number(process.env.SQL_ROWS ?? 20_000)
  const { plain, schema, ends } = await stage(
    t,
    `CREATE TABLE big AS SELECT id, 0 AS n FROM generate_series(1, ${count}) id; ALTER TABLE big ADD PRIMARY KEY (id)`,
  )
  await ends(`SELECT n FROM big WHERE id = ${count}`, 'UPDATE big SET n = 1')
  assert.deepEqual((await plain.query(`SELECT keys FROM ${schema}.log WHERE family IS NOT NULL`)).rows, [
    { keys: null },
  ])
})

test('caching resumes after a restart of PostgreSQL', async (t) => {
  const { pool: open, hits, connect } = await stage(t, BLOG, { maxLag })
  const pool = open()
  await until(() => hits(() => nameOn(pool)))
  await stage.postgres.restart()
  await works({ hits }, pool, pool, await connect(pg.Client))
})
