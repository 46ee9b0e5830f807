import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { clientSettings } from '../../../src/feeds/postgres/connection.ts'
import { startStage } from './postgres-stage.ts'

const { sql, app, simpleTable } = await startStage()

// pg 8 warns of a query that waits behind another, and pg 9 refuses it.
test('no connection of an active feed or a standby has two queries under way', async (t) => {
  const { query } = pg.Client.prototype
  const busy = new Set()
  const overlapping = []
  t.mock.method(pg.Client.prototype, 'query', function (...args) {
    if (typeof args.at(-1) === 'function') return query.apply(this, args)
    if (busy.has(this)) overlapping.push(args[0].text ?? args[0])
    busy.add(this)
    // Slow replies leave room for an overlap.
    return query.apply(this, args).finally(() => sleep(10).then(() => busy.delete(this)))
  })
  const define = await simpleTable('turns')
  const shops = [app(t), app(t)]
  const [items] = shops.map((shop) => define(shop))
  const feeds = [await shops[0].watch(), await shops[1].watch()]
  for (let round = 0; round < 10; round++) {
    await sql('update turns set value = $1', [round])
    await Promise.all(feeds.map((feed) => feed.sync()))
    assert.equal(await items.get(1), `${round}`)
  }
  assert.deepEqual(overlapping, [])
})

test('a URL whose password pg would split is refused, and an @ elsewhere is not', () => {
  for (const password of ['p@s#s', '12#s', '12/s', 'p@s/s', 'p#s?s'])
    assert.throws(() => clientSettings(`postgres://app:${password}@localhost/shop`), /percent-encoded/)
  for (const url of ['postgres://app:p@ss@localhost/shop', 'postgres://app:p%23@/shop?host=/run/pg&user=a@b'])
    assert.deepEqual(clientSettings(url), { connectionString: url })
})
