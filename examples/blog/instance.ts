// Starts the blog's servers and processes for start.ts and compare.ts. All of them end with this process.
import { type ChildProcess, fork } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { type PostgresServer, startPostgres } from '../../test/support/postgres.ts'

export async function startDatabase(): Promise<PostgresServer> {
  const postgres = await startPostgres()
  await postgres.query(readFileSync(new URL('schema.sql', import.meta.url), 'utf8'))
  return postgres
}

export function startInstance(variables: NodeJS.ProcessEnv): Promise<{ url: string; child: ChildProcess }> {
  const env = { ...process.env, REDIS_URL: '', PORT: '0', ...variables }
  // Once this process has gone, so have the servers, and what an instance says of that is noise.
  const child = fork(new URL('src/server.ts', import.meta.url), { env, silent: true })
  child.stderr?.pipe(process.stderr)
  child.once('exit', (code) => code === 0 || process.exit(1))
  return new Promise((resolve) => child.once('message', (url: string) => resolve({ url, child })))
}
