import { setImmediate } from '../../../base/real-timers.ts'
import { ignore } from '../../../base/waits.ts'
import { isWithheld } from '../info.ts'
import { type Client, type Command, type Connection, memoized, type OwnConnection, orError } from './types.ts'

interface Options {
  readonly keyPrefix?: string
  readonly database?: number
  readonly socket?: {
    readonly host?: string
    readonly port?: number
    readonly reconnectStrategy?: false | number | ((retries: number, cause: Error) => unknown)
  }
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
  once(event: string, listener: () => void): unknown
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
  readonly sentinelClientOptions?: Options
}

interface NodeRedisSentinel extends NodeRedis {
  readonly _self: unknown
  getSentinelNode(): object | undefined
  _execute<T>(isReadonly: boolean, use: (client: NodeRedis) => Promise<T>): Promise<T>
}

const BLOB_STRING = '$'.charCodeAt(0)
/** Overrides the user's own type mapping, timeout and signal. */
const RAW = { typeMapping: { [BLOB_STRING]: Buffer }, timeout: undefined, abortSignal: undefined, asap: false }

export function fromNodeRedis(client: NodeRedis): Client {
  const common = { keyPrefix: String(client._keyPrefix ?? '') }
  if ('nodeClient' in client) return { ...common, cluster: clusterAccess(client as NodeRedisCluster) }
  if ('getSentinelNode' in client) return { ...common, ...sentinelAccess(client as unknown as NodeRedisSentinel) }
  return { ...common, connection: connectionOf(client) }
}

/**
 * The client writes to its socket from the global `setImmediate`, which fake timers stop and an exiting process never
 * reaches. This lends it another for the length of `task`.
 */
function withImmediate<T>(schedule: (write: () => void) => unknown, task: () => T): T {
  const original = globalThis.setImmediate
  globalThis.setImmediate = schedule as typeof setImmediate
  try {
    return task()
  } finally {
    globalThis.setImmediate = original
  }
}

const concealed = (): string => '?'

function sendRaw(client: NodeRedis, command: Command): Promise<unknown> {
  // Traces show all of a script's arguments, converted to text. A Buffer's bytes and methods stay as they are.
  for (let index = 1; index < command.length; index++) {
    const arg = command[index] as string | (Buffer & { [Symbol.toPrimitive]?: () => string })
    if (typeof arg !== 'string') arg[Symbol.toPrimitive] = concealed
  }
  return globalThis.setImmediate === setImmediate ? client.sendCommand(command, RAW) : sendPastFakes(client, command)
}

const sendPastFakes = (client: NodeRedis, command: Command): Promise<unknown> =>
  withImmediate(setImmediate, () => client.sendCommand(command, RAW))

/** The client keeps the number private, so only the server can tell. */
async function databaseOf(client: NodeRedis): Promise<number> {
  const reply = await orError(sendRaw(client, ['client', 'info']))
  if (reply instanceof Error && !isWithheld(reply) && !reply.message.startsWith('ERR')) throw reply
  return Number(/ db=(\d+)/.exec(String(reply))?.[1] ?? client.options?.database ?? 0)
}

/** The client has no event for a `SELECT` either. */
function watchSelect(client: NodeRedis): () => number | undefined {
  let selected: number | undefined
  for (const name of ['select', 'SELECT']) {
    const select = Reflect.get(client, name)
    Reflect.set(client, name, function (this: NodeRedis, database: number): Promise<unknown> {
      selected = Number(database)
      return select.call(this, database)
    })
  }
  return () => selected
}

/** The client has no call for this, but dials again when the server hangs up. */
function reconnect(client: NodeRedis): void {
  const strategy = client.options?.socket?.reconnectStrategy ?? 0
  const delay = typeof strategy === 'function' ? strategy(0, new Error('The server is a replica')) : strategy
  if (!client.isReady || typeof delay !== 'number') return
  // With no listener, the error that announces the closed socket would end the process.
  client.once('error', ignore)
  sendRaw(client, ['quit']).catch(ignore)
}

const connectionOf = memoized((client: NodeRedis): Connection => {
  const send = (command: Command): Promise<unknown> => sendRaw(client, command)
  return {
    send: (commands) => commands.map(send),
    isReady: () => true,
    duplicate: (onLost) => ownConnection(Promise.resolve(client), undefined, onLost),
    reconnect: () => reconnect(client),
    database: () => databaseOf(client),
    selected: watchSelect(client),
  }
})

/** For a client that has to be fetched anew each time. */
function connectionThrough(current: () => Promise<NodeRedis>): Connection {
  return {
    send(commands) {
      const replies = current().then((client) => connectionOf(client).send(commands))
      return commands.map((_, index) => replies.then((sent) => sent[index]))
    },
    isReady: () => true,
    duplicate: (onLost) => ownConnection(current(), undefined, onLost),
    // Cluster and Sentinel clients follow a failover by themselves.
    reconnect: ignore,
    database: () => current().then(databaseOf),
  }
}

