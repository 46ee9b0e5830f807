/** The report as one HTML page, which has no script and loads nothing. */
import type { StatementStats } from '../../contract/api.ts'
import { OUTCOMES, readsOf, totalOf, withoutColumns } from '../statement-stats.ts'
import { adviceOf, causesOf, savedMsOf, top } from './findings.ts'
import type { Period } from './history.ts'
import { type Content, html, type Markup } from './markup.ts'

const ROWS = 10
const SHORT_STATEMENT = 160
const CHART = { width: 1000, height: 160 }
const LABELS = { hits: 'Hits', misses: 'Misses', passes: 'Passed through' }

const STYLE = html`
  :root { color-scheme: light dark; --line: #8884; font: 15px/1.45 system-ui, sans-serif }
  body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
  h1, h2 { margin: 2rem 0 .25rem } h2 { font-size: 1.15rem } p { margin: .25rem 0 .75rem }
  .note, dt, th { color: color-mix(in srgb, currentColor 70%, transparent) }
  dl { display: flex; flex-wrap: wrap; gap: 1rem 3rem; margin: 1.5rem 0 } dd { margin: 0; font-size: 1.7rem }
  table { width: 100%; border-collapse: collapse } th { font-weight: 500 }
  th, td { padding: .4rem .6rem; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top }
  .figure { text-align: right; white-space: nowrap; width: 1%; font-variant-numeric: tabular-nums }
  code { font-size: .85rem; overflow-wrap: anywhere } td > code { display: block } summary { cursor: pointer }
  details[open] summary code { display: none }
  svg { display: block; width: 100%; height: 10rem; border-bottom: 1px solid var(--line) }
  .hits { --colour: #1a9e77 } .misses { --colour: #e6a117 } .passes { --colour: #8590a6 }
  rect { fill: var(--colour) } .axis { display: flex; justify-content: space-between; gap: 1rem }
  .axis b { font-weight: 400; margin: 0 .5rem } .axis b::before { content: "■ "; color: var(--colour) }`

const count = (value: number): string => Math.round(value).toLocaleString('en-US')
const percent = (part: number, whole: number): string => `${whole > 0 ? Math.round((100 * part) / whole) : 0}%`
const time = (ms: number): string =>
  ms < 9_999 ? `${ms < 10 ? ms.toFixed(1) : count(ms)} ms` : `${count(ms / 1000)} s`
const moment = (at: number): string => `${new Date(at).toISOString().slice(0, 19).replace('T', ' ')} UTC`

function statementOf({ shape }: StatementStats): Markup {
  if (shape.length <= SHORT_STATEMENT) return html`<code>${shape}</code>`
  const short = withoutColumns(shape)
  const cut = short.length > SHORT_STATEMENT ? `${short.slice(0, SHORT_STATEMENT)}…` : short
  return html`<details><summary><code>${cut}</code></summary><code>${shape}</code></details>`
}

/** The first columns hold text, and the `figures` follow. */
function table<Row>(
  rows: readonly Row[],
  texts: Record<string, (row: Row) => Content>,
  figures: Record<string, (row: Row) => string>,
): Markup {
  if (rows.length === 0) return html`<p>Nothing so far.</p>`
  const columns = Object.entries({ ...texts, ...figures }).map(([name, cell]) => ({
    name,
    cell,
    kind: name in figures ? 'figure' : 'text',
  }))
  const lineOf = (row: Row): Markup =>
    html`<tr>${columns.map(({ cell, kind }) => html`<td class="${kind}">${cell(row)}</td>`)}</tr>`
  return html`<table>
    <thead><tr>${columns.map(({ name, kind }) => html`<th class="${kind}">${name}</th>`)}</tr></thead>
    <tbody>${rows.slice(0, ROWS).map(lineOf)}</tbody>
  </table>`
}

