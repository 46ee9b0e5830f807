import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, realpathSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'

export type Program = 'redis' | 'postgres' | 'chromium' | 'pgbouncer' | 'promtool'

const onPath = (...names: string[]) =>
  (process.env.PATH ?? '').split(delimiter).flatMap((dir) => names.map((name) => join(dir, name)))

const newestFirst = (parent: string) =>
  (existsSync(parent) ? readdirSync(parent) : [])
    .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
    .map((name) => join(parent, name))

/** The program's major version, or 0 if it does not run. */
function majorVersion(path: string): number {
  const { stdout } = spawnSync(path, ['--version'], { encoding: 'utf8' })
  return Number(/(\d+)\.\d/.exec(stdout ?? '')?.[1] ?? 0)
}

export const PROGRAMS: Record<Program, { title: string; oldest: number; candidates(): string[] }> = {
  redis: { title: 'Redis 7 or later', oldest: 7, candidates: () => onPath('redis-server', 'valkey-server') },
  postgres: {
    title: 'PostgreSQL 14 or later',
    oldest: 14,
    // Debian and Homebrew keep the server off the PATH.
    candidates: () => [
      ...onPath('initdb'),
      ...['/usr/lib/postgresql', '/opt/homebrew/opt', '/usr/local/opt']
        .flatMap(newestFirst)
        .map((dir) => join(dir, 'bin/initdb')),
    ],
  },
  pgbouncer: { title: 'PgBouncer', oldest: 1, candidates: () => [...onPath('pgbouncer'), '/usr/sbin/pgbouncer'] },
  promtool: { title: "Prometheus's promtool", oldest: 2, candidates: () => onPath('promtool') },
  chromium: {
    title: 'Chromium',
    oldest: 100,
    candidates: () => [
      ...onPath('chromium', 'chromium-browser', 'google-chrome'),
      '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
    ],
  },
}

export function findProgram(program: Program): string | undefined {
  const { candidates, oldest } = PROGRAMS[program]
  return candidates().find((path) => existsSync(path) && majorVersion(path) >= oldest)
}

const found: Partial<Record<Program, string>> = {}

/** The path of `redis-server`, `initdb` or the browser. */
export function programPath(program: Program): string {
  const path = found[program] ?? findProgram(program)
  if (!path) throw new Error(`${PROGRAMS[program].title} is not installed. Run "npm run setup" to install it.`)
  found[program] = path
  return path
}

/** The path of one of PostgreSQL's programs, such as `pg_basebackup`. */
export const postgresProgram = (name: string): string => join(dirname(realpathSync(programPath('postgres'))), name)
