import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { context, SpanStatusCode, trace } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base'
import { extensionOf } from '../../../src/cache/extension.ts'
import { instrument } from '../../../src/observe/otel.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { programPath } from '../../support/programs.ts'
import { advanceFeeds, gate, table, world } from '../../support/world.ts'

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable())

const DOCS = readFileSync(new URL('../../../docs/operating.md', import.meta.url), 'utf8')

async function stage(t, options = {}, cacheOptions = {}) {
  const port = await freePort()
  const prometheus = new PrometheusExporter({ host: HOST, port, preventServerStart: true, withoutScopeInfo: true })
  await prometheus.startServer()
  const meterProvider = new MeterProvider({ readers: [prometheus] })
  t.after(() => meterProvider.shutdown())
  const spans = new InMemorySpanExporter()
  const tracerProvider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] })
  const providers = { meterProvider, tracerProvider }
  const w = world()
  const db = table({ 'secret-id': 'old' })
  const [a] = w.fleet(1, db, options, cacheOptions)
  const stop = instrument(a.cache, providers)
  const scrape = async () => {
    const text = await (await fetch(`http://${HOST}:${port}/metrics`, { headers: { connection: 'close' } })).text()
    const value = (name, labels = 'prefix="unstale",collection="rows"') =>
      Number(text.split(`\nunstale_${name}{${labels}} `)[1]?.split('\n')[0])
    return { text, value }
  }
  const loadSpans = () => spans.getFinishedSpans().filter(({ name }) => name.startsWith('unstale load'))
  return { w, db, a, stop, providers, scrape, spans, loadSpans, tracer: tracerProvider.getTracer('app') }
}

test('Prometheus gets the counters, health and load times, and no id or scope', async (t) => {
  const { w, db, a, scrape } = await stage(t, { sample: 1 }, { scope: () => 'secret-tenant' })
  await w.finish(a.rows.get('secret-id'))
  db.set('secret-id', 'new')
  await w.finish(a.rows.getMany(['secret-id', 'secret-id']))
  await w.advance(3_000)
  await w.finish(a.rows.write(1, w.flush))
  a.cutOff()
  await assert.rejects(w.finish(a.rows.invalidate(1)))
  await a.rows.setMode('bypass')
  const { text, value } = await scrape()
  const ofRows = { hits: 2, near_hits: 0, misses: 1, loads: 4, sampled: 1, stale: 1, invalidations: 3 }
  for (const [name, count] of Object.entries(ofRows)) assert.equal(value(`${name}_total`), count, name)
  assert.deepEqual([value('load_duration_count'), value('mode_on')], [4, 0])
  for (const name of ['breaker_open', 'pending_invalidations', 'lost_guards_total']) {
    assert.equal(value(name, 'prefix="unstale"'), 1, name)
  }
  assert.doesNotMatch(text, /secret/)
})

test('every metric that the docs name is exported', async (t) => {
  const { w, a, scrape } = await stage(t, { dependsOn: [{ table: 'rows' }] })
  await w.finish(a.rows.get(1))
  const { text } = await scrape()
  const named = DOCS.match(/\bunstale_\w+/g)
  assert.ok(named.length > 10)
  for (const name of named) assert.ok(text.includes(`\n${name}{`), name)
})

