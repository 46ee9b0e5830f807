import { mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Redis } from 'ioredis5'
import { Daemon } from './daemon.ts'
import { freePort, HOST } from './ports.ts'
import { programPath } from './programs.ts'

export interface RedisOptions {
  /** Added to the command line: `['--cluster-enabled', 'yes']`, `['--sentinel']`. */
  args?: (string | number)[]
  /** Text of the configuration file, which the server may rewrite, as Sentinel does. */
  config?: string
  /** From `freePort`. */
  port?: number
  /** A directory of the caller's, which `stop` leaves in place. */
  dir?: string
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>

/** A private Redis on loopback that saves nothing unless told to. */
export async function startRedis(options: RedisOptions = {}) {
  const program = programPath('redis')
  const port = options.port ?? (await freePort())
  const dir = options.dir ?? mkdtempSync(join(tmpdir(), 'unstale-redis-'))
  const args = (options.args ?? []).map(String)
  const configFile = join(dir, `redis-${port}.conf`)
  const defaults = args.includes('--sentinel') ? '' : 'save ""\nrepl-diskless-sync-delay 0\n'
  writeFileSync(configFile, `port ${port}\nbind ${HOST}\n${defaults}${options.config ?? ''}\n`)
  const password = args.includes('--requirepass') ? args[args.indexOf('--requirepass') + 1] : undefined

  /** Sends one command on a connection of its own. */
  async function command(name: string, ...rest: (string | number | Buffer)[]): Promise<unknown> {
    const client = new Redis({ host: HOST, port, password, retryStrategy: () => null, enableReadyCheck: false })
    client.on('error', () => {}) // The command rejects too.
    try {
      return await client.call(name, ...rest)
    } finally {
      // Disconnecting an ended client would leave a two-second timer.
      if (client.status !== 'end') client.disconnect()
    }
  }

  async function probe(pid: number): Promise<void> {
    const info = await command('INFO').then(String, (error) => {
      if (!/^(NOAUTH|NOPERM)/.test(error.message)) throw error
    })
    if (info === undefined) return
    if (!info.includes(`process_id:${pid}\r`)) throw new Error(`Another server holds port ${port}.`)
    if (/^loading:1/m.test(info)) throw new Error('Redis is still loading its dump.')
  }

  const daemon = new Daemon({
    program,
    args: [configFile, ...args],
    dir,
    ownsDir: options.dir === undefined,
    killSignal: 'KILL',
    probe,
  })
  await daemon.start()

  return {
    host: HOST,
    port,
    url: `redis://${HOST}:${port}`,
    dir,
    get pid() {
      return daemon.pid
    },
    command,
    log: () => daemon.log(),
    pause: () => daemon.signal('SIGSTOP'),
    resume: () => daemon.signal('SIGCONT'),
    /** A crash: the port and files remain for `restart`. */
    kill: () => daemon.end(),
    /** Kills the server if it runs, and starts it on the same port and files. */
    async restart(extraArgs: string[] = []) {
      await daemon.end()
      await daemon.start(extraArgs)
    },
    stop: () => daemon.dispose(),
  }
}
