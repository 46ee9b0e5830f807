import { fork } from 'node:child_process'
import { on, once } from 'node:events'
import { availableParallelism } from 'node:os'
import { fileURLToPath } from 'node:url'
import { Worker } from 'node:worker_threads'
import { compiled } from './compiled.ts'

// biome-ignore lint/suspicious/noExplicitAny: any method's parameters
type Methods = Record<string, (...args: any[]) => unknown>

export interface Remote<M extends Methods> {
  /** One call at a time. */
  call<K extends keyof M>(method: K, ...args: Parameters<M[K]>): Promise<Awaited<ReturnType<M[K]>>>
  stop(): Promise<void>
}

/** What a process and a thread have in common. */
function spawn(moduleUrl: string, isThread: boolean) {
  if (isThread) {
    const child = new Worker(new URL(compiled('child')), { execArgv: [], workerData: moduleUrl })
    return { child, send: (message: object) => child.postMessage(message), kill: () => child.terminate() }
  }
  // Whatever a library prints goes to standard error, away from `--json`.
  const child = fork(fileURLToPath(compiled('child')), [moduleUrl], {
    stdio: [0, 2, 2, 'ipc'],
    execArgv: [...(moduleUrl.endsWith('.ts') ? process.execArgv : []), '--expose-gc', '--no-memory-reducer'],
  })
  // A dead process shows as the end of its replies.
  return { child, send: (message: object) => child.send(message, () => {}), kill: () => child.kill('SIGKILL') }
}

/**
 * Runs a module's exported `serve(options)` in a new process, and calls the methods that it returns. With the option
 * `isThread` a compiled one runs in a thread instead, which can share memory.
 */
export async function startProcess<Serve extends (options: never) => Promise<Methods>>(
  moduleUrl: string,
  options: Parameters<Serve>[0],
): Promise<Remote<Awaited<ReturnType<Serve>>>> {
  const { child, send, kill } = spawn(moduleUrl, Object(options).isThread === true)
  const exited = once(child, 'exit')
  const replies = on(child, 'message', { close: ['exit'] })

  async function call(method: unknown, ...args: unknown[]) {
    send({ method, args })
    const { value, done } = await replies.next()
    if (done) throw new Error('Its process died.')
    if ('error' in value[0]) throw new Error(value[0].error)
    return value[0].result
  }
  async function stop() {
    kill()
    await exited
  }

  await call('serve', options).catch(async (error) => {
    await stop()
    throw error
  })
  return { call, stop }
}

/** Starts a process for each of the options, and stops them all after `task`. */
export async function withProcesses<Serve extends (options: never) => Promise<Methods>, T>(
  moduleUrl: string,
  options: Parameters<Serve>[0][],
  task: (remotes: Remote<Awaited<ReturnType<Serve>>>[]) => Promise<T>,
): Promise<T> {
  // One for each core at a time, or they would starve each other past their stores' deadlines.
  const starts: ReturnType<typeof startProcess<Serve>>[] = []
  for (const each of options) {
    const earlier = Promise.resolve(starts.at(-availableParallelism()))
    starts.push(earlier.then(() => startProcess<Serve>(moduleUrl, each)))
  }
  try {
    return await task(await Promise.all(starts))
  } finally {
    await Promise.allSettled(starts.map(async (start) => (await start).stop()))
  }
}
