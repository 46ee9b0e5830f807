import { badOption } from '../../../base/checks.ts'
import { fromIoRedis, type IoRedis } from './ioredis.ts'
import { fromNodeRedis, type NodeRedis } from './node-redis.ts'
import type { Client } from './types.ts'

/** By shape, since `instanceof` fails across versions and copies of a client. */
export function recognize(client: unknown): Client {
  const has = (...methods: string[]): boolean => methods.every((name) => typeof Object(client)[name] === 'function')
  const isIoRedis4 = has('clearAddedScriptHashesCleanInterval')
  if (has('callBuffer', 'sendCommand', 'duplicate') && !isIoRedis4) return fromIoRedis(client as IoRedis)
  if (has('withTypeMapping', 'sendCommand') && (has('duplicate') || has('getSentinelNode')))
    return fromNodeRedis(client as NodeRedis)
  const expected =
    'an iovalkey client, or one of ioredis or node-redis 5 or later: single, Sentinel or Cluster, not a pool or a URL'
  throw badOption('The client of redisStore', expected, client)
}
