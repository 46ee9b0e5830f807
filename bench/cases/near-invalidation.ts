import { setTimeout as sleep } from 'node:timers/promises'
import type { Cache } from '../../dist/index.js'
import type { Case, Settings } from '../harness/case.ts'
import { median, range, timeMs } from '../harness/numbers.ts'
import { startProcess } from '../harness/process.ts'
import { openCache } from '../libraries/unstale.ts'

const IDS = range(200)
/** Both are divided by the number of processes. */
const WARM_UP_PASSES = 80
const PASSES_PER_ROUND = 30
const PREFIX = 'near'
const MAX_TRIES = 200

/** Keeps a near copy of every id. */
function holderOf(cache: Cache) {
  let current = 0
  const items = cache.define('item', { load: (_id: number) => current, ttl: '1h', near: true })
  return {
    items,
    async hold(version: number) {
      current = version
      for (let tries = 0; tries < MAX_TRIES; tries++) {
        const before = cache.stats().item.nearHits
        if ((await items.getMany(IDS)).some((seen) => seen !== version)) throw new Error('A read was stale.')
        if (cache.stats().item.nearHits - before === IDS.length) return
        if (tries > 0) await sleep(20)
      }
      throw new Error('The near cache does not keep its copies.')
    },
  }
}

export async function serve({ url, client }: { url: string; client: Settings['client'] }) {
  const { hold } = holderOf((await openCache({ url, client, prefix: PREFIX })).cache)
  return { hold }
}

/** The writer is one of the near processes, as in a fleet of like instances, unless it `isOutside`. */
const latencyCase = (processes: number, { atMost, isOutside }: { atMost?: number; isOutside?: true } = {}): Case => ({
  name: `near-invalidate-${processes}${isOutside ? '-outside' : ''}`,
  title: `Median time to invalidate an id that ${processes} processes hold, from ${isOutside ? 'another' : 'one of them'}`,
  async run({ url }, { client, rounds }) {
    const holders = await Promise.all(
      range(isOutside ? processes : processes - 1).map(() =>
        startProcess<typeof serve>(import.meta.url, { url, client }),
      ),
    )
    const { cache, redis, close } = await openCache({ url, client, prefix: PREFIX })
    const own = isOutside ? undefined : holderOf(cache)
    const items = own?.items ?? cache.define('item', { load: (_id: number) => 0, ttl: '1h' })
    const holdAll = (version: number) =>
      Promise.all([own?.hold(version), ...holders.map((holder) => holder.call('hold', version))])

    let version = 0
    /** The median times of a bare DEL and of an invalidation. Every one of them finds its key there. */
    async function timePasses(passes: number): Promise<[number, number]> {
      const [bareTimes, ourTimes]: number[][] = [[], []]
      for (const _pass of range(Math.ceil(passes / processes))) {
        await Promise.all(IDS.map((id) => redis.set(`bare:${id}`, 'value')))
        for (const id of IDS) bareTimes.push(await timeMs(() => redis.del(`bare:${id}`)))
        for (const id of IDS) ourTimes.push(await timeMs(() => items.invalidate(id)))
        await holdAll(++version)
      }
      return [median(bareTimes), median(ourTimes)]
    }

    const ours: number[] = []
    const bare: number[] = []
    try {
      await holdAll(0)
      await timePasses(WARM_UP_PASSES)
      for (const round of range(rounds)) [bare[round], ours[round]] = await timePasses(PASSES_PER_ROUND)
    } finally {
      await close()
      await Promise.all(holders.map((holder) => holder.stop()))
    }
    return {
      figures: [
        { label: 'invalidate', unit: 'ms', samples: ours },
        { label: 'bare DEL', unit: 'ms', samples: bare },
      ],
      comparisons: [{ label: 'invalidate / bare DEL', value: median(ours) / median(bare), unit: 'x', atMost }],
    }
  },
})

export default [
  latencyCase(2, { atMost: 5 }),
  latencyCase(2, { atMost: 5, isOutside: true }),
  latencyCase(4),
  latencyCase(16),
  latencyCase(50),
]
