import { isIPv6 } from 'node:net'
import { fileURLToPath } from 'node:url'
import type { Cluster as IoCluster, Redis as IoRedis } from 'ioredis'
import type { Pool } from 'pg'
import type { Store } from '../contract/store.ts'
import { findRedisClient, INSTALL_A_CLIENT } from '../stores/redis/clients/installed.ts'
import type { NodeRedis } from '../stores/redis/clients/node-redis.ts'
import { type RedisClient, redisStore } from '../stores/redis/index.ts'
import { isWithheld } from '../stores/redis/info.ts'
import { inTime, PATIENCE_MS } from './deadline.ts'
import { describeError } from './terminal.ts'
import { addressOf } from './urls.ts'

export interface RedisConnection {
  /** The npm package that it runs on. */
  readonly driver: string
  /** From `connectRedis`, covers the whole Cluster if the server is part of one. */
  store(): Store
  /** Goes to the server that the URL names. */
  send(command: string, ...args: string[]): Promise<unknown>
  /** From `connectRedis`, goes to the server that has the key. */
  sendForKey(command: string, key: string, ...args: string[]): Promise<unknown>
  close(): void
}

interface Unopened extends Pick<RedisConnection, 'store' | 'sendForKey' | 'close'> {
  open(): Promise<unknown>
}

type UnopenedNode = Unopened & Pick<RedisConnection, 'send'>

interface Driver {
  node(url: URL): UnopenedNode
  cluster(seed: URL): Unopened
}

export function isInstalled(name: string): boolean {
  try {
    return Boolean(import.meta.resolve(name))
  } catch {
    return false
  }
}

/** What a Cluster client needs to log in to the nodes that it discovers. */
function loginOf({ username, password }: URL): { username?: string; password?: string } {
  return {
    ...(username && { username: decodeURIComponent(username) }),
    ...(password && { password: decodeURIComponent(password) }),
  }
}

async function ioredisLike(name: string): Promise<Driver> {
  const { default: Redis }: { default: typeof import('ioredis').Redis } = await import(name)
  const giveUp = (): null => null
  function unopened(client: IoRedis | IoCluster): Unopened {
    // `connect` rejects only with "Connection is closed"; the reason comes as an event.
    const failure = new Promise((_, reject) => client.on('error', reject))
    return {
      open: () => Promise.race([failure, client.connect()]),
      store: () => redisStore(client),
      sendForKey: (command, ...args) => client.call(command, args),
      close: () => client.disconnect(),
    }
  }
  return {
    node(url) {
      // The ready check prints a warning of its own where INFO is withheld.
      const options = { lazyConnect: true, enableReadyCheck: false, retryStrategy: giveUp, disconnectTimeout: 0 }
      const client = new Redis(url.href, options)
      return { ...unopened(client), send: (command, ...args) => client.call(command, args) }
    },
    cluster(seed) {
      const redisOptions = { ...loginOf(seed), disconnectTimeout: 0, ...(seed.protocol === 'rediss:' && { tls: {} }) }
      const nodes = [{ host: seed.hostname.replace(/^\[|\]$/g, '') || undefined, port: Number(seed.port || 6379) }]
      return unopened(
        new Redis.Cluster(nodes, {
          lazyConnect: true,
          clusterRetryStrategy: giveUp,
          // A certificate names the host, not its address.
          dnsLookup: (host, found) => found(null, host),
          redisOptions,
        }),
      )
    },
  }
}

async function nodeRedis(): Promise<Driver> {
  const { createClient, createCluster } = await import('redis')
  function unopened(
    client: Pick<NodeRedis, 'on' | 'connect' | 'isOpen' | 'destroy'> & RedisClient,
    sendForKey: Unopened['sendForKey'],
  ): Unopened {
    client.on('error', () => {}) // Commands reject too.
    return {
      open: () => client.connect(),
      store: () => redisStore(client),
      sendForKey,
      close() {
        if (client.isOpen) client.destroy()
      },
    }
  }
  return {
    node(url) {
      const client = createClient({ url: url.href, socket: { reconnectStrategy: false } })
      const send = (...command: string[]): Promise<unknown> => client.sendCommand(command)
      return { ...unopened(client, send), send }
    },
    cluster(seed) {
      const socket = { reconnectStrategy: false as const, ...(seed.protocol === 'rediss:' && { tls: true as const }) }
      const client = createCluster({ rootNodes: [{ url: seed.href }], defaults: { ...loginOf(seed), socket } })
      return unopened(client, (...command) => client.sendCommand(command[1], false, command))
    },
  }
}

