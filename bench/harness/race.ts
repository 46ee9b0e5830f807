import type { LibraryOptions } from '../libraries/library.ts'
import type { Case, Comparison, Figure, Settings } from './case.ts'
import { startProcess } from './process.ts'
import { scoreOf } from './report.ts'
import type { Assignment, serve, Workload } from './workloads.ts'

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
const PROFILE_MS = 2000
const WORKLOADS = new URL('./workloads.ts', import.meta.url).href

type Entrant = Omit<Assignment, 'prefix' | 'client' | 'pipelining'> & { readonly label: string }

/** Times each entrant in a process of its own, taking turns, in an order that rotates between rounds. */
export async function race(name: string, entrants: Entrant[], settings: Settings): Promise<Figure[]> {
  const { client, durationMs } = settings
  const lanes = await Promise.all(
    entrants.map(async (entrant, index) => {
      const pipelining = entrant.callers > 1 || entrant.operation === 'batch'
      const remote = await startProcess<typeof serve>(WORKLOADS, {
        ...entrant,
        client,
        pipelining,
        prefix: `b${index}`,
      })
      return { entrant, remote, samples: [] as number[], wrong: undefined as string | undefined }
    }),
  )
  try {
    // Round 0 warms up.
    for (let round = 0; round <= settings.rounds; round++) {
      for (let turn = 0; turn < lanes.length; turn++) {
        const lane = lanes[(round + turn) % lanes.length]
        try {
          const rate = await lane.remote.call('run', durationMs)
          if (round > 0) lane.samples.push(rate)
        } catch (error) {
          lane.wrong ??= (error as Error).message
        }
      }
    }
    const ours = lanes.find(({ entrant }) => entrant.library === 'unstale')
    if (settings.profile) await ours?.remote.call('profile', name, PROFILE_MS)
  } finally {
    await Promise.all(lanes.map(({ remote }) => remote.stop()))
  }
  return lanes.map(({ entrant, samples, wrong }) => ({ label: entrant.label, unit: 'ops/s', samples, wrong }))
}

export interface PeerRace extends Workload, Pick<LibraryOptions, 'near'> {
  readonly name: string
  readonly title: string
  /** Times the best peer; for near hits, times node-redis's client-side cache. */
  readonly target: number
}

export function ratio(ours: Figure, other: Figure, atLeast?: number, role = ''): Comparison {
  return { label: `${ours.label} / ${other.label}${role}`, value: scoreOf(ours) / scoreOf(other), unit: 'x', atLeast }
}

export async function racePeers(spec: PeerRace, server: Pick<LibraryOptions, 'url' | 'cluster'>, settings: Settings) {
  const { near, target } = spec
  const entrants = LIBRARIES.filter(
    (library) => settings.libraries.length === 0 || settings.libraries.includes(library),
  )
    .filter((library) => !(near && ONE_TIER.includes(library)))
    // Without its client-side cache, node-redis is no peer but plain commands, shown for scale.
    .map((library) => ({ ...spec, ...server, library, label: library === 'node-redis' && !near ? 'bare' : library }))
  const figures = await race(spec.name, entrants, settings)

  const ours = figures.find(({ label }) => label === 'unstale')
  const peers = figures.filter((figure) => figure !== ours && figure.label !== 'bare' && !figure.wrong)
  const [best] = peers.toSorted((a, b) => scoreOf(b) - scoreOf(a))
  const yardstick = near ? peers.find(({ label }) => label === 'node-redis') : best
  const comparisons = [...new Set([yardstick, best])].flatMap((peer) =>
    ours && peer ? ratio(ours, peer, peer === yardstick ? target : undefined, peer === best ? ' (best peer)' : '') : [],
  )
  return { figures, comparisons }
}

export function peerCase(spec: PeerRace): Case {
  const { name, title } = spec
  return { name, title, profilesItself: true, run: ({ url }, settings) => racePeers(spec, { url }, settings) }
}
