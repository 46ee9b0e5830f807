import { chmodSync, mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Daemon } from '../../support/daemon.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { programPath } from '../../support/programs.ts'
import { openPool } from './postgres-stage.ts'

/** Returns the URL of a PgBouncer in front of `postgres`. */
export async function startPgBouncer(t, postgres, settings) {
  const port = await freePort()
  const dir = mkdtempSync(join(tmpdir(), 'unstale-pgbouncer-'))
  chmodSync(dir, 0o755)
  // It refuses to run as root.
  const account = process.getuid?.() === 0 ? { user: 'nobody' } : {}
  const all = { listen_addr: HOST, listen_port: port, unix_socket_dir: '', auth_type: 'any', ...account, ...settings }
  const lines = Object.entries(all).map(([name, value]) => `${name} = ${value}`)
  const database = `postgres = host=${HOST} port=${postgres.port} user=postgres`
  writeFileSync(join(dir, 'pgbouncer.ini'), ['[databases]', database, '[pgbouncer]', ...lines].join('\n'))
  const url = postgres.url.replace(postgres.port, port)
  const pool = openPool(url)
  const probe = () => pool.query('select 1')
  const daemon = new Daemon({
    program: programPath('pgbouncer'),
    args: ['pgbouncer.ini'],
    dir,
    ownsDir: true,
    killSignal: 'KILL',
    probe,
  })
  t.after(() => daemon.dispose())
  await daemon.start()
  return url
}
