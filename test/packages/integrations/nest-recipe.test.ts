import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { build } from 'esbuild'
import { entryPoints } from '../../support/manifest.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'
import { recipeFiles } from '../docs/recipes.ts'
import { scratchDir } from '../types/compile.ts'

/** The database is the test, which answers each call when it chooses. */
const MAIN = `
import { NestFactory } from '@nestjs/core'
const call = (...args) => new Promise((resolve) => process.once('message', resolve).send(args))
const db = { findUser: () => call('find'), renameUser: () => call('rename') }
@Module({ imports: [FreshCacheModule], controllers: [UsersController] })
class App {}
const app = await NestFactory.create(App, { logger: ['error'] })
app.enableShutdownHooks()
await app.listen(0, '127.0.0.1')
process.on('disconnect', () => process.exit(1)).send(await app.getUrl())`

test('the documented module starts, caches, and on SIGTERM lets a write finish before it closes', async (t) => {
  const server = await startRedis()
  const dir = scratchDir()
  t.after(() => server.stop().then(() => rmSync(dir, { recursive: true })))
  const files = recipeFiles('docs/frameworks.md')
  // A loaded machine must not look like a Redis that is down.
  const recipe = files['fresh-cache.ts'].replace('createCache({', "$& storeTimeout: '20s',")
  await build({
    stdin: { contents: [recipe, files['users.controller.ts'], MAIN].join(';\n'), loader: 'ts', resolveDir: dir },
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true } },
    alias: Object.fromEntries(entryPoints.map(({ name, source }) => [name, source])),
    outfile: join(dir, 'main.mjs'),
    bundle: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
  })

  async function start() {
    const child = fork(join(dir, 'main.mjs'), { execArgv: [], env: { REDIS_URL: server.url } })
    t.after(() => child.kill('SIGKILL'))
    const [url] = await once(child, 'message')
    const ask = async (path, method = 'GET') => {
      const response = await fetch(url + path, { method, headers: { connection: 'close' } })
      return `${response.status} ${response.headers.get('x-cache')} ${await response.text()}`
    }
    return { child, ask }
  }
  const [leaving, staying] = await Promise.all([start(), start()])
  let name = 'old'
  staying.child.on('message', () => staying.child.send(name))
  assert.deepEqual([await staying.ask('/users/1'), await staying.ask('/users/1')], ['200 MISS old', '200 HIT old'])

  const write = leaving.ask('/users/1/name/new', 'PUT')
  await once(leaving.child, 'message')
  const exit = once(leaving.child, 'exit')
  leaving.child.kill('SIGTERM')
  await until(() =>
    leaving.ask('/none').then(
      () => false,
      () => true,
    ),
  )
  name = 'new'
  leaving.child.send('committed')
  assert.equal(await write, '200 null ')
  await exit
  assert.equal(await staying.ask('/users/1'), '200 MISS new')
})
