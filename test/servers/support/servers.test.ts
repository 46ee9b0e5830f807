import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { connect } from 'node:net'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'

test('Redis restarts from its dump on the same port, and stop removes its files', async () => {
  const redis = await startRedis()
  await redis.command('SET', 'k', 'saved')
  await redis.command('SAVE')
  await redis.command('SET', 'k', 'lost')
  redis.pause()
  await redis.restart()
  assert.equal(await redis.command('GET', 'k'), 'saved')
  await redis.stop()
  assert.equal(existsSync(redis.dir), false)
})

test('a server that cannot start says why', async () => {
  await assert.rejects(startRedis({ args: ['--no-such-setting', 1] }), /no-such-setting/)
})

test('PostgreSQL survives a crash and feeds a standby', async () => {
  const primary = await startPostgres()
  await primary.query('create table t as select 1 as n')
  await primary.kill()
  await primary.restart()
  const standby = await startPostgres({ standbyOf: primary })
  assert.deepEqual(await standby.query('select n, pg_is_in_recovery() as standby from t'), [{ n: 1, standby: true }])
  await Promise.all([standby.stop(), primary.stop()])
})

test('a paused server and its files go when the test process is killed', async () => {
  const script = `
    const { startRedis } = await import(${JSON.stringify(new URL('../../support/redis.ts', import.meta.url))})
    const redis = await startRedis()
    redis.pause()
    process.stdout.write(JSON.stringify(redis), () => process.kill(process.pid, 'SIGKILL'))`
  const child = spawn(process.execPath, ['--import', 'tsx', '--input-type=module', '-e', script])
  const { dir, host, port } = JSON.parse((await once(child.stdout, 'data'))[0])
  while (existsSync(dir)) await sleep(50)
  await assert.rejects(once(connect(port, host), 'connect'), { code: 'ECONNREFUSED' })
})
