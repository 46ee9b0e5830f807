/** Draws PostgreSQL's CPU with the cache, as a share of its CPU without. */

export interface Bar {
  readonly title: string
  readonly processes: number
  readonly share: number
}

const [LEFT, FULL, TOP, BAR, GAP] = [130, 480, 56, 17, 12]
const COLOURS = ['#1a7f5a', '#8fcdb6', '#c9e6db']

export function chartOf(bars: readonly Bar[], hasRedis: boolean): string {
  const titles = [...new Set(bars.map(({ title }) => title))]
  const counts = [...new Set(bars.map(({ processes }) => processes))]
  const group = counts.length * BAR + GAP
  const [width, height] = [LEFT + FULL + 70, TOP + titles.length * group + 4]
  const labels = titles.map(
    (title, index) => `<text x="${LEFT - 10}" y="${TOP + (index + 0.5) * group - 2}" text-anchor="end">${title}</text>`,
  )
  const drawn = bars.map(({ title, processes, share }) => {
    const place = counts.indexOf(processes)
    const [y, length] = [TOP + titles.indexOf(title) * group + place * BAR, Math.round(share * FULL)]
    const setUp = processes === 1 ? 'one process' : `${processes} processes${hasRedis ? ' and Redis' : ''}`
    const label = `${share.toFixed(2)} with ${setUp}`
    return `<rect x="${LEFT}" y="${y}" width="${length}" height="${BAR - 2}" fill="${COLOURS[place % COLOURS.length]}"/>
<text x="${LEFT + length + 6}" y="${y + 12}" font-size="12">${label}</text>`
  })
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="14" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">PostgreSQL's CPU for each request, as a share of that with plain pg</text>
<path d="M${LEFT + FULL} ${TOP - 6}V${height - 8}" stroke="#888" stroke-dasharray="4 3"/>
<text x="${LEFT + FULL}" y="${TOP - 11}" font-size="12" text-anchor="end">plain pg</text>
${[...labels, ...drawn].join('\n')}
</svg>
`
}
