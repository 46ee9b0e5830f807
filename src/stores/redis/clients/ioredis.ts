import type { Socket } from 'node:net'
import { ignore } from '../../../base/waits.ts'
import { type Client, type Command, type Connection, memoized, type OwnConnection } from './types.ts'

interface Address {
  readonly host?: string
  readonly port?: number
}

interface Options extends Address {
  readonly keyPrefix?: string
  readonly db?: number
  readonly name?: string
  readonly sentinels?: readonly Address[] | null
  readonly sentinelUsername?: string
  readonly sentinelPassword?: string
  readonly sentinelTLS?: unknown
  readonly autoResendUnfulfilledCommands?: boolean
  readonly retryStrategy?: ((attempt: number) => unknown) | null
  readonly natMap?: Readonly<Record<string, Address>> | ((announced: string) => Address | null)
  readonly redisOptions?: Options
}

/** One of our commands, with all its arguments. */
const WHOLE = Symbol('unstale')

interface SentCommand {
  args: Command
  [WHOLE]?: Command
  toWritable(): unknown
  reject(error: Error): void
}

/** What ioredis 5 and 6 and iovalkey have in common. */
export interface IoRedis {
  readonly isCluster: boolean
  readonly status: string
  readonly options: Options
  readonly stream?: Socket
  readonly condition?: { readonly select: number; subscriber: unknown }
  readonly commandQueue: { toArray(): { readonly command: SentCommand }[] }
  readonly prevCommandQueue?: unknown
  callBuffer(name: string | Buffer): Promise<unknown>
  sendCommand(command: unknown): unknown
  duplicate(overrides: object): IoRedis
  subscribe(...channels: string[]): Promise<unknown>
  disconnect(reconnect?: boolean): void
  on(event: string, listener: (...args: Buffer[]) => void): unknown
}

interface IoCluster extends IoRedis {
  readonly slots: readonly (readonly string[] | undefined)[]
  nodes(role: 'all' | 'master'): IoRedis[]
}

export function fromIoRedis(client: IoRedis): Client {
  const { keyPrefix = '', name = '', sentinels } = client.options
  const common = { keyPrefix: String(keyPrefix) }
  if (client.isCluster) return { ...common, cluster: clusterAccess(client as IoCluster) }
  const connection = connectionOf(client)
  if (!sentinels) return { ...common, connection }
  let attempts = 0
  const connect = (onLost: () => void): OwnConnection => {
    const { host = '127.0.0.1', port = 26379 } = sentinels[attempts++ % sentinels.length]
    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = client.options
    return ownConnection(client, { sentinels: null, host, port, username, password, tls, db: 0 }, onLost)
  }
  const connectedTo = (): string => `${client.stream?.remoteAddress}:${client.stream?.remotePort}`
  return { ...common, connection, sentinel: { primaryName: name, connectedTo, connect } }
}

const isBinary = (arg: string | Buffer): boolean => typeof arg !== 'string'

/** Traces, debug logs and errors all show `args`, so the binary arguments stay out of it and are written from here. */
function writeWhole(this: SentCommand): Buffer {
  const whole = this[WHOLE] as Command
  const parts: Buffer[] = []
  let text = `*${whole.length}\r\n`
  for (const arg of whole) {
    text += `$${Buffer.byteLength(arg)}\r\n`
    if (typeof arg !== 'string') parts.push(Buffer.from(text), arg)
    text = typeof arg === 'string' ? `${text}${arg}\r\n` : '\r\n'
  }
  return Buffer.concat([...parts, Buffer.from(text)])
}

/** A view of the client without its options: no key prefix, and no automatic pipeline to reorder commands. */
function rawSender(client: IoRedis): (command: Command) => Promise<unknown> {
  let whole: Command = []
  const view: IoRedis = Object.create(client, {
    options: { value: {} },
    sendCommand: {
      value: (command: SentCommand) => {
        const binaryAt = whole.findIndex(isBinary)
        command[WHOLE] = whole
        command.args = whole.slice(1, binaryAt < 0 ? undefined : binaryAt)
        if (binaryAt >= 0) command.toWritable = writeWhole
        return client.sendCommand(command)
      },
    },
  })
  return (command) => {
    // Handed over late: the client would flatten and convert the arguments, which takes longer than sending them.
    whole = command
    return view.callBuffer(command[0])
  }
}

