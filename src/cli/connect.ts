import type { Pool } from 'pg'
import type { Store } from '../core/store.ts'
import { redisStore } from '../stores/redis/index.ts'
import { PATIENCE_MS, within } from './deadline.ts'
import { describeError } from './terminal.ts'
import { addressOf } from './urls.ts'

export interface RedisConnection {
  /** The npm package that it runs on. */
  readonly driver: string
  store(): Store
  send(command: string, ...args: string[]): Promise<unknown>
  close(): void
}

interface Unopened extends RedisConnection {
  open(): Promise<unknown>
}

export function isInstalled(name: string): boolean {
  try {
    return Boolean(import.meta.resolve(name))
  } catch {
    return false
  }
}

async function ioredisLike(driver: string, url: URL): Promise<Unopened> {
  const { default: Redis }: { default: typeof import('ioredis').Redis } = await import(driver)
  const client = new Redis(url.href, { lazyConnect: true, retryStrategy: () => null, disconnectTimeout: 0 })
  // `connect` rejects only with "Connection is closed"; the reason comes as an event.
  const failure = new Promise((_, reject) => client.on('error', reject))
  return {
    driver,
    open: () => Promise.race([failure, client.connect()]),
    store: () => redisStore(client),
    send: (command, ...args) => client.call(command, args),
    close: () => client.disconnect(),
  }
}

async function nodeRedis(driver: string, url: URL): Promise<Unopened> {
  const { createClient } = await import('redis')
  const client = createClient({ url: url.href, socket: { reconnectStrategy: false } })
  client.on('error', () => {}) // Commands reject too.
  return {
    driver,
    open: () => client.connect(),
    store: () => redisStore(client),
    send: (...command) => client.sendCommand(command),
    close() {
      if (client.isOpen) client.destroy()
    },
  }
}

const DRIVERS = { ioredis: ioredisLike, redis: nodeRedis, iovalkey: ioredisLike }

function unreachable(server: string, url: URL, cause: unknown): Error {
  const reason = describeError(cause).replace(/\.$/, '')
  return new Error(`Cannot use ${server} at ${addressOf(url)}: ${reason}. Check the URL and that the server is up.`)
}

/** Connects through whichever supported client is installed. The connection is not retried. */
export async function connectRedis(url: URL): Promise<RedisConnection> {
  const installed = Object.entries(DRIVERS).find(([name]) => isInstalled(name))
  if (!installed) throw new Error('--redis needs a Redis client. Run "npm install ioredis" (or redis, or iovalkey).')
  const [driver, create] = installed
  let connection: Unopened | undefined
  try {
    connection = await create(driver, url)
    await within(PATIENCE_MS, connection.open())
    await within(PATIENCE_MS, connection.send('PING'))
    return connection
  } catch (error) {
    connection?.close()
    throw unreachable('Redis', url, error)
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
