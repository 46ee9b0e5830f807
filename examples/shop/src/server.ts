// One instance of the shop. Needs DATABASE_URL and REDIS_URL; PORT is optional.
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import { Redis } from 'ioredis'
import { createCache } from 'unstale'
import { instrument } from 'unstale/otel'
import { watchPostgres } from 'unstale/postgres'
import { redisStore } from 'unstale/redis'
import { defineCounter, postgresCounter } from 'unstale/write-behind'
import { connect } from './database.ts'
import { routes } from './routes.ts'
import { openShop } from './shop.ts'

const { DATABASE_URL, REDIS_URL, PORT = '3000' } = process.env
if (!DATABASE_URL || !REDIS_URL) throw new Error('Set DATABASE_URL and REDIS_URL, or use "npm run shop".')

// Before the start, which takes a while. A parent may even have died while the imports were loading.
if (process.send && !process.connected) process.exit(1)
const stopped = new Promise((stop) => process.on('SIGINT', stop).on('SIGTERM', stop).on('disconnect', stop))

const { pool, db } = connect(DATABASE_URL)
const redis = new Redis(REDIS_URL).on('error', (error) => console.error(`Redis: ${error.message}`))
// Patient, since the demo's instances and servers all compete for one machine.
const cache = createCache({ store: redisStore(redis), prefix: 'shop', storeTimeout: '5s' })
const shop = openShop(cache, db)
const views = defineCounter(cache, 'views', postgresCounter(pool, 'views'))

// After the collections, whose dependsOn rules it follows. One instance reads the feed, and the others stand by.
const feed = await watchPostgres(cache, { connection: DATABASE_URL })

const metrics = new PrometheusExporter({ preventServerStart: true })
instrument(cache, { meterProvider: new MeterProvider({ readers: [metrics] }) })

const app = routes(shop, views)
app.get('/metrics', (request, reply) => metrics.getMetricsRequestHandler(request.raw, reply.hijack().raw))

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
if (process.connected) process.send?.(url)
else console.log(`Listening on ${url}`)

await stopped
// A connection that is busy now would otherwise hold up the close for over a minute after its last answer.
app.server.keepAliveTimeout = 1
await app.close()
await feed.close()
await cache.close()
await pool.end()
redis.disconnect()
if (process.connected) process.disconnect()
