/** From the triggers of release 0.2, with a process of each release running. */
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { installTriggers, uninstallTriggers } from '../../../src/sql/index.ts'
import { installScript } from '../../../src/sql/postgres/install.ts'
import { release } from '../../support/releases.ts'
import { until } from '../../support/wait.ts'
import { startStages, total } from './stage.ts'

const [stage, old] = await Promise.all([
  startStages(),
  release('0.2', ['index.js', 'stores/redis/index.js', 'sql/index.js']),
])

const OLD_LAG_MS = 500
const TABLES = `CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'a');
  CREATE TABLE events (day int) PARTITION BY LIST (day); CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
  CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent)`
const READ = 'SELECT name FROM users WHERE id = 1'

async function setUp(t) {
  const staged = await stage(t, TABLES, { install: false })
  const redis = new Redis(stage.redis.url)
  const oldCache = old.createCache({
    store: old.redisStore(redis),
    prefix: staged.name,
    storeTimeout: '30s',
    onError() {},
  })
  staged.cleanUp(() => oldCache.close().finally(() => redis.disconnect()))
  const installOld = () => old.installTriggers(oldCache, { connection: staged.url })
  await installOld()
  async function objects() {
    const { rows } =
      await staged.plain.query(`SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace('${staged.schema}') OR proname ~ '^pgunstale'
      UNION ALL SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('${staged.schema}')
      UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^pgunstale'
      UNION ALL SELECT concat(tgrelid::regclass, tgname) FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1`)
    return rows
  }
  return { ...staged, oldCache, installOld, objects, options: { connection: staged.url, prefix: staged.name } }
}

test('the new release passes through until the install, and the old one stays within its maxLag after it', async (t) => {
  const { client, connect, errors, neverHits, oldCache, options, ends, warm, same, name } = await setUp(t)
  const oldDriver = old.cachedPg(oldCache, { maxLag: OLD_LAG_MS })
  const oldClient = await connect(oldDriver.Client)
  const oldRead = async () => (await oldClient.query(READ)).rows[0].name
  await until(async () => (await oldRead()) && total(oldDriver, 'hits') > 0, 20_000)

  await until(() => neverHits(READ).then(() => errors.length > 0), 20_000)
  assert.match(errors[0].message, new RegExp(`release 0\\.2.*npx unstale sql install --prefix ${name}`, 's'))
  await client.query("UPDATE users SET name = 'b'")
  await sleep(OLD_LAG_MS)
  assert.equal(await oldRead(), 'b')
  await oldRead()

  await installTriggers(options)
  await client.query("UPDATE users SET name = 'c'")
  await sleep(OLD_LAG_MS)
  assert.equal(await oldRead(), 'c')
  await ends(READ, "UPDATE users SET name = 'd'")
  await sleep(OLD_LAG_MS)
  assert.equal(await oldRead(), 'd')

  await warm(READ)
  await oldClient.query("UPDATE users SET name = 'e'")
  assert.equal(await oldRead(), 'e')
  await sleep(1000)
  await same(READ)
})

test('install and its script leave what a first install does, and uninstall removes either release or both', async (t) => {
  const { plain, options, objects, installOld, name } = await setUp(t)
  await uninstallTriggers(options)
  assert.deepEqual(await objects(), [])
  await installTriggers(options)
  const fresh = await objects()

  for (const upgrade of [() => installTriggers(options), () => plain.query(installScript(name, {}))]) {
    await installOld()
    await uninstallTriggers(options)
    assert.deepEqual(await objects(), [])
    await installOld()
    await upgrade()
    assert.deepEqual(await objects(), fresh)
  }
})
