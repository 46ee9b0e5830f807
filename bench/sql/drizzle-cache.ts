// Drizzle's one cache speaks to Upstash over HTTP. Here the same class speaks to the benchmark's Redis, which is faster.
import { createRequire } from 'node:module'
import type { Redis } from 'ioredis'

const { UpstashCache } = createRequire(new URL('../../test/packages/orms/', import.meta.url))(
  'drizzle-orm/cache/upstash',
)

export function drizzleCache(redis: Redis) {
  const upstash = {
    createScript: (script: string) => ({ exec: (keys, args) => redis.eval(script, keys.length, ...keys, ...args) }),
    hget: async (key, field) => JSON.parse(await redis.hget(key, field)),
    pipeline() {
      const pipeline = redis.pipeline()
      return {
        hset: (key, fields) =>
          pipeline.hset(key, ...Object.entries(fields).flatMap(([name, value]) => [name, JSON.stringify(value)])),
        // Redis 7.0 has no HEXPIRE, and no entry would expire within the run.
        hexpire() {},
        sadd: (key, member) => pipeline.sadd(key, member),
        exec: () => pipeline.exec(),
      }
    },
  }
  return new UpstashCache(upstash, { ex: 3_600 }, true)
}
