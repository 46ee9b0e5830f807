// What a running application cannot be made to do on cue.
import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { after, test } from 'node:test'
import { Redis } from 'ioredis'
import { createCache } from '../../../src/index.ts'
import { cacheHandler, useCacheHandler as dataHandler } from '../../../src/integrations/next/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { ROOT } from '../../support/manifest.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { gate } from '../integrations/gate.ts'
import { typeErrors } from '../types/compile.ts'

const server = await startRedis()
const redis = new Redis(server.url)
const builds = mkdtempSync(join(tmpdir(), 'unstale-builds-'))
after(async () => {
  redis.disconnect()
  await server.stop()
  rmSync(builds, { recursive: true })
})

function open(t, build = 'blue') {
  const cache = createCache({ store: redisStore(redis), prefix: t.name, storeTimeout: '20s' })
  t.after(() => cache.close())
  const serverDistDir = join(builds, build, 'server')
  mkdirSync(serverDistDir, { recursive: true })
  writeFileSync(join(serverDistDir, '../BUILD_ID'), build)
  writeFileSync(join(serverDistDir, 'preview-props.json'), '{ "previewModeId": "token" }')
  writeFileSync(join(serverDistDir, '../prerender-manifest.json'), '{ "notFoundRoutes": [] }')
  const Handler = cacheHandler(cache)
  const data = dataHandler(cache)
  return {
    cache,
    data,
    request: () => new Handler({ serverDistDir, _requestHeaders: {} }),
    read: (key) => data.get(key, []).then((found) => found && text(found.value)),
  }
}

const entry = async (body, tags = [], value = new Response(body).body) => {
  const timestamp = performance.timeOrigin + performance.now()
  return { value, tags, timestamp, stale: 300, revalidate: 900, expire: 0xfffffffe }
}

const PAGE = { kind: 'APP_PAGE' }
const FOR_EVER = { cacheControl: { revalidate: false, expire: undefined } }
const page = (html, tags = 'a') => ({ kind: 'APP_PAGE', html, headers: { 'x-next-cache-tags': tags } })

async function render(request, key, value, context = FOR_EVER, asked = PAGE) {
  await request.get(key, asked)
  await request.set(key, value, context)
}

test('the handlers fit the types of Next.js', () => {
  const next = join(ROOT, 'test/packages/next/node_modules/next')
  const fits = `
    import type { CacheHandler } from '${next}/cache.js'
    import type { CacheHandler as PageHandler } from '${next}/dist/server/lib/incremental-cache/index.js'
    import { cacheHandler, useCacheHandler } from 'unstale/next'
    declare const cache: import('unstale').Cache
    export const data: CacheHandler = useCacheHandler(cache)
    export const pages: typeof PageHandler = cacheHandler(cache)`
  assert.deepEqual(typeErrors({ fits }), [])
})

test('a set that follows a miss stores at once, even after a miss that no set followed', async (t) => {
  const [one, two] = [open(t), open(t)]
  await one.read('k')
  await two.data.updateTags(['a'])
  await two.read('k')
  await one.read('k')
  await one.data.set('k', entry('value', ['a']))
  assert.equal(await two.read('k'), 'value')
})

test('a get waits for the set of its key', async (t) => {
  const { data, read } = open(t)
  const pending = gate()
  await read('k')
  const set = data.set('k', pending.pass(entry('value')))
  const got = read('k')
  await read('other')
  pending.open()
  assert.deepEqual([await got, await set], ['value', undefined])
})

test('a stream or an entry that fails stores nothing', async (t) => {
  const { data, read } = open(t)
  async function* broken() {
    yield Buffer.from('half')
    throw new Error('The render failed.')
  }
  for (const failing of [() => entry('', [], ReadableStream.from(broken())), () => Promise.reject(new Error('No.'))]) {
    assert.equal(await read('k'), undefined)
    await data.set('k', failing())
  }
  assert.equal(await read('k'), undefined)
})

test('an entry from a clock that is an hour ahead is expired like any other', async (t) => {
  const [ahead, other] = [open(t), open(t)]
  await ahead.read('k')
  await ahead.data.set(
    'k',
    entry('value', ['a']).then((made) => ({ ...made, timestamp: made.timestamp + 3_600_000 })),
  )
  assert.equal(await other.read('k'), 'value')
  await other.data.updateTags(['a'])
  assert.deepEqual([await ahead.read('k'), await other.read('k')], [undefined, undefined])
})

