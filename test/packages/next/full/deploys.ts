import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { startRedis } from '../../../support/redis.ts'
import { until } from '../../../support/wait.ts'
import { startOrigin } from '../origin.ts'
import { createProject } from '../project.ts'

const [server, origin] = await Promise.all([startRedis(), startOrigin()])
after(() => server.stop().then(origin.stop))

function open(t, config = {}) {
  const env = { ORIGIN_URL: origin.url, REDIS_URL: server.url }
  const project = createProject({ config: { cacheComponents: true, ...config }, env })
  t.after(() => project.remove())
  const data = readFileSync(join(project.dir, 'data.js'), 'utf8')
  /** Makes the application's pages show this before each value. */
  const label = (text) => project.write('data.js', data.replace('`value=', `\`value=${text}-`))
  return { ...project, label }
}

test("two builds do not read each other's pages, and hear each other's revalidations", async (t) => {
  const instances = []
  for (const name of ['blue', 'green']) {
    // The hard case, since both then have the same BUILD_ID.
    const project = open(t, { deploymentId: name })
    project.label(name)
    await project.build()
    instances.push(await project.start())
  }
  const [blue, green] = instances
  const shown = async (path) => [await blue.value(path), await green.value(path), await blue.value(path)]
  assert.deepEqual(await shown('/static/a'), ['blue-old', 'green-old', 'blue-old'])
  assert.deepEqual(await shown('/legacy/a'), ['old', 'old', 'old'])
  origin.set('a', 'new')
  await blue.act('updateTag', 'a')
  await green.ask('/api/revalidate?path=/legacy/a')
  assert.deepEqual(await shown('/static/a'), ['blue-new', 'green-new', 'blue-new'])
  assert.deepEqual(await shown('/legacy/a'), ['new', 'new', 'new'])
})

test('next dev shows each edit, keeps caching, and opens no more connections', async (t) => {
  const project = open(t)
  const dev = await project.start({}, 'dev')
  const connections = async () =>
    String(await server.command('CLIENT', 'LIST'))
      .trim()
      .split('\n').length
  for (const text of ['one', 'two', 'three', 'four']) {
    project.label(text)
    await until(async () => (await dev.value('/dynamic/b')) === `${text}-old`, 200_000)
    await until(async () => {
      const before = origin.reads('b')
      return (await dev.value('/dynamic/b')) === `${text}-old` && origin.reads('b') === before
    })
  }
  // One for commands, one for notices, and the one that asks. The workers that Next.js starts for a moment end.
  await until(async () => (await connections()) <= 3)
  origin.set('b', 'new')
  await dev.ask('/late/b', { method: 'POST' })
  await until(async () => (await dev.value('/dynamic/b')) === 'four-new')
  assert.doesNotMatch(dev.log(), /Unstale|Error/)
})
