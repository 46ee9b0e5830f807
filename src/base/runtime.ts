/** Time, chance and async context are passed in, so that the explorer can drive the very code that ships. */
export interface Runtime {
  /** Monotonic milliseconds. */
  now(): number
  /** Uniform in [0, 1). */
  random(): number
  /** Twelve URL-safe ASCII characters that no other call returns, in any process. */
  uniqueId(): string
  /** Only a timer that some caller is waiting on may keep the process alive. */
  timer(ms: number, fire: () => void, keepAlive?: boolean): Timer
  /** Runs `task` once the work that is ready now has run, socket replies included. */
  endOfTurn(task: () => void): void
  /** Runs `task` at once, outside every caller's async context. */
  detached<T>(task: () => T): T
  /** The caller's async context, to run something in later. */
  capture(): CapturedContext
  context<T>(): AsyncContext<T>
  /** One value for the whole process, even if a bundler has evaluated the library twice. */
  shared<T>(name: string, make: () => T): T
  /** A test suite's fake timers would stop its own. */
  readonly followsFakeClock?: boolean
  /** Where background faults go when there is no `onError`. */
  warn(error: Error): void
}

export interface Timer {
  cancel(): void
  /** Absent where a timer must not be left to run out, as among a test suite's fake timers. */
  readonly setKeepAlive?: ((keepAlive: boolean) => void) | undefined
}

export interface CapturedContext {
  run<T>(task: () => T): T
}

export interface AsyncContext<T> {
  /** Makes `value` current for `task` and all that it starts, at least until its promise settles. */
  run<R>(value: T, task: () => R): Promise<Awaited<R>>
  current(): T | undefined
}
