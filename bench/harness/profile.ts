import { writeFileSync } from 'node:fs'
import type { Profiler } from 'node:inspector'
import { Session } from 'node:inspector/promises'
import { nowMs } from './numbers.ts'

/** On the clock of `nowMs`. */
export interface Span {
  readonly from: number
  readonly to: number
}

function keepSamplesWithin(profile: Profiler.Profile, spans: readonly Span[], endedAt: number): void {
  const { samples = [], timeDeltas = [] } = profile
  let at = endedAt - (profile.endTime - profile.startTime) / 1000
  const isKept = timeDeltas.map((deltaUs) => {
    at += deltaUs / 1000
    return spans.some(({ from, to }) => from <= at && at <= to)
  })
  profile.samples = samples.filter((_, index) => isKept[index])
  profile.timeDeltas = timeDeltas.filter((_, index) => isKept[index])
  profile.endTime = profile.timeDeltas.reduce((sum, deltaUs) => sum + deltaUs, profile.startTime)
}

function printTop({ nodes, samples = [] }: Profiler.Profile, lines: number, isByFile: boolean): void {
  const places = new Map(
    nodes.map(({ id, callFrame: { url, functionName, lineNumber } }) => {
      const file = url.replace(/.*\/node_modules\/|.*\/(?=dist\/|bench\/)/, '')
      const place = `${functionName || '(anonymous)'} ${file && `${file}:${lineNumber + 1}`}`
      return [id, (isByFile && file) || place]
    }),
  )
  const hits = new Map<string | undefined, number>()
  for (const id of samples) hits.set(places.get(id), (hits.get(places.get(id)) ?? 0) + 1)
  for (const [place, count] of [...hits].sort((a, b) => b[1] - a[1]).slice(0, lines)) {
    console.error(`${((count / samples.length) * 100).toFixed(1).padStart(6)}%  ${place}`)
  }
}

/**
 * Gives the way to stop, which writes `<name>.cpuprofile` for Chrome's DevTools and prints where most time went. With
 * `spans`, it leaves out the checks between them.
 */
export async function startProfile() {
  const session = new Session()
  session.connect()
  await session.post('Profiler.enable')
  await session.post('Profiler.setSamplingInterval', { interval: 250 })
  await session.post('Profiler.start')
  return async (name: string, spans?: readonly Span[]): Promise<void> => {
    const endedAt = nowMs()
    const { profile } = await session.post('Profiler.stop')
    session.disconnect()
    if (spans) keepSamplesWithin(profile, spans, endedAt)
    writeFileSync(`${name}.cpuprofile`, JSON.stringify(profile))
    console.error(`\nSelf time by function, from ${name}.cpuprofile:`)
    printTop(profile, 30, false)
    console.error('By file:')
    printTop(profile, 12, true)
  }
}

/** The task fills in `spans`. */
export async function profiled<T>(name: string, task: () => Promise<T>, spans?: readonly Span[]): Promise<T> {
  const endProfile = await startProfile()
  const result = await task()
  await endProfile(name, spans)
  return result
}