test("an instance's reads wait for a revalidation that nobody awaited", async (t) => {
  const { data, read, cache } = open(t)
  await read('k')
  await data.set('k', entry('value', ['a']))
  await until(async () => (await read('k')) && cache.stats()['(next)'].nearHits > 0)
  const revalidation = data.updateTags(['a'], { expire: 60 })
  assert.equal((await data.get('k', [])).revalidate, -1)
  await revalidation
})

test("one tag's long grace does not outlast another's short one", async (t) => {
  const { data, read } = open(t)
  await read('k')
  await data.set('k', entry('value', ['long', 'short']))
  await data.updateTags(['long'], { expire: 3_600 })
  assert.equal((await data.get('k', [])).revalidate, -1)
  await data.updateTags(['short'], { expire: 0.05 })
  await until(async () => (await read('k')) === undefined)
})

test("an instance that has a stale entry in memory takes another's new one", async (t) => {
  const [one, two] = [open(t), open(t)]
  await one.read('k')
  await one.data.set('k', entry('old', ['a']))
  await until(async () => (await two.read('k')) && two.cache.stats()['(next)'].nearHits > 0)
  await one.data.updateTags(['a'], { expire: 3_600 })
  assert.equal(await one.read('k'), 'old')
  await one.data.set('k', entry('new', ['a']))
  assert.equal(await two.read('k'), 'new')
})

test('tags with commas or accents end a page', async (t) => {
  const { cache, request } = open(t)
  const ends = [() => request().revalidateTag('a,b'), () => cache.invalidateTags(['café'])]
  for (const end of ends) {
    await render(request(), '/p', page('html', 'a,b,caf%C3%A9,100%'))
    assert.equal((await request().get('/p', PAGE)).value.html, 'html')
    await end()
    assert.equal(await request().get('/p', PAGE), null)
  }
})

test('builds share data and images, but not pages', async (t) => {
  const [blue, green] = [open(t, 'blue'), open(t, 'green')]
  const image = { kind: 'IMAGE', buffer: Buffer.from([0, 255]), revalidate: 60 }
  const fetched = { kind: 'FETCH', data: { body: 'e30=' }, revalidate: 60 }
  await render(blue.request(), '/p', page('blue'))
  await render(blue.request(), 'image', image, { cacheControl: { revalidate: 60 } }, image)
  await render(blue.request(), 'url', fetched, { fetchCache: true }, fetched)
  assert.equal((await blue.request().get('/p', PAGE)).value.html, 'blue')
  assert.equal(await green.request().get('/p', PAGE), null)
  assert.deepEqual((await green.request().get('image', image)).value, image)
  assert.deepEqual((await green.request().get('url', fetched)).value, fetched)
})

test('calls that fetch one URL with different tags come to share an entry that each tag ends', async (t) => {
  const { request } = open(t)
  const fetched = { kind: 'FETCH', data: {}, revalidate: 60 }
  const isHit = async (tag) => (await request().get('url', { kind: 'FETCH', tags: [tag] })) !== null
  const fetchWith = (tag) =>
    render(request(), 'url', fetched, { fetchCache: true, tags: [tag] }, { kind: 'FETCH', tags: [tag] })
  await fetchWith('a')
  assert.equal(await isHit('b'), false)
  await fetchWith('b')
  assert.deepEqual([await isHit('a'), await isHit('b')], [true, true])
  await request().revalidateTag(['a'])
  assert.equal(await isHit('b'), false)
})

test('the page that Next.js stores again after a failed render stays stale', async (t) => {
  const { request } = open(t)
  await render(request(), '/p', page('old'))
  await request().revalidateTag(['a'], { expire: 3_600 })
  const failing = request()
  await failing.set('/p', (await failing.get('/p', PAGE)).value, { cacheControl: { revalidate: 30 } })
  assert.equal((await request().get('/p', PAGE)).cacheControl.revalidate, 1)
})

test('during a build the handlers share data in memory, and never call Redis', async (t) => {
  process.env.NEXT_PHASE = 'phase-production-build'
  const { data, read, cache } = open(t)
  delete process.env.NEXT_PHASE
  await read('k')
  await data.set('k', entry('value', ['a']))
  assert.equal(await read('k'), 'value')
  assert.deepEqual([Object.keys(cache.stats()), await redis.keys(`${t.name}*`)], [['(keys)'], []])
})

test('something other than a cache is named', () => {
  for (const handlerOf of [cacheHandler, dataHandler]) assert.throws(() => handlerOf(redis), /createCache/)
})
