/**
 * Names the channel of each partition's notices. Some services run PUBLISH as SPUBLISH, and there a script can publish
 * only within the slot of its keys. Every process asks the server the same way, so all agree.
 */
import type { Keys } from './keys.ts'
import { vitalScript } from './lua/script.ts'
import type { Router } from './router.ts'

/** KEYS: a log. ARGV: stamp, two channels in different slots, and one in the log's slot. */
const FIND_REACH = vitalScript(`
local function reaches(channel) return type(redis.pcall('PUBLISH', channel, '')) == 'number' end
return reaches(ARGV[2]) and reaches(ARGV[3]) and 'anywhere' or reaches(ARGV[4]) and 'own slot' or 'nowhere'
`)

/** Where a script may publish. */
export type Reach = 'anywhere' | 'own slot' | 'nowhere'

export async function findReach(router: Router, keys: Keys, partition: number): Promise<Reach> {
  const log = keys.log(partition)
  const args = [`${keys.stem}#probe0`, `${keys.stem}#probe1`, `${log}.probe`]
  return String((await router.runOne({ script: FIND_REACH, keys: [log], args })).value) as Reach
}

/** By partition. All databases share their channels. */
export function channelsOf(keys: Keys, database: number, reach: Reach): string[] {
  return Array.from({ length: keys.layout.partitions }, (_, partition) =>
    reach === 'own slot' ? `${keys.log(partition)}.${database}` : `${keys.stem}#${database}.${partition}`,
  )
}
