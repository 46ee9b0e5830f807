import assert from 'node:assert/strict'
import type { Case, Figure } from '../harness/case.ts'
import { openCatalogue } from '../harness/catalogue.ts'
import { median, range, show, timeMs } from '../harness/numbers.ts'

const SIZES = [10_000, 1_000_000]
const CHECKED = 100

export default {
  name: 'tags-size',
  title: 'Time of invalidateTags and clear, by the number of entries in Redis that they cover',
  async run({ url }, settings) {
    const { cache, items, readAll, close } = await openCatalogue(url, settings, 'size', () => ['all'])
    const calls = { invalidateTags: () => cache.invalidateTags(['all']), clear: () => items.clear() }
    const figures: Figure[] = []
    for (const size of SIZES) {
      await readAll(size)
      for (const [name, call] of Object.entries(calls)) {
        const samples: number[] = []
        for (const _round of range(settings.rounds)) {
          assert.equal(await readAll(CHECKED), 0, 'Entries were not kept.')
          samples.push(await timeMs(call))
          assert.equal(await readAll(CHECKED), CHECKED, `Entries survived ${name}.`)
        }
        figures.push({ label: `${name}, ${show(size)}`, unit: 'ms', samples })
      }
    }
    await close()
    const comparisons = Object.keys(calls).map((name) => {
      const [small, large] = figures.filter(({ label }) => label.startsWith(name)).map(({ samples }) => median(samples))
      return { label: `${name}, 1,000,000 / 10,000`, value: large / small, unit: 'x' }
    })
    return { figures, comparisons }
  },
} satisfies Case