const DRIVERS = { ioredis: ioredisLike, redis: nodeRedis, iovalkey: ioredisLike }

function unreachable(server: string, url: URL, cause: unknown): Error {
  const reason = describeError(cause).replace(/\.$/, '')
  const remedy = /self.signed|unable to (verify|get)/.test(reason)
    ? "Set NODE_EXTRA_CA_CERTS to the file of its authority's certificate."
    : 'Check the URL and that the server is up.'
  return new Error(`Cannot use ${server} at ${addressOf(url)}: ${reason}. ${remedy}`)
}

async function opened<T extends Unopened>(
  url: URL,
  create: (driver: Driver) => T,
  check?: (connection: T) => Promise<unknown>,
): Promise<T & { driver: string }> {
  const driver = findRedisClient([fileURLToPath(import.meta.url)])?.name
  if (!driver) throw new Error(`--redis needs a Redis client. ${INSTALL_A_CLIENT}`)
  let connection: T | undefined
  try {
    connection = create(await DRIVERS[driver](driver))
    await inTime(connection.open())
    if (check) await inTime(check(connection))
    return { ...connection, driver }
  } catch (error) {
    connection?.close()
    throw unreachable('Redis', url, error)
  }
}

/** Connects to one server, through whichever supported client is installed. The connection is not retried. */
export function connectNode(url: URL): Promise<RedisConnection> {
  const ping = ({ send }: UnopenedNode): Promise<unknown> =>
    send('PING').catch((error) => {
      // A refusal is an answer too.
      if (!isWithheld(error)) throw error
    })
  return opened(url, (driver) => driver.node(url), ping)
}

/** The primaries of the Cluster that `node`, at `url`, belongs to. None if it is not part of one, or will not say. */
export async function primariesOf(node: RedisConnection, url: URL): Promise<URL[]> {
  const asked = node.send('CLUSTER', 'SLOTS').catch(() => [])
  const ranges = (await inTime(asked)) as [number, number, [string | null, number]][]
  // A node that has met no other does not know its own address.
  const addresses = ranges.flatMap(([, , [host, port]]) => (host ? `${isIPv6(host) ? `[${host}]` : host}:${port}` : []))
  return [...new Set(addresses)].sort().map((host) => Object.assign(new URL(url), { host }))
}

/** Like `connectNode`, but given one node of a Cluster, its store covers them all. */
export async function connectRedis(url: URL): Promise<RedisConnection> {
  const node = await connectNode(url)
  try {
    if ((await primariesOf(node, url)).length === 0) return node
    const cluster = await opened(url, (driver) => driver.cluster(url))
    const close = (): void => {
      cluster.close()
      node.close()
    }
    return { ...node, store: cluster.store, sendForKey: cluster.sendForKey, close }
  } catch (error) {
    node.close()
    throw error
  }
}

export async function connectPostgres(url: URL, connections: number): Promise<Pool> {
  if (!isInstalled('pg')) throw new Error('--postgres needs the PostgreSQL client. Run "npm install pg".')
  const { default: pg } = await import('pg')
  const pool = new pg.Pool({
    connectionString: url.href,
    max: connections,
    connectionTimeoutMillis: PATIENCE_MS,
    query_timeout: PATIENCE_MS,
    allowExitOnIdle: true,
  })
  pool.on('error', () => {}) // An idle connection was lost; the next query opens another or rejects.
  try {
    // All at once, so that nothing measured later pays for connecting.
    await Promise.all(Array.from({ length: connections }, () => pool.query('select 1')))
    return pool
  } catch (error) {
    await pool.end()
    throw unreachable('PostgreSQL', url, error)
  }
}
