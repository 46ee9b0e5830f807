import assert from 'node:assert/strict'
import { test } from 'node:test'
import { PrismaPg } from '@prisma/adapter-pg'
import { PrismaClient } from '@prisma/client'
import { POSTGRES_JS } from '../../servers/sql/drivers.ts'
import { startStages } from '../../servers/sql/stage.ts'
import { until } from '../../support/wait.ts'
import { APPS, ownPg, TABLES } from './apps.ts'
import { ON_POSTGRES_JS } from './postgres-js-apps.ts'
import { testApp, USERS } from './scenario.ts'

const stage = await startStages()

for (const [name, open] of Object.entries(APPS)) testApp(stage, name, open, { driver: ownPg })
for (const through of Object.keys(POSTGRES_JS))
  for (const [name, open] of Object.entries(ON_POSTGRES_JS)) testApp(stage, `${name} on ${through}`, open, { through })

test('Prisma: each caller in a batch is heard, whoever came first', async (t) => {
  const { hits, url, cache, driver, cleanUp } = await stage(t, `${TABLES}; ${USERS}`, { driver: ownPg })
  const app = await APPS.Prisma(driver, url)
  cleanUp(app.close)
  await app.user(1)

  const inLoader = () => cache.getOrLoad('user', () => Promise.all([app.user(3), app.user(4)]), { ttl: '1h' })
  const before = await cache.getOrLoad('other', () => Promise.all([app.user(2), inLoader()]), { ttl: '1h' })
  assert.deepEqual(before[1], [['U3'], ['U4']])
  await app.rename(4, 'Ada')
  assert.deepEqual(await inLoader(), [['U3'], ['Ada']])

  const both = (second) => hits(() => Promise.all([app.user(5), second(() => app.user(6))]))
  await until(() => both((read) => read()))
  assert.equal(await both(driver.uncached), false)
})

test('Prisma: a pool of another copy of pg is refused, and not sent to the default address', async (t) => {
  const { pool } = await stage(t, TABLES)
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool()) })
  await assert.rejects(prisma.user.count(), /another copy of pg/)
})