/**
 * Unanswered commands are sent again only if the connection had become ready and the user allows it. Otherwise the
 * client may never settle them, and every later call could end up waiting for one, such as a check of the primary.
 */
function rejectDropped(client: IoRedis): void {
  if (client.commandQueue === client.prevCommandQueue && client.options.autoResendUnfulfilledCommands) return
  for (const { command } of client.commandQueue.toArray()) {
    if (command[WHOLE]) command.reject(new Error('The connection closed before it answered'))
  }
}

function batchSender(client: IoRedis): Connection['send'] {
  const send = rawSender(client)
  return (commands) => {
    const socket = commands.length > 1 ? client.stream : undefined
    socket?.cork()
    try {
      return commands.map(send)
    } finally {
      socket?.uncork()
    }
  }
}

const connectionOf = memoized((client: IoRedis): Connection => {
  client.on('close', () => rejectDropped(client))
  const database = (): number => Number(client.condition?.select ?? client.options.db ?? 0)
  let selected: number | undefined
  return {
    send: batchSender(client),
    isReady: () => client.status === 'ready',
    duplicate: (onLost) => ownConnection(client, { db: database() }, onLost),
    reconnect() {
      if (client.status === 'ready' && typeof client.options.retryStrategy?.(1) === 'number') client.disconnect(true)
    },
    database: async () => database(),
    selected() {
      // While it reconnects, the client shows the database of its settings.
      if (client.status === 'ready') selected = database()
      return selected
    },
  }
})

function ownConnection(model: IoRedis, overrides: object, onLost: () => void): OwnConnection {
  const giveUp = (): null => null
  const client = model.duplicate({
    lazyConnect: true,
    enableOfflineQueue: true,
    enableReadyCheck: false,
    enableAutoPipelining: false,
    failoverDetector: false,
    reconnectOnError: null,
    retryStrategy: giveUp,
    sentinelRetryStrategy: giveUp,
    disconnectTimeout: 0,
    ...overrides,
  })
  client.on('error', ignore)
  client.on('connect', () => client.stream?.unref())
  client.on('end', onLost)
  const listeners = new Map<string, (message: Buffer) => void>()
  client.on('messageBuffer', (channel, message) => listeners.get(String(channel))?.(message))
  return {
    send: rawSender(client),
    async subscribe(channels, onMessage) {
      for (const channel of channels) listeners.set(channel, onMessage)
      await client.subscribe(...channels)
    },
    sayAtExit(commands) {
      if (client.status !== 'ready' || !client.condition) return
      // Or the client would refuse the commands until the server has answered the first.
      client.condition.subscriber = false
      for (const reply of batchSender(client)([['unsubscribe'], ...commands])) reply.catch(ignore)
    },
    close: () => client.disconnect(),
  }
}

function clusterAccess(cluster: IoCluster): NonNullable<Client['cluster']> {
  const addressOf = memoized(({ options }: IoRedis): string => `${options.host}:${options.port}`)
  const send = rawSender(cluster)
  return {
    database: Number(cluster.options.redisOptions?.db ?? 0),
    addressOf: (slot) => cluster.slots[slot]?.[0],
    translate(announced) {
      const { natMap } = cluster.options
      const mapped = typeof natMap === 'function' ? natMap(announced) : natMap?.[announced]
      return mapped ? `${mapped.host}:${mapped.port}` : announced
    },
    primaries: () => cluster.nodes('master').map(addressOf),
    isClosed: () => cluster.status === 'end',
    connectionTo(address) {
      const node = cluster.nodes('all').find((candidate) => addressOf(candidate) === address)
      return node && connectionOf(node)
    },
    // A script counts as a write, so it goes to the primary whatever `scaleReads` says.
    rediscover: (key) => send(['eval', '#!lua flags=allow-oom\nreturn 0', '1', key]),
  }
}
