import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { textbookInstance, unstaleInstance } from '../../demo/instances.ts'
import { runShop, WORKLOAD } from '../../demo/shop.ts'
import { simulatedCacheServer, simulatedDatabase } from '../../demo/simulated.ts'
import { freePort } from '../support/ports.ts'
import { startPostgres } from '../support/postgres.ts'
import { startRedis } from '../support/redis.ts'
import { until } from '../support/wait.ts'

const ROOT = join(import.meta.dirname, '../..')
const [redis, postgres] = await Promise.all([startRedis(), startPostgres()])
after(() => Promise.all([redis.stop(), postgres.stop()]))
await redis.command('SET', 'bystander', 'kept')
const SERVERS = ['--redis', redis.url, '--postgres', postgres.url]

function demo(args, root = ROOT) {
  const child = spawn(process.execPath, ['--import', 'tsx', join(root, 'demo/main.ts'), ...args])
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (output[name] += chunk))
  return { child, done: once(child, 'close').then(([code]) => ({ code, ...output })) }
}

/** A copy of the package that can see only its own dependencies and the given peers. */
function installedWith(t, peers) {
  const root = mkdtempSync(join(tmpdir(), 'unstale-peers-'))
  t.after(() => rmSync(root, { recursive: true }))
  for (const path of ['src', 'demo', 'package.json']) cpSync(join(ROOT, path), join(root, path), { recursive: true })
  const { dependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'))
  for (const name of [...Object.keys(dependencies), ...peers]) {
    const link = join(root, 'node_modules', name)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules', name), link)
  }
  return root
}

async function assertNothingLeft() {
  assert.deepEqual(await redis.command('KEYS', '*'), ['bystander'])
  assert.deepEqual(await postgres.query("select tablename from pg_tables where schemaname = 'public'"), [])
  assert.deepEqual(await postgres.query('select from pg_replication_slots union all select from pg_publication'), [])
}

function assertRefused({ code, stdout, stderr }, expected) {
  assert.equal(code, 1)
  assert.equal(stdout, '')
  assert.match(stderr, /^unstale: [^\n]+\n$/)
  assert.match(stderr, expected)
  assert.doesNotMatch(stderr, /hunter2/)
}

const untilCaching = () => until(async () => (await redis.command('DBSIZE')) >= 10)

test('with no flags and no peers it prints a plain table in which unstale has no stale read', async (t) => {
  const { code, stdout, stderr } = await demo(['--seconds', '1'], installedWith(t, [])).done
  assert.equal(code, 0, stderr)
  assert.match(stderr, /^Running textbook cache-aside\.\.\.\nRunning unstale\.\.\.\n/)
  assert.equal((stdout + stderr).includes('\x1b'), false)
  assert.match(stdout, /^Cache: +simulated: .*\nDatabase: simulated: /m)
  assert.match(stdout, /^Requests a second( +[\d,]+){2}\nMedian latency( +[\d.]+ ms){2}\n +99th percentile/m)
  assert.match(stdout, /^Stale reads +\d.* 0$/m)
})

test('on real servers unstale caches, has no stale read, and leaves nothing behind', async () => {
  const { code, stdout, stderr } = await demo([...SERVERS, '--seconds', '3', '--json']).done
  assert.equal(code, 0, stderr)
  const { textbook, unstale, feed } = JSON.parse(stdout)
  assert.equal(feed.centsAfter, feed.centsBefore + 100)
  assert.equal(unstale.staleReads, 0)
  for (const { reads, databaseLoads } of [textbook, unstale]) assert.ok(databaseLoads < reads)
  await assertNothingLeft()
})

test("a write that overtakes the textbook's load is counted as stale", async () => {
  const { strings } = simulatedCacheServer()
  const seen = new AbortController()
  const tally = await runShop({
    database: simulatedDatabase(WORKLOAD.products),
    openInstance: (database) => textbookInstance(database, strings, 'a'),
    durationMs: 60_000,
    signal: seen.signal,
    onProgress: (_, { staleReads }) => staleReads > 0 && seen.abort(),
  })
  assert.ok(tally.staleReads > 0)
})

test('a role that may not replicate is told so in a line, and the demo succeeds', async () => {
  await postgres.query('create role visitor login; grant create on schema public to visitor')
  const url = postgres.url.replace('postgres@', 'visitor@')
  const { code, stdout, stderr } = await demo(['--postgres', url, '--seconds', '0.1']).done
  assert.equal(code, 0, stderr)
  assert.match(stdout, /^The bare UPDATE was skipped\..*Role visitor may not replicate\./m)
  await assertNothingLeft()
})

test('a read that merely overlaps a write is not counted as stale', async () => {
  const tally = await runShop({
    database: simulatedDatabase(WORKLOAD.products),
    openInstance: (database) => ({ ...database, async close() {} }),
    durationMs: 300,
    signal: new AbortController().signal,
    onProgress() {},
  })
  assert.equal(tally.staleReads, 0)
  assert.ok(tally.reads > 0)
  assert.equal(tally.databaseLoads, tally.reads)
})

test('on the simulated server, a hit of either cache waits for a trip', async (t) => {
  const { strings, store } = simulatedCacheServer()
  const database = simulatedDatabase(1)
  const find = t.mock.method(database, 'find').mock
  for (const instance of [textbookInstance(database, strings, 'a'), unstaleInstance(database, store(), 'b')]) {
    await instance.find(0)
    await sleep(20)
    const loads = find.callCount()
    // Timers of one length fire in order, however slow the machine is.
    const timer = sleep(1, 'the timer')
    assert.equal(await Promise.race([timer, instance.find(0)]), 'the timer')
    await instance.close()
    assert.equal(find.callCount(), loads)
  }
})

test('Ctrl-C removes the keys and the table', async () => {
  const { child, done } = demo([...SERVERS, '--seconds', '600'])
  await untilCaching()
  child.kill('SIGINT')
  const { code, stdout } = await done
  assert.deepEqual({ code, stdout }, { code: 130, stdout: '' })
  await assertNothingLeft()
})

test('losing Redis midway fails the run and still cleans up', async () => {
  const { done } = demo([...SERVERS, '--seconds', '600'])
  await untilCaching()
  await redis.command('CLIENT', 'KILL', 'TYPE', 'normal')
  const { code, stderr } = await done
  assert.equal(code, 1)
  assert.match(stderr, /^unstale: The run with textbook cache-aside failed/m)
  await assertNothingLeft()
})

for (const driver of ['redis', 'iovalkey']) {
  test(`--redis works when ${driver} is the only client`, async (t) => {
    const args = ['--redis', `${redis.host}:${redis.port}`, '--seconds', '0.2', '--json']
    const { code, stdout, stderr } = await demo(args, installedWith(t, [driver])).done
    assert.equal(code, 0, stderr)
    assert.equal(JSON.parse(stdout).cache, `Redis at ${redis.host}:${redis.port}, through ${driver}`)
    await assertNothingLeft()
  })
}

test('a missing peer is named with the command that installs it', async (t) => {
  const root = installedWith(t, [])
  assertRefused(await demo(['--redis', redis.url], root).done, /npm install ioredis/)
  assertRefused(await demo(['--postgres', postgres.url], root).done, /npm install pg/)
})

test('bad input gets one line without the password', async () => {
  const closed = `127.0.0.1:${await freePort()}`
  const refusals = [
    [[`--reddis=redis://:hunter2@${closed}`], /unknown option '--reddis/],
    [['--redis', ''], /--redis needs a URL/],
    [['--redis', `postgres://me:hunter2@${closed}`], /--redis needs a URL/],
    [['--postgres', `postgres://me:hunter2#@${closed}`], /--postgres needs a URL/],
    [['--seconds', 'soon'], /--seconds needs a number/],
    [['--redis', `redis://:hunter2@${closed}`], /Cannot use Redis at 127.*ECONNREFUSED/],
    [['--redis', `redis://me:hunter2@${redis.host}:${redis.port}`], /WRONGPASS/],
    [['--redis', redis.url, '--postgres', `postgres://me:hunter2@${closed}`], /Cannot use PostgreSQL.*ECONNREFUSED/],
  ]
  await Promise.all(refusals.map(async ([args, expected]) => assertRefused(await demo(args).done, expected)))
})
