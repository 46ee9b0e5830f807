import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

const START_LIMIT_MS = 60_000

// Its input ends when the test process does, however that dies. The last line names the running server.
const JANITOR = `
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then kill -"$1" "$pid"; kill -CONT "$pid"; sleep 1; fi
if [ -n "$2" ]; then rm -rf "$2"; fi`

export interface DaemonOptions {
  program: string
  args: string[]
  dir: string
  ownsDir: boolean
  /** Ends the server and its children at once, saving nothing. */
  killSignal: 'KILL' | 'QUIT'
  /** Rejects until this very process answers. */
  probe(pid: number): Promise<unknown>
  spawn?: SpawnOptions
}

/** A server process that neither outlives the test process nor keeps it alive. */
export class Daemon {
  readonly #options: DaemonOptions
  readonly #janitor: ChildProcess
  #server: ChildProcess | undefined
  pid = 0

  constructor(options: DaemonOptions) {
    this.#options = options
    this.#janitor = spawn('/bin/sh', ['-c', JANITOR, 'sh', options.killSignal, options.ownsDir ? options.dir : ''], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    })
    this.#janitor.unref()
  }

  log(): string {
    return readFileSync(join(this.#options.dir, 'server.log'), 'utf8')
  }

  async start(extraArgs: string[] = []): Promise<void> {
    const { program, args, dir, probe } = this.#options
    const log = openSync(join(dir, 'server.log'), 'a')
    const server = spawn(program, [...args, ...extraArgs], {
      ...this.#options.spawn,
      cwd: dir,
      stdio: ['ignore', log, log],
    })
    closeSync(log)
    await once(server, 'spawn')
    this.#server = server
    this.pid = server.pid as number
    this.#janitor.stdin?.write(`${this.pid}\n`)
    server.unref()
    server.once('exit', () => {
      this.#server = undefined
      this.#janitor.stdin?.write('\n')
    })

    const deadline = performance.now() + START_LIMIT_MS
    for (;;) {
      try {
        await probe(this.pid)
        return
      } catch (cause) {
        if (this.#server === server && performance.now() < deadline) await sleep(15)
        else throw new Error(`${program} did not start:\n${this.log().slice(-2000)}`, { cause })
      }
    }
  }

  signal(name: NodeJS.Signals): void {
    this.#server?.kill(name)
  }

  /** Ends the process and keeps its files. */
  async end(signal: NodeJS.Signals = `SIG${this.#options.killSignal}`): Promise<void> {
    const server = this.#server
    if (!server) return
    server.ref()
    server.kill(signal)
    server.kill('SIGCONT')
    await once(server, 'exit')
  }

  async dispose(): Promise<void> {
    await this.end()
    if (this.#janitor.exitCode !== null) return
    this.#janitor.ref()
    this.#janitor.stdin?.end()
    await once(this.#janitor, 'exit')
  }
}
