import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { chart } from './chart.ts'
import { isHeadline, type Kept, sections } from './tables.ts'

const RESULTS = new URL('../results.jsonl', import.meta.url)
const PAGE = new URL('../../docs/performance.md', import.meta.url)
const CHART = new URL('../../docs/performance.svg', import.meta.url)

const rounded = (_: string, value: unknown) => (typeof value === 'number' ? Number(value.toPrecision(6)) : value)

/** Replaces the kept results of these cases, and redraws the page from all of `names` that have one. */
export function writePage(fresh: Kept[], names: string[]): void {
  const lines = existsSync(RESULTS) ? readFileSync(RESULTS, 'utf8').split('\n').filter(Boolean) : []
  const known: Kept[] = [...fresh, ...lines.map((line) => JSON.parse(line))]
  const results = names.flatMap((name) => known.find((result) => result.name === name) ?? [])
  writeFileSync(RESULTS, results.map((result) => `${JSON.stringify(result, rounded)}\n`).join(''))

  let page = readFileSync(PAGE, 'utf8')
  for (const [name, text] of Object.entries(sections(results))) {
    const between = new RegExp(`(?<=<!-- ${name} -->\n).*?(?=<!-- /${name} -->)`, 's')
    if (!between.test(page))
      throw new Error(`docs/performance.md lacks the markers <!-- ${name} --> and <!-- /${name} -->.`)
    page = page.replace(between, () => `\n${text}\n\n`)
  }
  writeFileSync(PAGE, page)

  const bars = results.flatMap(({ title, comparisons }) =>
    comparisons.filter(isHeadline).map((bar) => ({ ...bar, title })),
  )
  writeFileSync(CHART, chart(bars))
}
