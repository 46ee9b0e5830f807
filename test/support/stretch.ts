/** Redis has no virtual clock, so a test that must fit into one of the scripts' fixed times makes that time longer. */
import assert from 'node:assert/strict'
import { HANDOFF_MS, TOMBSTONE_MS, WRITE_LEASE_MS } from '../../src/contract/entries.ts'
import { NEAR_LEASE_MS } from '../../src/contract/near.ts'
import { REPORT_MS } from '../../src/contract/store.ts'
import { GUARD_MS } from '../../src/contract/tags.ts'
import { HOLD } from '../../src/stores/redis/lua/holders.ts'
import { INVALIDATE } from '../../src/stores/redis/lua/invalidate.ts'
import { FILL } from '../../src/stores/redis/lua/leases.ts'
import { POST } from '../../src/stores/redis/lua/reports.ts'
import { plainScript } from '../../src/stores/redis/lua/script.ts'

/** Makes a second outlast the timeout of a test file. */
export const STRETCH = 1_000

const TIMES = {
  handoff: [FILL, HANDOFF_MS],
  nearLease: [HOLD, NEAR_LEASE_MS],
  writeLease: [INVALIDATE, WRITE_LEASE_MS],
  guard: [INVALIDATE, GUARD_MS],
  tombstone: [INVALIDATE, TOMBSTONE_MS],
  report: [POST, REPORT_MS],
} as const

/** Multiplies these times, or all, by `STRETCH` for every store in this process. */
export function stretch(names = Object.keys(TIMES) as (keyof typeof TIMES)[]) {
  for (const name of names) {
    const [script, ms] = TIMES[name]
    const source = script.source.replace(new RegExp(`(?<=now \\+ |KEYS\\[1\\], )${ms}\\b`, 'g'), `${ms * STRETCH}`)
    assert.notEqual(source, script.source, `The script no longer has the time of a ${name}.`)
    Object.assign(script, plainScript(source))
  }
}
