/** A cache on the Redis that a variable names. The application cannot close it, so it must not keep the process alive. */
import { UnstaleError } from '../base/errors.ts'
import { type Extension, extensionOf } from '../cache/extension.ts'
import { createCache } from '../index.ts'
import { findRedisClient, INSTALL_A_CLIENT } from '../stores/redis/clients/installed.ts'
import { type RedisClient, redisStore } from '../stores/redis/index.ts'
import { ORIGINS } from './origins.ts'

const REDIAL_MS = 1_000

interface Dialer {
  readonly client: RedisClient
  /** Connects, unless it is connected or connecting. The clients' own retries would keep the process alive. */
  dial(): Promise<unknown> | undefined
}

type OnError = (error: Error & { code?: string }) => void

function ioredisLike({ default: Redis }: typeof import('ioredis'), url: string, onError: OnError): Dialer {
  const client = new Redis(url, { lazyConnect: true, enableReadyCheck: false, retryStrategy: () => null })
  client.on('error', onError).on('connect', () => client.stream.unref())
  return { client, dial: () => (['wait', 'end'].includes(client.status) ? client.connect() : undefined) }
}

function nodeRedis({ createClient }: typeof import('redis'), url: string, onError: OnError): Dialer {
  const client = createClient({ url, socket: { reconnectStrategy: false } })
  client.on('error', onError).unref()
  return { client, dial: () => (client.isOpen ? undefined : client.connect()) }
}

export function openCache(
  url: string,
  { prefix, onError }: { prefix: string | undefined; onError: OnError },
): Extension {
  const found = findRedisClient(ORIGINS)
  if (!found) throw new UnstaleError('BAD_OPTION', 'UNSTALE_REDIS_URL needs a Redis client.', INSTALL_A_CLIENT)
  // The client and the store both tell of an outage, and the store's words are for a program with loaders.
  const onOutage: OnError = (error) => {
    const reason = error instanceof UnstaleError ? 'it failed or was slow' : (error.code ?? error.message)
    const remedy = 'Until it can, hits may need a check in PostgreSQL.'
    onError(new UnstaleError('STORE_UNAVAILABLE', `Redis cannot be used (${reason}).`, remedy, error))
  }
  const onFault: OnError = (error) => (error.code === 'STORE_UNAVAILABLE' ? onOutage : onError)(error)
  const { client, dial } = (found.name === 'redis' ? nodeRedis : ioredisLike)(require(found.file), url, onOutage)
  const extension = extensionOf(createCache({ store: redisStore(client), prefix, onError: onFault }))
  const redial = (): void => void dial()?.catch(() => {})
  redial()
  setInterval(redial, REDIAL_MS).unref()
  return extension
}
