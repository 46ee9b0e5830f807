/**
 * A prefix has a key with the number of its layout. A release that stores things differently raises the number, and
 * waits two seconds before it changes anything. By then this one caches nothing, since it trusts a look at the key for
 * one second, and a near lease for another. Its writes still invalidate.
 */

import { performance } from 'node:perf_hooks'
import { UnstaleError } from '../../base/errors.ts'
import { sleep } from '../../base/real-timers.ts'
import { ignore } from '../../base/waits.ts'
import type { Version } from '../../contract/tags.ts'
import { vitalScript } from './lua/script.ts'
import type { Server } from './server.ts'

const LAYOUT = 2
const TRUST_MS = 1_000
/** The other shards go on once the key's has been silent this long. */
const PATIENCE_MS = 250

/** Reply: the key's text, which starts with the number. */
const READ_LAYOUT = vitalScript(`
local text = redis.call('MGET', KEYS[1])[1]
if not text then redis.call('SET', KEYS[1], '${LAYOUT}') end
return text or '${LAYOUT}'
`)

/** Under a later layout, no tag has a version and no log or near lease continues, so nothing is served or stored. */
export interface LayoutCheck {
  /** A call that is made before this time needs no check. */
  dueAt: number
  /** Gives the call's reply, or under a later layout what `disown` makes of it. */
  checked<R>(call: Promise<R>, disown: (reply: R) => R): Promise<R>
}

export function layoutCheck(server: Server, report: (error: Error) => void): LayoutCheck {
  const { stem } = server
  let isLater = false
  let askedAt = Number.NEGATIVE_INFINITY
  let trustedUntil = Number.NEGATIVE_INFINITY
  let looking = Promise.resolve()
  const check: LayoutCheck = { dueAt: Number.NEGATIVE_INFINITY, checked }

  async function readLayout(key: string, sentAt: number): Promise<void> {
    const layout = Number.parseInt(String(await server.onKey(READ_LAYOUT, key, [])), 10)
    if (layout > LAYOUT && !isLater) {
      const problem = `The cache's keys have layout ${layout}, of a later release, so this one reads its loaders.`
      report(new UnstaleError('LATER_FORMAT', problem, 'Upgrade this process, or give it a prefix of its own.'))
    }
    isLater = layout > LAYOUT
    trustedUntil = sentAt + TRUST_MS
    check.dueAt = Number.NEGATIVE_INFINITY
  }

  async function look(sentAt: number): Promise<void> {
    if (!server.keys.layout.isSharded) return readLayout(`${stem}#layout`, sentAt)
    await Promise.race([readLayout(`${stem}#{${stem}#board}layout`, sentAt).catch(ignore), sleep(PATIENCE_MS, false)])
    // Nobody waits again until that shard has answered.
    if (trustedUntil <= sentAt) trustedUntil = Number.POSITIVE_INFINITY
  }

  /** Looks again before the last look runs out, so that busy readers never wait. */
  function checked<R>(call: Promise<R>, disown: (reply: R) => R): Promise<R> {
    const now = performance.now()
    if (now >= askedAt + TRUST_MS / 2) {
      askedAt = now
      looking = look(now)
      looking.catch(() => {
        askedAt = Number.NEGATIVE_INFINITY
      })
    }
    if (!isLater) check.dueAt = Math.min(askedAt + TRUST_MS / 2, trustedUntil)
    if (now < trustedUntil) return isLater ? call.then(disown) : call
    return Promise.all([call, looking]).then(([reply]) => (isLater ? disown(reply) : reply))
  }

  return check
}

export function withoutVersions<R extends { readonly versions: readonly Version[] }>(reply: R): R {
  return { ...reply, versions: reply.versions.map(() => 0) }
}
