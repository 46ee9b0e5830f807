// Neon's driver as it comes, which sends its password and its first query without waiting, through a WebSocket relay.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { after } from 'node:test'
import * as neon from '@neondatabase/serverless'
import { createWebSocketStream, WebSocket, WebSocketServer } from 'ws'
import { pg, startStages } from '../../servers/sql/stage.ts'
import { APPS } from './apps.ts'
import { testApp } from './scenario.ts'

const stage = await startStages()
const { host, port, dataDir, query } = stage.postgres
writeFileSync(join(dataDir, 'pg_hba.conf'), 'host all all all password\n')
process.env.PGPASSWORD = 'secret'
await query("ALTER ROLE postgres PASSWORD 'secret'")
await stage.postgres.restart()

const relay = new WebSocketServer({ host, port: 0 }).on('connection', (client) => {
  const [stream, server] = [createWebSocketStream(client), connect({ host, port, noDelay: true })]
  stream.on('error', () => server.destroy()).pipe(server)
  server.on('error', () => stream.destroy()).pipe(stream)
})
await once(relay, 'listening')
after(() => {
  for (const client of relay.clients) client.terminate()
  relay.close()
})
Object.assign(neon.neonConfig, {
  webSocketConstructor: WebSocket,
  wsProxy: () => `${host}:${relay.address().port}`,
  useSecureWebSocket: false,
})

testApp(stage, "Neon's pool", APPS.pg, { driver: { ...pg, Client: neon.Client, Pool: neon.Pool } })