function chart(periods: readonly Period[]): Markup {
  if (!periods.some(readsOf)) return html`<p>No read has been made since the report began.</p>`
  const [from, to] = [periods[0].from, (periods.at(-1) as Period).to]
  const secondsOf = (period: Period): number => Math.max(1, (period.to - period.from) / 1000)
  const peak = Math.max(...periods.map((period) => readsOf(period) / secondsOf(period)))
  const step = CHART.width / periods.length
  const bars = periods.map((period, index) => {
    let y = CHART.height
    const parts = OUTCOMES.filter((outcome) => period[outcome] > 0).map((outcome) => {
      const height = (CHART.height * period[outcome]) / secondsOf(period) / peak
      y -= height
      const [left, above, wide, high] = [index * step, y, step - 1, height].map((length) => length.toFixed(1))
      return html`<rect class="${outcome}" x="${left}" y="${above}" width="${wide}" height="${high}"/>`
    })
    return html`<g><title>${moment(period.from)}: ${count(period.hits)} hits in ${count(readsOf(period))} reads</title>${parts}</g>`
  })
  return html`<p class="note">The highest bar is ${count(peak)} reads a second.</p>
    <svg role="img" aria-label="Reads over time" viewBox="0 0 ${CHART.width} ${CHART.height}" preserveAspectRatio="none">${bars}</svg>
    <p class="axis note"><span>${moment(from)}</span>
      <span>${OUTCOMES.map((outcome) => html`<b class="${outcome}">${LABELS[outcome]}</b>`)}</span><span>${moment(to)}</span></p>`
}

const section = (title: string, note: string, content: Markup): Markup =>
  html`<section aria-label="${title}"><h2>${title}</h2>${note && html`<p class="note">${note}</p>`}${content}</section>`

export function pageOf(statements: readonly StatementStats[], periods: readonly Period[], pid: number): string {
  const total = totalOf(statements)
  const sum = (of: (statement: StatementStats) => number): number => statements.reduce((all, one) => all + of(one), 0)
  const summary = {
    Reads: count(readsOf(total)),
    ...Object.fromEntries(OUTCOMES.map((outcome) => [LABELS[outcome], percent(total[outcome], readsOf(total))])),
    'Database time saved': time(sum(savedMsOf)),
    'Database time spent': time(sum(({ missMs, passMs }) => missMs + passMs)),
  }
  const sections = [
    section('Reads over time', '', chart(periods)),
    section(
      'What would help',
      '',
      table(
        adviceOf(statements),
        { Advice: ({ text, command }) => [text, command ? html`<code>${command}</code>` : ''] },
        { 'Time at stake': ({ ms }) => time(ms) },
      ),
    ),
    section(
      'The dearest statements that pass through',
      'These reads went to the database, and their results were not stored.',
      table(
        top(statements, ({ passMs }) => passMs),
        { Statement: statementOf, 'Why the last one did': ({ reason }) => reason ?? '' },
        { Reads: ({ passes }) => count(passes), Time: ({ passMs }) => time(passMs) },
      ),
    ),
    section(
      'The dearest misses',
      'A statement that depends on a whole table is invalidated by writes to any of its rows.',
      table(
        top(statements, ({ missMs }) => missMs),
        { Statement: statementOf, 'Whole tables': ({ wholeTables }) => wholeTables.join(', ') },
        { Misses: ({ misses }) => count(misses), Time: ({ missMs }) => time(missMs) },
      ),
    ),
    section(
      'What invalidated the most results',
      '',
      table(causesOf(statements), { Cause: ([cause]) => cause }, { Results: ([, results]) => count(results) }),
    ),
    section(
      'The statements that saved the most',
      "The time saved is an estimate: each hit counts as long as the statement's average miss.",
      table(
        top(statements, savedMsOf),
        { Statement: statementOf },
        { Hits: ({ hits }) => count(hits), Saved: (statement) => time(savedMsOf(statement)) },
      ),
    ),
  ]
  return html`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>unstale: the query cache</title>
<style>${STYLE}</style>
<h1>The query cache</h1>
<p class="note">Process ${pid}, at ${moment(periods.at(-1)?.to ?? Date.now())}. Times run from the call to the server's answer.</p>
<dl>${Object.entries(summary).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
${sections}
</html>
`.source
}
