/** The async context of simulated code. One storage serves every run, since a run that is abandoned never ends. */
import { AsyncLocalStorage, createHook } from 'node:async_hooks'
import { nextTick } from 'node:process'
import type { AsyncContext, CapturedContext, RunningLoads, WatchedLoad } from '../../base/runtime.ts'

interface Frame {
  readonly owner?: object
  readonly value?: unknown
  readonly parent?: Frame | undefined
}

const storage = new AsyncLocalStorage<Frame | undefined>()
const ROOT: Frame = {}
/** The last four let a scenario log. One that waits for an answer to what it wrote is found out by being stuck. */
const NOT_IO = new Set(['PROMISE', 'WRITEWRAP', 'TTYWRAP', 'PIPEWRAP', 'SIGNALWRAP'])
let searches = 0

/** Runs `task` as simulated code, outside every caller's context. */
export const detached = <T>(task: () => T): T => storage.run(ROOT, task)

export function capture(): CapturedContext {
  const frame = storage.getStore()
  return { run: (task) => storage.run(frame, task) }
}

export function newContext<T>(): AsyncContext<T> {
  const owner: AsyncContext<T> = {
    current() {
      let frame = storage.getStore()
      while (frame && frame.owner !== owner) frame = frame.parent
      return frame?.value as T | undefined
    },
    run<R>(value: T, task: () => R): Promise<Awaited<R>> {
      try {
        return Promise.resolve(storage.run({ owner, value, parent: storage.getStore() }, task))
      } catch (error) {
        return Promise.reject(error)
      }
    },
  }
  return owner
}

/** Promise hooks belong to the real process, so a simulated load inherits only from the reads in its own context. */
export function unwatchedLoads(): RunningLoads {
  const { current, run } = newContext<WatchedLoad>()
  return {
    isWatching: true,
    current,
    run,
    ended() {},
    noteRead: () => (current()?.isRunning ? current() : undefined),
    untraced: (task) => task(),
  }
}

/** An enabled storage slows every promise in the process, so it is enabled only while a search runs. */
export async function whileSearching<T>(search: () => Promise<T>): Promise<T> {
  searches++
  try {
    // From here on this is a promise job, which `settled` relies on.
    await undefined
    return await search()
  } finally {
    if (--searches === 0) storage.disable()
  }
}

/** Called from a promise job, resolves once no other is left. Far quicker than a turn of the event loop. */
export const settled = (): Promise<void> => new Promise(nextTick)

/** Tells of each real timer, socket or file operation that simulated code starts. Returns the way to stop. */
export function watchForRealIo(onIo: (type: string) => void): () => void {
  const init = (_id: number, type: string): void => {
    // Node names its own resources in capitals, but for timers. Any other name is a library's bookkeeping.
    if (!NOT_IO.has(type) && /^([A-Z0-9_]+|Timeout|Immediate)$/.test(type) && storage.getStore()) onIo(type)
  }
  const hook = createHook({ init }).enable()
  return () => void hook.disable()
}
