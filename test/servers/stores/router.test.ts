import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import slotOf from 'cluster-key-slot'
import { recognize } from '../../../src/stores/redis/clients/index.ts'
import { Router } from '../../../src/stores/redis/router.ts'
import { started } from '../../support/app.ts'
import { CLIENTS, connect } from '../../support/clients.ts'
import { HOST } from '../../support/ports.ts'
import { startProxy } from '../../support/proxy.ts'
import { startCluster } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'

const cluster = await startCluster({ nodeTimeoutMs: 600_000 })
after(cluster.stop)
const ownerOf = (key) => cluster.ownerOf(slotOf(key))
const read = (router, keys) => router.runOne({ script: undefined, keys }).then(({ value }) => value.join())

async function routerFor(t, clientName, options, address = cluster.address) {
  const { client, close } = await connect(clientName, address, options)
  t.after(close)
  const recognized = recognize(client)
  const router = new Router(recognized, 'unstale:#')
  await until(() => read(router, ['warm']).then(() => true))
  return { router, access: recognized.cluster }
}

/** Runs `check` once one of the two keys has moved. */
async function whileHalfMoved(keys, check) {
  for (const key of keys) await (await ownerOf(key)).command('SET', key, 'v')
  let step = 0
  await cluster.moveSlot(slotOf(keys[0]), undefined, async () => step++ === 1 && check())
  assert.ok(step > 1)
}

test("shardOf names a slot's primary", async (t) => {
  for (const clientName of CLIENTS) {
    const { router } = await routerFor(t, clientName)
    for (const slot of [0, 8_000, 16_383])
      assert.equal(router.shardOf(slot), `${HOST}:${(await cluster.ownerOf(slot)).port}`)
  }
  const { router } = await routerFor(t, CLIENTS[0], {}, { ports: [(await ownerOf('warm')).port] })
  assert.equal(router.shardOf(0), '')
})

test('a call for keys that a migration has parted fails on TRYAGAIN, so that its caller can split it', async (t) => {
  const keys = ['{split}a', '{split}b']
  const routers = await Promise.all(CLIENTS.map((name) => routerFor(t, name)))
  await whileHalfMoved(keys, async () => {
    for (const { router } of routers) await assert.rejects(read(router, keys), /TRYAGAIN/)
  })
})

test('an ASK redirection goes through natMap', async (t) => {
  const proxies = await Promise.all(cluster.servers.map(({ port }) => started(t, startProxy(port))))
  const table = Object.fromEntries(
    cluster.servers.map(({ port }, index) => [`${HOST}:${port}`, { host: HOST, port: proxies[index].port }]),
  )
  const address = { kind: 'cluster', ports: [proxies[0].port] }
  const routers = await Promise.all([
    ...['ioredis 6', 'ioredis 5', 'iovalkey'].map((name) => routerFor(t, name, { natMap: table }, address)),
    routerFor(t, 'ioredis 6', { natMap: (announced) => table[announced] ?? null }, address),
    routerFor(t, 'node-redis', { nodeAddressMap: table }, address),
  ])
  const keys = ['{asked}a', '{asked}b']
  await whileHalfMoved(keys, async () => {
    for (const { router } of routers) for (const key of keys) assert.equal(await read(router, [key]), 'v')
  })
})

test('the search for one shard is not shared with another', async (t) => {
  const { router, access } = await routerFor(t, CLIENTS[0])
  const keys = ['a', 'b']
  assert.notEqual(router.shardOf(slotOf(keys[0])), router.shardOf(slotOf(keys[1])))
  const unreachable = t.mock.method(access, 'connectionTo', () => undefined)
  const rediscover = t.mock.method(access, 'rediscover')
  const reads = keys.map((key) => read(router, [key]))
  unreachable.mock.restore()
  await Promise.all(reads)
  assert.deepEqual(
    rediscover.mock.calls.map((call) => call.arguments[0]),
    keys,
  )
})

for (const [state, begin, end] of [
  ['frozen', 'pause', 'resume'],
  ['dead', 'kill', 'stop'],
]) {
  test(`a ${state} shard holds up no other, even one that must be found again`, async (t) => {
    const [lost, from, to] = cluster.servers
    const keyOn = async (server) => {
      for (let number = 0; ; number++) if ((await ownerOf(`key${number}`)) === server) return `key${number}`
    }
    const [lostKey, movedKey] = [await keyOn(lost), await keyOn(from)]
    const routers = await Promise.all(CLIENTS.map((name) => routerFor(t, name)))
    await cluster.moveSlot(slotOf(movedKey), to)
    await to.command('SET', movedKey, 'v')
    await lost[begin]()
    t.after(lost[end])
    await Promise.all(
      routers.map(async ({ router }) => {
        read(router, [lostKey]).catch(() => {})
        assert.equal(await read(router, [movedKey]), 'v')
      }),
    )
  })
}
