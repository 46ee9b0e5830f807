import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { recognize } from '../../../src/stores/redis/clients/index.ts'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { startRedis } from '../../support/redis.ts'
import { table } from '../../support/world.ts'
import { unstale } from '../cli/operator.ts'

const dir = mkdtempSync(join(tmpdir(), 'unstale-tls-'))
const certificate = join(dir, 'cert.pem')
const request = `req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:${HOST}`
execFileSync('openssl', request.split(' '), { cwd: dir, stdio: 'pipe' })
const port = await freePort()
const login = { username: 'app', password: 'p@ss/word' }
const server = await startRedis({
  dir,
  config: `tls-port ${port}\ntls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no
user default off\nuser app on >${login.password} ~shop:* &shop:* +@all -@dangerous +info`,
})
after(() => server.stop().then(() => rmSync(dir, { recursive: true })))

for (const clientName of CLIENTS) {
  test(`${clientName}: a near cache works over TLS, as an ACL user`, async (t) => {
    const ca = readFileSync(certificate)
    const tls = clientName === 'node-redis' ? { socket: { host: HOST, port, tls: true, ca } } : { tls: { ca } }
    const options = { prefix: 'shop', storeTimeout: '20s', client: { ...login, ...tls }, rows: { near: true } }
    const db = table({ [clientName]: 'old' })
    const [reader, writer] = await Promise.all(
      [0, 1].map(() => startApp(t, clientName, { ports: [port] }, db, options)),
    )
    await reader.cached(clientName, 'old')
    await writer.rows.write(clientName, () => db.set(clientName, 'new'))
    await reader.cached(clientName, 'new')
    await Promise.all([reader.cache.close(), writer.cache.close()])

    const own = recognize(reader.client).connection.duplicate(() => {})
    await own.subscribe(['shop:notices'], () => {})
    // TLS counts the last write as finished only on the next turn of the event loop.
    await setImmediate()
    const pastHighWaterMark = Array(70).fill(['echo', 'x'.repeat(1_000)])
    own.sayAtExit([...pastHighWaterMark, ['set', `shop:${clientName}`, 'said']])
    // This process stands still, as one that is exiting does, while another waits for the command to arrive.
    const wait = `const redis = new (require('ioredis').Redis)(${JSON.stringify({ host: HOST, port: server.port, ...login })})
      setInterval(async () => (await redis.get('shop:${clientName}')) && process.exit(), 20)`
    execFileSync(process.execPath, ['--eval', wait], { timeout: 60_000 })
    own.close()
  })
}

test('a command takes a rediss:// URL, and says how to trust a private authority', async () => {
  const url = `rediss://app:${encodeURIComponent(login.password)}@${HOST}:${port}`
  const doctor = (env) => unstale(['doctor', '--redis', url, '--prefix', 'shop'], { env }).done
  const [trusting, wary] = await Promise.all([doctor({ NODE_EXTRA_CA_CERTS: certificate }), doctor({})])
  assert.deepEqual([trusting.code, wary.code], [0, 1])
  assert.match(trusting.stdout, /User app may run all/)
  assert.match(wary.stderr, /self.signed certificate\. Set NODE_EXTRA_CA_CERTS/)
})
