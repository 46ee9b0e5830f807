import { GROUPS } from '../cases/index.ts'
import type { Comparison, Figure } from '../harness/case.ts'
import { show } from '../harness/numbers.ts'
import { detailOf, scoreOf } from '../harness/report.ts'
import type { Kept } from './results.ts'

type Columns = Record<string, (result: Kept) => string>

const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replace(/[|<]/g, '\\$&')).join(' | ')} |`

function table(results: Kept[], columns: Columns): string {
  if (results.length === 0) return ''
  const head = ['Case', ...Object.keys(columns)]
  const rows = results.map((result) => {
    const fault = result.error ?? result.figures.find(({ wrong }) => wrong)?.wrong
    const cells = Object.values(columns).map((cell, index) =>
      fault ? (index ? '' : `Failed: ${fault.split('\n')[0]}`) : cell(result),
    )
    return line([result.title, ...cells])
  })
  return [line(head), `|${'---|'.repeat(head.length)}`, ...rows].join('\n')
}

const isLost = (comparison: Comparison): boolean => comparison.peer !== undefined && comparison.value < 1

/** In bold if it loses to the peer. */
function amount(comparison: Comparison | undefined): string {
  if (!comparison) return ''
  const { value, unit } = comparison
  const text = `${show(value)}${{ x: '×', '%': '%' }[unit] ?? ` ${unit}`}`
  return isLost(comparison) ? `**${text}**` : text
}

const withPeer = (comparison: Comparison | undefined): string =>
  `${amount(comparison)} ${comparison?.peer ?? ''}`.trim()
const comparisonOf = (result: Kept, label: string) => result.comparisons.find((each) => each.label === label)
const figureOf = (result: Kept, label?: string) => result.figures.find((each) => each.label === label)
const peerOf = (result: Kept) => figureOf(result, result.comparisons[0]?.peer)

/** Ours, then the peer's. */
const pair =
  (detail: string) =>
  (result: Kept): string => {
    const values = [ours(result), peerOf(result)].map((figure) => detailOf(figure, detail))
    return values.every(Number.isNaN)
      ? ''
      : values.map((value) => (Number.isNaN(value) ? '–' : show(value))).join(' / ')
  }

const overPeer =
  (label: string) =>
  (result: Kept): string => {
    const [lane, peer] = [figureOf(result, label), peerOf(result)]
    return lane && peer ? `${show(scoreOf(lane) / scoreOf(peer))}×` : ''
  }

/** A mix runs with near copies and without, and the faster one counts. */
const ours = ({ figures: [first, second] }: Kept): Figure =>
  second?.label === 'no near' && scoreOf(second) > scoreOf(first) ? second : first
const listed = ({ comparisons, figures }: Kept): string =>
  comparisons.length > 0
    ? comparisons.map((each) => `${each.label} ${withPeer(each)}`).join('; ')
    : figures.map((figure) => `${show(scoreOf(figure))} ${figure.unit}`).join('; ')

/** The text between each pair of markers on the page. */
export function sections(results: Kept[]): Record<string, string> {
  const { speed, mixes, calls, values, growth, other } = Object.fromEntries(
    Object.entries(GROUPS).map(([group, cases]) => [
      group,
      results.filter(({ name }) => cases.some((each) => each.name === name)),
    ]),
  )
  const ratio = (label: string) => (result: Kept) => amount(comparisonOf(result, label))
  const peer = (result: Kept) => result.comparisons[0]?.peer ?? ''
  const first = (result: Kept) => amount(result.comparisons[0])
  const heap = { 'Heap bytes a call': pair('heap B/op') }
  const entry = { 'Bytes an entry': pair('B/entry') }
  const costs = { ...heap, 'Redis µs a call': pair('Redis µs/op'), ...entry }
  return {
    // The commit stays in results.jsonl.
    conditions: [...new Set(results.map(({ conditions }) => conditions.replace(/^Commit \w+/, 'Measured')))].join('\n'),
    speed: table(speed, { 'Calls a second': ({ figures }) => show(scoreOf(figures[0])), Peer: peer, Ratio: first }),
    mixes: table(mixes, {
      'Fastest peer': peer,
      'With `invalidate`': ratio('rate'),
      'With `write`': ratio('rate with write'),
      "Peer's stale reads": (result) => `${show(detailOf(peerOf(result), '% stale'))}%`,
    }),
    latency: table(
      [...speed, ...mixes].filter((result) => !Number.isNaN(detailOf(result.figures[0], 'ms p50'))),
      {
        'Median ms': pair('ms p50'),
        'p99 ms': pair('ms p99'),
      },
    ),
    references: table(mixes, {
      'Without near': (result) => withPeer(comparisonOf(result, 'rate without near')),
      Bare: overPeer('bare'),
    }),
    ceilings: table(mixes, {
      Coherent: overPeer('coherent'),
      'Coherent, with `write`': overPeer('coherent, write'),
      Limit: overPeer('limit'),
    }),
    calls: table(calls, {
      Peer: peer,
      ...Object.fromEntries(['ioredis', 'node-redis', 'iovalkey'].map((client) => [client, ratio(client)])),
    }),
    costs: table([...speed, ...calls], costs),
    values: table(values, { Peer: peer, Ratio: first, ...heap, ...entry }),
    growth: table(growth, { Result: listed }),
    other: table(other, { Result: listed }),
  }
}
