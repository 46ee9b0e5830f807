export type Command = readonly (string | Buffer)[]

/** A connection of the user's client to one server. It applies no key prefix, and gives strings as Buffers. */
export interface Connection {
  /** One write to the socket; a promise for each command. */
  send(commands: readonly Command[]): Promise<unknown>[]
  /** While false, commands may not reach the server in the order sent. */
  isReady(): boolean
  /** Another connection to the same server. */
  duplicate(onLost: () => void): OwnConnection
}

/** A connection that the library opened. It never reconnects, and never keeps the process alive. */
export interface OwnConnection {
  send(command: Command): Promise<unknown>
  subscribe(channels: readonly string[], onMessage: (message: Buffer) => void): Promise<void>
  close(): void
}

export interface SentinelAccess {
  readonly primaryName: string
  /** `host:port` of the server that the client last used as its primary. */
  connectedTo(): string | undefined
  /** Each call tries another Sentinel, where the client knows of several. */
  connect(onLost: () => void): OwnConnection
  /** Asks the client to look for the primary again. */
  rediscover(): void
}

export interface ClusterAccess {
  /** By the client's own map of slots. */
  addressOf(slot: number): string | undefined
  primaries(): string[]
  /** The same object for as long as the client keeps its connection. */
  connectionTo(address: string): Connection | undefined
  /** Has the client follow this key's redirections, and learn from them. */
  rediscover(key: string): Promise<unknown>
}

export type Client = { readonly keyPrefix: string; readonly database: number } & (
  | { readonly connection: Connection; readonly sentinel?: SentinelAccess; readonly cluster?: undefined }
  | { readonly cluster: ClusterAccess }
)

export function ignore(): void {}

export function memoized<K extends object, V>(make: (key: K) => V): (key: K) => V {
  const made = new WeakMap<K, V>()
  return (key) => {
    if (!made.has(key)) made.set(key, make(key))
    return made.get(key) as V
  }
}
