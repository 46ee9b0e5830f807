import { GROUPS } from '../cases/index.ts'
import type { Comparison, Figure } from '../harness/case.ts'
import { show } from '../harness/numbers.ts'
import { detailOf, isMet, scoreOf, targetOf } from '../harness/report.ts'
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

/** With its target, and in bold if it misses that or loses to the peer. */
function amount(comparison: Comparison | undefined): string {
  if (!comparison) return ''
  const { value, unit } = comparison
  const text = `${show(value)}${{ x: '×', '%': '%' }[unit] ?? ` ${unit}`}`
  const target = targetOf(comparison).replace('>= ', '≥').replace('<= ', '≤')
  return `${isMet(comparison) === false || isLost(comparison) ? `**${text}**` : text}${target && ` (${target})`}`
}

const withPeer = (comparison: Comparison | undefined): string =>
  `${amount(comparison)} ${comparison?.peer ?? ''}`.trim()
const comparisonOf = (result: Kept, label: string) => result.comparisons.find((each) => each.label === label)
const figureOf = (result: Kept, label?: string) => result.figures.find((each) => each.label === label)
const peerOf = (result: Kept) => figureOf(result, result.comparisons[0]?.peer)

/** Ours, then the peer's. */
const pair =
  (detail: string, oursOf = (result: Kept) => result.figures[0]) =>
  (result: Kept): string => {
    const values = [oursOf(result), peerOf(result)].map((figure) => detailOf(figure, detail))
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

const faster = ({ figures: [near, plain] }: Kept): Figure => (scoreOf(near) >= scoreOf(plain) ? near : plain)
const listed = ({ comparisons, figures }: Kept): string =>
  comparisons.length > 0
    ? comparisons.map((each) => `${each.label} ${withPeer(each)}`).join('; ')
    : figures.map((figure) => `${show(scoreOf(figure))} ${figure.unit}`).join('; ')

function losses(results: Kept[]): string {
  const lost = results.flatMap(({ name, comparisons }) => {
    const [worst] = comparisons.filter(isLost).toSorted((a, b) => a.value - b.value)
    const what = worst?.label.match(/latency|rate/) ? ` in ${worst.label}` : ''
    return worst ? `\`${name}\` (${show(worst.value)}× ${worst.peer}${what})` : []
  })
  return lost.length > 0
    ? `A peer is ahead in these cases, each given at its worst: ${lost.join(', ')}.`
    : 'No peer is ahead in any case.'
}

/** The text between each pair of markers on the page. */
export function sections(results: Kept[]): Record<string, string> {
  const groups = Object.entries(GROUPS).map(([group, cases]): [string, Kept[]] => [
    group,
    results.filter(({ name }) => cases.some((each) => each.name === name)),
  ])
  const { speed, mixes, calls, values, growth, other } = Object.fromEntries(groups)
  const namesUnder = (text: string) =>
    groups.flatMap(([group, all]) => {
      const names = all.filter(({ conditions }) => conditions === text).map(({ name }) => name)
      return names.length > 0 && names.length === all.length ? group : names
    })
  const conditions = [...new Set(results.map((result) => result.conditions))]
  const ratios = (...labels: string[]): Columns =>
    Object.fromEntries(labels.map((label) => [label, (result) => amount(comparisonOf(result, label))]))
  const heap = { 'Heap bytes a call': pair('heap B/op') }
  const redis = { 'Redis µs a call': pair('Redis µs/op'), 'Bytes an entry': pair('B/entry') }
  return {
    conditions: conditions
      .map((text) => (conditions.length > 1 ? `For \`${namesUnder(text).join('`, `')}\`: ${text}` : text))
      .join('\n'),
    speed: table(speed, {
      'Calls a second': ({ figures }) => show(scoreOf(figures[0])),
      'Ratio (target), peer': ({ comparisons }) => comparisons.map(withPeer).join('; '),
      Bare: overPeer('bare'),
      'Median ms': pair('ms p50'),
      'p99 ms': pair('ms p99'),
      ...heap,
      ...redis,
    }),
    mixes: table(mixes, {
      'Calls a second': (result) => show(scoreOf(faster(result))),
      'Ratio (target), peer': (result) => withPeer(comparisonOf(result, 'rate')),
      'Without near': (result) => withPeer(comparisonOf(result, 'rate without near')),
      'Near on / off': (result) => amount(comparisonOf(result, 'near on / off')),
      'With write': (result) => amount(comparisonOf(result, 'rate with write')),
      Bare: overPeer('bare'),
      Coherent: overPeer('coherent'),
      Limit: overPeer('limit'),
      'Median ms': pair('ms p50', faster),
      "Peer's p99 over ours": (result) => amount(comparisonOf(result, 'p99 latency')),
      '% stale': pair('% stale', faster),
    }),
    calls: table(calls, {
      Peer: (result) => peerOf(result)?.label ?? '',
      ...ratios('ioredis', 'node-redis', 'iovalkey'),
      ...heap,
      ...redis,
    }),
    values: table(values, {
      'Ratio, peer': ({ comparisons }) => withPeer(comparisons[0]),
      ...heap,
      'Bytes an entry': pair('B/entry'),
    }),
    growth: table(growth, { 'Result (target)': listed }),
    other: table(other, { 'Result (target)': listed }),
    losses: losses(results),
  }
}
