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
  readonly loads: RunningLoads
  /** Counts the work that code starts in the tally that `current` gives there, while anybody watches. */
  watchWork(current: () => Tally | undefined): WorkWatch
  /** One value for the whole process, even if a bundler has evaluated the library twice. */
  shared<T>(name: string, make: () => T): T
  /** A test suite's fake timers would stop its own. */
  readonly followsFakeClock?: boolean
  /** Where background faults go when there is no `onError`. */
  warn(error: Error): void
}

export interface Timer {
  cancel(): void
}

export interface CapturedContext {
  run<T>(task: () => T): T
}

export interface AsyncContext<T> {
  /** Makes `value` current for `task` and all that it starts, at least until its promise settles. */
  run<R>(value: T, task: () => R): Promise<Awaited<R>>
  current(): T | undefined
}

/** The loads of every cache in the process. */
export interface RunningLoads {
  /** False while no load is running, when no read needs noting. */
  readonly isWatching: boolean
  /** The innermost one that the caller is part of. It may have ended. */
  current(): WatchedLoad | undefined
  run<R>(load: WatchedLoad, task: () => R): Promise<Awaited<R>>
  /** Once for each `run`. */
  ended(): void
  /** Call it before making the promise of a read from a cache. Returns the running load that the caller is part of. */
  noteRead(): WatchedLoad | undefined
  /** Runs work of the library's own, which serves many loads and tells each of them what it depends on. */
  untraced<T>(task: () => T): T
}

export interface WatchedLoad {
  /** The extension API of its cache. */
  readonly owner: object | undefined
  readonly enclosing: WatchedLoad | undefined
  readonly isRunning: boolean
  /** It has read from a cache, or been handed something that was. */
  hasRead: boolean
  /** It was handed a value that may rest on the reads of `source` or, without one, on a read outside every load. */
  inherit(source: WatchedLoad | undefined): void
  noteForeignRead(what: string): void
}

export interface Tally {
  started(): void
  /** A `Promise.all` waits for `member`, until `follower` settles. */
  gathered(follower: object, member: Promise<unknown>): void
  settled(promise?: object): void
}

/** Each `start` needs its `stop`. */
export interface WorkWatch {
  start(): void
  stop(): void
}
