/** What each set-up of an ORM must do. `apps.ts` says what an app is. */
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { installTriggers } from '../../../src/sql/index.ts'
import { ageLog, total } from '../../servers/sql/stage.ts'
import { until } from '../../support/wait.ts'

export const USERS = `INSERT INTO users (name) SELECT 'U' || n FROM generate_series(1, 30) n;
  INSERT INTO posts (author_id, title) VALUES (1, 'a'), (2, 'b')`

/** `options` are those of a stage. Without `storesLoads`, loaders must only be fresh. */
export function testApp(stage, name, open, { storesLoads = true, ...options }) {
  test(`${name}: migrations, relations, writes, transactions and loaders`, async (t) => {
    const { plain, url, schema, instance, cleanUp } = await stage(t, '', { install: false, ...options })
    const [first, one, other] = [instance(), instance(), instance()]
    // It is not the writer. A process that has found no log counts on a new one being young, which ageLog belies.
    const migrator = await open(first.driver, url)
    try {
      await migrator.migrate()
      await plain.query(USERS)
      await installTriggers(one.cache, { connection: url })
      if (migrator.drift) assert.deepEqual(await migrator.drift(), [])
    } finally {
      await migrator.close()
    }
    await ageLog(plain, schema)
    const [reader, writer] = [await open(one.driver, url), await open(other.driver, url)]
    cleanUp(() => Promise.all([reader.close(), writer.close()]))

    /** Reads the user, and says whether that spared the database altogether. */
    async function isSpared(id, expected) {
      const asked = () => total(one.driver, 'misses') + total(one.driver, 'passes')
      const [before, hits] = [asked(), total(one.driver, 'hits')]
      assert.deepEqual(await reader.user(id), expected)
      return asked() === before && total(one.driver, 'hits') > hits
    }
    async function becomesCached(id, expected) {
      await isSpared(id, expected)
      await until(() => isSpared(id, expected), 20_000)
    }

    await becomesCached(1, ['U1', 'a'])
    await becomesCached(2, ['U2', 'b'])
    await writer.rename(1, 'Ada')
    await becomesCached(1, ['Ada', 'a'])
    await writer.post(1, 'c', () => becomesCached(1, ['Ada', 'a']))
    await becomesCached(1, ['Ada', 'a', 'c'])
    await assert.rejects(
      writer.post(1, 'd', () => Promise.reject(new Error('undo'))),
      /undo/,
    )
    await becomesCached(1, ['Ada', 'a', 'c'])
    await writer.remove(1)
    await becomesCached(1, [])
    assert.ok(await isSpared(2, ['U2', 'b']), 'the other user stayed cached')

    // More loaders than connections, and in one tick, so that pools queue them and Prisma batches them.
    const ids = Array.from({ length: 13 }, (_, index) => index + 3)
    let loads = 0
    const load = (id) => {
      loads++
      return reader.user(id)
    }
    const readAll = () => Promise.all(ids.map((id) => one.cache.getOrLoad(id, () => load(id), { ttl: '1h' })))
    await until(async () => {
      const before = loads
      await readAll()
      return loads === before || !storesLoads
    }, 20_000)
    for (const id of ids.toReversed()) {
      await writer.rename(id, `new ${id}`)
      assert.deepEqual((await readAll())[id - 3], [`new ${id}`])
    }
    assert.deepEqual([...one.errors, ...other.errors], [])
  })
}
