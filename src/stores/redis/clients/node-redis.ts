import { type Client, type Command, type Connection, ignore, memoized, type OwnConnection } from './types.ts'

interface Options {
  readonly keyPrefix?: string
  readonly database?: number
  readonly socket?: { readonly host?: string; readonly port?: number }
}

export interface NodeRedis {
  readonly isOpen: boolean
  readonly isReady: boolean
  readonly options?: Options
  readonly _keyPrefix?: string
  sendCommand(...args: unknown[]): Promise<unknown>
  duplicate(overrides?: object): NodeRedis
  connect(): Promise<unknown>
  subscribe(channels: string[], listener: (message: Buffer) => void, buffers: true): Promise<void>
  unref(): void
  destroy(): void
  on(event: string, listener: () => void): unknown
}

interface ClusterNode {
  readonly address: string
}

interface NodeRedisCluster extends NodeRedis {
  readonly slots: readonly ({ readonly master: ClusterNode } | undefined)[]
  readonly masters: readonly ClusterNode[]
  readonly nodeByAddress: ReadonlyMap<string, ClusterNode & { readonly client?: NodeRedis }>
  nodeClient(node: ClusterNode): Promise<NodeRedis>
}

interface SentinelOptions {
  readonly name: string
  readonly sentinelRootNodes: readonly object[]
  readonly nodeClientOptions?: Options
  readonly sentinelClientOptions?: Options
}

interface NodeRedisSentinel extends NodeRedis {
  readonly _self: unknown
  _execute<T>(isReadonly: boolean, use: (client: NodeRedis) => Promise<T>): Promise<T>
}

const BLOB_STRING = '$'.charCodeAt(0)
/** Overrides the user's own type mapping, timeout and signal. */
const RAW = { typeMapping: { [BLOB_STRING]: Buffer }, timeout: undefined, abortSignal: undefined, asap: false }

export function fromNodeRedis(client: NodeRedis): Client {
  const common = { keyPrefix: String(client._keyPrefix ?? ''), database: client.options?.database ?? 0 }
  if ('nodeClient' in client) return { ...common, cluster: clusterAccess(client as NodeRedisCluster) }
  if ('getSentinelNode' in client) return { ...common, ...sentinelAccess(client as unknown as NodeRedisSentinel) }
  return { ...common, connection: connectionOf(client) }
}

const connectionOf = memoized(
  (client: NodeRedis): Connection => ({
    send: (commands) => commands.map((command) => client.sendCommand(command, RAW)),
    isReady: () => true,
    duplicate: (onLost) => ownConnection(Promise.resolve(client), {}, onLost),
  }),
)

/** For a client that has to be fetched anew each time. */
function connectionThrough(current: () => Promise<NodeRedis>): Connection {
  return {
    send(commands) {
      const replies = current().then((client) => connectionOf(client).send(commands))
      return commands.map((_, index) => replies.then((sent) => sent[index]))
    },
    isReady: () => true,
    duplicate: (onLost) => ownConnection(current(), {}, onLost),
  }
}

function ownConnection(model: Promise<NodeRedis>, overrides: Options, onLost: () => void): OwnConnection {
  let client: NodeRedis | undefined
  let closed = false
  const connected = model.then(async (original) => {
    if (closed) throw new Error('The connection was closed')
    const socket = { ...(overrides.socket ?? original.options?.socket), reconnectStrategy: false }
    const own = original.duplicate({ clientSideCache: undefined, pingInterval: undefined, ...overrides, socket })
    client = own
    own.on('error', onLost)
    own.unref()
    await own.connect()
    return own
  })
  connected.catch(ignore)
  return {
    send: async (command: Command) => (await connected).sendCommand(command, RAW),
    subscribe: async (channels, onMessage) => (await connected).subscribe([...channels], onMessage, true),
    close() {
      closed = true
      if (client?.isOpen) client.destroy()
    },
  }
}

function clusterAccess(cluster: NodeRedisCluster): NonNullable<Client['cluster']> {
  const whileConnecting = memoized((node: ClusterNode) => connectionThrough(async () => cluster.nodeClient(node)))
  return {
    addressOf: (slot) => cluster.slots[slot]?.master.address,
    primaries: () => cluster.masters.map(({ address }) => address),
    connectionTo(address) {
      const node = cluster.nodeByAddress.get(address)
      return node && (node.client?.isReady ? connectionOf(node.client) : whileConnecting(node))
    },
    rediscover: (key) => cluster.sendCommand(key, false, ['EVAL', '#!lua flags=allow-oom\nreturn 0', '1', key]),
  }
}

function sentinelAccess(sentinel: NodeRedisSentinel): Omit<Client & { cluster?: undefined }, 'keyPrefix'> {
  // The client keeps its options private, but hands them to the constructor of a duplicate.
  const recorder = Object.create({ constructor: Object }, { _self: { value: sentinel._self } })
  const options = sentinel.duplicate.call(recorder) as unknown as SentinelOptions
  let latest: NodeRedis | undefined
  const primary = async (): Promise<NodeRedis> => {
    latest = await sentinel._execute(false, async (client) => client)
    return latest
  }
  const connectedTo = (): string => `${latest?.options?.socket?.host}:${latest?.options?.socket?.port}`
  let attempts = 0
  const connect = (onLost: () => void): OwnConnection => {
    const { sentinelRootNodes: nodes, sentinelClientOptions: own } = options
    const socket = { ...own?.socket, ...nodes[attempts++ % nodes.length] }
    const withoutDataLogin = { username: undefined, password: undefined, credentialsProvider: undefined, database: 0 }
    return ownConnection(primary(), { ...withoutDataLogin, ...own, socket }, onLost)
  }
  return {
    database: options.nodeClientOptions?.database ?? 0,
    connection: connectionThrough(primary),
    // This client follows Sentinel's events by itself.
    sentinel: { primaryName: options.name, connectedTo, connect, rediscover: ignore },
  }
}
