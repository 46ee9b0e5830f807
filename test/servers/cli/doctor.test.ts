import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { after, test } from 'node:test'
import pg from 'pg'
import { parseTableName } from '../../../src/base/rules.ts'
import { connectRedis } from '../../../src/cli/connect.ts'
import { examinePostgres } from '../../../src/cli/doctor/postgres.ts'
import { examineRedis } from '../../../src/cli/doctor/redis.ts'
import { serverFinding } from '../../../src/cli/doctor/redis-settings.ts'
import { createCache } from '../../../src/index.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'
import { startCluster } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'

const HEALTHY = ['--maxmemory', '64mb', '--maxmemory-policy', 'allkeys-lru']
const [redis, postgres, cluster] = await Promise.all([
  startRedis({ args: HEALTHY }),
  startPostgres({ settings: { autovacuum: 'off' } }),
  startCluster(),
])
after(() => Promise.all([redis.stop(), postgres.stop(), cluster.stop()]))

function doctor(...args) {
  const main = join(import.meta.dirname, '../../../src/cli/main.ts')
  return new Promise((resolve) =>
    execFile(process.execPath, ['--import', 'tsx', main, 'doctor', ...args], (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    ),
  )
}

async function ownRedis(t, options) {
  const server = await startRedis(options)
  t.after(server.stop)
  return server
}

/** One line for each finding that is not ok. */
function faults(findings) {
  const found = findings.filter(({ level }) => level !== 'ok')
  for (const { remedy } of found) assert.ok(remedy)
  return found.map(({ level, check, message, remedy }) => `${level} ${check}: ${message} ${remedy}`).join('\n')
}

const redisFaults = async (url, prefix = 'shop') => faults((await examineRedis(new URL(url), prefix))[0].findings)
const asUser = ({ port }, user) => `redis://${user}:p%40ss@${HOST}:${port}`

async function postgresFaults({ tables = [], maxSlotLagBytes = 2 ** 28, user = 'postgres' } = {}) {
  const client = new pg.Client({ host: HOST, port: postgres.port, database: 'postgres', user })
  await client.connect()
  const questions = { prefix: 'shop', tables: tables.map((name) => parseTableName(name, 'table')), maxSlotLagBytes }
  return faults(await examinePostgres(client, questions).finally(() => client.end()))
}

test('the command passes with warnings unless strict, and changes nothing', async () => {
  const state = async () => [
    String(await redis.command('INFO', 'persistence')).match(/rdb_changes_since_last_save:\d+/)[0],
    await redis.command('CONFIG', 'GET', 'max*'),
    await postgres.query('SELECT pg_current_snapshot()::text, (SELECT count(*) FROM pg_replication_slots)'),
  ]
  const before = await state()
  const servers = ['--redis', redis.url, '--postgres', postgres.url]
  const [plain, strict] = await Promise.all([doctor(...servers), doctor(...servers, '--strict', '--json')])
  assert.deepEqual([plain.code, plain.stderr, strict.code], [0, '', 1])
  assert.match(
    plain.stdout,
    /warning +log limit +max_slot_wal_keep_size.*\n +fix: ALTER SYSTEM.*0 problems, 1 warning/s,
  )
  assert.ok(!plain.stdout.includes('\x1b'))
  const { servers: reports, ...summary } = JSON.parse(strict.stdout)
  assert.deepEqual(summary, { passed: false, problems: 0, warnings: 1 })
  assert.deepEqual(
    reports.map(({ address }) => address),
    [redis, postgres].map(({ port }) => `${HOST}:${port}`),
  )
  assert.deepEqual(await state(), before)
})

test('a wrong flag, a wrong password or an unreachable server gives one line without the password', async () => {
  const dead = `${HOST}:${await freePort()}`
  const cases = [
    [['--redis', redis.url, '--max-slot-lag', 'much'], /--max-slot-lag needs/],
    [['--redis', `redis://nobody:hunter2@${HOST}:${redis.port}`], /WRONGPASS/],
    [['--redis', redis.url, '--postgres', `postgres://app:hunter2@${dead}/x`], /Cannot use PostgreSQL.*ECONNREFUSED/],
  ]
  for (const [index, { code, stdout, stderr }] of (
    await Promise.all(cases.map(([args]) => doctor(...args)))
  ).entries()) {
    assert.deepEqual([code, stdout], [1, ''])
    assert.match(stderr, /^unstale: [^\n]+\n$/)
    assert.match(stderr, cases[index][1])
    assert.doesNotMatch(stderr, /hunter2/)
  }
})

test('eviction policy, headroom and evictions, on a server without CONFIG', async (t) => {
  const server = await ownRedis(t, { config: 'rename-command CONFIG SETTINGS' })
  const set = (...settings) => server.command('SETTINGS', 'SET', ...settings)
  assert.match(await redisFaults(server.url), /^warning eviction policy: noeviction.*\nwarning memory: .*no limit.*$/)
  await set('maxmemory', '64mb', 'maxmemory-policy', 'volatile-ttl')
  assert.match(await redisFaults(server.url), /^warning eviction policy: volatile-ttl: leases expire.*$/)
  await set('maxmemory-policy', 'allkeys-random')
  assert.match(await redisFaults(server.url), /^warning eviction policy: allkeys-random: guards.*$/)
  await set('maxmemory-policy', 'volatile-lru')
  await server.command('SETRANGE', 'large', 20_000_000, 'x')
  const used = Number(String(await server.command('INFO', 'memory')).match(/used_memory:(\d+)/)[1])
  await set('maxmemory', Math.round(used * 1.06))
  assert.match(await redisFaults(server.url), /^warning memory: .*nearly full.*$/)
  await set('maxmemory', '10mb')
  assert.match(await redisFaults(server.url), /problem memory: .* of 10 MB used: it is full.*$/)
  await set('maxmemory-policy', 'allkeys-lru')
  assert.match(await redisFaults(server.url), /^warning evictions: 1 key evicted.*$/)
})

test('the permissions that it prescribes are enough for the cache', async (t) => {
  await redis.command('ACL', 'SETUSER', 'app', 'on', '>p@ss')
  const url = asUser(redis, 'app')
  const refused = await redisFaults(url)
  assert.match(refused, /warning server: INFO is withheld.*problem commands: EVAL is withheld/s)
  await redis.command(...refused.match(/ACL SETUSER.*/)[0].split(' '), '+info')
  assert.equal(await redisFaults(url), '')
  assert.match(await redisFaults(url, 'other'), /may not run EVAL, .*SUBSCRIBE on other:\*/)

  const connection = await connectRedis(new URL(url))
  t.after(connection.close)
  const errors = []
  const options = { store: connection.store(), prefix: 'shop', storeTimeout: '10s' }
  const cache = createCache({ ...options, onError: (error) => errors.push(error) })
  let loads = 0
  const users = cache.define('user', { load: () => ++loads, ttl: '1h', near: true, tags: () => ['all'] })
  await until(async () => (await users.get(1)) && cache.stats().user.nearHits > 0)
  await users.write(1, () => {})
  await cache.invalidateTags(['all'])
  await users.clear()
  await cache.close()
  assert.deepEqual(errors, [])

  await redis.command('ACL', 'SETUSER', 'app', '-del', 'resetchannels')
  assert.match(await redisFaults(url), /^problem commands: User app may not run DEL, PUBLISH, SUBSCRIBE on/)
})

test('missing commands, replicas, Sentinels and old versions are problems', async (t) => {
  const [renamed, replica, sentinel] = await Promise.all([
    ownRedis(t, { args: HEALTHY, config: 'rename-command PUBLISH ""' }),
    ownRedis(t, { config: `replicaof ${HOST} ${redis.port}` }),
    ownRedis(t, { args: ['--sentinel'] }),
  ])
  assert.match(await redisFaults(renamed.url), /^problem commands: The server lacks PUBLISH\..*$/)
  assert.match(await redisFaults(replica.url), new RegExp(`^problem server: .*replica.*${redis.port}`))
  assert.match(await redisFaults(sentinel.url), /^problem server: This is a Sentinel/)
  const info = String(await redis.command('INFO')).replace(/(redis|valkey)_version:[\d.]+/g, '$1_version:6.2.14')
  assert.match(faults([serverFinding(info)]), /^problem server: .*6.2.14 is too old/)
})

test("one node's URL gives a store for the whole Cluster", async (t) => {
  for (const node of cluster.servers) await node.command('ACL', 'SETUSER', 'app', 'on', '>p@ss', '~*', '&*', '+@all')
  const connection = await connectRedis(new URL(asUser(cluster.servers[1], 'app')))
  t.after(connection.close)
  const cache = createCache({ store: connection.store(), storeTimeout: '10s' })
  const users = cache.define('user', { load: (id) => id, ttl: '1h' })
  const ids = Array.from({ length: 50 }, (_, id) => id)
  const counts = () =>
    Promise.all(cluster.servers.map(async (node) => (await node.command('KEYS', 'unstale:user#*')).length))
  await users.getMany(ids)
  await until(async () => (await counts()).every((count) => count > 0))
  for (const node of cluster.servers) assert.match(await node.command('CLIENT', 'LIST'), /user=app/)
  await users.invalidateMany(ids)
  assert.deepEqual(await counts(), [0, 0, 0])
  await cache.close()
})

test('every primary of a Cluster is checked, and a dead one is a problem', async () => {
  const [first, second, third] = cluster.servers
  await first.command('CONFIG', 'SET', 'maxmemory', '64mb', 'maxmemory-policy', 'allkeys-lru')
  await third.kill()
  const reports = await examineRedis(new URL(first.url), 'shop')
  const of = ({ port }) => faults(reports.find(({ address }) => address === `${HOST}:${port}`).findings)
  assert.equal(reports.length, 3)
  assert.doesNotMatch(of(first), /noeviction/)
  assert.match(of(second), /noeviction/)
  assert.match(of(third), /^problem server: .*ECONNREFUSED/)
  await first.command('ACL', 'SETUSER', 'blind', 'on', '>p@ss', '~*', '&*', '+@all', '-cluster')
  assert.match(await redisFaults(asUser(first, 'blind')), /^warning cluster: .*only it was checked/)
  await first.command('CLUSTER', 'DELSLOTS', 0)
  const afterLoss = await examineRedis(new URL(first.url), 'shop')
  assert.match(faults(afterLoss.flatMap(({ findings }) => findings)), /problem cluster: Some slots/)
})

test('replica identity: a warning, or a problem once published or named; names stay text', async () => {
  await postgres.query(`
    CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE "Log" (id int); CREATE VIEW people AS TABLE users;
    CREATE TABLE "odd\x1b[2J\nname" (id int); CREATE PUBLICATION other FOR TABLE "odd\x1b[2J\nname"`)
  const { code, stdout } = await doctor('--redis', redis.url, '--postgres', postgres.url)
  assert.equal(code, 1)
  assert.match(stdout, /warning +replica identity +public\."Log" has no usable/)
  assert.match(stdout, /problem +replica identity +public\."odd\\u001b\[2J\\u000aname".*UPDATE and DELETE fail/)
  assert.ok(!stdout.includes('\x1b'))

  const named = await postgresFaults({ tables: ['users', 'Log', 'people', 'absent'] })
  assert.match(
    named,
    /absent does not exist.*\nproblem .*"Log" has no usable.*\nproblem .*people is not an ordinary.*$/,
  )
  await postgres.query(named.match(/ALTER TABLE.*/)[0])
  assert.doesNotMatch(await postgresFaults({ tables: ['users', 'Log'] }), /replica identity/)
})

test('slots that are unread, behind or lost', async () => {
  await postgres.query("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')")
  assert.match(await postgresFaults(), /warning slots: idle .* nothing reads it/)
  const writeLog = () => postgres.query('CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal()')
  await writeLog()
  await writeLog()
  assert.match(await postgresFaults({ maxSlotLagBytes: 2 ** 20 }), /problem slots: idle is [\d.]+ MB behind/)
  await postgres.query("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'")
  await postgres.query('SELECT pg_reload_conf()')
  await until(async () => {
    await postgres.query('CHECKPOINT')
    return /problem slots: idle is lost/.test(await postgresFaults())
  })
  assert.doesNotMatch(await postgresFaults(), /log limit/)
})

test('wal_level and privileges', async () => {
  await postgres.query("SELECT pg_drop_replication_slot('idle'); CREATE ROLE app LOGIN")
  await postgres.restart({ wal_level: 'replica' })
  const found = await postgresFaults({ user: 'app' })
  assert.match(found, /problem feed: wal_level is replica\. ALTER SYSTEM SET wal_level = logical/)
  assert.match(found, /problem feed: Role app may not replicate\. ALTER ROLE app REPLICATION/)
})
