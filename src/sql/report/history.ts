/** The reads of a process over time, in a bounded number of periods. */
import { type Counts, OUTCOMES, readsOf, totalOf } from '../statement-stats.ts'

export interface Period extends Counts {
  /** In milliseconds since 1970. */
  readonly from: number
  to: number
}

const MAX_PERIODS = 120

export class History {
  periods: Period[] = []
  #periodMs = 1_000
  #last: { readonly at: number; readonly total: Counts } | undefined

  /** Takes the counts since the process began, and says whether they have changed. */
  add(at: number, statements: readonly Counts[]): boolean {
    const total = totalOf(statements)
    const last = this.#last
    this.#last = { at, total }
    if (!last) return false
    let period = this.periods.at(-1)
    if (!period || period.to - period.from >= this.#periodMs * 0.9) {
      period = { from: last.at, to: at, hits: 0, misses: 0, passes: 0 }
      this.periods.push(period)
    }
    period.to = Math.max(period.to, at)
    // A total falls when rare statements are forgotten.
    for (const outcome of OUTCOMES) period[outcome] += Math.max(0, total[outcome] - last.total[outcome])
    if (this.periods.length > MAX_PERIODS) this.#halve()
    return readsOf(total) !== readsOf(last.total)
  }

  #halve(): void {
    this.#periodMs *= 2
    this.periods = this.periods.flatMap((first, index, all) => {
      const pair = all.slice(index, index + 2)
      return index % 2 === 0 ? { from: first.from, to: (pair[1] ?? first).to, ...totalOf(pair) } : []
    })
  }
}
