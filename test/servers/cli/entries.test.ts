import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { after, describe, mock, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { idText } from '../../../src/base/ids.ts'
import { internalsOf } from '../../../src/cache/internals.ts'
import { inspectEntry } from '../../../src/cli/entries/inspect.ts'
import { clear, invalidate } from '../../../src/cli/entries/invalidate.ts'
import { formatId, parseId } from '../../../src/cli/ids.ts'
import { NEAR_LEASE_MS } from '../../../src/contract/near.ts'
import { ASK_FOR_STATS, Reports } from '../../../src/features/fleet.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { stretch } from '../../support/stretch.ts'
import { startCluster, startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { application, HOSTILE, OBEYED, unstale } from './operator.ts'

stretch(['report'])
const [single, cluster] = await Promise.all([startSingle(), startCluster()])
after(() => Promise.all([single.stop(), cluster.stop()]))
const redis = single.server.url
const echo = { load: (id) => id, ttl: '1h' }

const lines = new AsyncLocalStorage()
mock.method(console, 'log', (line) => lines.getStore()?.push(line))

/** What a command that runs in this process prints. */
async function printed(command) {
  const own = []
  await lines.run(own, command)
  return own.join('\n')
}

/** A stretched report stays, so commands find it however slowly this machine runs. */
async function untilReporting(cache) {
  const internals = internalsOf(cache)
  await until(async () => {
    await new Reports(internals).ask(ASK_FOR_STATS)
    return (await internals.parts.client.session.collect()).length > 0
  })
}

// Each has its own prefix, and mostly waits for leases.
describe('in this process', { concurrency: true }, () => {
  for (const [name, topology] of Object.entries({ 'one server': single, Cluster: cluster })) {
    test(`${name}: ids, composite ids, tags, keys and whole collections are invalidated, near copies too`, async (t) => {
      const flags = { redis: topology.servers[0].url, prefix: 'all' }
      const cache = await application(t, topology, { prefix: 'all', shape: 'release 7' })
      let version = 0
      const rows = cache.define('rows', { load: (_id) => version, ttl: '1h', near: true, tags: (id) => [`t:${id}`] })
      const ids = [1, { org: 2n ** 60n, day: new Date(0) }, 'tagged', 'bystander']
      const read = async () => [
        ...(await rows.getMany(ids)),
        await cache.getOrLoad(['k', 1], () => version, { ttl: '1h' }),
      ]
      await until(async () => (await read()) && cache.stats().rows.nearHits >= 8)

      version = 1
      const composite = '{"day":{"$date":"1970-01-01"},"org":1152921504606846976}'
      const output = await printed(() =>
        invalidate('rows', ['1', composite, '9'], { ...flags, tag: ['t:tagged'], key: ['["k",1]'], json: true }),
      )
      assert.deepEqual(await read(), [1, 1, 1, 0, 1])
      assert.deepEqual(
        JSON.parse(output).entries.map(({ found }) => found),
        [true, true, false, true],
      )
      version = 2
      await clear(['rows', '(keys)'], flags)
      assert.deepEqual(await read(), [2, 2, 2, 2, 2])
      await assert.rejects(clear(['rows'], { ...flags, prefix: 'al' }), /no cache with the prefix "al".*"all"/)
    })
  }

  test('invalidate and clear wait out a near holder that does not answer', async (t) => {
    const cache = await application(t, single, { prefix: 'silent' })
    await cache.define('rows', echo).getMany([1, 2])
    await sleep(NEAR_LEASE_MS)
    const flags = { redis, prefix: 'silent' }
    const heldAt = performance.now()
    await internalsOf(cache).parts.client.session.hold(0, 'frozenholder', 1, Buffer.alloc(48, 255))
    const ended = [invalidate('rows', ['1'], flags), clear(['rows'], flags)].map((done) =>
      done.then(() => performance.now()),
    )
    for (const at of await Promise.all(ended)) assert.ok(at - heldAt >= NEAR_LEASE_MS - 5)
  })

  test("invalidate reaches trackWrites, also behind a client's keyPrefix", async (t) => {
    for (const keyPrefix of ['', 'eu:app-']) {
      const cache = await application(t, single, { prefix: 'tracked' }, { keyPrefix })
      let since = 0
      const load = (_id, { writtenWithin }) => writtenWithin(performance.now() - since)
      const rows = cache.define('rows', { load, ttl: '1h', trackWrites: true })
      await rows.get(1)
      since = performance.now() + 1
      await invalidate('rows', ['1'], { redis, prefix: `${keyPrefix}tracked` })
      assert.deepEqual([await rows.get(1), await rows.get(2)], [true, false])
    }
  })

  test('--scope names one tenant, and is missed or refused where it should be', async (t) => {
    let version = 0
    const cache = await application(t, single, { prefix: 'tenants', scope: () => undefined })
    const rows = cache.define('rows', { load: (_id) => version, ttl: '1h', tags: () => ['t'] })
    const shared = cache.define('shared', { ...echo, scope: false })
    const read = () => Promise.all(['a/b', 'c'].map((scope) => cache.withScope(scope, () => rows.get(1))))
    await Promise.all([read(), shared.get(1)])
    const flags = { redis, prefix: 'tenants' }
    version = 1
    await invalidate('rows', ['1'], { ...flags, scope: 'a/b' })
    assert.deepEqual(await read(), [1, 0])
    version = 2
    await invalidate(undefined, [], { ...flags, tag: ['t'], scope: 'c' })
    assert.deepEqual(await read(), [1, 2])

    // First from the keys alone, and then from what the application says.
    const mistakes = () => [
      assert.rejects(invalidate('rows', ['1'], flags), /"rows" keeps its entries by scope\. Pass --scope/),
      assert.rejects(inspectEntry('shared', '1', { ...flags, scope: 'c' }), /"shared" has no scopes/),
    ]
    await Promise.all(mistakes())
    await untilReporting(cache)
    await Promise.all([
      ...mistakes(),
      assert.rejects(invalidate(undefined, [], { ...flags, tag: ['t'] }), /has scopes/),
    ])
  })

  test('a mistyped prefix or collection is an error, but an empty collection that a process defines is not', async (t) => {
    const cache = await application(t, single, { prefix: 'sh*p' })
    const users = cache.define('user', { ...echo, near: true })
    cache.define('empty', echo)
    await users.get(1)
    await untilReporting(cache)
    const flags = { redis, prefix: 'sh*p' }
    const unknown = /no entry of "users".*include "empty", "user"\./
    await Promise.all([
      assert.rejects(clear(['user', 'users'], flags), unknown),
      assert.rejects(invalidate('users', ['1'], flags), unknown),
      assert.rejects(inspectEntry('users', '1', flags), unknown),
      assert.rejects(inspectEntry('user', undefined, flags), /Name one after the collection/),
      assert.rejects(clear(['user'], { redis, prefix: 'shp' }), /no cache with the prefix "shp".*"sh\*p"/),
      clear(['empty'], flags),
    ])
    assert.deepEqual(await single.server.command('KEYS', 'shp*'), [])
    assert.equal(
      await printed(() => invalidate('user', ['404'], flags)),
      'Invalidated user 404 (Redis held nothing for it)',
    )
    assert.equal(await printed(() => clear(['users'], { redis, prefix: 'unused', check: false })), 'Cleared users')
  })

  test('inspect shows the value of every shape, whatever its types, and says what ended it', async (t) => {
    const types = { URL: { is: (value) => value instanceof URL, encode: String, decode: (text) => new URL(text) } }
    const [older, newer] = await Promise.all(
      [1, 2].map((shape) => application(t, single, { prefix: 'shapes', shape, types })),
    )
    await older.define('page', { load: (_id) => new Map([[1n, new URL('a:b')]]), ttl: '1h', tags: () => ['t'] }).get(1)
    await newer.define('page', { load: (_id) => 'new', ttl: '1h' }).get(1)
    await newer.define('settings', { load: () => 'only', ttl: '1h' }).get()
    await newer.getOrLoad('k', () => 'of a key', { ttl: '1h' })
    const look = async (name, id, key) => {
      const output = await printed(() => inspectEntry(name, id, { redis, prefix: 'shapes', json: true, key }))
      return JSON.parse(output).readings.map(({ state, value }) => value ?? state)
    }
    assert.deepEqual(await look('page', '1'), [[['1', { URL: 'a:b' }]], 'new'])
    await older.invalidateTags(['t'])
    assert.deepEqual(await look('page', '1'), ['invalidated', 'new'])
    assert.deepEqual(await look('page', '2'), ['empty'])
    assert.deepEqual(await look('settings'), ['only'])
    assert.deepEqual(await look(undefined, undefined, 'k'), ['of a key'])
  })
})

describe('as a program', { concurrency: true }, () => {
  test('stored text stays text', async (t) => {
    const cache = await application(t, single, { prefix: 'text' })
    await cache.define(HOSTILE, { load: (id) => ({ [id]: id }), ttl: '1h' }).get(HOSTILE)
    const { code, stdout, stderr } = await unstale(['inspect', HOSTILE, HOSTILE, '--prefix', 'text'], {
      env: { REDIS_URL: redis },
    }).done
    assert.equal(code, 0, stderr)
    assert.match(stdout, /^state +filled: /m)
    assert.doesNotMatch(stdout, OBEYED)

    const output = await printed(() => inspectEntry(HOSTILE, HOSTILE, { redis, prefix: 'text', json: true }))
    assert.doesNotMatch(output, OBEYED)
    assert.deepEqual(JSON.parse(output).readings[0].value, { [HOSTILE]: HOSTILE })
    assert.doesNotMatch(await printed(() => invalidate(HOSTILE, [HOSTILE], { redis, prefix: 'text' })), OBEYED)
  })

  test('a wrong flag, an absent server and a refused invalidation each give one line, without the password', async () => {
    await single.server.command('ACL', 'SETUSER', 'viewer', 'on', '>hunter2', '~*', '&*', '+@all', '-hset')
    const at = (port) => `redis://viewer:hunter2@${HOST}:${port}`
    const refusals = [
      [['top', `--rediss=${at(single.server.port)}`], /unknown option/],
      [['inspect', 'user', '1', '--redis', at(await freePort())], /Cannot use Redis at .*ECONNREFUSED/],
      [
        ['clear', 'user', '--no-check', '--redis', at(single.server.port)],
        /may still be served; run the command again/,
      ],
    ]
    await Promise.all(
      refusals.map(async ([args, cause]) => {
        const { code, stdout, stderr } = await unstale(args).done
        assert.deepEqual([code, stdout], [1, ''])
        assert.match(stderr, /^unstale: [^\n]+\n$/)
        assert.match(stderr, cause)
        assert.doesNotMatch(stderr, /hunter2|background|loaders/)
      }),
    )
  })

  test('the demo runs on a Cluster and leaves nothing behind', async () => {
    const args = ['--redis', cluster.servers[1].url, '--seconds', '0.3', '--json']
    const { code, stdout, stderr } = await unstale(args, { main: 'demo/main.ts' }).done
    assert.equal(code, 0, stderr)
    const { textbook, unstale: ours } = JSON.parse(stdout)
    assert.ok(textbook.reads > 0 && ours.reads > 0)
    for (const server of cluster.servers) assert.deepEqual(await server.command('KEYS', '*demo*'), [])
  })
})

test('arguments that name nothing are refused', async () => {
  const flags = { redis, prefix: 'unused', check: false }
  for (const [command, cause] of [
    [() => invalidate('user', [], flags), /unstale clear/],
    [() => invalidate(undefined, [], flags), /--tag or --key/],
    [() => invalidate('user', [''], flags), /An id is empty/],
    [() => invalidate('user', ['{org:1}'], flags), /not JSON/],
    [() => invalidate('user', ['{"$date":"soon"}'], flags), /invalid Date/],
    [() => invalidate('user', ['1'], { ...flags, scope: '' }), /--scope is empty/],
    [() => invalidate(undefined, [], { ...flags, tag: [''] }), /A tag is an empty string/],
    [() => inspectEntry('user', '1', { ...flags, key: 'k' }), /or else --key/],
    [() => clear(['user'], { prefix: 'unused' }), /--redis or REDIS_URL/],
  ]) {
    await assert.rejects(command(), cause)
  }
})

test('any id can be typed as it is shown', () => {
  const scalar = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.constantFrom('[1]', '"', '{', ''),
    fc.integer(),
    fc.bigInt(),
  )
  const part = fc.oneof(scalar, fc.date({ noInvalidDate: true }), fc.boolean(), fc.array(scalar))
  const id = fc.oneof(scalar, fc.array(part), fc.dictionary(fc.constantFrom('org', 'a b', HOSTILE), part))
  const property = fc.property(id, (id) => {
    assert.doesNotMatch(formatId(id), OBEYED)
    assert.equal(idText(parseId(formatId(id))), idText(id))
  })
  fc.assert(property, { seed: 1, numRuns: 500 })
})
