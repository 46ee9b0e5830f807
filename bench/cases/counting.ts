import assert from 'node:assert/strict'
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { fileURLToPath, pathToFileURL } from 'node:url'
import type { Case, Figure } from '../harness/case.ts'
import { median } from '../harness/numbers.ts'
import { race } from '../harness/race.ts'
import { BUILD } from '../libraries/unstale.ts'

const BEGIN = /^ {4}#begin\(.*?^ {4}}/ms
const COUNTING = /if \([^\n]*stats\.[^;]*;|stats\.\w+\+\+;/g
/** Two processes of one build can differ by a tenth for as long as they live, so the turns are spread over many. */
const STARTS = 6

/** Copies the build to where it still finds its dependencies, and takes the counting out of its reads. */
function copyWithoutCounting(folder: string): void {
  cpSync(fileURLToPath(BUILD), folder, { recursive: true })
  const file = `${folder}/core/collection.js`
  const source = readFileSync(file, 'utf8')
  const stripped = source.replace(BEGIN, (method) => method.replace(COUNTING, ''))
  assert.ok(
    stripped !== source && !BEGIN.exec(stripped)?.[0].includes('stats.'),
    `#begin has changed: update ${import.meta.url}.`,
  )
  writeFileSync(file, stripped)
}

export default {
  name: 'near-counting',
  title: 'What statistics cost a near hit',
  profilesItself: true,
  async run({ url }, settings) {
    const folder = mkdtempSync(fileURLToPath(new URL('../.scratch-', BUILD)))
    try {
      copyWithoutCounting(folder)
      const entrants = (['copy', 'shared'] as const).flatMap((near) => {
        const entrant = { url, library: 'unstale', operation: 'hit', callers: 1, near } as const
        const label = near === 'copy' ? 'own copy' : 'frozen'
        return [
          { ...entrant, label },
          { ...entrant, label: `${label}, not counted`, build: `${pathToFileURL(folder)}/` },
        ]
      })
      const starts: Figure[][] = []
      while (starts.length < STARTS) starts.push(await race(this.name, entrants, settings))
      const figures = starts[0].map((figure, index) => ({
        ...figure,
        samples: starts.flatMap((each) => each[index].samples),
      }))
      const comparisons = [0, 2].map((index) => {
        const [counted, uncounted] = figures.slice(index)
        const extra = counted.samples.map((rate, round) => 100 * (uncounted.samples[round] / rate - 1))
        return { label: `extra time, ${counted.label}`, value: median(extra), unit: '%', atMost: 5 }
      })
      return { figures, comparisons }
    } finally {
      rmSync(folder, { recursive: true })
    }
  },
} satisfies Case
