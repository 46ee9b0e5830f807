import assert from 'node:assert/strict'
import { test } from 'node:test'
import { startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { application, unstale } from './operator.ts'

const AS_TERMINAL =
  'Object.assign(process.stdout, { isTTY: true, columns: 200, rows: 10, hasColors: () => false, getColorDepth: () => 1 })'

test('top says that Redis has gone, carries on when it is back empty, and can be stopped meanwhile', async (t) => {
  const single = await startSingle()
  t.after(single.stop)
  const cache = await application(t, single, {})
  await cache.getOrLoad('key', () => 1, { ttl: '1h' })
  const top = (args, options?) => unstale(['top', '--redis', single.server.url, '--interval', '0.5', ...args], options)
  const runs = [top([], { preload: AS_TERMINAL }), top(['--json'])]
  const [live, json] = runs.map(({ output }) => output)
  t.after(() => runs.map(({ child }) => child.kill('SIGKILL')))
  const see = (isShown) => until(() => isShown() || runs.some(({ child }) => child.exitCode !== null))
  const LOST = /Cannot use Redis at /

  for (let outage = 1; outage <= 2; outage++) {
    await see(() => /\d+ process(es)? on /.test(live.stdout) && json.stdout.includes('"processes"'))
    await single.server.kill()
    await see(() => LOST.test(live.stdout) && json.stderr.split('\n').length > outage)
    assert.match(live.stdout, LOST)
    live.stdout = json.stdout = ''
    if (outage === 1) await single.server.restart()
  }
  for (const { child } of runs) child.kill('SIGTERM')
  const [onScreen, piped] = await Promise.all(runs.map(({ done }) => done))
  assert.deepEqual([onScreen.code, onScreen.stderr, piped.code], [0, '', 0])
  assert.ok(onScreen.stdout.endsWith('\x1b[?1049l'))
  assert.equal(piped.stderr.match(new RegExp(LOST, 'g')).length, 2)
})
