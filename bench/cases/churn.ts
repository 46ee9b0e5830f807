import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Case, Outcome } from '../harness/case.ts'
import { liveBytes } from '../harness/costs.ts'
import { median, range, show } from '../harness/numbers.ts'
import { withProcesses } from '../harness/process.ts'
import { VALUES } from '../harness/values.ts'
import { tenant } from '../libraries/ids.ts'
import { importPublic, openCache } from '../libraries/unstale.ts'

const CALLERS = 32
/** What is kept for a time grows with the rate, so only a steady rate can give a flat heap. */
const IDS_PER_SECOND = 400
const SAMPLES = 12
const TTL_MS = 1000
/** Samples of a steady heap differ by about this much. */
const FLAT_MIB = 1

/** Uses each id, tag and key once, and each tenant for a moment, so that whatever is kept for one of them shows. */
export async function serve(setUp: Parameters<typeof openCache>[0]) {
  const { cache } = await openCache({ ...setUp, idKind: 'scoped' })
  const { defineCounter } = await importPublic('./write-behind')
  const rows = cache.define('row', {
    load: VALUES['200 B'],
    ttl: TTL_MS,
    near: { maxBytes: 2 ** 20 },
    tags: (id) => [`row:${id}`],
  })
  const views = defineCounter(cache, 'views', { flush() {}, load() {}, flushEvery: 100 })
  const changes = [
    (id: number) => rows.invalidate(id),
    (id: number) => rows.write(id, () => id),
    (id: number) => cache.invalidateTags([`row:${id}`]),
    (id: number) => views.increment(id),
  ]
  let next = 0

  async function visit(id: number): Promise<void> {
    const page = await cache.getOrLoad(`page:${id}`, () => rows.get(id), { ttl: TTL_MS })
    assert.deepEqual([page.id, (await rows.get(id)).id], [id, id], 'A read gave another value.')
    // Half are left to expire.
    await changes[id % (2 * changes.length)]?.(id)
  }

  return {
    async run(ms: number) {
      const endAt = performance.now() + ms
      while (performance.now() < endAt) {
        const visits = range(CALLERS).map(() => tenant.run(`tenant${next >> 4}`, visit, next++))
        await Promise.all([...visits, sleep((1000 * CALLERS) / IDS_PER_SECOND)])
      }
      // The memory of buffers is freed in the background, after the collection that finds them dead.
      liveBytes()
      await sleep(200)
      return { ids: next, bytes: liveBytes() }
    },
  }
}

export default {
  name: 'growth-churn',
  title: 'Live heap while new ids, tags and tenants come and go',
  run: ({ url }, { client, churnMs }) =>
    withProcesses<typeof serve, Outcome>(import.meta.url, [{ url, client, prefix: 'churn' }], async ([application]) => {
      const samples: { ids: number; bytes: number }[] = []
      for (const _sample of range(SAMPLES)) samples.push(await application.call('run', churnMs / SAMPLES))
      // In the first third, the bounded caches fill up.
      const [middle, last] = [samples.slice(SAMPLES / 3, -SAMPLES / 3), samples.slice(-SAMPLES / 3)]
      const [before, after] = [middle, last].map((third) => median(third.map(({ bytes }) => bytes / 2 ** 20)))
      const { ids } = samples[SAMPLES - 1]
      return {
        figures: [{ label: 'live heap', unit: 'MiB', samples: samples.map(({ bytes }) => bytes / 2 ** 20) }],
        comparisons: [
          {
            label: `growth in the last third of ${churnMs / 1000} s and ${show(ids)} ids`,
            value: after - before,
            unit: 'MiB',
            atMost: FLAT_MIB,
          },
        ],
      }
    }),
} satisfies Case
