/** Loads in two calls and without a lease, as the query cache and the handlers for Next.js make them. */
import { extensionOf } from '../../../../src/cache/extension.ts'
import type { Scenario } from '../../../../src/check/scenario.ts'
import { GUARD_MS } from '../../../../src/contract/tags.ts'
import { type Fixture, ignore, inBothLayouts, onOneRow, racing, slowLoad, TTL_MS } from './rows.ts'

const split = (loadOf: (fixture: Fixture) => () => Promise<number>): ReturnType<typeof onOneRow> =>
  onOneRow(undefined, (fixture) => {
    const { cache, bump, giveUp } = fixture
    const { entries, invalidate } = extensionOf(cache)
    const pages = entries('(pages)')
    async function get(): Promise<unknown> {
      const found = await pages.find(1)
      if (found) return found.value
      const load = await pages.begin(1)
      const value = await load.run(loadOf(fixture))
      await load.fill(value, { ttlMs: TTL_MS, tags: ['tag'] })
      return value
    }
    return {
      reads: { get },
      writes: {
        invalidatePage: () => bump().then(() => invalidate([pages.target(1)])),
        guardPage: () => cache.write(() => invalidate([pages.target(1)]).then(bump)),
        timedOut: () => cache.write(() => invalidate([pages.target(1)]).then(() => giveUp())).catch(ignore),
        clearPages: () => bump().then(() => invalidate([pages.whole()])),
      },
    }
  })

const querying = split(
  ({ db }) =>
    () =>
      db.get('row'),
)

export const SPLIT: readonly Scenario[] = inBothLayouts(
  querying('split', racing('invalidatePage')),
  querying('split-tags', racing('invalidateTags')),
  querying('split-clear', racing('clearPages')),
  querying('split-guarded', { processes: { reader: [['get', 'get']], writer: ['guardPage'] }, promise: 'No gap' }),
  split((tools) => slowLoad(tools, GUARD_MS + 1))('split-lapsed-guard', { ...racing('timedOut'), promise: 'No gap' }),
  split(
    ({ rows }) =>
      () =>
        rows.get(1),
  )('split-nested', racing('invalidate')),
  querying('split-fault', { ...racing('invalidatePage'), faults: 1 }),
)
