import type { Own, Pattern, PatternEvent, Shared } from './patterns.ts'
import type { Problem, Run } from './search.ts'
import type { Step } from './timeline.ts'

interface Participant {
  readonly lane: string
  readonly left: PatternEvent[]
  readonly own: Own
}

function staleAtEnd({ cache, database }: Shared): string | undefined {
  if (cache === undefined || cache === database) return undefined
  return `The database holds ${database}, and the cache keeps ${cache} until it expires.`
}

export class PatternRun implements Run {
  readonly faults = 0
  readonly safeMove = undefined
  length = 0
  readonly #pattern: Pattern
  readonly #steps: Step[] | undefined
  readonly #participants: readonly Participant[]
  readonly #shared: Shared = { database: 0, replica: 0, cache: undefined, generation: 0, newest: 0, acknowledged: 0 }

  constructor(pattern: Pattern, steps?: Step[]) {
    this.#pattern = pattern
    this.#steps = steps
    this.#participants = Object.entries(pattern.participants).map(([lane, events]) => ({
      lane,
      left: [...events],
      own: { value: 0, ticket: 0, mayStore: false },
    }))
  }

  /** Those whose next event is possible, in the order of their moves. */
  get ready(): Participant[] {
    return this.#participants.filter(({ left }) => left[0]?.isPossible?.(this.#shared))
  }

  get moves(): number {
    return this.ready.length
  }

  get isVoid(): boolean {
    return this.#participants.some(({ left }) => left.length > 0)
  }

  get problem(): Problem | undefined {
    const message = this.isVoid ? undefined : (this.#pattern.flaw ?? staleAtEnd)(this.#shared)
    return message === undefined ? undefined : { promise: this.#pattern.flaw ? 'No lost write' : 'Fresh', message }
  }

  actorOf(move: number): string {
    return this.ready[move].lane
  }

  take(move: number): void {
    const { lane, left, own } = this.ready[move]
    const { name, apply } = left.shift() as PatternEvent
    const remark = apply(this.#shared, own)
    this.length++
    const shown = ['database', 'cache', ...(this.#pattern.shows ?? [])] as const
    const state = Object.fromEntries(shown.map((member) => [member, `${this.#shared[member] ?? 'empty'}`]))
    this.#steps?.push({ lane, text: remark ? `${name} ${remark}` : name, state, isStale: false })
  }

  fingerprint(): string {
    return JSON.stringify([this.#shared, this.#participants.map(({ left, own }) => [left.length, own])])
  }
}
