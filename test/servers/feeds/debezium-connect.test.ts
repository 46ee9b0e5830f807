import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { test } from 'node:test'
import { settingsReader } from '../../../src/feeds/debezium/connector.ts'
import { connectorSettings } from '../../unit/feeds/debezium-events.ts'

test("the connector's URL may hold a login, which no error shows", async (t) => {
  const server = createServer(({ headers }, reply) => {
    reply.statusCode = headers.authorization === `Basic ${btoa('app:p@ss')}` ? 200 : 401
    reply.end(JSON.stringify({ config: connectorSettings('mysql.MySqlConnector') }))
  }).listen(0, '127.0.0.1')
  t.after(() => server.close().closeAllConnections())
  await once(server, 'listening')
  const read = (password) => settingsReader(`http://app:${password}@127.0.0.1:${server.address().port}/c`, 60_000)()
  assert.equal((await read('p%40ss')).get('topic.prefix'), 'cdc')
  await assert.rejects(read('wrong'), { message: 'Kafka Connect answered with status 401' })
})
