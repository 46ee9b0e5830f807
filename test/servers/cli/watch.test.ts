import assert from 'node:assert/strict'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { until } from '../../support/wait.ts'
import { SIDECAR, startStage, startWatch } from '../feeds/postgres-stage.ts'

const { postgres, redis, sql, app, simpleTable } = await startStage()
const environment = (PREFIX, TABLE) => ({ DATABASE_URL: postgres.url, REDIS_URL: redis.url, PREFIX, TABLE })

test('the sidecar invalidates for an application that runs no feed, stops on a signal, and drops its slot', async (t) => {
  const shop = app(t)
  const items = (await simpleTable('items'))(shop)
  const env = environment(shop.prefix, 'items')
  const sidecar = startWatch(t, [SIDECAR], env)
  await sidecar.active()
  await shop.cached(items, 1)
  await sql("update items set value = 'new'")
  await until(async () => (await items.get(1)) === 'new')
  await shop.cached(items, 1)
  sidecar.child.kill('SIGTERM')
  const { code, stdout, stderr } = await sidecar.done
  assert.equal(code, 0, stderr)
  assert.match(stdout, /^active on unstale_test0_\w+: \d+ ms behind, \d+ bytes of log unread, \d+ retained\n/)

  const dropped = await startWatch(t, [SIDECAR, '--drop'], env).done
  assert.equal(dropped.code, 0, dropped.stderr)
  assert.deepEqual(await sql('select slot_name from pg_replication_slots union select pubname from pg_publication'), [])
})

test('each mistake ends the command with its cause', async (t) => {
  const dir = mkdtempSync(join(tmpdir(), 'unstale-watch-'))
  t.after(() => rmSync(dir, { recursive: true }))
  const file = (name, text) => {
    writeFileSync(join(dir, name), text)
    return join(dir, name)
  }
  const library = new URL('../../../src/index.ts', import.meta.url)
  const two = file(
    'two.mjs',
    `import { createCache, memoryStore } from '${library}'
    export const [a, b] = [1, 2].map(() => createCache({ store: memoryStore() }))`,
  )
  await sql('create table keyless (id int)')
  const mistakes = [
    [[join(dir, 'absent.js')], /There is no file/],
    [[file('none.cjs', 'exports.cache = {}')], /exports no cache/],
    [[two], /Choose with --export: a, b\./],
    [[two, '--export', 'a'], /memory of this process/],
    [[SIDECAR, '--postgres', 'mysql://me:hunter2@127.0.0.1/db'], /--postgres needs a URL/],
    [[SIDECAR], /^ALTER TABLE public.keyless REPLICA IDENTITY FULL;$/m],
  ]
  for (const [args, cause] of mistakes) {
    const { code, stderr } = await startWatch(t, args, environment('mistakes', 'keyless')).done
    assert.equal(code, 1)
    assert.match(stderr, cause)
    assert.doesNotMatch(stderr, /hunter2/)
  }
})
