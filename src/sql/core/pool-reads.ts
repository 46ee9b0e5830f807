/** Answers a pool's reads before they take a connection, and lets those of one key share a load. */
import type { CapturedContext } from '../../base/runtime.ts'
import type { ReadCall } from './call.ts'
import { type Circumstances, decide } from './decide.ts'
import { obtain, patienceOf, serve } from './reads.ts'

/** Hands a call to the pool, and calls `ended`, if given, once it has its outcome. */
export type Pass = (ended?: () => void) => void

export class PoolReads {
  /** Calls that have had to wait for the cache, and have no answer yet. A pool that is ending drops those in its queue. */
  waiting = 0
  readonly #onIdle: (() => void)[] = []
  readonly #joiners = new Map<string, (() => void)[]>()

  take(call: ReadCall, circumstances: Circumstances, pass: Pass, mayJoin = true): void {
    const { database } = circumstances
    const { runtime } = database.host
    const now = runtime.now()
    database.noteRead(now)
    const decision = decide(call, circumstances, now)
    const key = decision.kind === 'load' && !decision.sampled ? decision.key : undefined
    const joiners = key === undefined ? undefined : this.#joiners.get(key)
    if (decision.kind === 'load' && decision.sampled) database.host.deferSample()
    if (decision.kind === 'serve') serve(database, call, decision, now)
    else if (decision.kind === 'wait' && decision.need === 'check') {
      const resume = this.#hold(runtime.capture(), call, pass, (hasCome, pass) =>
        hasCome ? this.take(call, circumstances, pass, mayJoin) : pass(),
      )
      obtain('check', circumstances, call, resume)
    } else if (joiners && mayJoin) {
      // It looks again when the load has ended, so it is served only what a hit could be.
      const resume = this.#hold(runtime.capture(), call, pass, (_, pass) =>
        this.take(/* @joiner */ call, circumstances, pass, false),
      )
      const deadline = runtime.timer(patienceOf(call), () => resume(false), true)
      joiners.push(() => {
        deadline.cancel()
        resume(true)
      })
    } else if (key === undefined || joiners) pass()
    else {
      const own: (() => void)[] = []
      this.#joiners.set(key, own)
      pass(() => {
        this.#joiners.delete(key)
        for (const resume of own) resume()
      })
    }
  }

  idle(): Promise<void> {
    return new Promise((resolve) => this.#onIdle.push(resolve))
  }

  #hold(
    context: CapturedContext,
    call: ReadCall,
    pass: Pass,
    next: (hasCome: boolean, counted: Pass) => void,
  ): (hasCome: boolean) => void {
    const counted: Pass = (ended) => {
      this.waiting++
      pass(() => {
        ended?.()
        this.#countDown()
      })
    }
    let isWaiting = true
    call.delay()
    this.waiting++
    return (hasCome) => {
      if (!isWaiting) return
      isWaiting = false
      // The pool must see the context of the call, and not that of whatever it waited for.
      context.run(() => next(hasCome, counted))
      this.#countDown()
    }
  }

  #countDown(): void {
    if (--this.waiting === 0) for (const resolve of this.#onIdle.splice(0)) resolve()
  }
}
