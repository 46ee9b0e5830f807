import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { promisify } from 'node:util'
import { createCache, memoryStore } from '../../../src/index.ts'
import { track } from '../../support/world.ts'

const library = JSON.stringify(new URL('../../../src/index.ts', import.meta.url).href)
const IMPORT = `const { createCache, memoryStore } = await import(${library})`
const FAILING_STORE = `{
  embedded: true,
  open: () => new Proxy({ layout() {} }, { get: (own, name) => own[name] ?? (() => Promise.reject(new Error('refused'))) }),
}`

function run(program) {
  const flags = ['--import', 'tsx', '--expose-gc', '--input-type=module', '--eval', program]
  return promisify(execFile)(process.execPath, flags, { timeout: 120_000 })
}

test('near leases and retries neither keep the process alive nor reject unhandled; warnings are rationed', async () => {
  const { stdout, stderr } = await run(`${IMPORT}
    const options = { load: (id) => id, ttl: '1y', near: true }
    await createCache({ store: memoryStore() }).define('rows', options).get(1)
    const broken = createCache({ store: ${FAILING_STORE}, whenDown: 'proceed' }).define('rows', options)
    for (let id = 0; id < 5; id++) await broken.write(id, () => broken.get(id))
    const onError = async () => { throw new Error('the logger failed') }
    await createCache({ store: ${FAILING_STORE}, onError }).define('rows', options).get(1)
    console.log('done')`)
  assert.equal(stdout, 'done\n')
  assert.equal(stderr.match(/\[GUARD_FAILED\]/g).length, 1)
})

test('a caller that waits keeps the process alive until its answer', async () => {
  const { stdout } = await run(`${IMPORT}
    const rows = createCache({ store: memoryStore() })
      .define('rows', { load: (id) => new Promise(() => {}), ttl: '1m', loadTimeout: 50 })
    console.log(await rows.get(1).catch((error) => error.code))`)
  assert.equal(stdout, 'LOAD_TIMEOUT\n')
})

test("a request's context reaches no loader and is kept by no timer, even if it imported the library", async () => {
  const { stdout } = await run(`
    import { AsyncLocalStorage } from 'node:async_hooks'
    import { createRequire } from 'node:module'
    import { fileURLToPath } from 'node:url'
    import { setTimeout } from 'node:timers/promises'
    const request = new AsyncLocalStorage()
    const require = createRequire(${library})
    const { createCache, memoryStore } = request.run('importer', () => require(fileURLToPath(${library})))
    let context, seen
    await request.run({}, async () => {
      context = new WeakRef(request.getStore())
      const load = (id) => request.getStore() ?? 'none'
      globalThis.rows = createCache({ store: memoryStore() }).define('rows', { load, ttl: '1m', near: true })
      seen = await rows.get(1)
      await rows.write(1, () => {})
      await rows.get(1)
    })
    await setTimeout(10)
    gc()
    console.log(seen, context.deref())`)
  assert.equal(stdout, 'none undefined\n')
})

test('with the memory store, calls settle through promises alone and TTLs follow a faked clock', async (t) => {
  let now = 0
  const never = () => 0
  for (const name of ['setTimeout', 'setImmediate', 'queueMicrotask']) t.mock.method(globalThis, name, never)
  t.mock.getter(globalThis, 'performance', () => ({ now: () => now }))
  const store = memoryStore()
  let version = 0
  const [a, b] = [true, false].map((near) =>
    createCache({ store }).define('rows', { load: (_id) => ++version, ttl: '1m', near }),
  )
  const story = track(
    (async () => {
      const seen = await Promise.all([a.get(1), b.get(1)])
      for (const step of [() => b.write(1, never), () => b.clear(), never, () => (now += 60_000)]) {
        await step()
        seen.push(await a.get(1))
      }
      return seen
    })(),
  )
  for (let step = 0; step < 5_000 && !story.done; step++) await null
  t.mock.restoreAll()
  assert.deepEqual(story, { done: true, value: [1, 1, 2, 3, 3, 4] })
})
