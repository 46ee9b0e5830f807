import { getOrAdd } from '../../../base/group.ts'

export type Command = readonly (string | Buffer)[]

/** A connection of the user's client to one server. It applies no key prefix, and gives strings as Buffers. */
export interface Connection {
  /** One write to the socket; a promise for each command. */
  send(commands: readonly Command[]): Promise<unknown>[]
  /** While false, commands may not reach the server in the order sent. */
  isReady(): boolean
  /** Another connection to the same server. */
  duplicate(onLost: () => void): OwnConnection
  /** Has the client dial its address, or ask its Sentinels, again, unless its user has told it never to reconnect. */
  reconnect(): void
  /** The number of the selected database, which `SELECT` may have changed since the client was set up. */
  database(): Promise<number>
  /** The same without asking the server. Undefined where the client cannot tell yet. */
  selected?(): number | undefined
}

/** A connection that the library opened. It never reconnects, and never keeps the process alive. */
export interface OwnConnection {
  send(command: Command): Promise<unknown>
  subscribe(channels: readonly string[], onMessage: (message: Buffer) => void): Promise<void>
  /**
   * Unsubscribes and hands the commands to the operating system before it returns, so it works in an `exit` handler.
   * It never throws, does nothing on a connection that is not open, and leaves the connection fit only to be closed.
   */
  sayAtExit(commands: readonly Command[]): void
  close(): void
}

export interface SentinelAccess {
  /** Undefined where the client keeps it to itself. */
  readonly primaryName: string | undefined
  /** `host:port` of the server that the client last used as its primary. */
  connectedTo(): string | undefined
  /** Each call tries another Sentinel, where the client knows of several. */
  connect(onLost: () => void): OwnConnection
}

export interface ClusterAccess {
  readonly database: number
  /** By the client's own map of slots. */
  addressOf(slot: number): string | undefined
  /** The client's address for a node that the cluster names so in a redirection. */
  translate(announced: string): string
  primaries(): string[]
  /** Its user has closed it, so it will learn of no node. */
  isClosed(): boolean
  /** The same object for as long as the client keeps its connection. */
  connectionTo(address: string): Connection | undefined
  /** Has the client follow this key's redirections, and learn from them. */
  rediscover(key: string): Promise<unknown>
}

export type Client = { readonly keyPrefix: string } & (
  | { readonly connection: Connection; readonly sentinel?: SentinelAccess; readonly cluster?: undefined }
  | { readonly cluster: ClusterAccess }
)

/** Made anew, since under Jest a socket's errors come from another realm, and a refusal may quote the arguments. */
function asError(error: unknown): Error {
  const message = String(Object(error).message)
  const quoteAt = message.indexOf(', with args beginning with')
  if (quoteAt >= 0) return new Error(message.slice(0, quoteAt))
  return error instanceof Error ? error : new Error(message)
}

export const orError = (reply: Promise<unknown>): Promise<unknown> => reply.catch(asError)

export function memoized<K extends object, V>(make: (key: K) => V): (key: K) => V {
  const made = new WeakMap<K, V>()
  return (key) => getOrAdd(made, key, make)
}

/** Sends one command, and gives an error as its reply. */
export const ask = (connection: Connection, command: Command): Promise<unknown> =>
  orError(connection.send([command])[0])
