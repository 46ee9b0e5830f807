import type { Case, Comparison, Figure, Settings } from './case.ts'
import { withProcesses } from './process.ts'
import { scoreOf } from './report.ts'
import type { Assignment, serve, Turn } from './workloads.ts'

export const LIBRARIES = [
  'unstale',
  'bentocache',
  'cache-manager',
  'cacheable',
  'async-cache-dedupe',
  'cachified',
  'node-redis',
]
/** These can keep values in Redis or in the process, but not in both. */
const ONE_TIER = ['async-cache-dedupe', 'cachified']
/** Of one round, so that every library is timed as compiled code. */
const WARM_UP_ROUNDS = 4
const PROFILE_MS = 2000
const WORKLOADS = new URL('./workloads.ts', import.meta.url).href

/** A peer whose first timed round is below this share of another peer's sits the rest out. */
const CUT = 0.6

export type Entrant = Omit<Assignment, 'prefix' | 'client' | 'pipelining'> & {
  readonly label: string
  readonly client?: Settings['client']
}

export interface Lane {
  readonly label: string
  readonly isPeer: boolean
  run(ms: number): Promise<Turn>
}

/** The lanes take turns, in an order that rotates between rounds. */
export async function takeTurns(lanes: Lane[], { rounds, durationMs }: Settings): Promise<Figure[]> {
  const figures = lanes.map(({ label }) => ({
    label,
    unit: 'ops/s',
    samples: [] as number[],
    details: {} as Record<string, number[]>,
    wrong: undefined as string | undefined,
  }))
  const bestPeer = () => Math.max(...figures.map((figure, index) => (lanes[index].isPeer ? scoreOf(figure) : 0)))
  // Round 0 warms up.
  for (let round = 0; round <= rounds; round++) {
    for (let turn = 0; turn < lanes.length; turn++) {
      const index = (round + turn) % lanes.length
      const figure = figures[index]
      if (figure.wrong || (round > 1 && lanes[index].isPeer && scoreOf(figure) < CUT * bestPeer())) continue
      try {
        const { rate, details } = await lanes[index].run(round === 0 ? WARM_UP_ROUNDS * durationMs : durationMs)
        if (round === 0) continue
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

/** Times each entrant in a process of its own. */
export async function race(name: string, entrants: Entrant[], settings: Settings): Promise<Figure[]> {
  const assignments = entrants.map((entrant, index) => ({
    client: settings.client,
    pipelining: entrant.callers > 1 || entrant.batch !== undefined,
    prefix: `b${index}_`,
    ...entrant,
  }))
  return withProcesses<typeof serve, Figure[]>(WORKLOADS, assignments, async (remotes) => {
    const lanes = entrants.map(({ label, library }, index) => ({
      label,
      isPeer: library !== 'unstale' && label !== 'bare',
      run: (ms: number) => remotes[index].call('run', ms),
    }))
    const figures = await takeTurns(lanes, settings)
    if (settings.profile)
      await remotes[entrants.findIndex(({ library }) => library === 'unstale')]?.call('profile', name, PROFILE_MS)
    return figures
  })
}

export interface PeerRace extends Omit<Entrant, 'label' | 'library' | 'url'> {
  readonly name: string
  readonly title: string
  /** Times the best peer; for near hits, times node-redis's client-side cache. */
  readonly target?: number
  /** Those that can be the best. Default: all. */
  readonly peers?: readonly string[]
  /** Set-ups of unstale, by label. Default: one. */
  readonly ours?: Readonly<Record<string, Partial<Entrant>>>
}

export function ratio(ours: Figure, other: Figure, atLeast?: number): Comparison {
  return { label: `${ours.label} / ${other.label}`, value: scoreOf(ours) / scoreOf(other), unit: 'x', atLeast }
}

export const fastest = (figures: Figure[]): Figure | undefined =>
  figures.filter(({ wrong }) => !wrong).toSorted((a, b) => scoreOf(b) - scoreOf(a))[0]

export const isChosen = (library: string, { libraries }: Settings): boolean =>
  libraries.length === 0 || libraries.includes(library)

export async function racePeers(
  spec: PeerRace,
  server: Pick<Entrant, 'url' | 'cluster' | 'nodes'>,
  settings: Settings,
) {
  const { near, target, peers = LIBRARIES.slice(1), ours = { unstale: {} } } = spec
  const entrants = [
    ...Object.entries(ours).map(([label, setUp]) => ({ ...spec, ...server, ...setUp, library: 'unstale', label })),
    ...peers
      .filter((library) => !(near && ONE_TIER.includes(library)))
      // Without its client-side cache, node-redis is no peer but plain commands, shown for scale.
      .map((library) => ({ ...spec, ...server, library, label: library === 'node-redis' && !near ? 'bare' : library })),
  ].filter(({ library }) => isChosen(library, settings))
  const figures = await race(spec.name, entrants, settings)

  const others = figures.filter(({ label, wrong }) => !(label in ours) && !wrong)
  const best = fastest(others.filter(({ label }) => label !== 'bare')) ?? others[0]
  const yardstick = (near && target && others.find(({ label }) => label === 'node-redis')) || best
  const comparisons = figures
    .filter(({ label }) => label in ours)
    .flatMap((figure) =>
      [...new Set([yardstick, best])].flatMap((peer) =>
        peer
          ? {
              ...ratio(figure, peer, peer === yardstick && peer.label !== 'bare' ? target : undefined),
              againstPeer: true,
            }
          : [],
      ),
    )
  return { figures, comparisons }
}

export function peerCase(spec: PeerRace): Case {
  const { name, title } = spec
  return { name, title, profilesItself: true, run: ({ url }, settings) => racePeers(spec, { url }, settings) }
}
