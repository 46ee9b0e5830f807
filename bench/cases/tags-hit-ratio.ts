import assert from 'node:assert/strict'
import type { Case } from '../harness/case.ts'
import { openCatalogue } from '../harness/catalogue.ts'
import { range, zipf } from '../harness/numbers.ts'

const ENTRIES = 100_000
const INVALIDATIONS = 3000
const READS_PER_INVALIDATION = 100

const ownTag = (id: number) => [`item:${id}`]

const collateral: Case = {
  name: 'tags-collateral',
  title: 'Unrelated entries lost to one tag invalidation, among 100,000 with a tag each',
  async run({ url }, settings) {
    const { cache, read, readAll, close } = await openCatalogue(url, settings, 'collateral', ownTag)
    await readAll(ENTRIES)
    assert.equal(await readAll(ENTRIES), 0, 'Entries were not kept.')
    const ids = range(1000)
    await cache.invalidateTags(ids.flatMap(ownTag))
    assert.equal(await read(ids), ids.length, 'Entries survived their tags.')
    const lost = (await readAll(ENTRIES)) / ids.length
    await close()
    return {
      figures: [{ label: 'mean of 1,000 tags', unit: 'entries', samples: [lost] }],
      comparisons: [{ label: 'lost per invalidation', value: lost, unit: 'entries' }],
    }
  },
}

// Counted rather than paced, so that the result does not depend on the machine.
const hitRatio: Case = {
  name: 'tags-hit-ratio',
  title:
    'Hit ratio over 100,000 entries with a tag each: 30 s worth of 10,000 Zipf 1 reads and 100 invalidations a second',
  async run({ url }, settings) {
    const { cache, read, readAll, close } = await openCatalogue(url, settings, 'ratio', ownTag)
    const streams = { none: undefined, 'uniform tags': zipf(ENTRIES, 0, 2), 'Zipf 1 tags': zipf(ENTRIES, 1, 3) }
    const figures = []
    for (const [label, drawTag] of Object.entries(streams)) {
      await readAll(ENTRIES)
      const draw = zipf(ENTRIES, 1)
      let loads = 0
      for (let step = 0; step < INVALIDATIONS; step++) {
        if (drawTag) await cache.invalidateTags(ownTag(drawTag()))
        loads += await read(range(READS_PER_INVALIDATION).map(draw))
      }
      assert.equal(loads > 0, drawTag !== undefined, `${loads} loads with invalidations: ${label}.`)
      figures.push({ label, unit: '% hits', samples: [100 - (100 * loads) / (INVALIDATIONS * READS_PER_INVALIDATION)] })
    }
    await close()
    const [none, ...others] = figures
    const comparisons = others.map(({ label, samples }) => ({
      label: `none - ${label}`,
      value: none.samples[0] - samples[0],
      unit: 'points',
      atMost: 5,
    }))
    return { figures, comparisons }
  },
}

export default [collateral, hitRatio]
