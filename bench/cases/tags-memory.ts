import assert from 'node:assert/strict'
import type { Case, Figure } from '../harness/case.ts'
import { openCatalogue } from '../harness/catalogue.ts'
import { range, show } from '../harness/numbers.ts'

const STEP = 1000

export default {
  name: 'tags-memory',
  title: 'Memory of all Redis keys, by the number of distinct tags ever invalidated',
  async run(redis, settings) {
    let used = 0
    const { cache, read, close } = await openCatalogue(redis.url, settings, 'memory', () => ['tag:0'])
    await read([0])
    const figures: Figure[] = []
    for (const total of [1000, 100_000, 1_000_000]) {
      for (; used < total; used += STEP) await cache.invalidateTags(range(STEP, used).map((n) => `tag:${n}`))
      let bytes = 0
      for (const key of (await redis.command('KEYS', '*')) as string[]) {
        bytes += Number(await redis.command('MEMORY', 'USAGE', key, 'SAMPLES', 0))
      }
      figures.push({ label: `${show(total)} tags`, unit: 'KiB', samples: [bytes / 1024] })
    }
    assert.equal(await read([0]), 1, 'An entry survived its tag.')
    await close()
    const growth = figures[2].samples[0] / figures[1].samples[0]
    return { figures, comparisons: [{ label: '1,000,000 tags / 100,000', value: growth, unit: 'x' }] }
  },
} satisfies Case
