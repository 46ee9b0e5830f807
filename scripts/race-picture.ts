// Draws the explorer's failing schedule of cache-aside: node --import tsx scripts/race-picture.ts > docs/race.svg
import { fileURLToPath } from 'node:url'
import { checkPattern } from '../src/check/catalogue.ts'
import { PATTERNS } from '../src/check/patterns.ts'

const WIDTH = 720
const ROW = 44
const TOP = 78
const LANES = { reader: 156, writer: 380 }
const STATES = { database: 545, cache: 650 }
// The picture brings its own background, since a page's theme need not be the system's.
const STYLE = `text { font: 15px system-ui, sans-serif; fill: #1f2328; text-anchor: middle }
.paper { fill: #fff; stroke: #d1d9e0 } line { stroke: #d1d9e0; stroke-width: 2 }
.event { fill: #eaf2ff; stroke: #3b74d8; stroke-width: 1.5 } .bold { font-weight: 700 } .faint { fill: #6e7781 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117; stroke: #3d444d } line { stroke: #3d444d }
  .event { fill: #14294d } .faint { fill: #9198a1 }
}
.event.stale { fill: #cf222e; stroke: #cf222e } text.stale { fill: #fff; font-weight: 700 }`

const text = (x: number, y: number, content: string | number, style = '') =>
  `<text x="${x}" y="${y + 5}" class="${style}">${content}</text>`
const box = (x: number, y: number, width: number, style: string) =>
  `<rect x="${x - width / 2}" y="${y - 15}" width="${width}" height="30" rx="7" class="event ${style}"/>`

export async function racePicture(): Promise<string> {
  const { timeline, violation } = await checkPattern(PATTERNS.find(({ name }) => name === 'cache-aside'))
  const { steps } = timeline
  const bottom = TOP + ROW * (steps.length - 0.5)
  const rows = steps.flatMap(({ lane, text: event, state, isStale }, index) => {
    const y = TOP + ROW * index
    const mark = isStale ? 'stale' : ''
    const states = Object.entries(STATES).map(([name, x]) => {
      if (isStale && name === 'cache') return box(x, y, 84, mark) + text(x, y, `${state[name]}, stale`, mark)
      return text(x, y, state[name], state[name] === (steps[index - 1] ?? steps[0]).state[name] ? 'faint' : 'bold')
    })
    return [
      text(26, y, index + 1, 'faint'),
      box(LANES[lane], y, 216, mark),
      text(LANES[lane], y, event, mark),
      ...states,
    ]
  })
  return `${[
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" viewBox="0 0 ${WIDTH} ${bottom + 48}" role="img">`,
    `<title>The cache-aside race: ${steps.map(({ lane, text }) => `${lane}: ${text}`).join('; ')}</title>`,
    `<style>${STYLE}</style>`,
    `<rect x="0.5" y="0.5" width="${WIDTH - 1}" height="${bottom + 47}" rx="10" class="paper"/>`,
    ...Object.entries({ ...LANES, ...STATES }).map(([name, x]) => text(x, 30, name, 'bold')),
    ...Object.values(LANES).map((x) => `<line x1="${x}" y1="48" x2="${x}" y2="${bottom}"/>`),
    ...rows,
    text(WIDTH / 2, bottom + 22, violation.message),
    '</svg>',
  ].join('\n')}\n`
}

if (process.argv[1] === fileURLToPath(import.meta.url)) process.stdout.write(await racePicture())
