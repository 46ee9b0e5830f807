import assert from 'node:assert/strict'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { parseTableName } from '../../../src/base/rules.ts'
import { debeziumReport } from '../../../src/cli/doctor/debezium.ts'
import { startRedis } from '../../support/redis.ts'
import { unstale } from '../cli/operator.ts'

const dir = mkdtempSync(join(tmpdir(), 'unstale-doctor-'))
after(() => rmSync(dir, { recursive: true }))
const blocks = readFileSync('docs/debezium.md', 'utf8').matchAll(/```json\n(.*?)```/gs)
const [common, postgres, mysql] = [...blocks].map(([, block]) => JSON.parse(block))

function saved(name, text) {
  writeFileSync(join(dir, name), text)
  return join(dir, name)
}

async function faultsOf(text, table = 'products') {
  const { findings } = await debeziumReport(saved('settings', text), { tables: [parseTableName(table, 'table')] })
  return findings.flatMap(({ level, message, remedy }) => (level === 'ok' ? [] : `${level}: ${message} ${remedy}`))
}

test("the docs' own settings pass", async () => {
  for (const own of [postgres, mysql]) assert.deepEqual(await faultsOf(JSON.stringify({ ...common, ...own })), [])
})

test('each fault comes with its remedy', async () => {
  for (const [own, changes, expected] of [
    [mysql, { 'table.include.list': 'shop.products' }, /^problem.*Add shop.unstale_heartbeat to table.include.list/],
    [postgres, { 'table.include.list': 'public.product' }, /^problem.*Add public.products to table.include.list/],
    [postgres, { 'message.prefix.exclude.list': '.*' }, /^problem.*does not capture the heartbeats/],
    [
      postgres,
      { 'message.prefix.include.list': 'unstale_heartbeat' },
      /^warning.*numbered.*pass unstale_heartbeat\.\*/,
    ],
    [
      postgres,
      { 'message.prefix.exclude.list': '.*:30', 'topic.creation.default.partitions': '3' },
      /^problem.*numbered heartbeats/,
    ],
    [postgres, { 'skipped.operations': '' }, /^problem.*skipped.operations=none/],
    [postgres, { transforms: '' }, /^problem.*different topics/],
    [mysql, { 'value.converter': 'io.confluent.connect.avro.AvroConverter' }, /^problem.*not plain JSON/],
    [mysql, { 'transforms.merge.type': 'io.debezium.transforms.ExtractNewRecordState' }, /^problem.*flattens/],
    [postgres, { 'publication.autocreate.mode': '' }, /^warning.*mode=filtered/],
  ]) {
    assert.match(
      (await faultsOf(JSON.stringify({ name: 'shop', config: { ...common, ...own, ...changes } })))[0],
      expected,
    )
  }
  await assert.rejects(faultsOf('{"database.password": secret}'), /settings: they are not valid JSON\.$/)
  await assert.rejects(faultsOf('name=shop'), /no connector.class/)
})

test("the command checks a properties file against a module's rules", async (t) => {
  const redis = await startRedis()
  t.after(redis.stop)
  const settings = {
    ...common,
    ...mysql,
    'database.password': 'secret',
    'column.truncate.to.5.chars': 'shop.products.sku',
  }
  const properties = Object.entries(settings).map(([name, value]) => `${name} = ${value}\r\n`)
  const rules = `import { createCache, memoryStore } from '${new URL('../../../src/index.ts', import.meta.url)}'
    export const cache = createCache({ store: memoryStore() })
    cache.define('sku', { load() {}, ttl: '1h', dependsOn: [{ table: 'products', id: 'sku' }, { table: 'prices' }] })
    setInterval(() => {}, 1000)`
  const files = ['--debezium', saved('shop.properties', properties.join('')), '--rules', saved('cache.mjs', rules)]
  const { code, stdout, stderr } = await unstale(['doctor', '--redis', redis.url, ...files]).done
  assert.equal(code, 1, stderr)
  assert.match(stdout, /alters shop.products.sku.*Add shop.prices to table.include.list/s)
  assert.doesNotMatch(stdout, /secret/)
})
