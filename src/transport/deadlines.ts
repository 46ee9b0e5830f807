import Denque from 'denque'
import type { Runtime, Timer } from '../base/runtime.ts'

interface Deadline {
  readonly at: number
  /** Undefined once it is cancelled. */
  expire: (() => void) | undefined
}

/** Deadlines of one length end in the order that they began, so one timer serves them all. */
export class Deadlines {
  readonly #runtime: Runtime
  readonly #ms: number
  readonly #keepAlive: boolean
  readonly #onIdle: (() => void) | undefined
  readonly #open = new Denque<Deadline>()
  #timer: Timer | undefined

  constructor(runtime: Runtime, ms: number, keepAlive: boolean, onIdle?: () => void) {
    this.#runtime = runtime
    this.#ms = ms
    this.#keepAlive = keepAlive
    this.#onIdle = onIdle
  }

  add(now: number, expire: () => void): Timer {
    const deadline = { at: now + this.#ms, expire }
    const isFirst = this.#open.push(deadline) === 1
    if (!this.#timer) this.#wakeAt(deadline.at, now)
    else if (isFirst && this.#keepAlive) this.#timer.setKeepAlive?.(true)
    return { cancel: () => this.#cancel(deadline) }
  }

  #cancel(deadline: Deadline): void {
    deadline.expire = undefined
    this.#endUntil(Number.NEGATIVE_INFINITY)
    if (!this.#open.isEmpty()) return
    // Letting the timer run out is cheaper than setting one for each deadline.
    if (this.#timer?.setKeepAlive) this.#timer.setKeepAlive(false)
    else if (this.#timer) this.#wake(0)
  }

  #endUntil(now: number): void {
    const open = this.#open
    for (let next = open.peekFront(); next && (!next.expire || next.at <= now); next = open.peekFront())
      open.shift()?.expire?.()
  }

  #wakeAt(at: number, now: number): void {
    // Some fake timers fire without moving the clock.
    this.#timer = this.#runtime.timer(at - now, () => this.#wake(Math.max(at, this.#runtime.now())), this.#keepAlive)
  }

  #wake(now: number): void {
    this.#endUntil(now)
    this.#timer?.cancel()
    this.#timer = undefined
    const next = this.#open.peekFront()
    if (next) this.#wakeAt(next.at, now)
    else this.#onIdle?.()
  }
}