const ALERTS = [
  ...DOCS.slice(DOCS.indexOf('| Alert '))
    .split('\n\n')[0]
    .matchAll(/^\| `([^`]+)`/gm),
].map(([, rule]) => rule)

/** The samples of a scrape. With `addsUnits`, under the names that the OpenTelemetry specification gives them. */
function samplesOf(text, addsUnits) {
  let renamed = text
  for (const [, name] of addsUnits ? text.matchAll(/^# UNIT (\w+) s$/gm) : []) {
    renamed = renamed.replaceAll(name, `${name}_seconds`)
  }
  return new Map([...renamed.matchAll(/^(unstale_.*) (\S+)$/gm)].map(([, series, value]) => [series, Number(value)]))
}

/** Scrapes a healthy cache, and then one that has every fault that the docs alert on. */
async function scrapeIncident(t) {
  const { w, db, a, scrape } = await stage(t, { sample: 1 }, { scope: () => 'tenant' })
  const fed = a.cache.define('fed', { load: () => 1, ttl: '1h', dependsOn: [{ table: 'rows' }] })
  const failing = a.cache.define('failing', { load: (id) => (id ? Promise.reject(new Error('down')) : 0), ttl: '1h' })
  const { watermarks, collections } = extensionOf(a.cache)
  const names = collections().find(({ name }) => name === fed.name).watermarks
  await w.finish(watermarks.now().then((now) => watermarks.advance(names, now)))
  await w.finish(Promise.all([a.rows.get('secret-id'), failing.get(0)]))
  const healthy = (await scrape()).text
  db.set('secret-id', 'new')
  await w.finish(a.rows.get('secret-id'))
  await assert.rejects(w.finish(failing.get(1)))
  await w.advance(6_000)
  await w.finish(a.rows.write(1, w.flush))
  a.cutOff()
  await assert.rejects(w.finish(a.rows.invalidate(1)))
  await a.rows.setMode('bypass')
  return { healthy, faulty: (await scrape()).text }
}

test('each documented alert selects series that an incident moves, whether or not units are added', async (t) => {
  const { healthy, faulty } = await scrapeIncident(t)
  assert.equal(ALERTS.length, 7)
  for (const addsUnits of [false, true]) {
    const [before, after] = [healthy, faulty].map((text) => samplesOf(text, addsUnits))
    const moved = [...after].filter(([series, value]) => before.get(series) !== value).map(([series]) => series)
    for (const selector of ALERTS.flatMap((alert) => alert.match(/unstale_\w+(\(\w+\)\?)?/g))) {
      assert.ok(
        moved.some((series) => new RegExp(`^${selector}\\{`).test(series)),
        selector,
      )
    }
  }
})

test('Prometheus fires each documented alert in an incident, and none before', async (t) => {
  const { healthy, faulty } = await scrapeIncident(t)
  const tests = [false, true].map((addsUnits) => {
    const [before, after] = [healthy, faulty].map((text) => samplesOf(text, addsUnits))
    const firing = (time, value) => (alert) => ({
      expr: `count(${alert}) > bool 0 or vector(0)`,
      eval_time: time,
      exp_samples: [{ labels: '{}', value }],
    })
    return {
      interval: '1m',
      input_series: [...after].map(([series, value]) => ({
        series,
        values: `${before.get(series) ?? '_'} `.repeat(3) + value,
      })),
      promql_expr_test: [...ALERTS.map(firing('2m', 0)), ...ALERTS.map(firing('3m', 1))],
    }
  })
  const dir = mkdtempSync(join(tmpdir(), 'unstale-alerts-'))
  t.after(() => rmSync(dir, { recursive: true }))
  writeFileSync(join(dir, 'alerts.json'), JSON.stringify({ tests }))
  const { status, stdout, stderr } = spawnSync(programPath('promtool'), ['test', 'rules', join(dir, 'alerts.json')])
  assert.equal(status, 0, `${stdout}${stderr}`)
})

test('feed lag is current in a process that reads nothing, and a scrape of a cache that is off calls nobody', async (t) => {
  const { w, a, scrape } = await stage(t, { dependsOn: [{ table: 'rows' }] })
  assert.equal((await scrape()).value('feed_lag'), 86_400)
  const feed = w.fleet(1, table(), { dependsOn: [{ table: 'rows' }] })[0].cache
  await w.advance(60_000)
  await advanceFeeds(feed)
  await w.advance(500)
  assert.equal((await scrape()).value('feed_lag'), 0.5)
  await a.rows.setMode('off')
  a.calls.length = 0
  await scrape()
  assert.deepEqual(a.calls, [])
})

test('two caches share one provider', async (t) => {
  const { w, db, a, providers, scrape } = await stage(t)
  const [b] = w.fleet(1, db, {}, { prefix: 'other' })
  instrument(b.cache, providers)
  await w.finish(Promise.all([a.rows.get(1), b.rows.getMany([1, 2])]))
  const { value } = await scrape()
  assert.deepEqual([value('misses_total'), value('misses_total', 'prefix="other",collection="rows"')], [1, 2])
})

test("a load's span is linked to each request that shares it, and is the parent of the loader's spans", async (t) => {
  const load = async (_id) => {
    await undefined
    tracer.startSpan('query').end()
    return 'row'
  }
  const { w, a, spans, loadSpans, tracer } = await stage(t, { load })
  const requests = [tracer.startSpan('request'), tracer.startSpan('request')]
  const readIn = (span) => context.with(trace.setSpan(context.active(), span), () => a.rows.get('secret-id'))
  await w.finish(Promise.all(requests.map(readIn)))
  await w.finish(readIn(requests[0]))
  const [span, ...others] = loadSpans()
  assert.deepEqual([span.name, span.parentSpanContext, others], ['unstale load rows', undefined, []])
  assert.deepEqual(span.attributes, { 'unstale.collection': 'rows', 'unstale.ids': 1 })
  assert.deepEqual(
    span.links.map((link) => link.context),
    requests.map((request) => request.spanContext()),
  )
  const query = spans.getFinishedSpans().find(({ name }) => name === 'query')
  assert.equal(query.parentSpanContext.spanId, span.spanContext().spanId)
})

test('a load that fails or hangs ends its span, without the message', async (t) => {
  const load = (id) => (id === 1 ? Promise.reject(new TypeError('secret row')) : gate().promise)
  const { w, a, loadSpans } = await stage(t, { load, loadTimeout: 100 })
  await assert.rejects(w.finish(a.rows.get(1)), TypeError)
  await assert.rejects(w.finish(a.rows.get(2)), { code: 'LOAD_TIMEOUT' })
  assert.deepEqual(
    loadSpans().map(({ status, attributes, events }) => [status, attributes['error.type'], events]),
    ['TypeError', 'LOAD_TIMEOUT'].map((type) => [{ code: SpanStatusCode.ERROR }, type, []]),
  )
})

test('stopping ends only its own reports', async (t) => {
  const { w, a, stop, providers, loadSpans, scrape } = await stage(t)
  const stopSecond = instrument(a.cache, providers)
  stop()
  await w.finish(a.rows.get(1))
  assert.equal((await scrape()).value('misses_total'), 1)
  stopSecond()
  await w.finish(a.rows.get(2))
  assert.equal(loadSpans().length, 1)
  assert.notEqual((await scrape()).value('misses_total'), 2)
  assert.throws(() => instrument(a.cache, { meter: {} }), { code: 'BAD_OPTION' })
})
