import { fork } from 'node:child_process'
import { now } from './plan.ts'

/** The run's handle on one application process. */
export class Application {
  readonly lane
  /** Resolves at the first report. */
  readonly started
  /** Resolves, once the last report is in, with the process's last words if it crashed. */
  readonly ended
  /** Every commit before this time has been reported as part of a finished write. */
  completeUntil = Number.POSITIVE_INFINITY
  stats = {}
  readonly heap = []
  readonly #child
  readonly #stops = []
  #openWrites = []

  constructor(settings, judge) {
    this.lane = settings.lane
    const child = fork(new URL('app.ts', import.meta.url), [JSON.stringify(settings)], {
      execArgv: ['--import', 'tsx', '--expose-gc'],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    })
    this.#child = child
    let lastWords = ''
    child.stderr.on('data', (text) => {
      lastWords = (lastWords + text).slice(-2_000)
    })
    child.on('error', () => {}) // An order to a process that has just died.
    child.on('message', (report) => {
      const commits = report.openWrites.map(({ committedAt = report.at }) => committedAt)
      this.completeUntil = Math.min(report.at, ...commits)
      this.#openWrites = report.openWrites
      this.stats = report.stats
      if (report.heapBytes) this.heap.push(report.heapBytes)
      judge.add(this, report)
    })
    this.ended = new Promise((resolve) => {
      child.on('close', (code, signal) => {
        judge.add(this, { at: now(), reads: [], writes: this.#openWrites, errors: {} })
        this.completeUntil = Number.POSITIVE_INFINITY
        resolve(code === 0 || signal === 'SIGKILL' ? undefined : `${this.lane} crashed: ${lastWords}`)
      })
    })
    this.started = Promise.race([new Promise((resolve) => child.once('message', resolve)), this.ended])
  }

  order(name) {
    if (this.#child.connected) this.#child.send(name)
  }

  pause() {
    this.#stops.push({ from: now(), to: Number.POSITIVE_INFINITY })
    this.#child.kill('SIGSTOP')
  }

  resume() {
    this.#child.kill('SIGCONT')
    this.#stops.at(-1).to = now()
  }

  kill() {
    this.#child.kill('SIGKILL')
    return this.ended
  }

  /** How much of the time between the two the process was stopped for. */
  stoppedMs(beganAt, endedAt) {
    let total = 0
    for (const { from, to } of this.#stops) total += Math.max(0, Math.min(to, endedAt) - Math.max(from, beganAt))
    return total
  }
}
