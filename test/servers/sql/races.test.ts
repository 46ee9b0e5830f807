// The short form of the query cache's fault run. `npm run faults:sql` is the long one.
import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { test } from 'node:test'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { judge } from '../../faults/sql/judge.ts'
import { runRounds } from '../../faults/sql/run.ts'
import { until } from '../../support/wait.ts'
import { startStages } from './stage.ts'

const stage = await startStages()

test('no read breaks a promise while processes, Redis and PostgreSQL fail, in any mode', async (t) => {
  // The crashes come last, since every hit needs a check for some seconds after one.
  const { history, hits } = await runRounds([
    { names: ['freeze a process'], ms: 600 },
    { names: ['hang Redis'], ms: 600 },
    { names: ['kill a writer as it commits', 'kill Redis, and restart it from an old dump'], ms: 600 },
    { names: ['kill a backend of PostgreSQL'] },
    { names: ['promote a standby'] },
  ])
  const { violations, failures, lostCommits } = judge(history)
  t.diagnostic(
    `${history.calls.length} calls, ${Object.values(hits).reduce((a, b) => a + b)} hits, ${lostCommits} lost commits`,
  )
  assert.deepEqual(violations.slice(0, 3), [])
  assert.deepEqual(failures.slice(0, 3), [])
  assert.deepEqual(history.crashedProcesses, [])
})

test('the judge takes what outlived a crash for current, and a lost commit for stale', () => {
  const row = { mode: 'redis', id: 1 }
  const read = (version, beganAt) => ({ ...row, kind: 'read', lane: 'a', version, beganAt, endedAt: beganAt + 1 })
  const { violations, lostCommits } = judge({
    calls: [
      { ...read(21, 0), kind: 'write' },
      ...[read(11, 5), read(21, 5), read(11, 200), read(21, 200), read(11, 700), read(21, 700), read(12, 700)],
    ],
    commits: [{ ...row, version: 21, at: 1 }],
    recoveries: [{ crashedAt: 50, at: 100, wallMs: 3, rows: [{ ...row, version: 11 }] }],
    incidents: [],
  })
  assert.deepEqual(
    violations.map(({ promise, operation }) => [promise, operation.beganAt]),
    [
      ['Fresh', 5],
      ['Every writer counts', 700],
      ['Same value', 700],
    ],
  )
  assert.equal(lostCommits, 1)
})

test('a stopped process holds a write up only for maxLag, and serves nothing old when it wakes', async (t) => {
  const maxLag = 1_000
  const READ = 'SELECT value FROM things'
  const { url, name, schema, plain, client, cleanUp } = await stage(t, 'CREATE TABLE things AS SELECT 0 AS value', {
    through: 'pg',
    maxLag,
  })
  const reader = fork('test/faults/sql/reader.ts', [url, stage.redis.url, name, `${maxLag}`], {
    execArgv: ['--import', 'tsx'],
  })
  const exit = once(reader, 'exit')
  cleanUp(() => reader.kill('SIGKILL') && exit)
  const read = async () => reader.send(READ) && (await once(reader, 'message'))[0]
  const TELLING = `SELECT FROM ${schema}.processes writer JOIN ${schema}.processes reader ON reader.id = ANY (writer.tells)`
  await until(async () => {
    await client.query(READ)
    return (await read()).hits > 0 && (await plain.query(TELLING)).rowCount === 2
  })
  await read()
  reader.kill('SIGSTOP')

  // Timers fire in the order of their deadlines, so a slow machine cannot put this one before the write's own.
  const tooLong = once(client.connection, 'readyForQuery')
    .then(() => nextTurn())
    .then(() => sleep(1.5 * maxLag, 'still waiting', { ref: false }))
  const written = client.query('UPDATE things SET value = 1').then(() => 'resolved')
  assert.equal(await Promise.race([written, tooLong]), 'resolved')

  // The query is waiting for it beside the notice, and may be handled first.
  const answer = read()
  reader.kill('SIGCONT')
  assert.deepEqual((await answer).rows, [{ value: 1 }])
})
