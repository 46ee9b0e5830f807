import { PRIMARY_NAME } from './clients.ts'
import { freePort, HOST } from './ports.ts'
import { startProxy } from './proxy.ts'
import { startRedis } from './redis.ts'
import { until } from './wait.ts'

export const info = async (server, section = 'replication') => String(await server.command('INFO', section))
export const isPrimary = async (server) => (await info(server)).includes('role:master')

/** The port that clients and peers are told. */
export const publicPort = (server) => server.proxy?.port ?? server.port

/** A `start` for Sentinel and Cluster: the server announces a proxy, so that its clients and replicas go through it. */
export async function startBehindProxy({ config = '' } = {}) {
  const port = await freePort()
  const proxy = await startProxy(port)
  const announced = `replica-announce-port ${proxy.port}\ncluster-announce-port ${proxy.port}`
  const server = await startRedis({ port, config: `${config}\n${announced}` })
  const { stop } = server
  return Object.assign(server, { proxy, stop: () => Promise.all([stop(), proxy.stop()]) })
}

/** Waits until the replica has all that the primary has written so far. */
export async function caughtUp(primary, replica) {
  const offset = async (server) => Number((await info(server)).match(/master_repl_offset:(\d+)/)[1])
  await until(async () => (await info(replica)).includes('master_link_status:up'))
  const wanted = await offset(primary)
  await until(async () => (await offset(replica)) >= wanted)
}

function topology(kind, ports, servers, others = []) {
  async function primaries() {
    const roles = await Promise.all(servers.map(isPrimary))
    return servers.filter((_, index) => roles[index])
  }
  const stop = () => Promise.all([...others, ...servers].map((server) => server.stop()))
  return { address: { kind, ports }, servers, primaries, stop }
}

export async function startSingle(args = []) {
  const server = await startRedis({ args })
  return { ...topology('single', [server.port], [server]), server }
}

export async function startPair({ start = startRedis } = {}) {
  const primary = await start()
  const replica = await start({ config: `replicaof ${HOST} ${publicPort(primary)}` })
  await caughtUp(primary, replica)
  return { ...topology('single', [primary.port], [primary, replica]), primary, replica }
}

export async function startSentinel({ downAfterMs = 30_000, failoverMs = 60_000, start = startRedis } = {}) {
  const { primary, replica } = await startPair({ start })
  const config = [
    `sentinel monitor ${PRIMARY_NAME} ${HOST} ${publicPort(primary)} 1`,
    `sentinel down-after-milliseconds ${PRIMARY_NAME} ${downAfterMs}`,
    `sentinel failover-timeout ${PRIMARY_NAME} ${failoverMs}`,
  ].join('\n')
  const sentinel = await startRedis({ args: ['--sentinel'], config })
  await until(async () =>
    String(await sentinel.command('SENTINEL', 'REPLICAS', PRIMARY_NAME)).includes('link-status,ok'),
  )
  const primaryPort = async () =>
    Number((await sentinel.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', PRIMARY_NAME))[1])
  return {
    ...topology('sentinel', [sentinel.port], [primary, replica], [sentinel]),
    sentinel,
    primaryPort,
    async failOver() {
      const before = await primaryPort()
      await until(() => sentinel.command('SENTINEL', 'FAILOVER', PRIMARY_NAME))
      await until(async () => (await primaryPort()) !== before)
    },
  }
}

export async function startCluster({ withReplicas = false, nodeTimeoutMs = 5_000, start = startRedis } = {}) {
  const busPorts = new Map()
  const servers = await Promise.all(
    Array.from({ length: withReplicas ? 6 : 3 }, async () => {
      const busPort = await freePort()
      const config = `cluster-enabled yes\ncluster-port ${busPort}\ncluster-node-timeout ${nodeTimeoutMs}\ncluster-allow-replica-migration no`
      const server = await start({ config })
      busPorts.set(server, busPort)
      return Object.assign(server, { id: await server.command('CLUSTER', 'MYID') })
    }),
  )
  for (const [index, server] of servers.entries()) {
    await server.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1)
    if (index < 3)
      await server.command('CLUSTER', 'ADDSLOTSRANGE', index * 5_462, Math.min(16_383, index * 5_462 + 5_461))
  }
  for (const [index, server] of servers.entries()) {
    for (const other of servers.slice(0, index))
      await server.command('CLUSTER', 'MEET', HOST, publicPort(other), busPorts.get(other))
  }
  for (const [index, replica] of servers.slice(3).entries()) {
    await until(() => replica.command('CLUSTER', 'REPLICATE', servers[index].id))
  }
  for (const [index, replica] of servers.slice(3).entries()) await caughtUp(servers[index], replica)
  const healthy = async () => {
    for (const server of servers)
      await until(async () => /cluster_state:ok/.test(await server.command('CLUSTER', 'INFO')))
  }
  await healthy()

  const base = topology('cluster', servers.map(publicPort), servers)
  async function ownerOf(slot) {
    const ranges = await servers[0].command('CLUSTER', 'SLOTS')
    const [, , [, port]] = ranges.find(([from, to]) => from <= slot && slot <= to)
    return servers.find((server) => publicPort(server) === port)
  }
  /** Migrates a slot, calling `during` before the first key has moved and after each. */
  async function moveSlot(slot, target?, during = async () => {}) {
    const source = await ownerOf(slot)
    const to = target ?? (await base.primaries()).find((server) => server !== source)
    await to.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', source.id)
    await source.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', to.id)
    for (;;) {
      await during()
      const [key] = await source.command('CLUSTER', 'GETKEYSINSLOT', slot, 1)
      if (key === undefined) break
      await source.command('MIGRATE', HOST, to.port, key, 0, 5_000, 'REPLACE')
    }
    for (const server of new Set([to, source, ...(await base.primaries())]))
      await server.command('CLUSTER', 'SETSLOT', slot, 'NODE', to.id)
    await until(async () => (await ownerOf(slot)) === to)
  }
  return { ...base, healthy, ownerOf, moveSlot }
}

/** One address that refuses commands across slots, as some hosted services do. */
export async function startCrossSlotEndpoint() {
  const single = await startSingle(['--cluster-enabled', 'yes', '--cluster-port', await freePort()])
  await single.server.command('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383)
  await until(async () => /cluster_state:ok/.test(await single.server.command('CLUSTER', 'INFO')))
  return single
}
