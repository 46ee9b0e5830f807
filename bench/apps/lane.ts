/** One application's processes on a PostgreSQL of their own, with or without the cache. */
import { type ChildProcess, execFile, fork } from 'node:child_process'
import { once } from 'node:events'
import { Agent, request } from 'node:http'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { promisify } from 'node:util'
import type { StatementStats } from '../../src/contract/api.ts'
import { installTriggers } from '../../src/sql/index.ts'
import { freePort, HOST } from '../../test/support/ports.ts'
import { startPostgres } from '../../test/support/postgres.ts'
import { postgresProgram } from '../../test/support/programs.ts'
import { until } from '../../test/support/wait.ts'
import { range } from '../harness/numbers.ts'
import type { Call } from './mixes.ts'
import { backendCpuMs, cpuMs, memoryMb, serverCpuMs } from './usage.ts'

export const ROOT = join(import.meta.dirname, '../..')
export const SCRATCH = join(import.meta.dirname, '.scratch-runs')
const REGISTER = createRequire(join(ROOT, 'package.json')).resolve('unstale/register')
const PROFILING = { shared_preload_libraries: 'pg_stat_statements', 'pg_stat_statements.track_planning': 'on' }

export const run = promisify(execFile)

export const environment = (url: string, port: number): NodeJS.ProcessEnv => ({
  PATH: process.env.PATH,
  HOME: SCRATCH,
  NODE_ENV: 'production',
  STRAPI_TELEMETRY_DISABLED: 'true',
  DATABASE_URL: url,
  PORT: String(port),
})

export interface LaneOptions {
  readonly name: string
  readonly dump: string
  readonly processes: number
  readonly isProfiled: boolean
  /** Undefined for plain pg, on a database without triggers. */
  readonly cache?: { readonly roles: readonly string[] | undefined; readonly variables: NodeJS.ProcessEnv }
}

export type Lane = Awaited<ReturnType<typeof startLane>>

export async function startLane({ name, dump, processes, isProfiled, cache }: LaneOptions) {
  const postgres = await startPostgres({ settings: { wal_level: 'replica', ...(isProfiled && PROFILING) } })
  await run(postgresProgram('psql'), ['-q', '-f', dump, '-c', 'VACUUM ANALYZE', postgres.url])
  if (isProfiled) await postgres.query('CREATE SCHEMA profile; CREATE EXTENSION pg_stat_statements SCHEMA profile')
  if (cache) await installTriggers({ connection: postgres.url, roles: cache.roles })
  // It closes an idle connection before the application would, or a request could meet the closing.
  const agent = new Agent({ keepAlive: true, timeout: 2_000 })
  const ports = await Promise.all(range(processes).map(freePort))
  const children: ChildProcess[] = []
  let followers: { pid: number }[] = []

  /** Any process may get any request, as behind a load balancer. */
  function ask({ path, method = 'GET', headers, body }: Call, turn: number): Promise<[number, string]> {
    const target = { host: HOST, port: ports[turn % processes], agent, path, method, timeout: 60_000 }
    return new Promise((resolve, reject) => {
      const sent = request({ ...target, headers: { host: HOST, 'content-type': 'application/json', ...headers } })
      sent.on('response', (response) => text(response).then((all) => resolve([response.statusCode ?? 0, all]), reject))
      sent.on('timeout', () => sent.destroy(new Error(`${name} did not answer ${path}.`)))
      sent.on('error', reject).end(body && JSON.stringify(body))
    })
  }

  // One by one, since each may look for migrations to run.
  for (const [index, port] of ports.entries()) {
    const child = fork('server.js', {
      cwd: join(import.meta.dirname, name),
      execArgv: ['--import', '../probe.js', ...(cache ? ['--import', REGISTER] : [])],
      env: { ...environment(postgres.url, port), ...cache?.variables },
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    })
    children.push(child)
    await until(() => child.exitCode !== null || ask({ path: '/' }, index), 180_000)
    if (child.exitCode !== null) throw new Error(`${name} did not start.`)
  }
  const sum = (of: (pid: number) => number) => children.reduce((all, { pid }) => all + of(pid as number), 0)

  return {
    postgres,
    processes,
    ask,
    usage: () => ({
      serverMs: serverCpuMs(postgres.pid),
      followingMs: followers.reduce((all, { pid }) => all + backendCpuMs(pid), 0),
      applicationMs: sum(cpuMs),
      elapsedMs: performance.now(),
    }),
    /** Finds the cache's own connections, which last for five minutes. */
    async findFollowers() {
      followers = await postgres.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'unstale'")
    },
    memoryMb: () => sum(memoryMb) / processes,
    async statements(): Promise<StatementStats[]> {
      const replies = children.map((child) => child.send('stats') && once(child, 'message'))
      return (await Promise.all(replies)).flatMap((reply) => (reply ? reply[0].statements : []))
    },
    async stop() {
      agent.destroy()
      await Promise.all(children.map((child) => child.connected && (child.disconnect() ?? once(child, 'exit'))))
      await postgres.stop()
    },
  }
}
