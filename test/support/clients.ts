import { HOST } from './ports.ts'

export const CLIENTS = ['ioredis 6', 'ioredis 5', 'iovalkey', 'node-redis']
const PACKAGES = { 'ioredis 6': 'ioredis', 'ioredis 5': 'ioredis5', iovalkey: 'iovalkey', 'node-redis': 'redis' }
export const PRIMARY_NAME = 'main'

/** Connects as a user would, with the client's defaults. `address` is `{ kind, ports }`, as a topology gives it. */
export async function connect(clientName, { kind = 'single', ports }, options = {}) {
  const library = await import(PACKAGES[clientName])
  const nodes = ports.map((port) => ({ host: HOST, port }))
  if (clientName === 'node-redis') {
    const client = {
      single: () => library.createClient({ socket: nodes[0], ...options }),
      sentinel: () => library.createSentinel({ name: PRIMARY_NAME, sentinelRootNodes: nodes, ...options }),
      cluster: () => library.createCluster({ rootNodes: nodes.map((socket) => ({ socket })), ...options }),
    }[kind]()
    await client.on('error', () => {}).connect()
    return { client, close: async () => client.destroy() }
  }
  const Redis = library.Redis ?? library.default
  const client = {
    single: () => new Redis({ ...nodes[0], ...options }),
    sentinel: () => new Redis({ name: PRIMARY_NAME, sentinels: nodes, ...options }),
    cluster: () => new library.Cluster(nodes, options),
  }[kind]()
  client.on('error', () => {})
  return { client, close: async () => client.disconnect() }
}
