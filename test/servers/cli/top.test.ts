import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { internalsOf } from '../../../src/cache/internals.ts'
import { formatFrame } from '../../../src/cli/top/frame.ts'
import { Rates } from '../../../src/cli/top/rates.ts'
import { ASK_FOR_STATS, Reports } from '../../../src/features/fleet.ts'
import { startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'
import { advanceFeeds, table, world } from '../../support/world.ts'
import { application, HOSTILE, OBEYED, unstale } from './operator.ts'

const single = await startSingle()
after(single.stop)
const UNLIMITED = { columns: Number.POSITIVE_INFINITY, rows: Number.POSITIVE_INFINITY }

/** A second passes in each round, at the end of which the question is asked and the processes that read answer it. */
function watch(w) {
  const reports = new Reports(internalsOf(w.start().cache))
  const rates = new Rates()
  return async (read) => {
    await w.advance(1_000)
    await reports.ask(ASK_FOR_STATS)
    await read()
    await w.advance(0)
    return rates.update(await reports.collect())
  }
}

test('rates are those between reports, summed over the processes that still answer', async () => {
  const w = world()
  const db = table({ 1: 'a', 2: 'b' })
  const [a, b] = w.fleet(2, db)
  const round = watch(w)
  const both = () => Promise.all([a.rows.getMany([1, 1, 1, 404]), b.rows.getMany([1, 2, 2, 2])])
  await both()
  for (let count = 0; count < 50; count++) await a.rows.get(404)
  assert.equal((await round(both)).collections[0].readsPerSecond, null)
  const { processes, collections } = await round(both)
  const [{ name, readsPerSecond, hitRatio, loadsPerSecond, hotIds }, ...others] = collections
  assert.deepEqual([processes, name, readsPerSecond, hitRatio, loadsPerSecond, others], [2, 'rows', 8, 7 / 8, 1, []])
  assert.deepEqual(
    hotIds.map(({ id }) => id),
    [404, 1, 2],
  )
  const [restarted] = w.fleet(1, db)
  const afterRestart = () => Promise.all([restarted.rows.get(1), b.rows.getMany([1, 2])])
  for (let count = 0; count < 5; count++) await round(afterRestart)
  const later = await round(afterRestart)
  assert.deepEqual([later.processes, later.collections[0].readsPerSecond], [2, 3])
})

test('a frame has the stale rate with its sample size, holders, feed lag and modes, and fits any terminal', async () => {
  const w = world()
  const db = table({ 1: 'old', 2: 'two' })
  const options = { near: true, sample: 1, dependsOn: [{ table: 'rows' }], maxLag: '1m' }
  const [a, b] = w.fleet(2, db, options)
  await w.advance(1_100)
  await advanceFeeds(a.cache)
  const unfed = a.cache.define(HOSTILE, { load: (id) => id, ttl: '1h', dependsOn: [{ table: 'other' }] })
  await a.rows.getMany([1, 2])
  await unfed.get(HOSTILE)
  db.set(1, 'new')
  await a.rows.getMany([1, 1, 2])
  await b.rows.setMode('bypass')
  await w.advance(100)
  await advanceFeeds(b.cache)
  const round = watch(w)
  let view
  for (let count = 0; count < 5; count++) view = await round(() => w.advance(250))
  const frame = formatFrame('test', view, UNLIMITED).join('\n')
  assert.match(frame, /^rows +0 +- +0 +50% of 2 +1 +6s {2}1 2$/m)
  assert.match(frame, /^\\u001b\[2J.* no feed {2}"\\u001b/m)
  assert.match(frame, /^rows: 1 process in the mode bypass\.$/m)
  assert.doesNotMatch(frame, OBEYED)
  for (let columns = 24; columns < 130; columns++) {
    const rows = 6 + (columns % 3)
    const lines = formatFrame('test', view, { columns, rows })
    assert.ok(lines.length <= rows && lines.every(({ length }) => length <= columns), lines.join('\n'))
  }
  assert.match(formatFrame('test', new Rates().update([]), UNLIMITED).join('\n'), /No process has answered/)
})

test('the command watches a fleet on Redis', { concurrency: true }, async (t) => {
  const caches = await Promise.all([0, 1].map(() => application(t, single, { prefix: 'shop' })))
  const collections = caches.map((cache) => cache.define('user', { load: (id) => id, ttl: '1h', near: true }))
  const read = () => Promise.all(collections.map((users) => users.getMany([7, 7, 8])))
  await until(async () => (await read()) && caches.every((cache) => cache.stats().user.nearHits > 0))
  const traffic = setInterval(() => read().catch(() => {}), 10)
  t.after(() => clearInterval(traffic))
  const top = (args, options) => {
    const run = unstale(
      ['top', '--redis', single.server.url, '--prefix', 'shop', '--interval', '0.5', ...args],
      options,
    )
    t.after(() => run.child.kill())
    return run
  }
  const asTerminal = `Object.assign(process.stdout, { isTTY: true, columns: 80, rows: 10,
    hasColors: (await import('node:tty')).WriteStream.prototype.hasColors,
    getColorDepth: (await import('node:tty')).WriteStream.prototype.getColorDepth })`
  // biome-ignore lint/suspicious/noControlCharactersInRegex: it finds the codes for colours
  const STYLE = /\x1b\[\d+m/

  await Promise.all([
    t.test('--json streams frames, and ends when its reader does', async () => {
      const { child, output, done } = top(['--json'])
      const isFull = ({ collections: [user] }) =>
        user?.nearHolders === 2 && user.readsPerSecond > 0 && user.hitRatio > 0
      const view = await until(() =>
        output.stdout
          .split('\n')
          .slice(0, -1)
          .map((line) => JSON.parse(line))
          .find(isFull),
      )
      assert.deepEqual([view.processes, view.collections[0].hotIds[0].id], [2, 7])
      child.stdout.destroy()
      const { code, stderr } = await done
      assert.deepEqual([code, stderr], [0, ''])
    }),
    t.test('--once prints one plain frame to a pipe', async () => {
      const { code, stdout } = await top(['--once']).done
      assert.equal(code, 0)
      assert.equal(stdout.match(/^\d+ process(es)? on .*, prefix shop$/gm).length, 1)
      assert.doesNotMatch(stdout, OBEYED)
    }),
    ...[{}, { NO_COLOR: '1' }].map((env) =>
      t.test(`a terminal is redrawn and restored, with ${JSON.stringify(env)}`, async () => {
        const { child, output, done } = top([], { preload: asTerminal, env: { TERM: 'xterm-256color', ...env } })
        await until(() => /user .* 7 8/.test(output.stdout))
        child.kill('SIGTERM')
        const { code, stdout } = await done
        assert.equal(code, 0)
        assert.ok(stdout.startsWith('\x1b[?1049h') && stdout.endsWith('\x1b[?25h\x1b[?1049l'))
        assert.equal(STYLE.test(stdout), !env.NO_COLOR)
      }),
    ),
  ])
})
