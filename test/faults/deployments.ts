/**
 * Each topology with its traffic behind proxies, a way to `settle` back into health, and the faults that only it has.
 * A fault is `{ name, losesData, inject }`; `inject` ends when the fault is over.
 */
import { setTimeout as sleep } from 'node:timers/promises'
import slotOf from 'cluster-key-slot'
import { Keys } from '../../src/stores/redis/keys.ts'
import { PRIMARY_NAME } from '../support/clients.ts'
import { HOST } from '../support/ports.ts'
import { startProxy } from '../support/proxy.ts'
import {
  info,
  isPrimary,
  publicPort,
  startBehindProxy,
  startCluster,
  startPair,
  startSentinel,
} from '../support/topologies.ts'
import { until } from '../support/wait.ts'
import { COLLECTIONS, ROWS } from './plan.ts'

const DETECTION_MS = 1_500
const SETTLE_LIMIT_MS = 60_000

const isLinked = async (replica) => (await info(replica)).includes('master_link_status:up')
const patiently = (attempt) => until(attempt, SETTLE_LIMIT_MS)

/** Keeps the replicas from hearing what comes next, so that promoting one brings old data back. */
async function starveReplicas(primary, random) {
  const cut = primary.proxy.blackHole((sent) => sent.includes('psync'))
  await sleep(random.between(100, 400))
  return cut
}

/** One address, as a hosted service gives, with a primary and a replica behind it. */
async function single() {
  const pair = await startPair()
  let { primary, replica } = pair
  const proxy = await startProxy(primary.port)
  const failOver = async ({ random }) => {
    await replica.command('REPLICAOF', 'NO', 'ONE')
    await sleep(random.between(100, 400))
    ;[primary, replica] = [replica, primary]
    // Clients stay connected to the demoted server for a while.
    await replica.command('REPLICAOF', HOST, primary.port)
    await sleep(random.between(0, 300))
    proxy.switchTo(primary.port)
    proxy.cut()
  }
  return {
    address: { kind: 'single', ports: [proxy.port] },
    servers: pair.servers,
    proxies: [proxy],
    primaries: async () => [primary],
    async settle() {
      // A restart returns a server to the role in its configuration file.
      await primary.command('REPLICAOF', 'NO', 'ONE')
      await replica.command('REPLICAOF', HOST, primary.port)
    },
    faults: [{ name: 'failover behind one address', losesData: true, inject: failOver }],
    stop: () => Promise.all([pair.stop(), proxy.stop()]),
  }
}

async function sentinel() {
  const topology = await startSentinel({ downAfterMs: DETECTION_MS, failoverMs: 3_000, start: startBehindProxy })
  const { servers, sentinel, primaryPort } = topology
  const primary = async () => {
    const port = await primaryPort()
    return servers.find((server) => publicPort(server) === port)
  }
  const replicaOf = (one) => servers.find((server) => server !== one)
  const ask = async (what) => String(await sentinel.command('SENTINEL', what, PRIMARY_NAME))
  const settle = () =>
    patiently(async () => {
      if ((await ask('MASTER')).match(/failover_in_progress|_down|disconnected/)) return false
      const current = await primary()
      // Sentinel would see to this itself, ten seconds later.
      if (await isPrimary(replicaOf(current))) await replicaOf(current).command('REPLICAOF', HOST, publicPort(current))
      return (await isPrimary(current)) && isLinked(replicaOf(current))
    })
  /** Sentinel declines to promote a replica of which it knows too little, so the wait has an end. */
  const replaced = (old) => until(async () => (await primary()) !== old, 4 * DETECTION_MS).catch(() => {})
  const losing = (name, strike) => ({
    name,
    losesData: true,
    async inject({ random }) {
      const old = await primary()
      const cut = await starveReplicas(old, random)
      await strike(old, random).finally(cut)
    },
  })
  const faults = [
    losing('manual failover', async (_, random) => {
      await topology.failOver()
      await sleep(random.between(0, 3_000))
    }),
    losing('failover after SIGKILL', (old) =>
      old
        .kill()
        .then(() => replaced(old))
        .then(() => old.restart()),
    ),
    losing('failover after SIGSTOP', async (old) => {
      old.pause()
      await replaced(old).finally(old.resume)
      await sleep(500)
    }),
    {
      name: 'SIGSTOP of Sentinel',
      async inject({ random }) {
        sentinel.pause()
        await sleep(random.between(200, 1_200)).finally(sentinel.resume)
      },
    },
  ]
  return {
    ...topology,
    proxies: servers.map(({ proxy }) => proxy),
    primaries: async () => [await primary()],
    settle,
    faults,
  }
}

async function cluster() {
  const topology = await startCluster({ withReplicas: true, nodeTimeoutMs: DETECTION_MS, start: startBehindProxy })
  const { servers, primaries, moveSlot } = topology
  async function replicaOf(primary) {
    for (const server of servers)
      if ((await info(server)).includes(`master_port:${publicPort(primary)}\r`)) return server
  }
  const slotsOf = async (server) =>
    (await server.command('CLUSTER', 'SLOTS')).map(([from, to, [, port]]) => [from, to, port]).join()
  const settle = () =>
    patiently(async () => {
      const states = await Promise.all(servers.map((server) => server.command('CLUSTER', 'INFO')))
      const linked = await Promise.all(servers.map(isLinked))
      const views = new Set(await Promise.all(servers.map(slotsOf)))
      return (
        states.every((state) => /cluster_state:ok/.test(state)) &&
        linked.filter(Boolean).length === 3 &&
        views.size === 1
      )
    })
  const promoted = (replica) => until(() => isPrimary(replica), 6 * DETECTION_MS).catch(() => {})
  const failover = (name, losesData, strike) => ({
    name,
    losesData,
    async inject({ random }) {
      const old = random.pick(await primaries())
      const replica = await patiently(() => replicaOf(old))
      const cut = losesData ? await starveReplicas(old, random) : () => {}
      await strike(old, replica).finally(cut)
    },
  })
  const keys = new Keys({ isSharded: true }, 'unstale:')
  /** Of a hot entry, of the partition that has its version, or of the layout. */
  function busySlot(random) {
    const entry = `${random.pick(COLLECTIONS).name}#${random.skewed(ROWS)}`
    return slotOf(random.pick([keys.stem + entry, keys.version(entry)]))
  }
  const takeOver = async (old, replica) => {
    await old.kill()
    await replica.command('CLUSTER', 'FAILOVER', 'TAKEOVER')
    await old.restart()
  }
  const faults = [
    failover('manual failover', false, (_, replica) =>
      replica.command('CLUSTER', 'FAILOVER').then(() => promoted(replica)),
    ),
    failover('failover after SIGKILL', true, (old, replica) =>
      old
        .kill()
        .then(() => promoted(replica))
        .then(() => old.restart()),
    ),
    failover('takeover after SIGKILL', true, takeOver),
    failover('failover after SIGSTOP', true, async (old, replica) => {
      old.pause()
      await promoted(replica)
        .then(() => sleep(500))
        .finally(old.resume)
    }),
    {
      name: 'resharding',
      async inject({ random }) {
        for (let moved = 0; moved < 8; moved++) {
          const slot = busySlot(random)
          const owner = await topology.ownerOf(slot)
          const target = random.pick((await primaries()).filter((server) => server !== owner))
          await moveSlot(slot, target, () => sleep(random.between(0, 40)))
        }
      },
    },
  ]
  return { ...topology, proxies: servers.map(({ proxy }) => proxy), settle, faults }
}

export const DEPLOYMENTS = { single, sentinel, cluster }
