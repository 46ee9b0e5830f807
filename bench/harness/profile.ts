import { writeFileSync } from 'node:fs'
import { Session } from 'node:inspector/promises'

const LINES_SHOWN = 30

/** Writes `<name>.cpuprofile`, which Chrome's DevTools open, and prints where most time went. */
export async function profiled<T>(name: string, task: () => Promise<T>): Promise<T> {
  const session = new Session()
  session.connect()
  await session.post('Profiler.enable')
  await session.post('Profiler.start')
  const result = await task()
  const { profile } = await session.post('Profiler.stop')
  session.disconnect()
  writeFileSync(`${name}.cpuprofile`, JSON.stringify(profile))

  const hits = new Map<string, number>()
  for (const { callFrame, hitCount = 0 } of profile.nodes) {
    const file = callFrame.url.replace(/.*\/node_modules\/|.*\/(?=dist\/|bench\/)/, '')
    const place = `${callFrame.functionName || '(anonymous)'} ${file && `${file}:${callFrame.lineNumber + 1}`}`
    hits.set(place, (hits.get(place) ?? 0) + hitCount)
  }
  const total = [...hits.values()].reduce((sum, count) => sum + count)
  console.error(`\nSelf time, from ${name}.cpuprofile:`)
  for (const [place, count] of [...hits].sort((a, b) => b[1] - a[1]).slice(0, LINES_SHOWN)) {
    console.error(`${((count / total) * 100).toFixed(1).padStart(6)}%  ${place}`)
  }
  return result
}
