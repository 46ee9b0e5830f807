import type { Comparison, Figure } from '../harness/case.ts'
import { median, show } from '../harness/numbers.ts'
import { isMet, type Result, scoreOf, spreadOf, targetOf } from '../harness/report.ts'

/** A result, with how it was measured. */
export interface Kept extends Result {
  readonly conditions: string
}

const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replace(/[|<]/g, '\\$&')).join(' | ')} |`
const table = (head: string[], rows: string[][]): string =>
  rows.length === 0 ? 'None.' : [line(head), `|${'---|'.repeat(head.length)}`, ...rows.map(line)].join('\n')

const amount = ({ value, unit }: Comparison): string => `${show(value)}${{ x: '×', '%': '%' }[unit] ?? ` ${unit}`}`
const target = (comparison: Comparison): string => targetOf(comparison).replace('>=', '≥').replace('<=', '≤')
const measured = (figure: Figure): string => `${show(scoreOf(figure))} ${figure.unit} ${spreadOf(figure)}`.trim()

function comparisons(results: Kept[], isShown: (comparison: Comparison) => boolean): string {
  const rows = results.flatMap(({ name, title, comparisons }) =>
    comparisons
      .filter(isShown)
      .map((comparison, index) => [
        index === 0 ? `${title} (\`${name}\`)` : '',
        comparison.label,
        amount(comparison),
        `${target(comparison)}${isMet(comparison) === false ? ', **missed**' : ''}`,
      ]),
  )
  return table(['Case', 'Comparison', 'Result', 'Target'], rows)
}

/** One row for each figure, and a column for each detail that any of them has. */
function figures(results: Kept[]): string {
  const details = [
    ...new Set(results.flatMap((result) => result.figures.flatMap((figure) => Object.keys(figure.details ?? {})))),
  ]
  const rows = results.flatMap(({ name, figures, error }) =>
    error
      ? [[`\`${name}\``, '', `FAILED: ${error.split('\n')[0]}`, ...details.map(() => '')]]
      : figures.map((figure, index) => [
          index === 0 ? `\`${name}\`` : '',
          figure.label,
          measured(figure),
          ...details.map((detail) => (figure.details?.[detail] ? show(median(figure.details[detail])) : '')),
        ]),
  )
  return table(['Case', 'Of', 'Median (range)', ...details], rows)
}

function conditions(results: Kept[]): string {
  const distinct = [...new Set(results.map((result) => result.conditions))]
  const namesOf = (text: string) =>
    results.filter((result) => result.conditions === text).map(({ name }) => `\`${name}\``)
  const [usual, ...others] = distinct.sort((a, b) => namesOf(b).length - namesOf(a).length)
  return [usual, ...others.map((text) => `For ${namesOf(text).join(', ')}: ${text}`)].join('\n\n')
}

export const isHeadline = (comparison: Comparison): boolean =>
  comparison.againstPeer === true && comparison.atLeast !== undefined

/** The text between each pair of markers on the page. */
export function sections(results: Kept[]): Record<string, string> {
  const isMix = ({ name }: Kept) => name.startsWith('mix-')
  const isOpenLoop = ({ name }: Kept) => name.startsWith('arrivals-')
  const isRace = (result: Kept) => result.figures.some(({ details }) => details)
  return {
    conditions: conditions(results),
    targets: comparisons(results, isHeadline),
    losses: comparisons(results, (each) => isMet(each) === false || (each.againstPeer === true && each.value < 1)),
    mixes: figures(results.filter(isMix)),
    arrivals: figures(results.filter(isOpenLoop)),
    peers: comparisons(results, (each) => each.againstPeer === true && !isHeadline(each)),
    limits: comparisons(results, (each) => !each.againstPeer),
    races: figures(results.filter((result) => isRace(result) && !isMix(result) && !isOpenLoop(result))),
    others: figures(results.filter((result) => !isRace(result) && !isMix(result) && !isOpenLoop(result))),
  }
}
