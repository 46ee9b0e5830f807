import type { Comparison, Figure, Settings } from './case.ts'
import { scoreOf } from './report.ts'

/** A peer whose first timed round is below this share of another peer's sits the rest out. */
const CUT = 0.6
/** Longer warm-ups are taken in parts, or the first lane would lie idle until it gave up its near copies. */
const LONGEST_TURN_MS = 6000

export interface Turn {
  readonly rate: number
  readonly details: Record<string, number>
}

export interface Contender {
  readonly label: string
  /** A reference is no rival, and is shown for scale. It has one warm-up and two timed rounds at most. */
  readonly role: 'ours' | 'peer' | 'reference'
}

export interface Lane extends Contender {
  run(ms: number): Promise<Turn>
}

export const chosen = <T extends Contender>(all: T[], { lanes }: Settings): T[] =>
  all.filter(({ label }) => lanes.length === 0 || lanes.includes(label))

/** The lanes take turns, in an order that rotates between rounds, after one in which their code is compiled. */
export async function takeTurns(lanes: Lane[], { rounds, durationMs, peers }: Settings, warmUpMs: number) {
  const figures = lanes.map(({ label, role }) => ({
    label,
    role,
    unit: 'ops/s',
    samples: [] as number[],
    details: {} as Record<string, number[]>,
    wrong: undefined as string | undefined,
  }))
  const isBeaten = (figure: (typeof figures)[number]) =>
    peers === 'all' && figure.role === 'peer' && scoreOf(figure) < CUT * scoreOf(fastest(figures, 'peer'))
  const warmUps = Math.ceil(warmUpMs / LONGEST_TURN_MS)
  for (let round = 1 - warmUps; round <= rounds; round++) {
    for (let turn = 0; turn < lanes.length; turn++) {
      const index = (Math.max(round, 0) + turn) % lanes.length
      const figure = figures[index]
      if (figure.wrong || (round > 1 && isBeaten(figure)) || ((round < 0 || round > 2) && figure.role === 'reference'))
        continue
      try {
        const { rate, details } = await lanes[index].run(round <= 0 ? warmUpMs / warmUps : durationMs)
        if (round <= 0) continue
        figure.samples.push(rate)
        for (const [name, value] of Object.entries(details))
          figure.details[name] = [...(figure.details[name] ?? []), value]
      } catch (error) {
        figure.wrong = (error as Error).message
      }
    }
  }
  return figures
}

export const fastest = (figures: (Figure & Contender)[], role: Contender['role']): Figure | undefined =>
  figures.filter((figure) => figure.role === role && !figure.wrong).toSorted((a, b) => scoreOf(b) - scoreOf(a))[0]

/** None if either did not run. */
export const against = (ours: Figure | undefined, peer: Figure | undefined, atLeast?: number): Comparison[] =>
  ours && peer && !peer.wrong
    ? [{ label: ours.label, value: scoreOf(ours) / scoreOf(peer), unit: 'x', peer: peer.label, atLeast }]
    : []
