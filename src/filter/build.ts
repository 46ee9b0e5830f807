import { idText } from '../core/ids.ts'
import type { Internals } from '../core/internals.ts'
import { RENEW_GUARDS_EVERY_MS } from '../core/open-write.ts'
import type { FilterPolicy, Policy } from '../core/options.ts'
import { BloomBuilder } from './bloom.ts'
import type { Edition } from './edition.ts'
import type { Journal } from './journal.ts'

/** A write that was open before the journal's position has by then committed, or announced its guard again. */
const SETTLING_MS = RENEW_GUARDS_EVERY_MS + 500
const IDS_BETWEEN_PAUSES = 2_000
const CATCH_UP_EVERY_MS = 1_000

/** Scans the user's ids. `renew` is called as long as the scan makes progress. */
export async function buildEdition(
  { parts: { runtime, board }, checkOpen }: Internals,
  { filter, normalize }: Policy,
  journal: Journal,
  renew: () => Promise<void>,
): Promise<Edition> {
  const inBackground = (ms: number): Promise<void> => new Promise((resolve) => runtime.timer(ms, resolve))
  const builder = new BloomBuilder()
  let position = await journal.open()
  await inBackground(SETTLING_MS)
  checkOpen()
  await board.sync()
  const basis = { epoch: board.epoch, counter: board.counter }

  let caughtUpAt = runtime.now()
  const catchUp = async (): Promise<void> => {
    checkOpen()
    const [next] = await Promise.all([journal.follow(position, builder), renew()])
    if (!next) throw new Error('The store lost invalidations that came during the scan')
    position = next
    caughtUpAt = runtime.now()
  }
  let scanned = 0
  for await (const id of await (filter as FilterPolicy).ids()) {
    builder.add(idText(normalize ? normalize(id) : id))
    if (runtime.now() > caughtUpAt + CATCH_UP_EVERY_MS) await catchUp()
    else if (++scanned % IDS_BETWEEN_PAUSES === 0) await inBackground(0)
  }
  await catchUp()
  return { bloom: await builder.finish(() => inBackground(0)), position, basis }
}
