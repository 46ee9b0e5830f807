import { readFileSync, writeFileSync } from 'node:fs'
import { readResults } from './results.ts'
import { sections } from './tables.ts'

const PAGE = new URL('../../docs/performance.md', import.meta.url)
const FURTHER = new URL('../README.md', import.meta.url)

export function writePage(): void {
  const results = readResults()
  for (const [name, text] of Object.entries(sections(results))) {
    const file = ['conditions', 'speed', 'mixes'].includes(name) ? PAGE : FURTHER
    const page = readFileSync(file, 'utf8')
    const between = new RegExp(`(?<=<!-- ${name} -->\n).*?(?=<!-- /${name} -->)`, 's')
    if (!between.test(page))
      throw new Error(`${file.pathname} lacks the markers <!-- ${name} --> and <!-- /${name} -->.`)
    writeFileSync(
      file,
      page.replace(between, () => text && `${text}\n`),
    )
  }
}