/** The client stops writing at its socket's high-water mark, and only one write leaves an exiting process over TLS. */
const ONE_WRITE_BYTES = 2 ** 24

/** Goes to the model's server and database, unless `elsewhere` gives the options for another server. */
function ownConnection(
  model: Promise<NodeRedis>,
  elsewhere: ((modelOptions: Options) => Options) | undefined,
  onLost: () => void,
): OwnConnection {
  let client: NodeRedis | undefined
  let closed = false
  const connected = model.then(async (original) => {
    const database = elsewhere ? 0 : await databaseOf(original)
    if (closed) throw new Error('The connection was closed')
    const overrides = elsewhere?.(original.options ?? {})
    const socket = {
      ...(overrides ?? original.options)?.socket,
      reconnectStrategy: false,
      highWaterMark: ONE_WRITE_BYTES,
    }
    const own = original.duplicate({ clientSideCache: undefined, pingInterval: undefined, ...overrides, socket })
    client = own
    own.on('error', onLost)
    own.unref()
    await own.connect()
    // Not as an option, which the database in a URL would override.
    if (database !== (own.options?.database ?? 0)) await sendRaw(own, ['select', `${database}`])
    return own
  })
  connected.catch(ignore)
  return {
    send: async (command: Command) => sendRaw(await connected, command),
    async subscribe(channels, onMessage) {
      const own = await connected
      await withImmediate(setImmediate, () => own.subscribe([...channels], onMessage, true))
    },
    sayAtExit(commands) {
      const own = client
      if (!own?.isReady) return
      let write: () => void = ignore
      const say = (command: Command): unknown => own.sendCommand(command, RAW).catch(ignore)
      withImmediate(
        (scheduled) => (write = scheduled),
        () => [['unsubscribe'], ...commands].map(say),
      )
      write()
    },
    close() {
      closed = true
      if (client?.isOpen) client.destroy()
    },
  }
}

function clusterAccess(cluster: NodeRedisCluster): NonNullable<Client['cluster']> {
  const whileConnecting = memoized((node: ClusterNode) => connectionThrough(async () => cluster.nodeClient(node)))
  return {
    database: 0,
    addressOf: (slot) => cluster.slots[slot]?.master.address,
    // The client applies its `nodeAddressMap` only when it dials.
    translate: (announced) => announced,
    primaries: () => cluster.masters.map(({ address }) => address),
    isClosed: () => !cluster.isOpen,
    connectionTo(address) {
      const node = cluster.nodeByAddress.get(address)
      return node && (node.client?.isReady ? connectionOf(node.client) : whileConnecting(node))
    },
    rediscover: (key) => cluster.sendCommand(key, false, ['EVAL', '#!lua flags=allow-oom\nreturn 0', '1', key]),
  }
}

/** The client keeps its options private. From version 6 it hands them to the constructor of a duplicate. */
function optionsOf(sentinel: NodeRedisSentinel): SentinelOptions | undefined {
  const recorder = Object.create({ constructor: Object }, { _self: { value: sentinel._self } })
  return sentinel.duplicate?.call(recorder) as unknown as SentinelOptions | undefined
}

function sentinelAccess(sentinel: NodeRedisSentinel): Omit<Client & { cluster?: undefined }, 'keyPrefix'> {
  const options = optionsOf(sentinel)
  let latest: NodeRedis | undefined
  const primary = async (): Promise<NodeRedis> => {
    latest = await sentinel._execute(false, async (client) => client)
    return latest
  }
  const connectedTo = (): string => `${latest?.options?.socket?.host}:${latest?.options?.socket?.port}`
  let attempts = 0
  const nextSentinel = (primaryOptions: Options): Options => {
    const withoutDataLogin = { username: undefined, password: undefined, credentialsProvider: undefined, database: 0 }
    if (!options) {
      const address = sentinel.getSentinelNode()
      if (!address) throw new Error('The client is connected to no Sentinel')
      // All that version 5 lets us try: no login, and the primary's.
      const login = attempts++ % 2 === 0 ? withoutDataLogin : { database: 0 }
      return { ...login, socket: { ...primaryOptions.socket, ...address } }
    }
    const { sentinelRootNodes: nodes, sentinelClientOptions: own } = options
    return { ...withoutDataLogin, ...own, socket: { ...own?.socket, ...nodes[attempts++ % nodes.length] } }
  }
  const connect = (onLost: () => void): OwnConnection => ownConnection(primary(), nextSentinel, onLost)
  return { connection: connectionThrough(primary), sentinel: { primaryName: options?.name, connectedTo, connect } }
}
