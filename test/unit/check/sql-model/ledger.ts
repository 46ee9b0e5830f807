/** Every state that one database's rows have had, and which of them the promises still let a read return. */
import type { Clock } from '../../../../src/check/simulation/process.ts'
import { BrokenPromise } from '../../../../src/check/simulation/system.ts'

/** Each row's value, by id. No two writes give the same one. */
export type Values = Readonly<Record<number, number>>

interface State {
  readonly values: Values
  readonly committedAt: number
  /** The write that made it has resolved. */
  isResolved: boolean
  /** The rows that it changed. */
  readonly ids: readonly number[]
}

/** The oldest state that a read may return, and the promise which says so. */
interface Floor {
  readonly state: number
  readonly promise: string
  readonly reason: string
}

export class Ledger {
  readonly states: State[]
  readonly #clock: Clock
  /** By process, the latest state that the database has shown it. */
  readonly #shown = new Map<string, number>()
  readonly #openReads = new Set<{ readonly process: string; readonly floor: Floor }>()

  constructor(clock: Clock, values: Values) {
    this.#clock = clock
    this.states = [{ values, committedAt: Number.NEGATIVE_INFINITY, isResolved: true, ids: [] }]
  }

  get latest(): number {
    return this.states.length - 1
  }

  get values(): Values {
    return this.states[this.latest].values
  }

  commit(changed: Values): void {
    const ids = Object.keys(changed).map(Number)
    this.states.push({ values: { ...this.values, ...changed }, committedAt: this.#clock.now, isResolved: false, ids })
  }

  noteShown(process: string, state: number): void {
    this.#shown.set(process, Math.max(state, this.#shown.get(process) ?? 0))
  }

  /** Call it as a read begins. What it returns judges the read's value, or with none only ends the read. */
  beginRead(process: string, id: number, lagMs: number): (value: number | undefined) => void {
    const { now } = this.#clock
    const last = (holds: (state: State) => boolean): number => this.states.findLastIndex(holds)
    const floors: Floor[] = [
      {
        state: last(({ isResolved, ids }) => isResolved && ids.includes(id)),
        promise: 'Fresh',
        reason: 'a later write had resolved',
      },
      {
        state: last(({ committedAt }) => committedAt + lagMs <= now),
        promise: lagMs === 0 ? 'Exact on request' : 'Every writer counts',
        reason: `a later write had committed at least ${lagMs} ms`,
      },
      { state: this.#shown.get(process) ?? 0, promise: 'Causal', reason: 'the database had shown it a later state' },
    ]
    const read = { process, floor: floors.reduce((one, other) => (other.state > one.state ? other : one)) }
    this.#openReads.add(read)
    return (value) => {
      this.#openReads.delete(read)
      if (value === undefined) return
      const newest = last(({ values }) => values[id] === value)
      if (newest < 0) throw new BrokenPromise('Same answer', `${process} read ${value}, which row ${id} never had.`)
      const broken = floors.find(({ state }) => state > newest)
      if (!broken) return
      const message = `${process} read ${value} of row ${id}, though ${broken.reason} before the read began.`
      throw new BrokenPromise(broken.promise, message)
    }
  }

  fingerprint(): string {
    const reads = [...this.#openReads].map(({ process, floor }) => process + floor.state)
    return JSON.stringify([this.states, [...this.#shown], reads])
  }
}
