import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
import { randomBytes } from 'node:crypto'
import { performance } from 'node:perf_hooks'
import { LRUCache } from 'lru-cache'
import { clearTimeout, setImmediate, setTimeout } from './real-timers.ts'
import { LoadWatch } from './running-loads.ts'
import type { AsyncContext, CapturedContext, RunningLoads, Runtime, Timer } from './runtime.ts'
import { watchWork } from './started-work.ts'

const MAX_TIMER_MS = 2 ** 31 - 1
const WARNING_PAUSE_MS = 60_000

const newResource = (): AsyncResource => new AsyncResource('unstale', { requireManualDestroy: true })

// This module may first be imported inside a request, and a resource inherits the context that it is made in.
// Node has no call for "no context", so drop what was inherited: everything but the numeric ids.
const noContext = newResource()
for (const slot of Object.getOwnPropertySymbols(noContext)) {
  if (typeof Reflect.get(noContext, slot) !== 'number') Reflect.deleteProperty(noContext, slot)
}

/** Each task gets a resource of its own, or one loader's `enterWith` would reach the next. */
function detached<T>(task: () => T): T {
  return processLoads.untraced(() => noContext.runInAsyncScope(newResource).runInAsyncScope(task))
}

class Captured implements CapturedContext {
  readonly #resource = newResource()

  run<T>(task: () => T): T {
    return this.#resource.runInAsyncScope(newResource).runInAsyncScope(task)
  }
}

const SHARED = Symbol.for('unstale.shared.2')

export function shared<T>(name: string, make: () => T): T {
  const global = globalThis as { [SHARED]?: Map<string, unknown> }
  global[SHARED] ??= new Map()
  if (!global[SHARED].has(name)) global[SHARED].set(name, make())
  return global[SHARED].get(name) as T
}

type Timers = Pick<typeof globalThis, 'setTimeout' | 'clearTimeout'>

function timerOn(source: Timers): Runtime['timer'] {
  return (ms, fire, keepAlive = false): Timer => {
    const handle = noContext.runInAsyncScope(source.setTimeout, undefined, fire, Math.min(Math.ceil(ms), MAX_TIMER_MS))
    if (!keepAlive) handle.unref?.()
    return { cancel: () => source.clearTimeout(handle) }
  }
}

function context<T>(): AsyncContext<T> {
  const storage = new AsyncLocalStorage<T>()
  let running = 0
  // Before Node 24 an enabled storage triples the cost of every `await` in the process.
  const ended = (): void => {
    if (--running === 0) storage.disable()
  }
  return {
    current: () => (running > 0 ? storage.getStore() : undefined),
    run<R>(value: T, task: () => R): Promise<Awaited<R>> {
      running++
      let result: Promise<Awaited<R>>
      try {
        result = storage.run(value, () => Promise.resolve(task()))
      } catch (error) {
        result = Promise.reject(error)
      }
      result.then(ended, ended)
      return result
    },
  }
}

export const processLoads: RunningLoads = shared('loads', () => new LoadWatch(context(), () => performance.now()))

/** An embedded store follows a test suite's fake clock, as its values' TTLs should. A server cannot. */
export function nodeRuntime(followsFakeClock = true): Runtime {
  const warned = new LRUCache<string, true>({ max: 32, ttl: WARNING_PAUSE_MS, ttlResolution: 0 })
  let idStem = ''
  let idCount = 0
  return {
    now: followsFakeClock ? () => globalThis.performance.now() : () => performance.now(),
    followsFakeClock,
    // Next.js fails a page whose prerender draws a random number.
    random: () => noContext.runInAsyncScope(Math.random),
    uniqueId() {
      const serial = idCount++ % 36 ** 2
      if (serial === 0)
        idStem = noContext
          .runInAsyncScope(() => randomBytes(8))
          .toString('base64url')
          .slice(0, 10)
      return idStem + serial.toString(36).padStart(2, '0')
    },
    timer: timerOn(followsFakeClock ? globalThis : ({ setTimeout, clearTimeout } as Timers)),
    endOfTurn: (task) => void noContext.runInAsyncScope(setImmediate, undefined, task),
    detached,
    capture: () => new Captured(),
    context,
    loads: processLoads,
    watchWork,
    shared,
    warn(error) {
      const code = 'code' in error ? String(error.code) : error.name
      if (warned.has(code)) return
      warned.set(code, true)
      process.emitWarning(error.message, { type: 'UnstaleWarning', code })
    },
  }
}
