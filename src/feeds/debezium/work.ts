import type { Subject } from '../../core/change.ts'
import type { Watch } from '../rules.ts'
import { nameOfSubject } from '../rules.ts'

/** What some events ask for. */
export class Work {
  readonly subjects = new Map<string, Subject>()
  /** To be visible before the subjects are invalidated. */
  readonly transactions = new Set<number>()
  /** Some commit's visibility cannot be checked, so the subjects are invalidated twice. */
  isBlind = false

  add(subjects: Iterable<Subject>): void {
    for (const subject of subjects) this.subjects.set(nameOfSubject(subject), subject)
  }

  clear(watches: readonly Watch[]): void {
    this.add(watches.map((watch) => watch.whole()))
    this.isBlind ||= watches.length > 0
  }

  /** Past `limit`, clearing the collections stands in for the details. */
  absorb(other: Work, watches: readonly Watch[], limit: number): void {
    this.add(other.subjects.values())
    this.isBlind ||= other.isBlind
    for (const transaction of other.transactions) {
      if (this.transactions.size < limit) this.transactions.add(transaction)
      else this.isBlind = true
    }
    if (this.subjects.size <= limit) return
    this.subjects.clear()
    this.clear(watches)
  }
}
