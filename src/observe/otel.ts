import {
  context,
  type MeterProvider,
  metrics,
  type Observable,
  ROOT_CONTEXT,
  type SpanContext,
  SpanStatusCode,
  type TracerProvider,
  trace,
} from '@opentelemetry/api'
import { checkNames } from '../base/checks.ts'
import { type Internals, internalsOf } from '../cache/internals.ts'
import type { Cache, CollectionStats, Health } from '../contract/api.ts'
import type { Tracer } from '../read/parts.ts'

/** The options of `instrument`. */
export interface InstrumentOptions {
  /** Default: the global one, so register your SDK first. */
  readonly meterProvider?: MeterProvider | undefined
  readonly tracerProvider?: TracerProvider | undefined
}

const SCOPE = 'unstale'
const MAX_LINKS = 32
const LOAD_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]

const COUNTERS = {
  hits: 'Reads answered from cache, near hits included',
  nearHits: 'Reads answered from process memory',
  misses: 'Reads that waited for a load',
  filtered: 'Reads answered by the filter',
  loads: 'Ids passed to a loader',
  errors: 'Ids whose load failed',
  refusedFills: 'Loads that a write overtook',
  oversizeValues: 'Values too large to cache',
  invalidations: 'Invalidations of ids and of the collection',
  sampled: 'Cached values compared with the loader',
  stale: 'Sampled values found stale',
} satisfies Partial<Record<keyof CollectionStats, string>>

/**
 * Reports the cache's metrics, and a span for each load, until the returned function is called or the cache closed.
 *
 * Requests share loads, so a load's span is the root of its own trace, with links to up to 32 of the requests that
 * caused it. Hits have no span. The OpenTelemetry Collector and Prometheus's OTLP receiver add `_seconds` to the names
 * of `unstale_feed_lag` and `unstale_load_duration`.
 * @example const stop = instrument(cache)
 */
export function instrument(cache: Cache, options: InstrumentOptions = {}): () => void {
  const internals = internalsOf(cache)
  checkNames(options, ['meterProvider', 'tracerProvider'], 'instrument')
  const { meterProvider = metrics.getMeterProvider(), tracerProvider = trace.getTracerProvider() } = options
  const stopObserving = observe(internals, meterProvider)
  const tracer = loadTracer(internals, meterProvider, tracerProvider)
  internals.parts.tracer = tracer
  const stop = async (): Promise<void> => {
    stopObserving()
    if (internals.parts.tracer === tracer) internals.parts.tracer = undefined
    internals.beforeClose.delete(stop)
  }
  internals.beforeClose.add(stop)
  return () => void stop()
}

function observe({ parts, states, health, stats: allStats }: Internals, provider: MeterProvider): () => void {
  const meter = provider.getMeter(SCOPE)
  const { prefix } = parts
  const counter = (name: string, description: string): Observable =>
    meter.createObservableCounter(`unstale.${name.replace(/[A-Z]/g, '_$&').toLowerCase()}`, { description })
  const gauge = (name: string, description: string, unit = ''): Observable =>
    meter.createObservableGauge(`unstale.${name}`, { description, unit })

  const counters = Object.entries(COUNTERS).map(
    ([name, about]) => [counter(name, about), name as keyof typeof COUNTERS] as const,
  )
  const feedLag = gauge('feed_lag', 'Age of the oldest watermark of the collection', 's')
  const sqlReads = counter('sql.reads', 'Reads through the query cache, by statement shape and outcome')
  const modeOn = gauge('mode_on', '1 while the collection is in the mode on')
  const ofHealth: [Observable, (health: Health) => number][] = [
    [gauge('breaker_open', '1 while the store is not answering'), ({ breaker }) => Number(breaker === 'open')],
    [gauge('pending_invalidations', 'Invalidations waiting for a retry'), (now) => now.pendingInvalidations],
    [counter('lostGuards', 'Guards that the store lost during a write'), (now) => now.lostGuards],
  ]
  const observables = [...counters, ...ofHealth].map(([observable]) => observable).concat(feedLag, modeOn, sqlReads)
  const callback: Parameters<typeof meter.addBatchObservableCallback>[0] = async (result) => {
    // Otherwise the lag would grow in a process that merely has nothing to read.
    const followsFeed = [...states.values()].some(({ feeds, mode }) => feeds.length > 0 && mode !== 'off')
    if (followsFeed) await parts.watermarks.catchUp()
    for (const [observable, read] of ofHealth) result.observe(observable, read(health()), { prefix })
    for (const [collection, stats] of Object.entries(allStats())) {
      const { mode, feedLagMs } = stats
      for (const [observable, name] of counters) result.observe(observable, stats[name], { prefix, collection })
      for (const { shape: statement, hits, misses, passes } of stats.statements ?? []) {
        for (const [outcome, count] of Object.entries({ hit: hits, miss: misses, pass: passes })) {
          result.observe(sqlReads, count, { prefix, statement, outcome })
        }
      }
      result.observe(modeOn, Number(mode === 'on'), { prefix, collection })
      if (feedLagMs !== undefined && mode !== 'off') result.observe(feedLag, feedLagMs / 1_000, { prefix, collection })
    }
  }
  meter.addBatchObservableCallback(callback, observables)
  return () => meter.removeBatchObservableCallback(callback, observables)
}

function loadTracer({ parts }: Internals, meterProvider: MeterProvider, tracerProvider: TracerProvider): Tracer {
  const tracer = tracerProvider.getTracer(SCOPE)
  const { runtime, prefix } = parts
  const duration = meterProvider.getMeter(SCOPE).createHistogram('unstale.load_duration', {
    description: 'Time of one call of a loader',
    unit: 's',
    advice: { explicitBucketBoundaries: LOAD_SECONDS },
  })
  return {
    capture: () => trace.getSpanContext(context.active()),
    // A shared load belongs to no request, so its span is a root with a link to each.
    async aroundLoad({ collection, ids, causes, signal }, call) {
      const links = (causes.filter(Boolean) as SpanContext[]).slice(0, MAX_LINKS).map((cause) => ({ context: cause }))
      const attributes = { 'unstale.collection': collection, 'unstale.ids': ids }
      const span = tracer.startSpan(`unstale load ${collection}`, { attributes, links }, ROOT_CONTEXT)
      const startedAt = runtime.now()
      let hasEnded = false
      const end = (errorType?: string): void => {
        if (hasEnded) return
        hasEnded = true
        if (errorType) span.setStatus({ code: SpanStatusCode.ERROR }).setAttribute('error.type', errorType)
        duration.record((runtime.now() - startedAt) / 1_000, { prefix, collection })
        span.end()
      }
      // A loader that has timed out, or that nobody waits for any more, may never settle.
      signal.addEventListener('abort', () => end(signal.reason?.code === 'LOAD_TIMEOUT' ? 'LOAD_TIMEOUT' : undefined))
      try {
        return await context.with(trace.setSpan(ROOT_CONTEXT, span), call)
      } catch (error) {
        // Only its class: a message may quote a row.
        end(String(Object(error).name || '_OTHER'))
        throw error
      } finally {
        end()
      }
    },
  }
}
