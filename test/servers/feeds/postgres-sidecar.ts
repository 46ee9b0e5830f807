// The module that defines an application's cache, as `unstale watch` takes it.
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'

const { REDIS_URL, PREFIX, TABLE } = process.env

export const cache = createCache({ store: redisStore(new Redis(REDIS_URL)), prefix: PREFIX, storeTimeout: '20s' })
cache.define(TABLE, { load: (_id) => null, ttl: '1h', dependsOn: [{ table: TABLE, id: 'id' }] })
