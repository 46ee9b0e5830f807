// The cache does the TLS for postgres.js, so it must accept and refuse what postgres.js does.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { appendFileSync, chmodSync, chownSync, readFileSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { cachedPostgres, installTriggers } from '../../../src/sql/postgres-js/index.ts'
import { serverAccount, startPostgres } from '../../support/postgres.ts'
import { until } from '../../support/wait.ts'
import { POSTGRES_JS } from './drivers.ts'
import { total } from './stage.ts'

const [server, clear] = await Promise.all([startPostgres(), startPostgres()])
after(() => Promise.all([server.stop(), clear.stop()]))

const [certificate, key] = ['server.crt', 'server.key'].map((name) => join(server.dataDir, name))
const request = 'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost'.split(' ')
execFileSync('openssl', [...request, '-out', certificate, '-keyout', key], { stdio: 'ignore' })
chmodSync(key, 0o600)
const account = serverAccount()
if (account) chownSync(key, account.uid, account.gid)
await server.query(
  `CREATE ROLE app LOGIN PASSWORD 'secret'; CREATE TABLE one AS SELECT 1 AS id; GRANT ALL ON one TO app`,
)
await installTriggers({ connection: server.url })
writeFileSync(join(server.dataDir, 'pg_hba.conf'), 'host all postgres all trust\nhostssl all app all scram-sha-256\n')
appendFileSync(join(server.dataDir, 'postgresql.conf'), 'ssl = on\n')
await server.restart()

const ca = readFileSync(certificate)
const app = { host: 'localhost', port: server.port, database: 'postgres', user: 'app', password: 'secret', max: 1 }
const withoutTls = { port: clear.port, user: 'postgres' }
const CASES = [
  ...[false, true, 'require', 'prefer', 'allow', 'verify-full', 'disable', {}, { ca }].map((ssl) => ({ ssl })),
  ...['require', 'prefer', 'allow', { ca }].map((ssl) => ({ ssl, ...withoutTls })),
  { ssl: { ca }, host: server.host },
  { ssl: { ca, servername: 'another' } },
  { ssl: { ca }, password: 'wrong' },
  { ssl: { ca }, channel_binding: 'require' },
  { ssl: 'prefer', channel_binding: 'require', ...withoutTls },
  { ssl: 'require', require_auth: 'md5' },
  { ssl: 'require', socket: () => connect(server.port, server.host) },
  { ssl: true, socket: () => connect(server.port, server.host) },
]

async function outcome(postgres, options) {
  const sql = postgres({ ...app, connect_timeout: 10, ...options })
  return sql`SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()`
    .then(
      ([{ ssl }]) => (ssl ? 'encrypted' : 'clear'),
      // Where the server has no TLS, release 3 tries it all the same.
      ({ code }) => (options.port && !/^CHANNEL/.test(code) ? 'refused' : code),
    )
    .finally(() => sql.end({ timeout: 0 }))
}

for (const [name, driver] of Object.entries(POSTGRES_JS)) {
  test(`${name}: each TLS setting gives what it gives without the cache`, async () => {
    const postgres = cachedPostgres({ driver, onError() {} })
    const seen = new Set()
    for (const [index, options] of CASES.entries()) {
      const expected = await outcome(driver, options)
      assert.equal(await outcome(postgres, options), expected, `case ${index}`)
      seen.add(expected)
    }
    for (const kind of ['encrypted', 'clear', 'refused', 'DEPTH_ZERO_SELF_SIGNED_CERT', 'ERR_TLS_CERT_ALTNAME_INVALID'])
      assert.ok(seen.has(kind), kind)
  })

  test(`${name}: there are hits where the server demands TLS, and the options show that TLS`, async (t) => {
    const postgres = cachedPostgres({ driver })
    const sql = postgres({ ...app, ssl: { ca }, channel_binding: 'require' })
    t.after(() => sql.end())
    await until(() => sql`TABLE one`.then(() => total(postgres, 'hits') > 0))
    assert.deepEqual([sql.options.ssl, sql.options.socket], [{ ca }, undefined])
  })

  test(`${name}: a pool with several hosts works`, async (t) => {
    const errors = []
    const postgres = cachedPostgres({ driver, onError: (error) => errors.push(error.message) })
    const sql = postgres({ ...app, host: ['localhost', 'localhost'], port: [server.port, clear.port], ssl: { ca } })
    t.after(() => sql.end())
    assert.deepEqual([...(await sql`TABLE one`)], [{ id: 1 }])
    if (sql.batch) await until(() => sql`TABLE one`.then(() => total(postgres, 'hits') > 0))
    else assert.match(errors.join(), /several hosts are not cached/)
  })
}
